"""A trained network goes on learning: after its schedule has ended, and in layers that are new."""

import copy
import pickle

import numpy as np
import pytest
from training.watchers import At, Keep, small, table

import lamina as lm

X, Y = table(64)
ENDING = [
    lm.CosineSchedule(0.05, 8, warmup=2),
    lm.CosineSchedule(0.05, 4, per="epoch"),
    lm.PolySchedule(0.05, 1, 8),
    lm.RampSchedule(lm.PolySchedule(0.05, 1, 4, per="epoch"), 2),
]


def spent(rate=ENDING[0]):
    net = small(updater=lm.Adam(rate))
    net.fit(X, Y, epochs=4)
    return net


def reloaded(net, tmp_path):
    net.save(tmp_path / "net.lamina")
    return lm.load(tmp_path / "net.lamina")


class Stream:
    def __iter__(self):
        return (lm.Batch(X[i : i + 32], Y[i : i + 32]) for i in (0, 32))


@pytest.mark.parametrize("rate", ENDING, ids=repr)
@pytest.mark.parametrize("data", [(X, Y), (Stream(),)], ids=["arrays", "stream"])
def test_a_new_run_learns_after_the_schedule_has_ended(rate, data, tmp_path):
    net = reloaded(spent(rate), tmp_path)
    for _ in range(2):
        before = net.loss(X, Y)
        net.fit(*data, epochs=30)
        assert net.loss(X, Y) < 0.8 * before


def rates_of(net, **options):
    """The rates that a run gives a bias whose gradient is always 1."""
    kept = Keep()
    net.fit(np.zeros((2, 1)), np.full((2, 1), -1e3), batch_size=1, listeners=[kept], **options)
    return -np.diff([kept.first_params[1], *(params[1] for params in kept.step_params)])


def line(steps):
    updater = lm.Sgd(lm.PolySchedule(1, 1, steps))
    return lm.Sequential([lm.Output(1, loss="mae")], 1, updater=updater, dtype="float64")


def test_the_schedule_is_replayed_over_the_length_of_the_new_run():
    net = line(8)
    np.testing.assert_allclose(rates_of(net, epochs=4), 1 - np.arange(8) / 8)
    np.testing.assert_allclose(rates_of(net, epochs=2), [7 / 8, 5 / 8, 3 / 8, 1 / 8])


def test_a_schedule_that_is_under_way_goes_on_and_a_first_run_may_outlast_it():
    net = line(8)
    rates = [*rates_of(net, epochs=2), *rates_of(net, epochs=2)]
    np.testing.assert_allclose(rates, 1 - np.arange(8) / 8)
    np.testing.assert_allclose(rates_of(line(2), epochs=3), [1, 0.5, 0, 0, 0, 0])


def test_a_run_with_a_replayed_schedule_resumes_exactly(checkpoint):
    unbroken, resumed = spent(), small(updater=lm.Adam(ENDING[0]))
    history = unbroken.fit(X, Y, epochs=9)
    spent().fit(X, Y, epochs=9, listeners=[lm.Checkpoint(checkpoint), At(7, lambda: lm.STOP)])
    assert resumed.fit(X, Y, epochs=9, resume=checkpoint) == history
    np.testing.assert_array_equal(resumed.params, unbroken.params)


def rates_of_steps(net, count):
    biases = [net.params[1]]
    for _ in range(count):
        net.step(np.zeros((1, 1)), np.full((1, 1), -1e3))
        biases.append(net.params[1])
    return -np.diff(biases)


def test_steps_repeat_a_schedule_that_had_ended_before_them(tmp_path):
    net = line(4)
    rates_of(net, epochs=2)
    np.testing.assert_allclose(rates_of_steps(net, 3), [1, 0.75, 0.5])
    for same in reloaded(net, tmp_path), net:
        np.testing.assert_allclose(rates_of_steps(same, 3), [0.25, 1, 0.75])


def test_a_schedule_that_steps_run_to_its_end_stays_there():
    np.testing.assert_allclose(rates_of_steps(line(2), 4), [1, 0.5, 0, 0])


