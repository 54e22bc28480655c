import json

import numpy as np
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve

from lamina import DataError, ShapeError
from lamina.evaluation import Classification, MultiLabel, classification


def noisy_probabilities(rng, labels, classes):
    odds = np.exp(rng.normal(size=(*labels.shape, classes)) + 1.5 * np.eye(classes)[labels])
    return odds / odds.sum(axis=-1, keepdims=True)


@pytest.mark.parametrize("as_rows", [False, True])
def test_masked_batches_agree_with_scikit_learn(rng, as_rows):
    labels = rng.integers(0, 4, (60, 5))
    outputs, mask = noisy_probabilities(rng, labels, 4), rng.random((60, 5)) < 0.7
    y, p = labels[mask], outputs[mask]
    outputs[~mask] = np.nan
    given = np.eye(4)[labels] if as_rows else np.where(mask, labels, -1)
    halves = [Classification().add(given[s], outputs[s], mask[s]) for s in np.s_[:7, 7:]]
    result = Classification().merge(halves[0]).merge(halves[1])

    chosen = p.argmax(axis=1)
    assert result.count == len(y)
    assert (result.confusion_matrix == metrics.confusion_matrix(y, chosen)).all()
    assert result.accuracy == pytest.approx(metrics.accuracy_score(y, chosen))
    assert (result.precision, result.recall, result.f1) == pytest.approx(
        metrics.precision_recall_fscore_support(y, chosen, average="macro")[:3]
    )
    assert result.top_k(2) == pytest.approx(metrics.top_k_accuracy_score(y, p, k=2))
    assert result.roc_auc == pytest.approx(metrics.roc_auc_score(y, p, multi_class="ovr"))
    assert result.pr_auc == pytest.approx(metrics.average_precision_score(np.eye(4)[y], p))


def test_a_single_output_is_binary_and_ties_are_handled(rng):
    y = (rng.random(300) < 0.4).astype(int)
    p = noisy_probabilities(rng, y, 2)[:, 1].round(1)
    result = Classification(["no", "yes"]).add(y[:, None], p[:, None])

    assert (result.precision, result.recall, result.f1) == pytest.approx(
        metrics.precision_recall_fscore_support(y, p > 0.5, average="binary")[:3]
    )
    assert result.roc_auc == pytest.approx(metrics.roc_auc_score(y, p))
    assert result.pr_auc == pytest.approx(metrics.average_precision_score(y, p))
    assert result.curve("no").roc_auc == pytest.approx(result.roc_auc)
    frequency, probability = calibration_curve(y, p, n_bins=7)
    np.testing.assert_allclose(result.calibration(7).frequency, frequency)
    np.testing.assert_allclose(result.calibration(7).probability, probability)


@pytest.mark.parametrize("width", [1, 2])
def test_binary_metrics_are_those_of_the_rarer_class_and_say_so(rng, width):
    good = (rng.random(500) > 0.1).astype(int)
    p = noisy_probabilities(rng, good, 2)
    result = Classification(["bad", "good"]).add(good, p[:, -width:])

    assert result.positive == result.to_dict()["positive"] == "bad"
    assert result.pr_auc == pytest.approx(metrics.average_precision_score(1 - good, p[:, 0]))
    assert result.curve().pr_auc == result.pr_auc
    assert result.baseline_accuracy == good.mean()
    assert "pr_auc of bad" in str(result)
    if width == 1:
        assert result.f1 == pytest.approx(metrics.f1_score(good, p[:, 1] > 0.5, pos_label=0))
        assert "f1 of bad" in repr(result)
    result.positive = "good"
    assert result.pr_auc == pytest.approx(metrics.average_precision_score(good, p[:, 1]))
    assert "pr_auc of good" in result._repr_html_()


