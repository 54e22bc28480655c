"""Operators that tell, make or change shapes."""

import itertools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from lamina.engine import Array, dims, ops
from lamina.engine.dims import Dim, Size, SizeDependent
from lamina.engine.primitives import moves
from lamina.engine.tensor import Tensor, tensor
from lamina.errors import ShapeError
from lamina.layers.operators.constants import bounds, larger, number, numbers, traced, vector
from lamina.layers.operators.matching import along, spread_over_batch
from lamina.layers.operators.registry import operator


@operator("Shape")
def shape_of(x: Array, *, start: int = 0, end: int | None = None) -> Array:
    return vector(x.shape[start:end])


@operator("Size")
def size_of(x: Array) -> Array:
    return tensor(x.size, integer=True)


@operator("ConstantOfShape")
def constant_of_shape(shape: Array, *, value: np.ndarray | None = None) -> Array:
    filling = np.zeros(()) if value is None else value.reshape(())
    return np.broadcast_to(traced(filling), _sizes(shape))


def _sizes(shape: Array) -> list[Any]:
    sizes = numbers(shape, "shape")
    if any(bounds(size)[1] < 0 for size in sizes):
        raise ShapeError(f"the shape {tuple(sizes)} has a negative size.")
    return sizes


@operator("Range")
def range_of(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    first, last, step = (number(x, "bounds") for x in (start, limit, delta))
    if not isinstance(first, Dim) and not isinstance(last, Dim):
        count: Size = max(math.ceil((last - first) / step), 0)
    elif all(isinstance(one, Dim) or one == int(one) for one in (first, last, step)):
        first, last = (one if isinstance(one, Dim) else int(one) for one in (first, last))
        span = (last - first) * (1 if step > 0 else -1)
        count = larger((span + int(abs(step)) - 1) // int(abs(step)), 0)
    else:
        raise SizeDependent
    return ops.arange(count, start.dtype.kind != "f") * delta.reshape(()) + start.reshape(())


@operator("EyeLike")
def eye_like(x: Array, *, k: int = 0) -> Array:
    return _diagonal_numbers(x) == k


@operator("Trilu")
def triangle(x: Array, k: Any = None, *, upper: int = 1) -> Array:
    k = 0 if k is None else k.reshape(())
    kept = _diagonal_numbers(x) >= k if upper else _diagonal_numbers(x) <= k
    return np.where(kept, x, np.zeros_like(x))


def _diagonal_numbers(x: Array) -> Array:
    rows, columns = (ops.arange(size, integer=True) for size in x.shape[-2:])
    return columns - rows[:, None]


@operator("Reshape")
def reshape(x: Array, shape: Array, *, allowzero: int = 0) -> Array:
    sizes = numbers(shape, "shape")
    sizes = [x.shape[i] if size == 0 and not allowzero else size for i, size in enumerate(sizes)]
    if sizes.count(-1) > 1 or any(isinstance(size, int) and size < -1 for size in sizes):
        raise ShapeError(f"the shape {tuple(sizes)} has a negative size.")
    if -1 in sizes and isinstance(x.size, Dim):
        rest = dims.divide(x.size, dims.product(size for size in sizes if size != -1))
        if rest is None:
            raise SizeDependent
    return x.reshape(sizes)


@operator("Flatten")
def flatten(x: Array, *, axis: int = 1) -> Array:
    return x.reshape(dims.product(x.shape[:axis]), dims.product(x.shape[axis:]))


@operator("Squeeze")
def squeeze(x: Array, axes: Any = None) -> Array:
    return np.squeeze(x, None if axes is None else tuple(numbers(axes, "axes")))


@operator("Unsqueeze")
def unsqueeze(x: Array, axes: Any) -> Array:
    return np.expand_dims(x, tuple(numbers(axes, "axes")))


@operator("Transpose")
def transpose(x: Array, *, perm: list[int] | None = None) -> Array:
    return np.transpose(x, perm)


@operator("Expand")
def expand(x: Array, shape: Array) -> Array:
    sizes = moves.broadcast_shapes(x.shape, tuple(_sizes(shape)))
    return Tensor(moves.broadcast(tensor(x).value, sizes))


@operator("Tile")
def tile(x: Array, repeats: Array) -> Array:
    return np.tile(x, _sizes(repeats))


@operator("Concat")
def concat(*parts: Array, axis: int) -> Array:
    axis = normalize_axis_index(axis, parts[0].ndim)
    joined = [x for x in parts if x.shape[axis] != 0] or list(parts[:1])
    for other in set(range(parts[0].ndim)) - {axis}:
        size = next((x.shape[other] for x in joined if x.shape[other] != 1), 1)
        joined = [spread_over_batch(x, other, size) for x in joined]
    return np.concatenate(joined, axis)


@operator("Split")
def split(
    x: Array, split: Any = None, *, axis: int = 0, num_outputs: int = 0, results: int
) -> list[Array]:
    axis = normalize_axis_index(axis, x.ndim)
    total = x.shape[axis]
    if split is None:
        each = (total + results - 1) // results
        sizes = [each] * (results - 1) + [total - each * (results - 1)]
    else:
        sizes = numbers(split, "sizes")
    if sum(sizes) != total or any(bounds(size)[1] < 0 for size in sizes):
        moves.mismatch(f"an axis of {total} cannot be split into {sizes}.", total, *sizes)
    pieces = zip(itertools.accumulate(sizes, initial=0), sizes, strict=False)
    return [Tensor(moves.slice_axis(tensor(x).value, axis, *piece)) for piece in pieces]


@operator("Pad")
def pad(
    x: Array, pads: Any, value: Any = None, axes: Array | None = None, *, mode: str = "constant"
) -> Array:
    widths = numbers(pads, "padding")
    listed = range(x.ndim) if axes is None else numbers(axes, "axes")
    margins: list[tuple[Any, Any]] = [(0, 0)] * x.ndim
    for axis, before, after in zip(listed, widths, widths[len(listed) :], strict=False):
        # Negative padding crops. A symbolic margin that may be negative is taken to be padding.
        left, right = (-side if bounds(side)[1] < 0 else 0 for side in (before, after))
        axis, size = axis % x.ndim, x.shape[axis] - left - right
        x = Tensor(moves.slice_axis(tensor(x).value, axis, left, size))
        margins[axis] = before + left, after + right
    if mode != "constant":
        for axis, (before, after) in enumerate(margins):
            x = x if before == after == 0 else _continued(x, axis, before, after, mode)
        return x
    padded = np.pad(x, margins)
    if value is None or moves.number(tensor(value).value) == 0:
        return padded
    return np.where(np.pad(np.ones_like(x, bool), margins), padded, value)


def _continued(x: Array, axis: int, before: Size, after: Size, mode: str) -> Array:
    size = tensor(x.shape[axis], integer=True)
    places = ops.arange(x.shape[axis] + before + after, integer=True) - tensor(before, True)
    if mode == "reflect":
        places = size - 1 - abs(places % np.maximum(2 * size - 2, 1) - (size - 1))
    else:
        places = {"wrap": places % size, "edge": np.clip(places, 0, size - 1)}[mode]
    return np.take(x, places, axis)


@operator("DepthToSpace")
def depth_to_space(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    (batch, channels, height, width), b = x.shape, blocksize
    if mode == "DCR":
        x = x.reshape(batch, b, b, channels // b**2, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        x = x.reshape(batch, channels // b**2, b, b, height, width).transpose(0, 1, 4, 2, 5, 3)
    return x.reshape(batch, channels // b**2, height * b, width * b)


@operator("SpaceToDepth")
def space_to_depth(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    (batch, channels, height, width), b = x.shape, blocksize
    x = x.reshape(batch, channels, height // b, b, width // b, b)
    x = x.transpose((0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return x.reshape(batch, channels * b**2, height // b, width // b)


@operator("OneHot")
def one_hot(indices: Array, depth: Array, values: Array, *, axis: int = -1) -> Array:
    count, axis = int(number(depth, "depth")), normalize_axis_index(axis, indices.ndim + 1)
    indices = np.expand_dims(indices.astype(int), axis)
    classes = along(ops.arange(count, integer=True), axis, indices.ndim)
    return np.where((indices == classes) | (indices + count == classes), values[1], values[0])
