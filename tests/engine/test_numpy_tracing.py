"""Traced NumPy gives NumPy's values, and the gradients that finite differences do."""

import numpy as np
import pytest
from scipy import special
from tracing import check_gradient, traced

from lamina.engine import ops

PICKS = np.array([2, 0, -1])
WEIGHTS = np.arange(12.0).reshape(4, 3) / 7


def in_place(x):
    x = x.copy()
    x *= 2
    np.maximum(x, 0.1, out=x)
    x[:, 1] += 1
    return x


def through_a_view(x):
    x = x.copy()
    view = x[:, :, 1:3].T
    view *= 3
    x += 1
    return x + view.T.sum(axis=-1, keepdims=True)


def picked_by_value(x):
    x = x.copy()
    x[x < 0] *= 0.1
    x[x > 0] = np.log(x[x > 0])
    x[x > 0.3] = 7
    return x


def integers(i):
    large = (i + 2**60) % 7 + (i * 3 - 1) // -4 + abs(i) ** 2 + np.sign(-i) + np.floor(i)
    joined = np.concatenate(
        [np.pad(large, [(0, 0), (1, 0), (0, 0)])[:, :2], i[:, 2:] * 0 + 5], axis=1
    )
    totals = i.cumsum(axis=2) + i.sum(axis=1, keepdims=True) - i.min(axis=2, keepdims=True)
    return np.where(i >= totals, joined, np.clip(totals, -9, 9)) + np.full_like(i, 3) / 2


