"""Code in other frameworks' style reaches the tuned kernels, and still computes what NumPy does."""

import math
from collections import Counter

import numpy as np
import pytest
from tracing import BATCH, finite_differences

import lamina as lm
from lamina import backends
from lamina.engine import ops
from lamina.engine.composites.resample import resample
from lamina.engine.differentiate import differentiate
from lamina.engine.dims import bind_shape
from lamina.engine.ir import KEY, Program, Write
from lamina.engine.primitives import sources
from lamina.engine.rewrites.layout import cancel_transposes
from lamina.engine.rewrites.narrowing import narrow_to_steps
from lamina.engine.rewrites.recognition import Recogniser
from lamina.engine.rewrites.resolution import convolve_smaller_images
from lamina.engine.simplify import simplify
from lamina.engine.tensor import Tensor, tracing, value_of

RNG = np.random.default_rng(0)


def rewritten(function, x, gradient=None, backend="native"):
    """The result, or x's gradient; and counts of each primitive, and of the products' "rows"."""
    recogniser, given = Recogniser(), sources.read("x", 0, (BATCH, *x.shape[1:]))
    with tracing(x.dtype):
        y = value_of(function(Tensor(given)))
        if gradient is not None:
            (y,) = recogniser.for_gradient([y])
            (y,) = differentiate([(y, sources.read("g", 0, y.shape))], [given])
        program = cancel_transposes(simplify(recogniser.finished(Program([Write("y", 0, y)]))))
        program = narrow_to_steps(convolve_smaller_images(program))
    sizes = {"batch": len(x)}
    out = np.empty(bind_shape(y.shape, sizes), x.dtype)
    engine = backends.create(backend, backends.Settings(x.dtype))
    plan = engine.plan([program], ["x", "g", "y", KEY], sizes)
    assert plan.run(x, x if gradient is None else gradient, out, np.zeros(4, np.uint32))
    used = Counter(node.op.name for node in program.nodes)
    for node in program.nodes:
        if node.op.name in ("matmul", "conv"):
            used["rows"] += math.prod(bind_shape(node.outputs[0].shape[:-1], sizes))
    return out, used


def check(function, shape):
    """Compares the result with NumPy's, and the gradient with a finite difference of that."""
    x = RNG.normal(size=shape)
    expected = function(x)
    for backend in ("numpy", "native"):
        found, used = rewritten(function, x, backend=backend)
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-9)
    weights, direction, step = RNG.normal(size=expected.shape), RNG.normal(size=shape), np.zeros(1)
    slope = finite_differences(lambda: (function(x + step * direction) * weights).sum(), step)
    gradient, used_in_training = rewritten(function, x, weights)
    np.testing.assert_allclose((gradient * direction).sum(), slope[0], rtol=1e-5, atol=1e-6)
    return used, used_in_training


def last(x):
    """Stands for a convolution, in that it needs its channels last."""
    return ops.softmax(x.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)


def between(middle):
    return lambda x: last(middle(last(x.transpose(0, 3, 1, 2)))).transpose(0, 2, 3, 1)


PER_CHANNEL = RNG.normal(size=(6, 1, 1))


def resampled(x, axis, taps=2):
    rng = np.random.default_rng(axis)
    places, weights = rng.integers(-1, x.shape[axis] + 1, (11, taps)), rng.normal(size=(11, taps))
    if isinstance(x, Tensor):
        return resample.apply(x, places, weights, axis=axis)[0]
    rows = np.moveaxis(x, axis, -1)[..., places.clip(0, x.shape[axis] - 1)]
    return np.moveaxis((rows * weights).sum(-1), -1, axis)


