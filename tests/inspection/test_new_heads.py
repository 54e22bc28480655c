"""An output layer of another kind does not inherit the old one's labels."""

import numpy as np
import pytest

import lamina as lm

X = np.linspace(-1, 1, 64)[:, None]
HIGH = X[:, 0] > 0.3


def trained(output, y, normalizer=None):
    normalizer = normalizer or lm.Standardize(labels=True)
    net = lm.Sequential([output], 1, normalizer=normalizer, updater=lm.Adam(0.1), seed=0)
    net.fit(X, y, epochs=20)
    return net


def sigmoid_of(net):
    w, b = net.params
    return 1 / (1 + np.exp(-(w * X / X.std() + b)))


def test_a_regression_that_becomes_a_classifier_gives_probabilities():
    net = trained(lm.Output(1, loss="mse"), 150 + 50 * X).replace(0, lm.Output(1))
    net.fit(X, HIGH, epochs=20)
    np.testing.assert_allclose(net.predict(X), sigmoid_of(net), atol=1e-6)
    assert net.evaluate(X, HIGH).accuracy > 0.9


def test_a_classifier_that_becomes_a_regression_takes_numbers_as_they_are():
    net = trained(lm.Output(1), np.where(HIGH, "2", "1")).replace(0, lm.Output(1, loss="mse"))
    net.fit(X, 1 + HIGH, epochs=60)
    assert net.predict(X).mean() == pytest.approx(1 + HIGH.mean(), abs=0.1)


def test_only_a_loss_of_the_same_kind_keeps_the_labels_scaling():
    net = trained(lm.Output(1, loss="mse"), 150 + 50 * X)
    assert net.replace(0, lm.Output(1, loss="mae")).normalizer == net.normalizer
    assert net.replace(0, lm.Output(1, loss="poisson")).normalizer.label_scaling() is None


@pytest.mark.parametrize(
    "normalizer",
    [None, lm.MultiNormalizer([lm.Standardize()], [lm.Standardize()])],
    ids=["single", "several"],
)
def test_a_sigmoids_labels_are_not_standardised(normalizer):
    net = trained(lm.Output(1), HIGH, normalizer)
    np.testing.assert_allclose(net.predict(X), sigmoid_of(net), atol=1e-6)
