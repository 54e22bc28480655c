import numpy as np
import pytest
from sklearn.metrics import log_loss

from lamina.evaluation import Classification, Regression

LABELS = np.repeat([0, 1], [80, 20])


def test_the_baseline_of_classes_is_their_shares(rng):
    outputs = rng.random((100, 1))
    result = Classification().add(LABELS[:50], outputs[:50])
    result.merge(Classification().add(LABELS[50:], outputs[50:]))
    assert result.log_loss == pytest.approx(log_loss(LABELS, outputs))
    expected = {"log_loss": log_loss(LABELS, np.full(100, 0.2)), "accuracy": 0.8}
    assert result.baseline == pytest.approx(expected)


@pytest.mark.parametrize(
    ("common", "rare", "beats", "verdict"),
    [
        (0.2, 0.2, False, "The model is no better"),
        (0.1, 0.4, True, "The accuracy is no better"),
        (0.49, 0.51, True, "The probabilities are no better"),
        (0.1, 0.9, True, None),
    ],
)
def test_the_verdict_says_what_is_no_better(common, rare, beats, verdict):
    result = Classification().add(LABELS, np.where(LABELS, rare, common))
    assert result.to_dict()["beats_baseline"] is beats
    assert verdict in str(result) if verdict else "no better" not in str(result)


def test_the_baseline_of_a_quantity_is_its_mean_and_is_printed_beside_the_figure():
    result = Regression().add([1.0, 5.0], [[4.0], [2.0]])
    assert result.baseline == {"mse": 4, "rmse": 2, "r2": 0}
    lines = str(result).splitlines()
    assert ["rmse", "3.0000", "2.0000"] in [line.split() for line in lines]
    assert lines[-1] == "The model is no better than predicting the mean."
    assert Regression().add([1.0, 5.0], [[2.0], [4.0]]).verdict is None