FREE_OF_COPIES = {
    "elementwise": lambda x: np.tanh(x * PER_CHANNEL + 1) + last(x),
    "concatenation": lambda x: np.concatenate([x, last(x)[:, 1:4]], axis=1),
    "padding": lambda x: np.pad(x, [(0, 0), (1, 0), (0, 2), (3, 1)], constant_values=2),
    "slices": lambda x: x[:, ::-1, 1::2],
    "running sum": lambda x: np.cumsum(x, axis=2),
    "excitation": lambda x: x * last(x.mean(axis=(2, 3), keepdims=True)),
    "flat excitation": lambda x: x * np.tanh(x.max(axis=(2, 3)))[:, :, None, None],
    "upsampling": lambda x: np.repeat(np.repeat(x, 2, axis=2), 2, axis=3),
    "tokens": lambda x: (
        ops.softmax(x.reshape(-1, 6, 20).swapaxes(1, 2)).swapaxes(1, 2).reshape(x.shape)
    ),
    "groups": lambda x: (
        (g := x.reshape(-1, 2, 3, 4, 5)) - g.mean(axis=(2, 3, 4), keepdims=True)
    ).reshape(x.shape),
}


@pytest.mark.parametrize("name", FREE_OF_COPIES)
def test_transposes_cancel(name):
    for used in check(between(FREE_OF_COPIES[name]), (2, 4, 5, 6)):
        assert not used["transpose"]


@pytest.mark.parametrize(("axis", "taps"), [(1, 2), (2, 4), (3, 2), (3, 3)])
def test_resampling_takes_any_order(axis, taps):
    used, _ = check(between(lambda x: resampled(x, axis, taps)), (2, 4, 5, 6))
    assert not used["transpose"]


def test_a_channel_shuffle_is_one_copy():
    def shuffle(x):
        return x.reshape(-1, 2, 3, 4, 5).swapaxes(1, 2).reshape(x.shape)

    def block(x):
        return shuffle(np.concatenate([x[:, :3], last(x[:, 3:])], axis=1))

    assert check(between(lambda x: block(block(x))), (2, 4, 5, 6))[0]["transpose"] == 2


@pytest.mark.parametrize("seed", range(30))
def test_any_run_of_rearrangements_keeps_its_meaning(seed):
    def function(x):
        rng = np.random.default_rng(seed)
        for _ in range(8):
            axis, kind = int(rng.integers(1, x.ndim)), rng.integers(7)
            x = x.transpose(0, *(1 + rng.permutation(x.ndim - 1)).tolist())
            if kind < 2:
                size, sizes = math.prod(x.shape[1:]), []
                for _ in range(rng.integers(1, 4)):
                    sizes.append(int(rng.choice([d for d in range(1, 7) if size % d == 0])))
                    size //= sizes[-1]
                x = x.reshape(-1, *sizes, size)
            elif kind == 2:
                x = np.tanh(x) + x.sum(axis, keepdims=True) * rng.normal(size=x.shape[axis:]) / 9
            elif kind == 3:
                x = np.concatenate([x, np.flip(x, axis) * 2], axis)
            elif kind == 4:
                x = np.take(x, rng.integers(x.shape[axis], size=(2, 2)), axis)
            elif kind == 5:
                x = ops.softmax(x)
        return x

    check(function, (2, 4, 1, 6, 3))


