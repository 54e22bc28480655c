import numpy as np
import pytest
from sklearn import metrics

from lamina import DataError, ShapeError
from lamina.evaluation import Regression


@pytest.mark.parametrize("offset", [0, 1e8])
def test_masked_batches_agree_with_scikit_learn(rng, offset):
    labels = rng.normal(size=(40, 6, 2)) * [1, 30] + offset
    outputs, mask = labels + rng.normal(size=labels.shape), rng.random((40, 6)) < 0.6
    y, p = labels[mask], outputs[mask]
    labels[~mask] = np.nan
    result = Regression().add(labels[:3], outputs[:3], mask[:3])
    result.merge(Regression().add(labels[3:], outputs[3:], mask[3:]))

    assert result.scores() == pytest.approx(
        {
            "mse": metrics.mean_squared_error(y, p),
            "rmse": metrics.root_mean_squared_error(y, p),
            "mae": metrics.mean_absolute_error(y, p),
            "r2": metrics.r2_score(y, p),
        }
    )
    assert result.per_column["correlation"][0] == pytest.approx(np.corrcoef(y.T, p.T)[0, 2])


def test_flat_labels_fit_one_output():
    assert Regression().add([1, 2], [[2], [4]]).mse == 2.5


@pytest.mark.parametrize(("output", "r2"), [(0.1, 1.0), (0.2, 0.0)])
def test_constant_labels_are_hit_or_missed(output, r2):
    assert Regression().add(np.full(7, 0.1), np.full(7, output)).r2 == r2


def test_columns_are_shown_by_name():
    assert "\nweight  4.0000" in str(Regression(["height", "weight"]).add([[0, 0]], [[1, 2]]))


def test_bad_use_is_refused():
    with pytest.raises(ShapeError, match="do not fit"):
        Regression().add(np.zeros((3, 2)), np.zeros((3, 1)))
    with pytest.raises(DataError, match="nothing to evaluate"):
        Regression().add([1.0], [1.0], [0]).scores()
