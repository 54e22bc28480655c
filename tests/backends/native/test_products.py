"""The product kernels against the NumPy backend, on shapes that reach each of their methods.

The `trial` fixture repeats every test for each instruction set and dtype.
"""

from functools import partial

import numpy as np
import parity
import pytest

from lamina.backends import native
from lamina.engine import ops
from lamina.engine.composites.gru import gru
from lamina.engine.composites.lstm import lstm

# Rows, depth and columns. Which method a shape gets also depends on how its factors lie.
MATRICES = [
    (32, 8, 3),
    (1, 401, 333),  # dot products, or streaming b in place with a ragged end
    (11, 130, 512),
    (70, 700, 41),  # several blocks of depth
    (600, 300, 150),  # several blocks of rows and of columns, and fetching ahead
    (140, 512, 290),  # rows that compete for cache sets
    (2000, 9, 1),
    (3, 1, 700),
    (5, 0, 7),
]


def window(kernel, stride=1, padding=0, dilation=1):
    rank = len(kernel)
    return ops.Window(kernel, (stride,) * rank, ((padding, padding),) * rank, (dilation,) * rank)


# The input's shape, the filters, the window and the groups.
CONVOLUTIONS = {
    "one channel": ((6, 28, 28, 1), 20, window((5, 5)), 1),
    "three channels, strided": ((3, 33, 30, 3), 17, window((7, 7), 2, 3), 1),
    "winograd 3x3": ((9, 14, 13, 35), 50, window((3, 3), 1, 1), 1),
    "winograd 3x3, many tiles": ((3, 40, 41, 32), 32, window((3, 3)), 1),
    "winograd 3x3, few tiles": ((1, 12, 12, 64), 150, window((3, 3), 1, 1), 1),
    "winograd 5x5": ((2, 11, 10, 33), 48, window((5, 5), 1, 2), 1),
    "winograd, dilated": ((2, 21, 25, 33), 40, window((3, 3), 1, 3, 3), 1),
    "winograd, one axis dilated": (
        (2, 14, 16, 48),
        48,
        ops.Window((5, 5), (1, 1), ((1, 2), (4, 4)), (1, 2)),
        1,
    ),
    "whole panels of channels, strided": ((2, 7, 6, 128), 5, window((3, 3), 2, 1), 1),
    "few filters, uneven padding": (
        (3, 60, 80),
        2,
        ops.Window((3,), (1,), ((4, 1),), (1,)),
        1,
    ),
    "pointwise": ((4, 9, 9, 40), 70, window((1, 1)), 1),
    "pointwise, skipping pixels": ((4, 9, 9, 40), 70, window((1, 1), 3), 1),
    "more filters than pixels": ((1, 5, 5, 128), 140, window((2, 2), 1, 1), 1),
    "one long series": ((1, 5000, 12), 24, window((3,), 2, 5, 4), 1),
    "one large image": ((1, 70, 60, 8), 9, window((4, 4), 2, 1), 1),
    "volume": ((1, 12, 9, 8, 5), 12, window((3, 2, 3), 1, 1), 1),
    "groups": ((2, 12, 12, 30), 33, window((3, 3), 1, 1, 2), 3),
    "depthwise": ((3, 20, 21, 37), 37, window((3, 3), 1, 1), 37),
    "depthwise, strided": ((1, 40, 21, 16), 16, window((5, 3), 2), 16),
    "depthwise, multiplied": ((2, 9, 9, 7), 21, window((4, 4), 1, 2), 7),
    "padding beyond the kernel": ((2, 3, 4, 5), 6, window((2, 2), 2, 4), 1),
    "no images": ((0, 6, 6, 4), 5, window((3, 3)), 1),
}