@pytest.mark.parametrize("shape", [(2, 19, 37), (1, 2, 70), (2, 3, 1500), (1, 600, 17), (1, 70, 3)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_transposing_copies(shape, dtype):
    x = RNG.normal(size=shape).astype(dtype)
    np.testing.assert_array_equal(rewritten(lambda x: x.swapaxes(1, 2), x)[0], x.swapaxes(1, 2))


GAIN, BIAS = RNG.normal(size=(2, 6))


def centered(x, axis=-1):
    return x - x.mean(axis, keepdims=True)


def mean_square(x, axis=-1):
    return (x**2).mean(axis, keepdims=True)


NORMS = {
    "by var": lambda x: centered(x) / np.sqrt(x.var(-1, keepdims=True) + 0.1) * GAIN + BIAS,
    "by parts": lambda x: BIAS + GAIN * ((c := centered(x)) / np.sqrt(mean_square(c) + 0.1)),
    "rms": lambda x: GAIN * (x * (mean_square(x) + 0.1) ** -0.5),
    "bias first": lambda x: (x / np.sqrt(mean_square(x) + 0.1) + BIAS) * GAIN,
    "channels first": lambda x: (
        (c := centered(x, 1)) / np.sqrt(mean_square(c, 1) + 0.1) * GAIN[:, None] + BIAS
    ),
}


@pytest.mark.parametrize("name", NORMS)
def test_norms_are_recognised(name):
    used, in_training = check(NORMS[name], (2, 6, 6))
    assert used["layer_norm"] == in_training["layer_norm_backward"] == 1
    assert not used["reduce"]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x / np.sqrt(x.var(-1, keepdims=True) + 0.1),
        lambda x: centered(x) / np.sqrt(x.var(-1, ddof=1, keepdims=True) + 0.1),
        lambda x: centered(x, 1) / np.sqrt(x.var(-1, keepdims=True) + 0.1) + x / (x**2 + 1),
        lambda x: centered(x) / (np.sqrt(x.var(-1, keepdims=True)) + 0.1),
    ],
)
def test_what_only_resembles_a_norm_is_left_alone(function):
    assert not check(function, (2, 6, 6))[0]["layer_norm"]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * (ops.erf(x / math.sqrt(2)) + 1) * 0.5,
        lambda x: 0.5 * x * (1 + ops.erf(x * math.sqrt(0.5))),
        lambda x: x * (0.5 * (1 + ops.erf(x / math.sqrt(2)))),
        lambda x: 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
        lambda x: 3 * x * ops.sigmoid(1.702 * x),
        lambda x: x * (1 + ops.erf(x)),
    ],
)
def test_gated_activations_keep_their_values(function):
    assert not check(function, (2, 9))[0]["tanh"]


SQUARE = RNG.normal(size=(6, 6))


def block(x):
    mixed = np.cumsum(x @ SQUARE, axis=1)
    y = NORMS["by var"](np.where(x[..., :1] > -1, x + mixed @ SQUARE, 0))
    return y + np.tanh(y @ SQUARE + BIAS)


@pytest.mark.parametrize(
    ("read", "rows"),
    [
        (lambda y: y[:, 0], 10 + 2 + 2),
        (lambda y: y[:, -1:] * y[:, 4:], 10 + 2 + 2),
        (lambda y: (y + np.arange(5)[:, None])[:, 2], 30),
        (lambda y: y[:, 0] + y[:, 1], 30),
        (lambda y: y[:, :1] + y, 30),
    ],
)
def test_only_the_step_that_is_read_is_computed(read, rows):
    assert check(lambda x: read(block(x)), (2, 5, 6))[0]["rows"] == rows


def pointwise(x, filters):
    w = np.random.default_rng(0).normal(size=(filters, x.shape[-1]))
    if not isinstance(x, Tensor):
        return x @ w.T
    return ops.conv(x, w[..., None, None], ops.Window((1, 1), (1, 1), ((0, 0),) * 2, (1, 1)))


def pooled(x):
    if isinstance(x, Tensor):
        return ops.pool(x, "sum", ops.Window((2, 2), (2, 2), ((0, 0),) * 2, (1, 1)))
    return x.reshape(len(x), 2, 2, 2, 2, -1).sum((2, 4))


def enlarged(x):
    return resampled(resampled(x, 2), 1)


@pytest.mark.parametrize(
    ("function", "pixels"),
    [
        (lambda x: pointwise(enlarged(x), 3), 16),
        (lambda x: pointwise(enlarged(x), 9), 121),
        (lambda x: pointwise(np.concatenate([np.tanh(enlarged(x)), enlarged(x)], 3), 5), 121 + 16),
        (lambda x: pooled(pointwise(x, 3)), 4),
    ],
)
def test_pointwise_convolutions_take_the_smaller_image(function, pixels):
    assert check(function, (2, 4, 4, 6))[0]["rows"] == 2 * pixels


