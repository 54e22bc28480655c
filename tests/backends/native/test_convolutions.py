"""The methods for small images, flat windows and inverted residuals, against the NumPy backend."""

from functools import partial

import numpy as np
import parity
import pytest

import lamina as lm
from lamina.engine import ops


def window(kernel, stride=1, dilation=1, padding=None):
    rank = len(kernel)
    sides = padding or tuple((size // 2 * dilation,) * 2 for size in kernel)
    return ops.Window(kernel, (stride,) * rank, sides, (dilation,) * rank)


# The input's shape, the filters, the window and the groups.
CONVOLUTIONS = {
    "small images": ((15, 2, 2, 150), 131, window((3, 3)), 1),
    "small images, many": ((79, 2, 1, 100), 75, window((3, 3)), 1),
    "small images, strided": ((16, 3, 4, 120), 140, window((3, 3), 2), 1),
    "small images, skipping pixels": ((16, 2, 2, 400), 350, window((1, 1), 2), 1),
    "small series, dilated": ((32, 3, 90), 70, window((5,), dilation=2), 1),
    "few tiles": ((9, 4, 7, 133), 150, window((3, 3)), 1),
    "few tiles, 5x5": ((3, 6, 5, 130), 131, window((5, 5)), 1),
    "flat, causal": ((3, 101, 67), 70, window((3,), dilation=4, padding=((8, 0),)), 1),
    "flat, 5 wide": ((2, 150, 96), 100, window((5,)), 1),
    "flat, on images": ((2, 5, 40, 80), 90, window((1, 3), padding=((1, 0), (1, 1))), 1),
    "7x7": ((1, 23, 20, 35), 50, window((7, 7)), 1),
    "7x7, dilated": ((2, 19, 20, 32), 48, window((7, 7), dilation=2), 1),
    "flat, 7 wide": ((2, 150, 100), 128, window((7,)), 1),
    "depthwise 7x7": ((2, 9, 23, 19), 19, window((7, 7)), 19),
    "depthwise 5x5, strided": ((2, 9, 27, 32), 32, window((5, 5), 2), 32),
    "depthwise, dilated": ((2, 9, 23, 19), 19, window((5, 5), dilation=3), 19),
    "depthwise, narrow": ((2, 5, 2, 16), 16, window((3, 3), dilation=4), 16),
    "depthwise, unpadded": ((1, 30, 3), 3, window((3,), padding=((0, 0),)), 3),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution_with_its_epilogues_and_gradients(trial, name):
    shape, filters, geometry, groups = CONVOLUTIONS[name]
    x, w = trial.normal(*shape), trial.normal(filters, shape[-1] // groups, *geometry.kernel)

    def function(x, w, b):
        return ops.conv(np.maximum(x, 0), w, geometry, groups) + b

    trial.check(function, x, w, trial.normal(filters), gradients=[0, 1])


@pytest.mark.parametrize(("channels", "times"), [(2, 2), (37, 2), (48, 4), (40, 3)])
def test_a_convolution_of_upsampled_and_joined_images(trial, channels, times):
    def function(small, skipped, w):
        large = np.repeat(np.repeat(small, times, 1), times, 2)
        joined = np.concatenate([skipped, large, skipped * 2], 3)
        alone = np.repeat(np.repeat(-small, times, 1), times, 2)
        return [ops.conv(x, w[:, : x.shape[3]], window((3, 3)), 1) for x in (joined, alone)]

    small, skipped = trial.normal(2, 11, 9, channels), trial.normal(2, 11 * times, 9 * times, 3)
    trial.check(function, small, skipped, trial.normal(35, channels + 6, 3, 3), gradients=[0, 1, 2])


ACTIVATIONS = {
    "identity": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "hard swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "hard swish, as in ONNX": lambda x: np.clip(x * (1 / 6) + 0.5, 0, 1) * x,
}


def layer(trial, channels, filters, geometry, groups=1):
    w = trial.normal(filters, channels // groups, *geometry.kernel)
    w, b = (each.astype(trial.dtype) for each in (3 * w / w[0].size ** 0.5, trial.normal(filters)))
    return lambda x: ops.conv(x, w, geometry, groups) + b


def inverted_residual(trial, channels, wide, filters, geometry, activate, last=lambda x: x):
    """With no first stage if `wide` is `channels`, and no last one without `filters`."""
    expand = layer(trial, channels, wide, window((1, 1)))
    mix = layer(trial, wide, wide, geometry, wide)
    project = layer(trial, wide, filters or 1, window((1, 1)))

    def block(x):
        y = activate(mix(x if wide == channels else activate(expand(x))))
        y = project(y) if filters else y
        return last(y + x if filters and y.shape == x.shape else y)

    return block


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_inverted_residual_is_one_kernel(trial, name):
    activate = ACTIVATIONS[name]
    for shape, wide, threads in [((1, 7, 7, 40), 243, 3), ((2, 45, 58, 9), 150, 2)]:
        block = inverted_residual(
            trial, shape[-1], wide, shape[-1], window((3, 3)), activate, activate
        )
        plan = trial.check(block, trial.normal(*shape), threads=threads)
        assert parity.kernel_names(plan) == ["separable"]


def test_swish_joins_an_inverted_residual(trial):
    block = inverted_residual(trial, 9, 75, 9, window((3, 3)), lambda x: x * ops.sigmoid(x))
    plan = trial.check(block, trial.normal(2, 11, 13, 9), threads=2)
    assert parity.kernel_names(plan) == ["separable"]


def test_generated_inverted_residuals(trial):
    for _ in range(25):
        kernel = trial.size(5, 1), trial.pick(3, 5, 7)
        stride, padding = (
            (trial.size(3, 1), trial.pick(1, 2)),
            (trial.shape(2, 5), trial.shape(2, 5)),
        )
        dilation = trial.pick(1, 1, 2), trial.pick(1, 1, 2, 3)
        geometry, channels = ops.Window(kernel, stride, padding, dilation), trial.size(30, 1) + 1
        wide, filters = trial.pick(channels, trial.size(150) + 2), trial.size(40)
        activate = trial.pick(*ACTIVATIONS.values())
        block = inverted_residual(trial, channels, wide, filters, geometry, activate)
        sizes = (k * d + trial.size(20) for k, d in zip(kernel, dilation, strict=True))
        x = trial.normal(trial.size(3), *sizes, channels)
        trial.check(block, x)


def test_values_that_others_read_stay_outside_the_kernel(trial):
    expand, mix = layer(trial, 5, 12, window((1, 1))), layer(trial, 12, 12, window((3, 3)), 12)
    project = layer(trial, 12, 5, window((1, 1)))

    def function(x, kept):
        values = [expand(x)]
        for step in (ACTIVATIONS["relu6"], mix, ACTIVATIONS["hard swish"], project, np.tanh):
            values.append(step(values[-1]))
        return [
            values[-1],
            values[kept] * 2,
            project(mix(expand(-x))) + project(mix(expand(x * x))),
        ]

    x = trial.normal(1, 6, 9, 5)
    x[0, 0, 0, 0] = np.nan
    for kept in range(5):
        trial.check(partial(function, kept=kept), x)


@pytest.mark.parametrize("after", [lm.MaxPool2D(2), lm.Conv2D(4, 1)], ids=["pool", "conv"])
def test_relu6_runs_inside_batch_norm(after, rng):
    layers = [lm.Conv2D(19, 3, activation="identity"), lm.BatchNorm(), lm.ActivationLayer("relu6")]
    x, y = rng.normal(size=(6, 8, 8, 3)), rng.integers(2, size=6)
    nets = [
        lm.Sequential(
            [*layers, after, lm.Output(2)],
            lm.Image(8, 8, 3),
            seed=0,
            dtype="float64",
            backend=name,
            updater=lm.Sgd(0.01),
        )
        for name in ("native", "numpy")
    ]
    for net in nets:
        net[1].param_table["gamma"][...] = np.linspace(-9, 9, 19) + 0.1
        net.step(x, y)
    np.testing.assert_allclose(nets[0].params, nets[1].params, atol=1e-12)


def test_a_causal_prediction_ignores_later_steps_exactly(rng):
    net = lm.Sequential([lm.Conv1D(128, 3, padding="causal")], lm.Series(128), seed=0)
    x = rng.normal(size=(4, 200, 128))
    changed = np.where(np.arange(200)[:, None] > 101, 1e6, x)
    for predict in (net.predict, net.predictor()):
        np.testing.assert_array_equal(predict(x)[:, :102], predict(changed)[:, :102])


@pytest.mark.parametrize("kind", ["max", "sum"])
def test_overlapping_pools_keep_nan_in_its_windows(trial, kind):
    for channels, geometry in [
        (3, window((3, 3), 2)),
        (77, window((3, 3), 2)),
        (21, window((5, 5))),
        (9, window((2, 4), padding=((3, 0), (0, 3)))),
    ]:
        x = trial.normal(2, 19, 22, channels)
        x[0, 4, 6, 1] = x[1, 7, 21, -1] = np.nan
        trial.check(partial(ops.pool, kind=kind, window=geometry), x)
