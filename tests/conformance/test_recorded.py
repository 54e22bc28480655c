"""Lamina against what DL4J 1.0.0-M2.1 computed for the judge's cases, in float64."""

import re

import numpy as np
import pytest
from conformance import catalogue
from conformance.cases import DIFFERENCES, NAMES, Case, assert_close

import lamina as lm


def named(pattern):
    return [name for name in NAMES if re.fullmatch(pattern, name)]


@pytest.mark.parametrize("name", NAMES)
def test_a_case_is_read_trained_and_written(recorded, tmp_path, name):
    case = Case(recorded / name)
    case.assert_outputs()
    case.assert_training(log_scale=name != "batch-norm-variance")
    case.net.export(tmp_path / "written.zip")
    again = lm.load(tmp_path / "written.zip")
    np.testing.assert_array_equal(again.params, case.net.params)
    for ours, theirs in zip(case.outputs(again), case.outputs(), strict=True):
        assert_close(ours, theirs, 1e-12)


@pytest.mark.parametrize("name", named("handover-.*"))
def test_five_steps_in_dl4j_and_five_here_are_ten_in_dl4j(recorded, name):
    case = Case(recorded / name, "after5.zip")
    assert case.net.iteration == 5
    case.train(5)
    case.assert_params("after10", log_scale=True)


@pytest.mark.parametrize("name", named(DIFFERENCES["SameDiff doubles gradients"].pattern))
def test_each_samediff_layer_doubles_the_gradient_in_dl4j(recorded, name):
    case = Case(recorded / name)
    _, gradient = case.score_and_gradient()
    case.net.gradients[:] = gradient
    doublings = 0
    for view in reversed(list(case.net)):
        doublings += bool(re.search("Attention|Capsule|Locally", view.layer.title))
        view.gradients[:] *= 2**doublings
    assert_close(case.net.gradients, case.recorded("gradient").ravel())


@pytest.mark.parametrize(
    "name", named(f"{DIFFERENCES['an inexact backward pass'].pattern}|one-class")
)
def test_where_dl4js_gradient_is_inexact_ours_is_the_true_one(recorded, rng, name):
    case = Case(recorded / name)
    net, (_, gradient) = case.net, case.score_and_gradient()
    direction, start = rng.normal(size=gradient.size), net.params.copy()
    losses = []
    for sign in (1, -1):
        net.params[:] = start + sign * 1e-6 * direction
        losses.append(net.compute_gradients(case.x, case.y, **case.masks))
    true = len(case.x) * (losses[0] - losses[1]) / 2e-6
    assert gradient @ direction == pytest.approx(true, rel=1e-7)
    assert case.recorded("gradient").ravel() @ direction != pytest.approx(true, rel=1e-6)


def test_the_manuals_table_of_classes_is_current():
    assert catalogue.PAGE.read_text(encoding="utf-8") == catalogue.page()


@pytest.mark.parametrize("reason", DIFFERENCES)
def test_a_difference_is_real_and_in_the_manual(recorded, monkeypatch, reason):
    assert f"\n| {reason} | " in catalogue.PAGE.with_name("differences.md").read_text(
        encoding="utf-8"
    )
    case = Case(recorded / named(DIFFERENCES[reason].pattern)[-1])
    monkeypatch.delitem(DIFFERENCES, reason)
    with pytest.raises(AssertionError):
        case.assert_training(log_scale=True)


def test_statistics_follow_their_decay_whatever_is_clipped(recorded):
    case = Case(recorded / "batch-norm-clipped")
    start, mean = case.net.param_table["0_mean"].copy(), case.x.mean(axis=0)
    case.train(3)
    assert_close(case.net.param_table["0_mean"], mean + 0.9**3 * (start - mean))
    theirs = case.recorded("after3").ravel()[case.places("0_mean")]
    assert_close(theirs, start + 3e-3 * np.sign(mean - start))