def convolution(trial, name):
    shape, filters, geometry, groups = CONVOLUTIONS[name]
    x, w = trial.normal(*shape), trial.normal(filters, shape[-1] // groups, *geometry.kernel)
    return lambda x, w: ops.conv(x, w, geometry, groups), x, w


def test_matrices_in_every_layout(trial):
    for m, k, n in [*MATRICES, *(trial.shape(3, 100) for _ in range(8))]:
        a, b = trial.normal(m, k), trial.normal(k, n)
        trial.check(lambda a, b, at, bt: [a @ b, a @ bt.T, at.T @ b, at.T @ bt.T], a, b, a.T, b.T)


def test_strided_and_batched_matrices(trial):
    a, b = trial.normal(5, 61, 90), trial.normal(5, 90, 75)
    trial.check(lambda a, b: a[:, ::2, ::-3] @ b[::-1, :30, ::2], a, b)
    trial.check(lambda a, b: a[:, 3:9, :70] @ b[:, 20:, 5:70], a, b)


@pytest.mark.parametrize("threads", [2, 3, 6])
def test_threads_share_the_depth_of_a_small_result(trial, threads):
    def function(a, bt, at, b, bias, other):
        constant = np.linspace(-1, 1, b.size, dtype=trial.dtype).reshape(b.shape)
        sums = [at.T @ b, a[:2] @ b, a[:2] @ bt[:3].T, at.T @ constant]
        return [*sums, np.maximum(at[::-1].T @ b + bias + other, 0)]

    a, b = trial.normal(13, 9001), trial.normal(9001, 37)
    extras = trial.normal(37), trial.normal(13, 37)
    trial.check(function, a, b.T, a.T, b, *extras, threads=threads)


def test_matrix_epilogues_apply_once_to_the_whole_sum(trial):
    def layers(a, b, bias, other):
        return [np.maximum(a @ b.T + bias + other, 0), np.where(other > 0, a[::-1] @ b.T, 0)]

    for m, k, n in [(2, 700, 37), (90, 700, 37), (13, 5, 70)]:
        trial.check(layers, *(trial.normal(*shape) for shape in [(m, k), (n, k), (n,), (m, n)]))


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution_and_its_gradients(trial, name):
    trial.check(*convolution(trial, name), gradients=[0, 1])


def test_generated_convolutions(trial):
    for _ in range(12):
        rank, groups = trial.pick(1, 2, 2, 3), trial.pick(1, 1, 2, 19)
        kernel, dilation = trial.shape(rank, 4, 1), trial.shape(rank, 3, 1)
        stride = trial.pick((1,) * rank, trial.shape(rank, 3, 1))
        geometry = ops.Window(kernel, stride, tuple(trial.shape(2, 3) for _ in kernel), dilation)
        sizes = [k * d + trial.size(30 // rank**2) for k, d in zip(kernel, dilation, strict=True)]
        channels, filters = trial.shape(2, 20 // groups + 1, 1)
        x = trial.normal(trial.size(3, 1), *sizes, channels * groups)
        w = trial.normal(filters * groups, channels, *kernel)
        trial.check(partial(ops.conv, window=geometry, groups=groups), x, w, gradients=[0, 1])


@pytest.mark.parametrize(("size", "limit"), [(3, 1.2e-6), (5, 1.2e-6)])
@pytest.mark.parametrize("instruction_set", native.instruction_sets())
def test_rounding_error_of_winograds_method(instruction_set, size, limit, rng):
    """In each pass, the root mean square of the error over that of the float64 result."""
    x, w = rng.normal(size=(4, 16, 16, 64)), rng.normal(size=(64, 64, size, size))
    conv = partial(ops.conv, window=window((size, size), 1, size // 2), groups=1)
    native.set_instruction_set(instruction_set)
    results = []
    for dtype, backend in (np.float32, "native"), (np.float64, "numpy"):
        program, buffers, _ = parity.trace(conv, [x, w], dtype, [0, 1])
        parity.plan([program], buffers, dtype, backend).run(*buffers.values())
        results.append([buffers[f"y{i}"] for i in range(3)])
    for found, exact in zip(*results, strict=True):
        assert np.linalg.norm(found - exact) < limit * np.linalg.norm(exact)


@pytest.mark.parametrize("name", ["winograd 3x3", "groups", "depthwise"])
def test_convolution_epilogues(trial, name):
    conv, x, w = convolution(trial, name)
    trial.check(lambda x, w, b: np.maximum(conv(x, w) + b, 0), x, w, trial.normal(len(w)))
    trial.check(lambda x, w: conv(np.maximum(x, 0), w), x, w, gradients=[0])


def test_transposed_convolution_with_a_bias(trial):
    def function(x, w, b):
        return np.maximum(ops.conv_transpose(x, w, (14, 14), window((4, 4), 2, 1), 1) + b, 0)

    trial.check(function, trial.normal(3, 7, 7, 20), trial.normal(20, 3, 4, 4), trial.normal(3))


@pytest.mark.parametrize(("rows", "columns"), [(1, 1027), (2, 1100), (3, 1024)])
def test_few_rows_read_large_weights_as_several_streams(trial, rows, columns):
    packed = trial.normal(600, columns).astype(trial.dtype)

    def layers(x, w, bias, other):
        return [np.maximum(x @ one + bias + other, 0) for one in (w.T, packed)]

    shapes = (rows, 600), (columns, 600), (columns,), (rows, columns)
    trial.check(layers, *(trial.normal(*shape) for shape in shapes), threads=1)


def test_constant_weights_are_packed_ahead(trial):
    for m, k, n in MATRICES[:4]:
        w = trial.normal(n, k).astype(trial.dtype)
        trial.check(lambda x, w=w: x @ w.T, trial.normal(m, k))
    for name in ["one channel", "winograd 3x3, few tiles", "groups", "depthwise"]:
        conv, x, w = convolution(trial, name)
        trial.check(lambda x, conv=conv, w=w: conv(x, w), x, gradients=[0])


def test_nan_reaches_its_own_results_and_no_others(trial):
    a, b = trial.normal(20, 30), trial.normal(30, 13)
    a[3, 29] = b[0, 12] = np.nan
    trial.check(lambda a, b, bt: [np.maximum(a @ b, 0), a @ bt.T], a, b, b.T)

    # Here vectors overhang their windows.
    dy, w = trial.normal(1, 6, 6, 4), trial.normal(4, 3, 2, 2)
    dy[0, 2, 2, 1] = np.nan
    trial.check(lambda dy, w: ops.conv_transpose(dy, w, (7, 7), window((2, 2)), 1), dy, w)


# Threads divide the units of a single series, and else the rows, which may come in several blocks.
# The gates of a ragged last vector take one to four vectors.
@pytest.mark.parametrize(
    ("batch", "time", "units"),
    [(1, 4, 203), (1, 2, 257), (2, 3, 400), (110, 3, 21), (9, 3, 150), (7, 2, 31)],
)
def test_recurrences_on_several_threads(trial, batch, time, units):
    order = {"reset": trial.pick(False, True), "reverse": trial.pick(False, True)}

    def function(z, rw, h, c, peepholes, mask):
        three = gru.apply(z[..., units:], rw[units:].T, h, mask, peepholes[0], **order)
        return lstm.apply(z, rw.T, h, c, mask, peepholes, **order) + three

    z, rw = trial.normal(batch, time, 4 * units), trial.normal(4 * units, units) / units**0.5
    rest = trial.normal(batch, units), trial.normal(batch, units), trial.normal(3, units)
    mask = trial.normal(batch, time) < 0.7
    trial.check(function, z, rw, *rest, mask, gradients=range(5), threads=2)


@pytest.mark.parametrize("name", ["winograd 3x3, many tiles", "one channel"])
def test_results_repeat_exactly(trial, name):
    conv, x, w = convolution(trial, name)
    program, buffers, sizes = parity.trace(conv, [x, w], trial.dtype, [0, 1])
    native.set_threads(3)
    plan = parity.plan([program], buffers, trial.dtype, sizes=sizes)
    runs = [[buffer.copy() for buffer in buffers.values()] for _ in range(3)]
    for run in runs:
        plan.run(*run)
        for found, first in zip(run, runs[0], strict=True):
            np.testing.assert_array_equal(found, first)
