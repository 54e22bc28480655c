"""Operators that pick or replace elements by their places."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from lamina.effort import spend
from lamina.engine import Array, dims, ops
from lamina.engine.dims import Dim, Size
from lamina.engine.primitives import moves
from lamina.engine.tensor import Tensor, tensor
from lamina.errors import ConfigError, ShapeError
from lamina.layers.base import LayerContext
from lamina.layers.operators.constants import (
    SMALL,
    bounds,
    fixed,
    is_less,
    larger,
    number,
    numbers,
    smaller,
)
from lamina.layers.operators.matching import along
from lamina.layers.operators.registry import operator

# Selecting the k largest takes a pass for each.
_MOST_SELECTED = 128


# What tf2onnx writes for a slice without an end. Other exporters write more.
_OPEN_END = 10**9


@operator("Slice")
def slice_of(x: Array, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Array:
    starts, ends = numbers(starts, "starts"), numbers(ends, "ends")
    axes = range(len(starts)) if axes is None else numbers(axes, "axes")
    steps = [1] * len(starts) if steps is None else numbers(steps, "steps")
    firsts: list[Size] = [0] * x.ndim
    strides, shape = [1] * x.ndim, list(x.shape)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size, back = x.shape[axis], int(step < 0)
        first, last = _clamped(start, size, 0, size - back), _clamped(end, size, -back, size - back)
        count = ((first - last if back else last - first) + abs(step) - 1) // abs(step)
        shape[axis] = count = larger(count, 0)
        firsts[axis], strides[axis] = 0 if count == 0 else first, 1 if count in (0, 1) else step
    return Tensor(moves.slice_(tensor(x).value, tuple(firsts), strides, tuple(shape)))


def _clamped(place: Size, size: Size, low: Size, high: Size) -> Size:
    if isinstance(size, Dim) and isinstance(place, int) and abs(place) >= _OPEN_END:
        return high if place > 0 else low
    place = place + size if is_less(place, 0) else place
    if isinstance(place, Dim) and isinstance(size, int) and bounds(place)[0] >= 0:
        return place  # As many rows of a table as there are steps. Planning checks that they exist.
    return smaller(larger(place, low), high)


def _checked(indices: Array, size: Size, context: LayerContext) -> Array:
    """Indices that count from the start. Those out of range are an error, now or when they come."""
    count = tensor(size, integer=True)
    if (given := fixed(indices)) is None or isinstance(size, Dim):
        limit = f"below {size}" if isinstance(size, int) else "within the axis"
        context.require((indices >= -count) & (indices < count), indices, f"an index {limit}")
    elif given.size and not -size <= given.min() <= given.max() < size:
        raise ShapeError(f"its indices are out of range for an axis of {size}.")
    if given is not None and given.min(initial=0) >= 0:
        return indices
    return np.where(indices < 0, indices + count, indices)


@operator("Gather")
def gather(
    x: Array,
    indices: Array,
    *,
    axis: int = 0,
    padding_row: int | None = None,
    context: LayerContext,
) -> Array:
    """`padding_row`, which is not ONNX's, gets no gradient, as in PyTorch's embedding."""
    axis = normalize_axis_index(axis, x.ndim)
    if indices.size == 1 and (given := fixed(indices)) is not None:
        picked = x[(slice(None),) * axis + (given.item(),)]
        return picked.reshape(*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    table, places = tensor(np.moveaxis(x, axis, 0)), _checked(indices, x.shape[axis], context)
    rows: Array = Tensor(moves.gather(table.value, tensor(places).value))
    if padding_row is not None and context.training:
        rows = np.where((places == padding_row)[..., None], ops.stop_gradient(rows), rows)
    return np.moveaxis(rows, range(indices.ndim), range(axis, axis + indices.ndim))


def _places_along(x: Array, indices: Array, axis: int, context: LayerContext) -> Array:
    """The flat places in `x` of the elements that `GatherElements` names."""
    axis, flat = normalize_axis_index(axis, x.ndim), tensor(0, integer=True)
    for a, size in enumerate(x.shape):
        own = along(ops.arange(indices.shape[a], integer=True), a, x.ndim)
        flat = flat * size + (_checked(indices, size, context) if a == axis else own)
    return flat


def _places_of_tuples(x: Array, indices: Array, batch_dims: int, context: LayerContext) -> Array:
    """The same for the tuples along the last axis of `indices`, among the blocks that they name."""
    flat = tensor(0, integer=True)
    for a, size in enumerate(x.shape[: batch_dims + indices.shape[-1]]):
        if a < batch_dims:
            flat = flat * size + along(ops.arange(size, integer=True), a, indices.ndim - 1)
        else:
            flat = flat * size + _checked(indices[..., a - batch_dims], size, context)
    return flat


def _blocks(x: Array, axes: int) -> Array:
    return x.reshape(dims.product(x.shape[:axes]), *x.shape[axes:])


def _rows(table: Array, places: Array) -> Array:
    return Tensor(moves.gather(tensor(table).value, tensor(places).value))


@operator("GatherElements")
def gather_elements(x: Array, indices: Array, *, axis: int = 0, context: LayerContext) -> Array:
    return _rows(_blocks(x, x.ndim), _places_along(x, indices, axis, context))


@operator("GatherND")
def gather_nd(x: Array, indices: Array, *, batch_dims: int = 0, context: LayerContext) -> Array:
    table = _blocks(x, batch_dims + indices.shape[-1])
    return _rows(table, _places_of_tuples(x, indices, batch_dims, context))


@operator("ScatterElements", "Scatter")
def scatter_elements(
    x: Array,
    indices: Array,
    updates: Array,
    *,
    axis: int = 0,
    reduction: str = "none",
    context: LayerContext,
) -> Array:
    places = _places_along(x, indices, axis, context)
    return _scattered(_blocks(x, x.ndim), places, updates, reduction).reshape(x.shape)


@operator("ScatterND")
def scatter_nd(
    x: Array, indices: Array, updates: Array, *, reduction: str = "none", context: LayerContext
) -> Array:
    places = _places_of_tuples(x, indices, 0, context)
    return _scattered(_blocks(x, indices.shape[-1]), places, updates, reduction).reshape(x.shape)


def _scattered(table: Array, places: Array, updates: Array, reduction: str) -> Array:
    """Written as gathers, which have gradients and export: each row finds its update."""
    count = places.size
    places, updates = places.reshape(count), updates.reshape(count, *table.shape[1:])
    given = fixed(places) if isinstance(table.shape[0], int) and reduction == "none" else None
    if given is not None and table.shape[0] <= 1 << 22:
        spend(table.shape[0] // SMALL)
        sources = np.arange(table.shape[0])
        sources[given] = table.shape[0] + np.arange(count)
        return _rows(np.concatenate([table, updates]), tensor(sources, integer=True))
    hits = ops.arange(table.shape[0], integer=True)[:, None] == places
    if reduction == "none":
        last = np.where(hits, ops.arange(count, integer=True), -1).max(axis=1)
        return np.where(along(last, 0, table.ndim) < 0, table, _rows(updates, last))
    hits = hits.reshape(*hits.shape, *[1] * (table.ndim - 1))
    if reduction == "add":
        return table + np.where(hits, updates, 0).sum(axis=1)
    if reduction not in ("max", "min"):
        raise ConfigError(f"its reduction {reduction!r} is not supported.")
    best = np.where(hits, updates, table[:, None])
    return np.maximum(table, best.max(1)) if reduction == "max" else np.minimum(table, best.min(1))


@operator("TopK")
def top_k(x: Array, k: Any, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Array]:
    count, rows = number(k, "k"), np.moveaxis(x, axis, -1)
    if not 0 < count <= _MOST_SELECTED:
        raise ConfigError(f"its k is {count}, and Lamina takes from 1 to {_MOST_SELECTED}.")
    if bounds(rows.shape[-1])[0] < count and rows.shape[-1] < count:
        raise ShapeError(f"it takes {count} of only {rows.shape[-1]} values.")
    keys = ops.stop_gradient(rows if largest else -rows)
    lowest = -math.inf if x.dtype.kind == "f" else -(1 << 62)
    places, left = ops.arange(rows.shape[-1], integer=True), np.ones_like(rows, bool)
    values, indices = [], []
    for _ in range(count):
        best = np.where(left, keys, lowest).max(axis=-1, keepdims=True)
        indices.append(np.argmax((left & (keys == best)) * 1.0, -1, keepdims=True))
        left = left & (places != indices[-1])
        values.append(np.where(places == indices[-1], rows, 0).sum(axis=-1, keepdims=True))
    return [np.moveaxis(np.concatenate(found, -1), -1, axis) for found in (values, indices)]


@operator("ReverseSequence")
def reverse_sequence(
    x: Array, lengths: Array, *, batch_axis: int = 1, time_axis: int = 0, context: LayerContext
) -> Array:
    steps = along(ops.arange(x.shape[time_axis], integer=True), time_axis, x.ndim)
    lengths = along(lengths, batch_axis, x.ndim)
    sources = np.broadcast_to(np.where(steps < lengths, lengths - 1 - steps, steps), x.shape)
    return gather_elements(x, sources, axis=time_axis, context=context)