@pytest.mark.parametrize("rate", ENDING, ids=repr)
def test_a_loop_of_ones_own_learns_after_the_schedule_has_ended(rate):
    net = spent(rate)
    before = net.loss(X, Y)
    for _ in range(40):
        net.compute_gradients(X, Y)
        net.apply_gradients()
    assert net.loss(X, Y) < 0.8 * before


@pytest.mark.parametrize("name", ["adam", "adamw", "nadam", "rmsprop", "adamax", "adabelief"])
def test_no_default_rate_throws_the_weights_far_in_one_step(name):
    net = small(updater=name)
    assert np.abs(trained(net, 1).params - small().params).max() < 0.005


CORRECTED = [lm.Adam, lm.AdamW, lm.AMSGrad, lm.AdaMax, lm.Nadam, lm.AdaBelief]


def assert_goes_on_alike(net, expected, layer):
    """On equal gradients, the layer's next steps are those that it takes in `expected`."""
    expected.params = net.params
    for seed in range(3):
        for one in (net, expected):
            one.gradients = np.random.default_rng(seed).normal(size=len(net.params))
            one.apply_gradients()
    np.testing.assert_allclose(net[layer].params, expected[layer].params, atol=1e-6)


def trained(net, updates=40):
    for _ in range(updates):
        net.step(X, Y)
    return net


@pytest.mark.parametrize("updater", CORRECTED)
def test_new_and_unfrozen_layers_take_the_first_steps_of_a_new_network(updater):
    unfrozen = trained(small(updater=updater(0.01)).freeze(0)).unfreeze()
    assert_goes_on_alike(unfrozen, small(updater=updater(0.01)), 0)
    replaced = trained(small(updater=updater(0.01))).replace(0, lm.Dense(6, init="he"))
    assert_goes_on_alike(replaced, small(updater=updater(0.01)), 0)
    assert unfrozen.iteration == replaced.iteration == 43


@pytest.mark.parametrize(
    "carry",
    [
        reloaded,
        lambda net, _: pickle.loads(pickle.dumps(net)),
        lambda net, _: copy.copy(net),
        lambda net, _: net.with_options(backend="numpy"),
    ],
)
def test_a_layer_that_was_frozen_for_a_while_goes_on_from_its_own_count(carry, tmp_path):
    paused = carry(trained(trained(small(), 2).freeze(0)), tmp_path)
    assert_goes_on_alike(carry(paused.unfreeze(), tmp_path), trained(small(), 2), 0)


def test_updates_of_one_layer_alone_do_not_count_for_the_others():
    net = trained(small(), 2)
    for _ in range(40):
        net[1].step(X, Y)
    assert_goes_on_alike(net, trained(small(), 2), 0)


@pytest.mark.parametrize("updates", [0, 1])
def test_a_new_layer_takes_steps_of_about_the_rate_after_export_to_dl4j(updates, tmp_path):
    base = trained(small(updater=lm.Adam(1e-3)), 2000)
    trained(base.replace(-1, lm.Output(3, init="he")), updates).export(tmp_path / "net.zip")
    net = lm.load(tmp_path / "net.zip")
    for _ in range(20):
        before = net[-1].params.copy()
        net.step(X, Y)
        assert 0.5e-3 < np.abs(net[-1].params - before).max() < 1.5e-3


def test_nadams_first_step_is_near_its_rate_unless_it_is_dl4js(tmp_path):
    def first_step(net):
        before = net.params.copy()
        net.step(X, Y)
        return np.abs(net.params - before).max() / 1e-3

    net = small(updater=lm.Nadam(1e-3))
    net.export(tmp_path / "net.zip")
    assert first_step(net) == pytest.approx(1 + 0.9 * 0.1 / (1 - 0.9**2), rel=1e-3)
    assert first_step(lm.load(tmp_path / "net.zip")) == pytest.approx(1.9 / 0.001**0.5, rel=1e-3)
