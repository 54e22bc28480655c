"""Reductions and running sums."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from lamina.engine import Array, ops
from lamina.engine.primitives import moves
from lamina.engine.tensor import Tensor, tensor
from lamina.layers.operators.constants import number, numbers
from lamina.layers.operators.registry import operator

Axes = tuple[int, ...]


def _sum(x: Array, axes: Axes) -> Array:
    return np.sum(x, axes, keepdims=True)


def _max(x: Array, axes: Axes) -> Array:
    if any(x.shape[axis] == 0 for axis in axes):
        return np.full_like(_sum(x, axes), 0 if x.dtype == bool else -np.inf, float)
    return np.max(x, axes, keepdims=True)


def _min(x: Array, axes: Axes) -> Array:
    return _max(~x, axes) == 0 if x.dtype == bool else -_max(-x, axes)


def _product(x: Array, axes: Axes) -> Array:
    """By halves, so that it is exact and has a gradient at 0."""
    for axis in axes:
        x = np.moveaxis(x, axis, 0)
        x = x if len(x) else np.ones_like(_sum(x, (0,)))
        while len(x) > 1:
            half = len(x) // 2
            pairs = x[:half] * x[half : 2 * half]
            x = np.concatenate([pairs, x[-1:]]) if len(x) % 2 else pairs
        x = np.moveaxis(x, 0, axis)
    return x


def _log_sum_exp(x: Array, axes: Axes) -> Array:
    top = _max(x, axes)
    top = ops.stop_gradient(np.where(np.isfinite(top), top, 0))
    return np.log(_sum(np.exp(x - top), axes)) + top


_REDUCTIONS: dict[str, Callable[[Array, Axes], Array]] = {
    "Sum": _sum,
    "Max": _max,
    "Min": _min,
    "Prod": _product,
    "LogSumExp": _log_sum_exp,
    "Mean": lambda x, axes: np.mean(x, axes, keepdims=True),
    "L1": lambda x, axes: _sum(abs(x), axes),
    "L2": lambda x, axes: np.sqrt(_sum(x * x, axes)),
    "SumSquare": lambda x, axes: _sum(x * x, axes),
    "LogSum": lambda x, axes: np.log(_sum(x, axes)),
}


def _reducing(function: Callable[[Array, Axes], Array]) -> Callable[..., Array]:
    def reduce(
        x: Array, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Array:
        listed = normalize_axis_tuple([] if axes is None else numbers(axes, "axes"), x.ndim)
        listed = listed if listed or noop_with_empty_axes else tuple(range(x.ndim))
        result = function(x, listed)
        return result if keepdims else np.squeeze(result, listed)

    return reduce


for _name, _function in _REDUCTIONS.items():
    operator(f"Reduce{_name}")(_reducing(_function))


@operator("ArgMax")
def argmax(x: Array, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Array:
    if not select_last_index:
        return np.argmax(x, axis, keepdims=bool(keepdims))
    return -np.argmax(np.flip(x, axis), axis, keepdims=bool(keepdims)) + (x.shape[axis] - 1)


@operator("ArgMin")
@functools.wraps(argmax)
def argmin(x: Array, **attributes: int) -> Array:
    return argmax(-x, **attributes)


@operator("CumSum")
def cumsum(x: Array, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Array:
    along = normalize_axis_index(number(axis, "axis"), x.ndim)
    value = tensor(x).value
    if exclusive:
        starts = tuple(int(a == along and not reverse) for a in range(x.ndim))
        kept = moves.slice_axis(value, along, reverse, x.shape[along] - 1)
        value = moves.pad(kept, starts, [1] * x.ndim, x.shape)
    return Tensor(moves.CUMSUM(value, axis=along, reverse=bool(reverse)))
