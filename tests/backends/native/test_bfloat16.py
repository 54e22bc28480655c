"""`precision="bfloat16"`, against formulas whose factors are rounded here."""

import numpy as np
import parity
import pytest

import lamina as lm
from lamina.backends import native
from lamina.engine import ops
from lamina.engine.composites.lstm import lstm
from lamina.engine.differentiate import differentiate
from lamina.engine.tensor import Tensor, value_of

needs_bfloat16 = pytest.mark.skipif(not native.has_bfloat16(), reason="the processor lacks it")


def rounded(x):
    """To eight significant bits, with ties to even."""
    fraction, exponent = np.frexp(np.float32(x).astype(float))
    return np.ldexp(np.rint(fraction * 256), exponent - 8)


def results(function, *arrays, gradients=(), dtype=np.float32, precision="bfloat16"):
    program, buffers, sizes = parity.trace(function, arrays, dtype, gradients)
    parity.plan([program], buffers, dtype, sizes=sizes, precision=precision).run(*buffers.values())
    return [array for name, array in buffers.items() if name.startswith("y")]


def assert_close(found, expected):
    tolerance = parity.TOLERANCE[np.float32] * np.nanmax(np.abs(expected), initial=1)
    np.testing.assert_allclose(found, expected, 0, tolerance)


@needs_bfloat16
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (1, 401, 333), (13, 33, 70), (9, 9001, 37), (500, 700, 150), (5, 0, 7)]
)
def test_factors_are_rounded_and_the_epilogue_is_not(shape, threads):
    (m, k, n), normal = shape, np.random.default_rng(0).normal
    a, b, bias = normal(size=(m, k)), normal(size=(k, n)), 100 * normal(size=n)

    def function(a, b, at, bt, bias, constant=b):
        sums = [a @ b, a @ bt.T, at.T @ b, at.T @ bt.T, a[:, ::-1] @ b[::-1]]
        return [y + bias for y in ([*sums, a @ np.float32(constant)] if k else sums)]

    native.set_threads(threads)
    for found in results(function, a, b, a.T, b.T, bias):
        assert_close(found, rounded(a) @ rounded(b) + bias)


@needs_bfloat16
def test_ties_go_to_even_and_nan_stays_in_its_row():
    a = np.array([[1 + 2**-8], [1 + 3 * 2**-8], [np.nan], [1 + 2**-8 + 2**-20]])
    (found,) = results(lambda a, b: a @ b, a, [[1, 2]])
    np.testing.assert_array_equal(found, np.outer([1, 1 + 2**-6, np.nan, 1 + 2**-7], [1, 2]))


@needs_bfloat16
@pytest.mark.parametrize(("batch", "units"), [(1, 203), (110, 21), (9, 64)])
def test_lstm_rounds_the_factors_of_its_steps(batch, units):
    def function(z, rw, h, c):
        y, *_ = lstm.apply(z, rw, h, c, None, None, reset=False)
        return [y]

    normal = np.random.default_rng(0).normal
    z, rw = normal(size=(batch, 3, 4 * units)), normal(size=(units, 4 * units)) / units**0.5
    h0, c0 = normal(size=(2, batch, units))
    native.set_threads(2)
    y, dz, dh0 = results(function, z, rw, h0, c0, gradients=[0, 2])

    # Each step starts from the kernel's own last one, as a near tie may round either way.
    c = c0
    for t, h in enumerate([h0, y[:, 0], y[:, 1]]):
        candidate, *gates = np.split(z[:, t] + rounded(h) @ rounded(rw), 4, axis=1)
        forget, output, input_ = 1 / (1 + np.exp(-np.array(gates)))
        c = forget * c + input_ * np.tanh(candidate)
        assert_close(y[:, t], output * np.tanh(c))
    assert_close(dh0, rounded(dz[:, 0]) @ rounded(rw).T)
    _, exact, _ = results(function, z, rw, h0, c0, gradients=[0, 2], precision=None)
    assert np.linalg.norm(dz - exact) < 2**-7 * np.linalg.norm(exact)


@needs_bfloat16
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("shape", "filters", "kernel", "stride"),
    [
        ((3, 33, 30, 3), 17, 7, 2),
        ((2, 15, 14, 128), 71, 3, 2),
        ((2, 21, 20, 35), 48, 2, 1),
        ((1, 4, 4, 70), 150, 2, 1),
        ((3, 9, 9, 40), 33, 1, 1),
    ],
)
def test_direct_convolutions_round_their_factors_in_every_pass(
    shape, filters, kernel, stride, threads
):
    window = ops.Window((kernel,) * 2, (stride,) * 2, ((kernel // 2,) * 2,) * 2, (1, 1))

    def function(x, w, dy):
        y = ops.conv(x, w, window, 1)
        (dw,) = differentiate([(value_of(y), value_of(dy))], [value_of(w)])
        return [y, ops.conv_transpose(dy, w, shape[1:3], window, 1), Tensor(dw)]

    normal = np.random.default_rng(0).normal
    sizes = (
        shape,
        (filters, shape[-1], kernel, kernel),
        (shape[0], *window.positions(shape[1:3]), filters),
    )
    arrays = [normal(size=size) for size in sizes]
    program, buffers, _ = parity.trace(function, list(map(rounded, arrays)), np.float64)
    parity.plan([program], buffers, np.float64, "numpy").run(*buffers.values())
    native.set_threads(threads)
    for i, found in enumerate(results(function, *arrays)):
        assert_close(found, buffers[f"y{i}"])


@needs_bfloat16
def test_a_network_and_its_predictor_round_alike():
    net = lm.Sequential([lm.Dense(1)], 1, precision="bfloat16")
    net.params = [1 + 2**-10, 2**-20]
    x = np.ones((1, 1))
    assert net.predict(x) == net.predictor()(x) == 1 + 2**-20


def test_it_changes_nothing_in_float64_or_where_the_processor_lacks_it(trial):
    a, b = trial.normal(20, 50), trial.normal(50, 30)
    (asked,), (plain,) = (
        results(lambda a, b: a @ b, a, b, dtype=trial.dtype, precision=precision)
        for precision in ("bfloat16", None)
    )
    assert np.array_equal(asked, plain) != (native.has_bfloat16() and trial.dtype is np.float32)
