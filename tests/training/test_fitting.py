import numpy as np
import pytest
from training.watchers import At, Keep, crash, small, table

import lamina as lm

X, Y = table()


def exact(*hidden, **options):
    return small(*hidden, dtype="float64", **options)


def test_an_epoch_is_its_steps_and_its_loss_their_mean_by_example():
    net, by_hand = exact(), exact()
    history = net.fit(X, Y, batch_size=16, shuffle=False)
    losses = [by_hand.step(X[i : i + 16], Y[i : i + 16]) for i in (0, 16, 32)]
    np.testing.assert_array_equal(net.params, by_hand.params)
    assert history == {"loss": [pytest.approx(np.average(losses, weights=[16, 16, 8]))]}


@pytest.mark.parametrize(
    "options", [{}, {"class_weight": [1, 2, 3], "sample_weight": X[:, 0] ** 2}]
)
def test_accumulated_batches_are_one_large_batch(options):
    declared = {"l2": 0.1, "gradient_normalization": lm.ClipL2(0.5)}
    large, parts = exact(lm.Dropout(0.3), **declared), exact(lm.Dropout(0.3), **declared)
    expected = large.fit(X, Y, epochs=3, batch_size=18, **options)
    history = parts.fit(X, Y, epochs=3, batch_size=6, accumulate=3, **options)
    assert parts.iteration == large.iteration == 9
    np.testing.assert_allclose(parts.params, large.params, rtol=1e-10)
    np.testing.assert_allclose(history.loss, expected.loss, rtol=1e-12)


def test_accumulation_moves_the_running_mean_once_for_each_update():
    large, parts = exact(lm.BatchNorm()), exact(lm.BatchNorm())
    large.fit(X, Y, batch_size=40)
    parts.fit(X, Y, batch_size=16, accumulate=3)
    np.testing.assert_allclose(parts[1].param_table["mean"], large[1].param_table["mean"])


def test_weights_scale_each_examples_loss_and_gradient():
    net = lm.Sequential([lm.Output(3)], 4, updater=lm.Sgd(1.0), dtype="float64", seed=0)
    p, before, own = net.predict(X), net.param_table["0_W"].copy(), X[:, 3] ** 2
    history = net.fit(X, Y, batch_size=40, class_weight={0: 3, 2: 0}, sample_weight=own)
    weights = own * np.array([3, 1, 0])[Y]
    assert history.loss[0] == pytest.approx(np.mean(-weights * np.log(p[range(40), Y])))
    gradient = X.T @ (weights[:, None] * (p - np.eye(3)[Y])) / 40
    np.testing.assert_allclose(net.param_table["0_W"], before - gradient)


@pytest.mark.parametrize(
    ("labels", "class_weight"),
    [
        (Y, "balanced"),
        (np.eye(3)[Y], "balanced"),
        (np.array(list("abc"))[Y], dict(zip("abc", 40 / 3 / np.bincount(Y), strict=True))),
    ],
)
def test_class_weights_are_sample_weights(labels, class_weight):
    by_class, by_sample = exact(), exact()
    by_class.fit(X, labels, class_weight=class_weight)
    by_sample.fit(X, Y, sample_weight=(40 / 3 / np.bincount(Y))[Y])
    np.testing.assert_allclose(by_class.params, by_sample.params, rtol=1e-10)


def test_class_weights_apply_to_a_single_sigmoid():
    by_class, by_sample = (
        lm.Sequential([lm.Output(1, loss="binary_cross_entropy")], 4, seed=0) for _ in range(2)
    )
    history = by_class.fit(X, Y == 0, class_weight={1: 4})
    expected = by_sample.fit(X, Y == 0, sample_weight=np.where(Y == 0, 4, 1))
    assert history.loss == pytest.approx(expected.loss)


def test_validation_is_logged_and_not_trained_on():
    net, plain, held_out = small(), small(), table(seed=5)
    history = net.fit(X, Y, epochs=2, validation=held_out)
    assert history.loss == plain.fit(X, Y, epochs=2).loss
    assert history.val_accuracy[-1] == np.mean(net.predict(held_out[0]).argmax(1) == held_out[1])
    assert history.val_loss[-1] == pytest.approx(net.loss(*held_out))


def test_listeners_are_told_where_the_run_is():
    net, kept = small(), Keep()
    net.step(X, Y)
    history = net.fit(X, Y, epochs=2, batch_size=10, accumulate=2, listeners=kept)
    assert [kept.start[name] for name in ("iteration", "epoch", "epochs", "steps")] == [1, 0, 2, 2]
    places = [(logs["iteration"], logs["epoch"], logs["step"]) for logs in kept.steps]
    assert places == [(2, 1, 1), (3, 1, 2), (4, 2, 1), (5, 2, 2)]
    assert kept.epochs[1] == {"epoch": 2, "iteration": 5, "loss": history.loss[1]}
    assert kept.end == {"history": history, "error": None}


def test_every_listener_is_told_of_a_failure():
    kept = Keep()
    with pytest.raises(RuntimeError) as failure:
        small().fit(X, Y, listeners=[At(1, crash), kept])
    assert kept.end["error"] is failure.value


def test_a_listener_may_change_the_learning_rate():
    net, kept = small(), Keep()
    net.fit(X, Y, batch_size=8, listeners=[At(2, lambda: net.set_learning_rate(0.0)), kept])
    assert (kept.step_params[0] != kept.step_params[1]).any()
    np.testing.assert_array_equal(net.params, kept.step_params[1])


def test_stopping_at_a_step_ends_all_of_pretraining():
    net = lm.Sequential([lm.AutoEncoder(3), lm.AutoEncoder(2)], 4)
    second = net[1].params.copy()
    net.pretrain(X, epochs=2, listeners=[At(1, lambda: lm.STOP)])
    np.testing.assert_array_equal(net[1].params, second)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size"),
        ({"epochs": -1}, "epochs"),
        ({"validation": 1.5}, "between 0 and 1"),
        ({"validation": (X[:, :2], Y)}, "In the validation data"),
        ({"class_weight": {7: 1}}, "not a class"),
        ({"class_weight": [1, -1, 1]}, "at least 0"),
        ({"sample_weight": np.ones(3)}, "one row per example"),
        ({"sample_weight": np.where(np.arange(40) == 39, np.nan, 1)}, r"NaN at \[39\]"),
        ({"listeners": [lm.EarlyStopping]}, r"Expected lm\.Listener"),
    ],
)
def test_a_bad_option_changes_nothing(options, message):
    net = small()
    with pytest.raises(lm.LaminaError, match=message):
        net.fit(X, Y, **options)
    np.testing.assert_array_equal(net.params, small().params)
