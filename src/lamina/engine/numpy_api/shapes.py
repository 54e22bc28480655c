"""The traced forms of NumPy's functions that rearrange or create arrays."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from lamina.engine import dims
from lamina.engine.primitives import moves
from lamina.engine.tensor import Array, Tensor, Untraceable, tensor, tensors


def _shape(shape: Any) -> dims.Shape:
    return dims.restore(shape if isinstance(shape, Sequence | np.ndarray) else [shape])


def _reshape(x: Array, shape: Any, order: str = "C") -> Array:
    x, sizes = tensor(x), _shape(shape)
    if order == "F":
        return x.T.reshape(sizes[::-1]).T
    if -1 in sizes:
        known = dims.product(size for size in sizes if size != -1)
        rest = dims.divide(x.size, known)
        if rest is None:
            moves.mismatch(f"shape {x.shape} cannot be reshaped to {sizes}.", *sizes, x.shape[0])
        sizes = tuple(rest if size == -1 else size for size in sizes)
    return x.viewed(
        lambda value: moves.reshape(value, sizes), lambda old, new: moves.reshape(new, old.shape)
    )


def _transpose(x: Tensor, axes: Any = None) -> Tensor:
    order = range(x.ndim)[::-1] if axes is None else normalize_axis_tuple(axes, x.ndim)
    return x.viewed(
        lambda value: moves.transpose(value, order),
        lambda _, new: moves.transpose(new, moves.inverse(order)),
    )


def _swapaxes(x: Tensor, axis1: int, axis2: int) -> Tensor:
    order = list(range(x.ndim))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return _transpose(x, order)


def _moveaxis(x: Tensor, source: Any, destination: Any) -> Tensor:
    sources, targets = (normalize_axis_tuple(axes, x.ndim) for axes in (source, destination))
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for target, axis in sorted(zip(targets, sources, strict=True)):
        order.insert(target, axis)
    return _transpose(x, order)


def _expand_dims(x: Any, axis: Any) -> Array:
    x = tensor(x)
    rank = x.ndim + np.size(axis)
    added, sizes = normalize_axis_tuple(axis, rank), iter(x.shape)
    return _reshape(x, [1 if a in added else next(sizes) for a in range(rank)])


def _squeeze(x: Tensor, axis: Any = None) -> Array:
    if axis is None:
        # A symbolic size may be 1 too.
        axis = [a for a, size in enumerate(x.shape) if not size > 1]
    dropped = normalize_axis_tuple(axis, x.ndim)
    return _reshape(x, [size for a, size in enumerate(x.shape) if a not in dropped])


def _concatenate(arrays: Sequence[Any], axis: int = 0) -> Tensor:
    values = [x.value for x in tensors(*arrays)]
    return Tensor(moves.concat(values, normalize_axis_index(axis, len(values[0].shape))))


def _along(x: Tensor, axis: int, entry: slice) -> Array:
    return x[(slice(None),) * normalize_axis_index(axis, x.ndim) + (entry,)]


def _split(x: Tensor, sections: Any, axis: int = 0) -> list[Array]:
    if isinstance(sections, int):
        size = dims.divide(x.shape[axis], sections)
        if size is None:
            moves.mismatch(f"{x.shape[axis]} cannot be split into {sections}.", x.shape[axis])
        sections = [size * i for i in range(1, sections)]
    bounds = itertools.pairwise([None, *sections, None])
    return [_along(x, axis, slice(start, stop)) for start, stop in bounds]


def _flip(x: Tensor, axis: Any = None) -> Array:
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
    return x[tuple(slice(None, None, -1 if a in axes else 1) for a in range(x.ndim))]


def _roll(x: Tensor, shift: int, axis: int) -> Tensor:
    cut = -shift % int(x.shape[axis])
    return _concatenate(_split(x, [cut], axis)[::-1], axis)


def _broadcast_to(x: Any, shape: Any) -> Tensor:
    return Tensor(moves.broadcast(tensor(x).value, _shape(shape)))


def _repeat(x: Tensor, repeats: Any, axis: int) -> Array:
    axis = normalize_axis_index(axis, x.ndim)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    (count,) = _shape(repeats)
    spread = _broadcast_to(_expand_dims(x, axis + 1), (*before, size, count, *after))
    return _reshape(spread, (*before, size * count, *after))


def _tile(x: Array, reps: Any) -> Array:
    counts = _shape(reps)
    counts = (1,) * (x.ndim - len(counts)) + counts
    pairs = list(zip(counts, (1,) * (len(counts) - x.ndim) + x.shape, strict=True))
    x = _reshape(x, [s for _, size in pairs for s in (1, size)])
    spread = _broadcast_to(x, [s for pair in pairs for s in pair])
    return _reshape(spread, [count * size for count, size in pairs])


def _pad(x: Tensor, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Array:
    if mode != "constant":
        raise Untraceable(f"it pads in mode {mode!r}")
    widths = [_shape(list(w)) for w in np.broadcast_to(np.array(pad_width, object), (x.ndim, 2))]
    shape = tuple(size + a + b for size, (a, b) in zip(x.shape, widths, strict=True))

    def padded(inner: Any) -> Array:
        return Tensor(moves.pad(inner, tuple(a for a, _ in widths), [1] * x.ndim, shape))

    if constant_values == 0:
        return padded(x.value)
    return np.where(padded(moves.full(x.shape, 1)), padded(x.value), constant_values)


def _full_like(x: Any, fill_value: Any, dtype: Any = None, shape: Any = None) -> Array:
    dtype = np.dtype(x.dtype if dtype is None else dtype)
    filling = tensor(fill_value, dtype.kind in "iu").astype(dtype)
    return _broadcast_to(filling, x.shape if shape is None else shape)


def _copyto(target: Any, source: Any, casting: Any = None, where: Any = True) -> None:
    if not isinstance(target, Tensor):
        raise Untraceable("it writes into an array of its own")
    target.assign(tensor(np.where(tensor(where), source, target)).value)


Tensor.functions.update(
    {
        np.shape: lambda x: x.shape,
        np.ndim: lambda x: x.ndim,
        np.size: lambda x, axis=None: x.size if axis is None else x.shape[axis],
        np.copy: lambda x: x.copy(),
        np.copyto: _copyto,
        np.astype: lambda x, dtype, copy=True: x.astype(dtype),
        np.reshape: _reshape,
        np.ravel: lambda x: _reshape(x, -1),
        np.transpose: _transpose,
        np.swapaxes: _swapaxes,
        np.moveaxis: _moveaxis,
        np.expand_dims: _expand_dims,
        np.squeeze: _squeeze,
        np.concatenate: _concatenate,
        np.hstack: lambda arrays: _concatenate(arrays, min(1, np.ndim(arrays[0]) - 1)),
        np.stack: lambda arrays, axis=0: _concatenate(
            [_expand_dims(x, axis) for x in arrays], axis
        ),
        np.split: _split,
        np.flip: _flip,
        np.roll: _roll,
        np.broadcast_to: _broadcast_to,
        np.repeat: _repeat,
        np.tile: _tile,
        np.pad: _pad,
        np.full_like: _full_like,
        np.zeros_like: lambda x, *args, **options: _full_like(x, 0, *args, **options),
        np.empty_like: lambda x, *args, **options: _full_like(x, 0, *args, **options),
        np.ones_like: lambda x, *args, **options: _full_like(x, 1, *args, **options),
    }
)
