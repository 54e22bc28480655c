import numpy as np
import pytest
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from lamina import Batch, ConfigError, DataError, ImageScaler, MinMax, MultiNormalizer, Standardize

PEERS = [(Standardize(), StandardScaler()), (MinMax(-1, 2), MinMaxScaler((-1, 2)))]


@pytest.mark.parametrize(("ours", "peer"), PEERS)
def test_batches_are_scaled_as_scikit_learn_does(rng, ours, peer):
    x = rng.normal(size=(300, 4)) * [1, 1e-8, 0, 5] + [1e6, 0, 0.1, 3]
    fitted = ours.fitted(Batch(part) for part in np.array_split(x, 7))
    assert fitted.is_fitted
    assert not ours.is_fitted
    new = x[:5] + np.array([0, 0, 1, 0])
    scaling = fitted.input_scaling()
    np.testing.assert_allclose(scaling.apply(new), peer.fit(x).transform(new), atol=1e-8)
    np.testing.assert_allclose(scaling.revert(scaling.apply(new)), new, atol=1e-15)


@pytest.mark.parametrize("channels_first", [False, True])
def test_masked_steps_are_left_out_of_inputs_and_labels(rng, channels_first):
    x, mask = rng.normal(size=(9, 5, 3)), rng.random((9, 5)) < 0.6
    x[~mask] = np.nan
    given = x.transpose(0, 2, 1) if channels_first else x
    fitted = Standardize(labels=True).fitted(given, 2 * given, mask, channels_first=channels_first)
    np.testing.assert_allclose(fitted.mean, x[mask].mean(axis=0))
    np.testing.assert_allclose(fitted.label_std, 2 * x[mask].std(axis=0))


def test_labels_are_scaled_only_when_asked(rng):
    assert Standardize().fitted(rng.random((5, 2)), rng.random(5)).label_scaling() is None


def test_several_arrays_get_a_normalizer_each():
    x = {"a": np.array([[0.0], [2.0]]), "b": np.array([[10.0], [30.0]])}
    fitted = MinMax(labels=True).fitted(x, np.array([4.0, 8.0]))
    assert fitted.input_scaling("b", 1).apply(20.0) == 0.5
    assert fitted.label_scaling("out", 0).apply(5.0) == 0.25

    mixed = MultiNormalizer({"b": Standardize()}).fitted(x)
    assert mixed.input_scaling("a", 0) is None
    assert mixed.input_scaling("b", 1).apply(30.0) == 1.0


def test_pixels_need_no_fitting():
    assert ImageScaler().is_fitted
    np.testing.assert_allclose(ImageScaler(-1, 1).input_scaling().apply([0, 255]), [-1, 1])


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda: Standardize().fitted([[0, np.nan]]), DataError, "NaN or infinity in feature 1"),
        (lambda: Standardize(labels=True).fitted([[0.0]]), DataError, "scales labels"),
        (lambda: Standardize().fitted(np.zeros((0, 2))), DataError, "no unmasked examples"),
        (lambda: Standardize(mean=(0,)), ConfigError, "mean and std"),
        (lambda: MinMax(1, 1), ConfigError, "must be below"),
        (lambda: MultiNormalizer({"c": MinMax()}).fitted({"a": [[1]]}), ConfigError, "no array"),
    ],
)
def test_mistakes_are_named(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()
