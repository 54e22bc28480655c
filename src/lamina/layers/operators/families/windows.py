"""Convolutions and pooling."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lamina.engine import Array, dims, ops
from lamina.engine.dims import Shape, Size
from lamina.errors import ConfigError, ShapeError
from lamina.layers.operators.constants import larger
from lamina.layers.operators.matching import along, pinned
from lamina.layers.operators.registry import operator

Ints = Sequence[int] | None


def _window(
    sizes: Shape, kernel: Sequence[int], strides: Ints, pads: Ints, dilations: Ints, auto_pad: str
) -> ops.Window:
    rank = len(sizes)
    stride, dilation = tuple(strides or [1] * rank), tuple(dilations or [1] * rank)
    sides = list(pads or [0] * 2 * rank)
    if not 1 <= rank <= 3:
        raise ConfigError(f"it slides along {rank} axes, and Lamina takes from 1 to 3.")
    if {len(kernel), len(stride), len(dilation), len(sides) / 2} != {rank} or (
        min(*kernel, *stride, *dilation) < 1 or min(sides) < 0
    ):
        raise ShapeError(f"its kernel, strides, dilations or pads do not fit {rank} axes.")
    padding: list[tuple[Size, Size]] = list(zip(sides, sides[rank:], strict=False))
    if auto_pad.startswith("SAME"):
        padding = [
            _halves(larger((n - 1) // s * s + (k - 1) * d + 1 - n, 0), auto_pad)
            if k < s
            else _halves((n - 1) // s * s + (k - 1) * d + 1 - n, auto_pad)
            for n, k, s, d in zip(sizes, kernel, stride, dilation, strict=True)
        ]
    return ops.Window(tuple(kernel), stride, tuple(padding), dilation)


def _halves(total: Size, auto_pad: str) -> tuple[Size, Size]:
    less = total // 2
    return (less, total - less) if auto_pad == "SAME_UPPER" else (total - less, less)


def _last(x: Array) -> Array:
    return np.moveaxis(x, 1, -1)


def _first(x: Array) -> Array:
    return np.moveaxis(x, -1, 1)


def _check_groups(filters: int, group: int) -> None:
    if group < 1 or filters % group:
        raise ShapeError(f"its {filters} filters cannot form {group} groups.")


@operator("Conv")
def conv(
    x: Array,
    w: Array,
    b: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    _check_groups(w.shape[0], group)
    window = _window(x.shape[2:], w.shape[2:], strides, pads, dilations, auto_pad)
    y = ops.conv(_last(pinned(x, {1: w.shape[1] * group})), w, window, group)
    return _first(y if b is None else y + b)


@operator("ConvTranspose")
def conv_transpose(
    x: Array,
    w: Array,
    b: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    x, given = pinned(x, {1: w.shape[0]}), x.shape[2:]
    _check_groups(w.shape[0], group)
    if x.shape[1] != w.shape[0]:
        raise ShapeError(f"a kernel of shape {w.shape} does not fit {x.shape[1]} channels.")
    window = _window(given, w.shape[2:], strides, pads, dilations, "NOTSET")
    reach = [(n - 1) * s + (k - 1) * d + 1 for n, k, s, _, d in zip(given, *window, strict=True)]
    full = [n + extra for n, extra in zip(reach, output_padding or [0] * len(given), strict=True)]
    if output_shape or auto_pad.startswith("SAME"):
        sizes = list(output_shape or map(np.multiply, given, window.stride))[-len(given) :]
        sizes = list(dims.restore(sizes))
        before = [_halves(larger(a - b, 0), auto_pad)[0] for a, b in zip(full, sizes, strict=True)]
    else:
        before = [sides[0] for sides in window.padding]
        sizes = [n - sum(sides) for n, sides in zip(full, window.padding, strict=True)]
    if any(isinstance(size, int) and size < 1 for size in sizes):
        raise ShapeError(f"its padding leaves nothing of an input of {given}.")
    # What lies a stride or more beyond the last window gets only the bias.
    axes = zip(sizes, reach, before, window.stride, strict=True)
    beyond = [larger(n + cut - r - s + 1, 0) for n, r, cut, s in axes]
    sizes = [n - extra for n, extra in zip(sizes, beyond, strict=True)]
    after = [larger(r - cut - n, 0) for r, cut, n in zip(reach, before, sizes, strict=True)]
    window = window._replace(padding=tuple(zip(before, after, strict=True)))
    y = ops.conv_transpose(_last(x), w, sizes, window, group)
    y = np.pad(y, [(0, 0), *((0, extra) for extra in beyond), (0, 0)])  # type: ignore[arg-type]
    return _first(y if b is None else y + b)


def _rounded_up(window: ops.Window, sizes: Shape, ceil_mode: int) -> ops.Window:
    """With the padding that lets a last, partial window in, if it starts within the input."""
    if not ceil_mode:
        return window
    padding = []
    for n, k, s, (before, after), d in zip(sizes, *window, strict=True):
        span = (k - 1) * d + 1
        last = (n + before + min(after + s - 1, span - 1) - span) // s * s
        extra = last + span - n - before
        padding.append(
            (before, max(extra, 0) if isinstance(extra, int) else min(after + s, span) - 1)
        )
    return window._replace(padding=tuple(padding))


@operator("MaxPool")
def max_pool(
    x: Array,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    storage_order: int = 0,
    strides: Ints = None,
) -> Array:
    window = _window(x.shape[2:], kernel_shape, strides, pads, dilations, auto_pad)
    window = _rounded_up(window, x.shape[2:], ceil_mode and auto_pad == "NOTSET")
    return _first(ops.pool(_last(x), "max", window))


@operator("AveragePool")
def average_pool(
    x: Array,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    sizes = x.shape[2:]
    given = _window(sizes, kernel_shape, strides, pads, dilations, auto_pad)
    window = _rounded_up(given, sizes, ceil_mode and auto_pad == "NOTSET")
    if count_include_pad and window != given and max(window.dilation) > 1:
        raise ConfigError(
            "ONNX's reference and its runtimes disagree on a dilated window that ceil_mode adds, "
            "under count_include_pad. Export the model with explicit padding."
        )
    total = ops.pool(_last(x), "sum", window)
    counts: Any = 1
    for axis, (n, k, s, (before, after), d) in enumerate(zip(sizes, *given, strict=True)):
        if window.padding[axis] == ((before, after) if count_include_pad else (0, 0)):
            counts = counts * k
            continue
        taps = ops.arange(total.shape[1 + axis])[:, None] * s + ops.arange(k) * d - before
        low, high = (-before, n + after) if count_include_pad else (0, n)
        counted = ((taps >= ops.scalar(low)) & (taps < ops.scalar(high))).sum(axis=1)
        counts = counts * along(counted, 1 + axis, x.ndim)
    return _first(total * (1 / counts))


@operator("LpPool")
def lp_pool(
    x: Array,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    p: int = 2,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    window = _window(x.shape[2:], kernel_shape, strides, pads, dilations, auto_pad)
    window = _rounded_up(window, x.shape[2:], ceil_mode and auto_pad == "NOTSET")
    return _first(ops.pool(abs(_last(x)) ** p, "sum", window) ** (1 / p))


@operator("GlobalAveragePool")
def global_average_pool(x: Array) -> Array:
    return _first(_last(x).mean(tuple(range(1, x.ndim - 1)), keepdims=True))


@operator("GlobalMaxPool")
def global_max_pool(x: Array) -> Array:
    return _first(_last(x).max(tuple(range(1, x.ndim - 1)), keepdims=True))


@operator("GlobalLpPool")
def global_lp_pool(x: Array, *, p: int = 2) -> Array:
    return (abs(x) ** p).sum(tuple(range(2, x.ndim)), keepdims=True) ** (1 / p)