def test_a_number_that_names_a_class_means_that_class():
    outputs = [[0.9, 0.1], [0.8, 0.2], [0.3, 0.7]]
    for labels in ([1, 1, 2], ["1", "1", "2"], np.eye(2)[[0, 0, 1]]):
        result = Classification([1, 2], positive=1).add(labels, outputs)
        assert result.confusion_matrix.tolist() == [[2, 0], [0, 1]]
    assert result.positive == "1"
    assert result.curve(1).thresholds.tolist() == [0.9, 0.8, 0.3]
    with pytest.raises(DataError, match="label 0 is none of the model's classes"):
        result.add([0, 0, 1], outputs)


def test_calibration_error_weighs_bins_by_count():
    outputs = [[0.95, 0.05]] * 3 + [[0.35, 0.65]]
    result = Classification().add([0, 0, 1, 1], outputs)
    assert result.calibration_error == pytest.approx(0.75 * (0.95 - 2 / 3) + 0.25 * 0.35)


def test_a_class_that_never_occurs_is_left_out_of_averages():
    result = Classification().add([0, 1, 1], np.eye(3)[[0, 1, 0]])
    assert result.recall == pytest.approx(0.75)


def test_undefined_metrics_become_null_in_json():
    exported = Classification().add([0, 0], [[0.9, 0.1], [0.8, 0.2]]).to_dict()
    assert json.loads(json.dumps(exported, allow_nan=False))["roc_auc"] is None
    assert exported["confusion_matrix"] == [[2, 0], [0, 0]]


def test_too_many_scores_give_up_only_the_curves(monkeypatch):
    monkeypatch.setattr(classification, "MOST_SCORES_KEPT", 10)
    result = Classification().add([0, 1, 2], np.eye(3)).add([0, 1, 1], np.eye(3))
    assert result.accuracy == pytest.approx(5 / 6)
    assert np.isnan(result.roc_auc)
    with pytest.raises(DataError, match="Evaluate a sample"):
        result.curve(0)


def test_merging_weighs_losses_by_count():
    one, three = Classification().add([0], [[1, 0]]), Classification().add([0] * 3, [[1, 0]] * 3)
    one.loss, three.loss = 4.0, 0.0
    assert one.merge(three).loss == 1.0


def test_class_names_stay_text_when_shown():
    result = Classification(["<b>", "\x1b[31mred"]).add([0, 1, 1], [[1, 0], [0, 1], [1, 0]])
    assert "\x1b" not in str(result)
    assert "accuracy 0.6667" in " ".join(str(result).split())
    assert "<th>&lt;b&gt;</th><td>1</td><td>0</td>" in result._repr_html_()


@pytest.mark.parametrize(
    ("labels", "outputs", "error", "message"),
    [
        ([3], [[0.2, 0.8]], DataError, "class index from 0 to 1, got 3"),
        ([0.5], [[0.2, 0.3, 0.5]], DataError, "got 0.5"),
        ([0], [[np.nan, 1]], DataError, "outputs hold NaN"),
        ([0, 1], [[0.2, 0.8]], ShapeError, "do not fit"),
    ],
)
def test_bad_batches_are_refused(labels, outputs, error, message):
    with pytest.raises(error, match=message):
        Classification().add(labels, outputs)


def test_several_sigmoids_agree_with_scikit_learn(rng):
    y = rng.random((80, 3)) < 0.4
    p = 0.3 * y + 0.7 * rng.random((80, 3))
    result = MultiLabel().add(y[:30], p[:30]).merge(MultiLabel().add(y[30:], p[30:]))

    assert result.accuracy == pytest.approx(1 - metrics.hamming_loss(y, p > 0.5))
    assert result.exact_match == pytest.approx(metrics.accuracy_score(y, p > 0.5))
    assert result.f1 == pytest.approx(metrics.f1_score(y, p > 0.5, average="macro"))
    assert result.roc_auc == pytest.approx(metrics.roc_auc_score(y, p))
    assert (result.confusion_matrix == metrics.multilabel_confusion_matrix(y, p > 0.5)).all()


def test_a_mask_may_cover_single_labels():
    result = MultiLabel().add([[1, np.nan], [0, 1]], [[0.9, 0.9], [0.9, 0.9]], [[1, 0], [1, 1]])
    assert result.accuracy == pytest.approx(2 / 3)
