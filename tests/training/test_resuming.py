"""A resumed run ends bit for bit where an unbroken one does."""

import functools

import numpy as np
import pytest
from training.watchers import At, Keep, crash, ctrl_c, small, table

import lamina as lm

X, Y = table()
RANDOM = np.random.default_rng(1)
SERIES = [RANDOM.normal(size=(length, 2)) for length in RANDOM.integers(2, 12, 40)]
STEPS = RANDOM.normal(size=(40, 6, 2))
RUN = {"epochs": 4, "batch_size": 8}


def everything(listeners, resume=None, seed=1):
    net = small(
        lm.BatchNorm(),
        lm.Dropout(0.3),
        normalizer=lm.Standardize(),
        updater=lm.Adam(lm.CosineSchedule(0.05, 12, 2)),
        l2=lm.StepSchedule(1e-2, 0.5, 1, per="epoch"),
        weight_noise=lm.DropConnect(0.1),
        seed=seed,
    )
    options = {"validation": 0.2, "class_weight": "balanced", "sample_weight": 1 + X[:, 3] ** 2}
    names = np.array(["a", "b", "c"])[Y]
    run = {"epochs": 5, "batch_size": 4, "accumulate": 3, "resume": resume}
    return net, net.fit(X * 50 + 9, names, listeners=listeners, **run, **options)


def stopping_early(listeners, resume=None, seed=1):
    net, listeners = small(lm.Dropout(0.1), seed=seed), [*listeners, lm.EarlyStopping(patience=2)]
    wrong = (X, (Y + 1) % 3)
    history = net.fit(X, Y, 20, 8, validation=wrong, listeners=listeners, resume=resume)
    assert len(history.loss) == 3
    return net, history


def ragged(listeners, resume=None, seed=1):
    layers = [lm.LastTimeStep(lm.LSTM(4, input_dropout=0.2)), lm.Output(3)]
    net = lm.Sequential(layers, lm.Series(2), normalizer=lm.MinMax(), seed=seed)
    return net, net.fit(SERIES, Y, **RUN, listeners=listeners, resume=resume)


def truncated(listeners, resume=None, seed=1):
    layers = [lm.SimpleRNN(3), lm.Output(2, loss="mse")]
    net = lm.Sequential(layers, lm.Series(2), truncate=2, seed=seed)
    return net, net.fit(STEPS, STEPS[::-1], **RUN, listeners=listeners, resume=resume)


def streamed(listeners, resume=None, seed=1):
    net = small(lm.Dropout(0.2), seed=seed)
    batches = [lm.Batch(X[i : i + 8], Y[i : i + 8]) for i in range(0, 40, 8)]
    return net, net.fit(batches, epochs=4, listeners=listeners, resume=resume)


def pretraining(listeners, resume=None, seed=1):
    layers = [lm.AutoEncoder(3), lm.VAE(2, (4,), (4,)), lm.Output(3)]
    net, listeners = lm.Sequential(layers, 4, seed=seed), iter([*listeners, lm.EarlyStopping()])
    history = net.pretrain(X > 0, 2, 8, validation=0.2, listeners=listeners, resume=resume)
    assert len(history.loss) == 4
    return net, history


@functools.cache
def unbroken(run):
    return run([])


def assert_same_end(run, checkpoint):
    """The network that resumes has another seed: all that matters must come from the file."""
    (net, history), (expected, expected_history) = run([], checkpoint, seed=2), unbroken(run)
    assert history == expected_history
    assert (net.iteration, net.epoch) == (expected.iteration, expected.epoch)
    assert net.params.tobytes() == expected.params.tobytes()
    assert net._network.progress.state.tobytes() == expected._network.progress.state.tobytes()
    assert (net.normalizer, net.schema) == (expected.normalizer, expected.schema)


RUNS = [everything, stopping_early, ragged, truncated, streamed, pretraining]


@pytest.mark.parametrize("run", RUNS)
def test_after_ctrl_c_in_mid_epoch(run, checkpoint):
    with pytest.raises(KeyboardInterrupt):
        run([lm.Checkpoint(checkpoint), At(7, ctrl_c)])
    assert_same_end(run, checkpoint)


@pytest.mark.parametrize("run", RUNS)
def test_after_a_crash(run, checkpoint):
    with pytest.raises(RuntimeError, match="power cut"):
        run([lm.Checkpoint(checkpoint, every=2), At(14, crash)])
    assert_same_end(run, checkpoint)


@pytest.mark.parametrize(("run", "step"), [(stopping_early, 15), (pretraining, 8)])
def test_after_ctrl_c_at_the_last_update_before_validation(run, step, checkpoint):
    with pytest.raises(KeyboardInterrupt):
        run([lm.Checkpoint(checkpoint), At(step, ctrl_c)])
    assert_same_end(run, checkpoint)


@pytest.mark.parametrize("run", [stopping_early, pretraining])
def test_a_finished_run_has_nothing_left_to_do(run, checkpoint):
    run([lm.Checkpoint(checkpoint)])
    assert_same_end(run, checkpoint)


