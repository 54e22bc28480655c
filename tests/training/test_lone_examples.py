"""Batch norm, and batches that give it one value per channel."""

import numpy as np
import pytest
from training.watchers import Keep, small, table

import lamina as lm

X, Y = table(9)


def normed(**options):
    return small(lm.BatchNorm(), **options)


def statistics(net):
    return np.concatenate([net[1].param_table[key] for key in ("mean", "var")])


@pytest.mark.parametrize("accumulate", [1, 2])
def test_a_last_row_leaves_the_statistics_alone_and_counts_as_one_row_of_a_batch(accumulate):
    net, before, kept = normed(updater=lm.Sgd(0.1)), normed(updater=lm.Sgd(0.1)), Keep()
    options = {"batch_size": 4, "shuffle": False, "accumulate": accumulate}
    net.fit(X, Y, listeners=[kept], **options)
    before.fit(X[:8], Y[:8], **options)
    np.testing.assert_array_equal(statistics(net), statistics(before))
    assert kept.steps[-1]["loss"] == pytest.approx(before.loss(X[8:], Y[8:]), rel=1e-5)
    frozen = before.freeze(1)
    frozen.compute_gradients(X[8:], Y[8:])
    step = 0.1 / (4 * accumulate) * frozen[0].gradients
    np.testing.assert_allclose(net[0].params, before[0].params - step, atol=1e-6)


def test_one_unmasked_step_leaves_the_statistics_alone():
    net = lm.Sequential([lm.Dense(3), lm.BatchNorm(), lm.Output(2)], lm.Series(4))
    before, mask = statistics(net), np.array([[1, 0], [0, 0]])
    net.step(X[:4].reshape(2, 2, 4), np.zeros((2, 2), int), mask=mask)
    np.testing.assert_array_equal(statistics(net), before)


@pytest.mark.parametrize(
    "train",
    [
        lambda net: net.fit(X, Y, batch_size=1),
        lambda net: net.fit(X, Y, batch_size=1, accumulate=4),
        lambda net: net.fit(X[:1], Y[:1]),
        lambda net: net.fit(lm.Batch(X[i : i + 1], Y[i : i + 1]) for i in range(9)),
        lambda net: net.step(X[:1], Y[:1]),
    ],
)
def test_nothing_but_lone_examples_is_refused(train):
    net = normed()
    with pytest.raises(lm.DataError, match=r"BatchNorm.*one value per channel"):
        train(net)
    np.testing.assert_array_equal(net.params, normed().params)
    train(net.freeze(1))


def test_a_lone_example_among_larger_batches_is_taken():
    net = normed()
    net.fit([lm.Batch(X[:1], Y[:1]), lm.Batch(X[1:], Y[1:])], epochs=2)
    for _ in range(2):
        net.step(X, Y)
        net.step(X[:1], Y[:1])
    with pytest.raises(lm.DataError, match="one value per channel"):
        net.step(X[:1], Y[:1])
    assert net.iteration == 8


@pytest.mark.parametrize("length", [9, None])
def test_one_series_has_many_values_per_channel(length):
    layers = [lm.Dense(4), lm.BatchNorm(decay=0), lm.Output(3)]
    net = lm.Sequential(layers, lm.Series(4, length))
    seen = net.activations(X[None])["0"][0]
    net.fit(X[None], Y[None], batch_size=1)
    np.testing.assert_allclose(statistics(net), [*seen.mean(0), *seen.var(0)], atol=1e-5)