STEPS = 37
LOWER = np.tri(STEPS, dtype=bool)
PER_HEAD, PER_WINDOW = RNG.normal(size=(3, STEPS, STEPS)), RNG.normal(size=(2, 1, STEPS, STEPS))


def attend(scores):
    def function(x):
        x = x.reshape(-1, *x.shape[2:])
        q, k, v = (each.swapaxes(1, 2) for each in np.split(x, 3, axis=3))
        weights = ops.softmax(scores((q * 0.7) @ (k.swapaxes(2, 3) / 2), x))
        return (np.where(np.isnan(weights), 0, weights) @ v).swapaxes(1, 2)

    return function


def in_windows(s, _):
    pairs = (s + PER_HEAD).reshape(-1, 2, *s.shape[1:])
    return (pairs + PER_WINDOW).reshape(s.shape)


def counted(s, _):
    steps = ops.arange(STEPS) if isinstance(s, Tensor) else np.arange(STEPS)
    return np.where(steps > steps[:, None], -1e9, s)


SCORES = {
    "plain": (lambda s, _: s / 3, "attention"),
    "causal by choice": (lambda s, _: np.where(LOWER, s, -np.inf) / 2, "attention"),
    "causal by sum": (lambda s, _: s + np.where(LOWER, 0, -1e9), "attention"),
    "causal by counting": (counted, "attention"),
    "looking ahead": (lambda s, _: np.where(LOWER.T, s, -1e9), "biased_attention"),
    "keys": (lambda s, x: s + (x[:, None, None, :, 0, 0] > 0) * -1e4, "biased_attention"),
    "no keys": (lambda s, x: np.where(x[:, None, :, :1, 0] > 0, s, -1e9), "biased_attention"),
    "per head": (lambda s, _: (s + PER_HEAD) * 0.5, "biased_attention"),
    "per window": (in_windows, "biased_attention"),
    "capped": (lambda s, _: np.tanh(s), "softmax"),
}


@pytest.mark.parametrize("name", SCORES)
def test_attention_is_recognised(name):
    scores, kind = SCORES[name]
    used, in_training = check(attend(scores), (2, 2, STEPS, 3, 15))
    assert used[kind] == 1
    assert in_training["attention_backward"] == (kind == "attention")


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_query_that_sees_nothing_gives_zeros(backend):
    function = attend(lambda s, _: s + np.where(np.tri(STEPS, k=-1), 0, -np.inf))
    x = RNG.normal(size=(1, 2, STEPS, 3, 15)).astype(np.float32)
    with np.errstate(invalid="ignore"):
        expected = function(x)
    assert not expected[:, 0].any()
    np.testing.assert_allclose(rewritten(function, x, backend=backend)[0], expected, atol=1e-5)


class Spelled(lm.Layer):
    """A user's layer that spells out a norm, GELU and attention, with its channels first."""

    def parameters(self, shape):
        return {"gain": lm.Param(shape[-1:]), "W": lm.Param((shape[-1], 2, 6))}

    def forward(self, p, x, context):
        x = x.swapaxes(1, 2)
        x = centered(x, 1) / np.sqrt(x.var(1, keepdims=True) + 0.1) * p["gain"][:, None]
        x = (0.5 * x * (1 + ops.erf(x / math.sqrt(2)))).swapaxes(1, 2)
        heads = (x @ p["W"].reshape(-1, 12)).reshape(*x.shape[:2], 2, 6)
        return attend(lambda s, _: s)(heads[:, None]).reshape(*x.shape[:2], 4)


def test_a_users_layer_trains_through_the_kernels():
    layers = [Spelled(), lm.FirstStep(), lm.Output(3)]
    net = lm.Sequential(layers, input=lm.Series(6), dtype="float64")
    x, y = RNG.normal(size=(3, 5, 6)), [0, 1, 2]
    net.compute_gradients(x, y)
    expected = finite_differences(lambda: net.loss(x, y), net.params)
    np.testing.assert_allclose(net.gradients, expected, atol=1e-7)