def test_after_a_listener_stopped_it_twice(checkpoint):
    streamed([lm.Checkpoint(checkpoint), At(3, lambda: lm.STOP)])
    streamed([lm.Checkpoint(checkpoint), At(9, lambda: lm.STOP)], checkpoint)
    assert lm.load(checkpoint).iteration == 12
    assert_same_end(streamed, checkpoint)


def test_a_saved_model_goes_on_for_more_epochs_and_may_gain_validation(checkpoint):
    net, whole = small(lm.Dropout(0.2)), small(lm.Dropout(0.2))
    net.fit(X, Y, epochs=2)
    net.save(checkpoint)
    net = lm.load(checkpoint)
    history = net.fit(X, Y, epochs=3, validation=(X, Y), resume=checkpoint)
    assert history.loss == whole.fit(X, Y, epochs=3).loss
    np.testing.assert_equal(history.val_loss, [np.nan, np.nan, whole.evaluate(X, Y).loss])


def test_each_listener_gets_its_own_state_back(checkpoint):
    class Counter(lm.Listener):
        def __init__(self, count):
            self.count = count

        def get_state(self):
            return self.count

        def set_state(self, state):
            self.count = state

    saved = [Counter(None), Counter(np.arange(2)), Counter(5)]
    small().fit(X, Y, listeners=[*saved, lm.Checkpoint(checkpoint)])
    counters = [Counter(0) for _ in saved]
    small().fit(X, Y, epochs=2, listeners=counters, resume=checkpoint)
    np.testing.assert_equal([one.count for one in counters], [0, np.arange(2), 5])


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [(40, {"batch_size": 9}, "batch_size was 8, not 9"), (16, RUN, "batches was 5, not 2")],
)
def test_mid_epoch_needs_the_same_batches(rows, options, message, checkpoint):
    small().fit(X, Y, **RUN, listeners=[lm.Checkpoint(checkpoint), At(2, lambda: lm.STOP)])
    with pytest.raises(lm.ConfigError, match=message):
        small().fit(X[:rows], Y[:rows], **options, resume=checkpoint)


def test_fit_starts_afresh_from_a_checkpoint_of_pretraining_but_not_the_reverse(checkpoint):
    net, _ = pretraining([lm.Checkpoint(checkpoint)])
    kept = Keep()
    net.fit(X > 0, Y, epochs=2, listeners=[kept, lm.Checkpoint(checkpoint)], resume=checkpoint)
    assert [logs["epoch"] for logs in kept.epochs] == [1, 2]
    with pytest.raises(lm.ConfigError, match="Resume with fit"):
        net.pretrain(X > 0, resume=checkpoint)


def test_a_new_run_keeps_the_checkpoint_of_an_unfinished_one(checkpoint, caplog):
    x, y = table()
    listener, unfinished = lm.Checkpoint(checkpoint), []
    for updates in (3, 5):
        with pytest.raises(RuntimeError, match="power cut"):
            small().fit(x, y, epochs=9, listeners=[listener, At(updates, crash)])
        unfinished.append(checkpoint.read_bytes())
    for _ in range(2):
        small().fit(x, y, listeners=[listener])
    kept = sorted(set(checkpoint.parent.iterdir()) - {checkpoint})
    assert [path.name for path in kept] == [f"run.interrupted-{n}.lamina" for n in (1, 2)]
    assert [path.read_bytes() for path in kept] == unfinished
    assert f"resume {kept[1]}" in caplog.text


def test_a_resumed_run_writes_over_its_own_checkpoint(checkpoint):
    x, y = table()
    small().fit(x, y, epochs=9, listeners=[lm.Checkpoint(checkpoint), At(3, lambda: lm.STOP)])
    small().fit(x, y, epochs=9, listeners=[lm.Checkpoint(checkpoint)], resume=checkpoint)
    assert list(checkpoint.parent.iterdir()) == [checkpoint]
    assert lm.load(checkpoint).epoch == 9


@pytest.mark.parametrize("loaded", [False, True])
def test_the_rates_that_a_listener_has_set_are_resumed(loaded, checkpoint):
    class Slowing(lm.Listener):
        def on_epoch(self, net, logs):
            if logs["epoch"] == 1:
                net.set_learning_rate(0.01)
                net.set_learning_rate(lm.ExponentialSchedule(0.02, 0.9), 0)

    def run(net, *more, resume=None):
        net.fit(X, Y, epochs=5, listeners=[Slowing(), *more], resume=resume)
        return net.params

    run(small(), lm.Checkpoint(checkpoint), At(3, lambda: lm.STOP))
    first = lm.load(checkpoint) if loaded else small()
    run(first, lm.Checkpoint(checkpoint), At(3, lambda: lm.STOP), resume=checkpoint)
    np.testing.assert_array_equal(run(small(), resume=checkpoint), run(small()))
