"""Primitives that rearrange elements, and the reductions."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NoReturn

from lamina.engine.dims import Dim, Shape, Size, SizeDependent, product
from lamina.engine.ir import (
    BOOL,
    CAST,
    FLOAT,
    INT,
    Backward,
    DType,
    Primitive,
    Value,
    given_shape,
    same_dtype,
    same_shape,
)
from lamina.engine.primitives.sources import CONSTANT, constant
from lamina.errors import ShapeError


def mismatch(message: str, *sizes: Size) -> NoReturn:
    """Sizes that must be equal are not. If one is symbolic, they may yet be for real data."""
    if any(isinstance(size, Dim) for size in sizes):
        raise SizeDependent(message)
    raise ShapeError(message)


def broadcast_shapes(*shapes: Shape) -> Shape:
    result: list[Size] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size != 1 and size != result[axis]:
                listed = " and ".join(map(str, shapes))
                mismatch(f"shapes {listed} do not broadcast together.", size, result[axis])
    return tuple(result)


def _reduced(x: Value, kind: str, axes: Sequence[int]) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))


def _joined(*parts: Value, axis: int) -> Shape:
    first = parts[0].shape
    message = f"shapes {', '.join(str(p.shape) for p in parts)} cannot be joined along axis {axis}."
    size: Size = 0
    for part in parts:
        if len(part.shape) != len(first):
            raise ShapeError(message)
        for other, (a, b) in enumerate(zip(first, part.shape, strict=True)):
            if other != axis and a != b:
                mismatch(message, a, b)
        size = size + part.shape[axis]
    return (*first[:axis], size, *first[axis + 1 :])


def _total_dtype(x: Value, kind: str = "sum", **_: Any) -> DType:
    return FLOAT if x.dtype is BOOL and kind == "sum" else x.dtype


_move = partial(Primitive, dtype=same_dtype)
BROADCAST, RESHAPE = _move("broadcast", given_shape), _move("reshape", given_shape)
SLICE, PAD = _move("slice", given_shape), _move("pad", given_shape)
TRANSPOSE = _move("transpose", lambda x, axes: tuple(x.shape[axis] for axis in axes))
CONCAT = Primitive("concat", _joined, dtype=lambda *parts, axis: max(x.dtype for x in parts))
REDUCE = Primitive("reduce", _reduced, dtype=_total_dtype)
CUMSUM = Primitive("cumsum", same_shape, dtype=_total_dtype)
"""The running sum along `axis`, from its end if `reverse`."""
GATHER = _move("gather", lambda table, indices: indices.shape + table.shape[1:])
SCATTER_ADD = Primitive("scatter_add", given_shape, integers=(1,))


def number(value: Value) -> float | None:
    """The number that fills `value`, if that is known while tracing."""
    if value.node.op is BROADCAST:
        value = value.node.inputs[0]
    known = value.node.attrs["value"] if value.node.op is CONSTANT else None
    return None if isinstance(known, Dim) else known


def full(shape: Shape, value: float, dtype: DType = FLOAT) -> Value:
    return broadcast(constant(value, dtype), shape)


def cast(x: Value, dtype: DType) -> Value:
    """`x` as floats or integers, converted before it is broadcast."""
    node = x.node
    if x.dtype is dtype:
        return x
    if node.op is BROADCAST:
        return broadcast(cast(node.inputs[0], dtype), x.shape)
    if node.op is CONSTANT and (x.dtype is not FLOAT or isinstance(node.attrs["value"], Dim)):
        return constant(node.attrs["value"], dtype)
    return CAST(x, dtype=dtype)


def promoted(values: Sequence[Value], dtype: DType) -> list[Value]:
    """Operands that are all integers if `dtype` is, and else none."""
    return [x if (x.dtype is INT) == (dtype is INT) else cast(x, dtype) for x in values]


def broadcast(x: Value, shape: Shape) -> Value:
    if x.shape == shape:
        return x
    if broadcast_shapes(x.shape, shape) != shape:
        raise ShapeError(f"shape {x.shape} does not broadcast to {shape}.")
    return BROADCAST(x.node.inputs[0] if x.node.op is BROADCAST else x, shape=shape)


def unbroadcast(x: Value, shape: Shape) -> Value:
    """Sum `x` over the axes along which a value of `shape` was broadcast to it."""
    padded = (1,) * (len(x.shape) - len(shape)) + shape
    axes = [axis for axis, size in enumerate(padded) if size != x.shape[axis]]
    return reshape(reduce(x, "sum", axes), shape)


@BROADCAST.gradient
def _(backward: Backward) -> list[Value]:
    return [unbroadcast(backward.gradient, backward.node.inputs[0].shape)]


def reduce(x: Value, kind: str, axes: Sequence[int]) -> Value:
    """The "sum" or "max" over `axes`, which stay, with size 1."""
    axes = tuple(sorted(axis for axis in axes if x.shape[axis] != 1))
    return REDUCE(x, kind=kind, axes=axes) if axes else x


@CUMSUM.gradient
def _(backward: Backward) -> list[Value]:
    attrs = backward.node.attrs
    return [CUMSUM(backward.gradient, axis=attrs["axis"], reverse=not attrs["reverse"])]


def reshape(x: Value, shape: Shape) -> Value:
    if x.shape == shape:
        return x
    if product(shape) != product(x.shape):
        message = f"shape {x.shape} cannot be reshaped to {shape}."
        if [s for s in shape if isinstance(s, Dim)] == [s for s in x.shape if isinstance(s, Dim)]:
            raise ShapeError(message)
        mismatch(message, product(shape), product(x.shape))
    if (known := number(x)) is not None:
        return full(shape, known, x.dtype)
    if x.node.op is RESHAPE:
        x = x.node.inputs[0]
    return x if x.shape == shape else RESHAPE(x, shape=shape)


@RESHAPE.gradient
def _(backward: Backward) -> list[Value]:
    return [reshape(backward.gradient, backward.node.inputs[0].shape)]


def transpose(x: Value, axes: Sequence[int]) -> Value:
    if sorted(axes) != list(range(len(x.shape))):
        raise ShapeError(f"{tuple(axes)} is not a permutation of the axes of shape {x.shape}.")
    if x.node.op is TRANSPOSE:
        x, axes = x.node.inputs[0], [x.node.attrs["axes"][axis] for axis in axes]
    if list(axes) == sorted(axes):
        return x
    return TRANSPOSE(x, axes=tuple(axes))


def inverse(axes: Sequence[int]) -> list[int]:
    return sorted(range(len(axes)), key=axes.__getitem__)


@TRANSPOSE.gradient
def _(backward: Backward) -> list[Value]:
    return [transpose(backward.gradient, inverse(backward.node.attrs["axes"]))]


def slice_(x: Value, start: Shape, step: Sequence[int], shape: Shape) -> Value:
    """Element i along each axis is `x[start + i * step]`. A step may be negative."""
    if shape == x.shape and all(s == 1 for s in step):
        return x
    return SLICE(x, shape=shape, start=start, step=tuple(step))


def slice_axis(x: Value, axis: int, start: Size, size: Size) -> Value:
    rank = len(x.shape)
    starts = tuple(start if a == axis else 0 for a in range(rank))
    return slice_(x, starts, [1] * rank, (*x.shape[:axis], size, *x.shape[axis + 1 :]))


def pad(x: Value, start: Shape, step: Sequence[int], shape: Shape) -> Value:
    """The inverse of a slice: zeros of `shape`, with `x[i]` at `start + i * step`."""
    if shape == x.shape and all(s == 1 for s in step):
        return x
    return PAD(x, shape=shape, start=start, step=tuple(step))


@SLICE.gradient
@PAD.gradient
def _(backward: Backward) -> list[Value]:
    node = backward.node
    undo = pad if node.op is SLICE else slice_
    return [undo(backward.gradient, node.attrs["start"], node.attrs["step"], node.inputs[0].shape)]


def concat(parts: Sequence[Value], axis: int) -> Value:
    parts = promoted(parts, max(x.dtype for x in parts))
    return parts[0] if len(parts) == 1 else CONCAT(*parts, axis=axis)


@CONCAT.gradient
def _(backward: Backward) -> list[Value]:
    axis, pieces = backward.node.attrs["axis"], []
    start: Size = 0
    for part in backward.node.inputs:
        pieces.append(slice_axis(backward.gradient, axis, start, part.shape[axis]))
        start = start + part.shape[axis]
    return pieces


def gather(table: Value, indices: Value) -> Value:
    """`table[indices]`, with the indices clamped to the table (NaN counts as 0)."""
    return GATHER(table, cast(indices, INT))


@GATHER.gradient
def _(backward: Backward) -> list[Value | None]:
    table, indices = backward.node.inputs
    return [SCATTER_ADD(backward.gradient, indices, shape=table.shape), None]
