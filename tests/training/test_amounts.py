"""Losses of counts and ratios learn with default settings."""

import pickle

import numpy as np
import pytest

import lamina as lm

GROUPS = np.arange(400) % 2
X = 6.0 * GROUPS[:, None] - 3
COUNTS = 1 + np.random.default_rng(0).poisson(np.where(GROUPS, 40, 8))
NORMALIZERS = [
    lm.Standardize(labels=True),
    lm.MinMax(labels=True),
    lm.MultiNormalizer(outputs=[lm.Standardize()]),
]


def best(loss, counts):
    """The constant with the least loss."""
    if loss == "mape":
        return min(counts, key=lambda one: np.abs(one / counts - 1).sum())
    return counts.mean() if loss == "poisson" else np.expm1(np.log1p(counts).mean())


def check(predicted, loss):
    for group, found in enumerate(np.ravel(predicted)):
        counts = COUNTS[group == GROUPS]
        if loss == "mape":  # Its minimum is nearly flat between two whole numbers.
            error, least = (np.abs(a / counts - 1).mean() for a in (found, best(loss, counts)))
            assert error < 1.02 * least
        else:
            assert found == pytest.approx(best(loss, counts), rel=0.06)


@pytest.mark.parametrize("loss", ["poisson", "msle"])
def test_an_output_keeps_its_values_positive(loss, tmp_path):
    net = lm.Sequential([lm.Output(1, loss=loss)], input=1)
    net.params = [1, 0]
    net.export(tmp_path / "net.zip")
    for same in net, lm.load(tmp_path / "net.zip"):
        np.testing.assert_allclose(same.predict(X), np.log1p(np.exp(X)), rtol=1e-5)
    assert np.isfinite(net.step(X, COUNTS))


def test_a_loss_from_before_that_default_keeps_the_identity(tmp_path):
    loss = lm.losses.Poisson()
    del vars(loss)["softplus"]
    net = lm.Sequential([lm.Output(1, loss=pickle.loads(pickle.dumps(loss)))], input=1)
    net.params = [1, 0]
    for write, name in (net.save, "net.lamina"), (net.export, "net.zip"):
        write(tmp_path / name)
        np.testing.assert_array_equal(lm.load(tmp_path / name).predict(X), X)


@pytest.mark.parametrize("normalizer", NORMALIZERS, ids=lambda one: type(one).__name__)
@pytest.mark.parametrize("loss", ["poisson", "msle", "mape"])
def test_scaled_labels_keep_their_zero(loss, normalizer):
    updater = lm.Adam(lm.CosineSchedule(0.1, 390))
    net = lm.Sequential(
        [lm.Output(1, loss=loss)], 1, normalizer=normalizer, updater=updater, seed=0
    )
    net.fit(X, COUNTS, epochs=30)
    check(net.predict(X[:2]), loss)


@pytest.mark.parametrize("loss", ["poisson", "msle", "mape"])
def test_the_regressor_takes_them(loss):
    model = lm.sklearn.Regressor(loss=loss, hidden=8, weight_decay=0, random_state=0).fit(X, COUNTS)
    check(model.predict(X[:2]), loss)