FUNCTIONS = {
    "arithmetic": lambda x: (2 - x) * x / (3 + x * x) - (-x) + 1 / (x + 9),
    "powers": lambda x: x**2 + x**3 + abs(x) ** 0.5 + abs(x) ** -1.3 + 2**x + abs(x) ** x,
    "exponentials": lambda x: np.exp(x) + np.expm1(x) + np.exp2(x) + np.logaddexp(x, 2 * x),
    "logarithms": lambda x: np.log(abs(x)) + np.log1p(x * x) + np.log2(x + 9) + np.log10(x + 9),
    "circular": lambda x: np.sin(x) + np.cos(x) + np.tan(x / 4) + np.arctan(x) + np.arccos(x / 5),
    "hyperbolic": lambda x: np.sinh(x) + np.cosh(x) + np.arcsinh(x) + np.arctanh(x / 5),
    "roots": lambda x: np.sqrt(x + 9) + np.cbrt(x) + np.hypot(x, 2) + np.reciprocal(x + 9),
    "rounding": lambda x: (
        x * (np.floor(x) + np.ceil(x) + np.round(x, 1) + x.astype(int) + x // 0.3)
    ),
    "remainder": lambda x: x % 0.7 + np.copysign(2 * x, -x) + np.sign(x),
    "extremes": lambda x: np.maximum(x, -x / 2) + np.minimum(0.2, x) + x.clip(-0.5, 0.5),
    "logic": lambda x: x * (((x > 0) & ~(x >= 1)) | ((x < -1) ^ (x != x))) + ((x > 0) + (x > -1)),
    "where": lambda x: np.where(x > 0, x, np.exp(x) - 1) + np.heaviside(x, 0.5) + np.nan_to_num(x),
    "sums": lambda x: x.sum(axis=(1, 2))[:, None] + x.mean(axis=0).sum(0) + np.sum(x),
    "moments": lambda x: x.var(axis=-1, ddof=1) + x.std(axis=2) + np.linalg.norm(x, axis=-1),
    "largest": lambda x: x.max(axis=1) - x.min(axis=1) * x.argmax(axis=1) + (x > 1).any(axis=1),
    "slices": lambda x: x[:, -1, ::-2] + x[:, 0, 1:3] + x[..., None, 2][:, 1] + x[::-1, 1, :2],
    "shifted rows": lambda x: np.concatenate([x[1:], x[:1]]),
    "picks": lambda x: x[..., PICKS] + np.take(x, [0, 1, 1], axis=2),
    "reshapes": lambda x: x.reshape(-1, 6).reshape(x.shape, order="F") + x.ravel().reshape(x.shape),
    "axes": lambda x: (
        np.moveaxis(x, 0, -1).T + np.swapaxes(x, 1, 2) + np.squeeze(x[:, :1, :1], 1)[:, None]
    ),
    "joins": lambda x: np.stack(np.split(x, 2, axis=2), 1).sum(1) + np.hstack([x, x])[:, 2:5, :2],
    "copies": lambda x: np.repeat(x, 2, axis=1) + np.tile(np.roll(np.flip(x, 1), 1, 2), (2, 1)),
    "pads": lambda x: np.pad(x, [(0, 0), (1, 0), (2, 1)], constant_values=3),
    "products": lambda x: x @ WEIGHTS + x @ x.swapaxes(1, 2) + np.dot(x, WEIGHTS[:, 0])[..., None],
    "einsum": lambda x: np.einsum("bti,bsi->bst", x, x * x) + np.einsum("bti->bt", x)[..., None],
    "einsum of three": lambda x: np.einsum("...i,ij,kj", x, WEIGHTS, WEIGHTS),
    "einsum diagonal": lambda x: (
        np.einsum("bii->bi", x[..., :3]) + np.einsum("bii", x[..., 1:])[:, None]
    ),
    "einsum broadcast": lambda x: np.einsum("bti,bti,b->ib", x, x[:, :1], x[:, 0, 0]).T,
    "erf": lambda x: special.erf(2 * x) + special.expit(x),
    "cumsum": lambda x: np.cumsum(x, 1) * x.cumsum(axis=-1) + np.cumsum(x, 0) + (x > 0).cumsum(2),
    "indices": lambda x: (
        x[:, [0, 2], PICKS[1:]] + x[:, 1, PICKS[:2]] + x[:, PICKS[1:], None, 0][..., 0].T
    ),
    "indices apart": lambda x: x[:, :, None, :][:, PICKS, :, [1, 0, 3]][..., 0].T,
    "traced indices": lambda x: np.take_along_axis(x, x.argmax(1, keepdims=True) - 1, axis=1),
    "a traced table": lambda x: x[0][(x[:, :, 0] > 0).astype(int) * 2, x.argmin(axis=-1)],
    "integers": lambda x: x * integers((x * 9).astype(int)),
    "like": lambda x: np.ones_like(x) + np.full_like(x, 2) * x + np.zeros_like(x) + x / x.shape[0],
    "softmax": lambda x: ops.softmax(x) + ops.log_softmax(x) * ops.sigmoid(x),
    "in place": in_place,
    "through a view": through_a_view,
    "picked by value": picked_by_value,
}
BEYOND_LAYERS = [
    *("erf", "cumsum", "integers", "indices", "traced indices", "a traced table", "largest"),
    *("einsum of three", "einsum diagonal"),
]


@pytest.mark.parametrize("name", BEYOND_LAYERS)
def test_values_and_gradients_on_jax(name, rng):
    function, x = FUNCTIONS[name], rng.normal(size=(2, 3, 4))
    np.testing.assert_allclose(traced(function, x, backend="jax"), function(x), 1e-11, 1e-12)
    check_gradient(function, x, backend="jax")


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_values_and_gradients(function, rng):
    x = rng.normal(size=(2, 3, 4))
    for backend in ("numpy", "native"):
        np.testing.assert_allclose(traced(function, x, backend=backend), function(x), 1e-11, 1e-12)
    check_gradient(function, x, backend="native")


def test_a_scan_is_the_loop_and_has_its_gradient(rng):
    def scanned(x, w):
        squared = w @ w

        def step(state, steps):
            h = np.tanh(steps[0] + state[0] @ w + state[0] @ squared)
            return [h], [2 * h]

        (last,), (y,) = ops.scan(step, [x[:, 0]], [x])
        return y + last[:, None]

    x, w = rng.normal(size=(2, 4, 3)), rng.normal(size=(3, 3)) / 3
    h, steps = x[:, 0], []
    for t in range(4):
        h = np.tanh(x[:, t] + h @ w + h @ w @ w)
        steps.append(2 * h)
    np.testing.assert_allclose(traced(scanned, x, w), np.stack(steps, 1) + h[:, None])
    check_gradient(scanned, x, w)


def test_a_scan_has_the_gradient_of_weights_however_it_uses_them(rng):
    def scanned(x, once, twice, unheard):
        def step(state, steps):
            h = np.tanh(steps[0] + state[0] @ once @ twice @ twice)
            return [h], [h, h @ unheard]

        return ops.scan(step, [x[:, 0]], [x])[1][0]

    check_gradient(scanned, rng.normal(size=(2, 4, 3)), *rng.normal(size=(3, 3, 3)) / 2)


def test_relu_has_no_slope_at_zero():
    x = np.array([[-1.0, 0.0, 1.0]])
    (found,) = traced(lambda x: np.maximum(x, 0), x, gradient=np.ones_like(x))
    assert found.tolist() == [[0, 0, 1]]