def test_binary_cross_entropy_after_softmax_scores_what_dl4j_differentiates(recorded):
    case = Case(recorded / "loss-BinaryXENT-softmax")
    p, (score, gradient) = case.recorded("output0"), case.score_and_gradient()
    assert case.recorded("score")[0] == pytest.approx(-(case.y * np.log(p)).sum() / 3)
    assert score == pytest.approx(-np.log(np.where(case.y, p, 1 - p)).sum() / 3)
    assert_close(gradient, case.recorded("gradient").ravel())


def test_a_loaded_model_reads_the_numbers_in_masked_steps_but_not_nan(recorded):
    case = Case(recorded / "mask-first-lstm")
    present = case.mask[:, None] != 0
    zeros, nans = (
        case.net.predict(np.where(present, case.x, v), mask=case.mask) for v in (0, np.nan)
    )
    np.testing.assert_array_equal(nans, zeros)
    assert not np.allclose(zeros, case.recorded("output0"))


def test_frozen_weights_stay_where_dl4j_lets_them_decay(recorded):
    case = Case(recorded / "frozen-penalty")
    frozen, before = case.places("1_W"), case.net.params.copy()
    case.train(3)
    np.testing.assert_array_equal(case.net.params[frozen], before[frozen])
    assert_close(case.recorded("after3").ravel()[frozen], before[frozen] * (1 - 0.05 * 0.1) ** 3)


@pytest.mark.parametrize("name", ["constraint-MaxNorm", "constraint-MinMaxNorm"])
def test_a_constraint_applied_once_differs_by_its_epsilon(recorded, name):
    case = Case(recorded / name)
    case.train(3)
    assert_close(case.net.params, case.recorded("after3").ravel(), 1e-5)


@pytest.mark.parametrize("name", ["penalty-depthwise-NCHW", "schedule-Poly", "space-to-batch-NCHW"])
def test_steps_follow_the_stated_loss_and_rate(recorded, name):
    case = Case(recorded / name)
    expected = case.net.params.copy()
    rates = [0.1, 0.1 / 4, 0] if name == "schedule-Poly" else [0.05] * 3
    penalised = case.places("1_W") * (0.1 if "penalty" in name else 0)
    for rate in rates:
        case.net.compute_gradients(case.x, case.y)
        expected -= rate * (case.net.gradients + penalised * expected)
        case.net.apply_gradients()
    assert_close(case.net.params, expected)
    assert not np.allclose(case.recorded("after3").ravel(), expected, atol=1e-4)


def test_the_label_mask_defaults_to_the_inputs(recorded):
    case = Case(recorded / "mask-features-only")
    everywhere = case.net.loss(case.x, case.y, mask=case.mask, label_mask=np.ones_like(case.mask))
    assert everywhere == pytest.approx(case.recorded("score")[0])
    assert case.net.loss(case.x, case.y, mask=case.mask) < 0.9 * everywhere


def test_a_channels_last_pixel_loss_has_the_score_of_its_gradient(recorded):
    case = Case(recorded / "upsample2d-NHWC")
    squares = (case.recorded("output0") - case.y) ** 2
    assert case.net.loss(case.x, case.y) == pytest.approx(squares.mean(axis=3).sum() / 3)
    assert case.recorded("score")[0] == pytest.approx(squares.mean(axis=1).sum() / 3)


@pytest.mark.parametrize(
    ("name", "field", "expected"),
    [
        ("random-Dropout", "input_dropout", lm.noise.Plain(0.2)),
        ("random-AlphaDropout", "input_dropout", lm.noise.Alpha(0.2)),
        ("random-GaussianDropout", "input_dropout", lm.noise.Gaussian(0.2)),
        ("random-GaussianNoise", "input_dropout", lm.noise.Additive(0.2)),
        ("random-DropConnect", "weight_noise", lm.DropConnect(0.2, rescale=False)),
        ("init-RELU", "init", lm.initializers.He()),
        ("init-UniformDistribution", "init", lm.initializers.RandomUniform(-1, 2)),
    ],
)
def test_random_parts_keep_their_settings_both_ways(recorded, tmp_path, name, field, expected):
    net = lm.load(recorded / name / "model.zip")
    net.export(tmp_path / "written.zip")
    assert getattr(net[0].layer, field) == expected
    assert getattr(lm.load(tmp_path / "written.zip")[0].layer, field) == expected
