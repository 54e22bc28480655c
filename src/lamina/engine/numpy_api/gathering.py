"""The traced forms of indexing by arrays of integers. A traced index is clamped to its axis."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from lamina.engine import dims
from lamina.engine.ir import INT
from lamina.engine.primitives import moves
from lamina.engine.primitives.sources import iota
from lamina.engine.tensor import Array, Tensor, Untraceable, tensor


def _positions(indices: Any, size: Any, clamp: bool) -> Array:
    """Integers that count from the start of an axis."""
    if not isinstance(indices, Tensor):
        # Constant indices are checked, which takes the size.
        return tensor(np.arange(int(size))[np.asarray(indices)], integer=True)
    if indices.boolean:
        raise Untraceable("it picks rows by their values")
    indices = indices.astype(int)
    indices = np.where(indices < 0, indices + size, indices)
    return np.clip(indices, 0, size - 1) if clamp else indices


def _gathered(x: Array, indices: dict[int, Any], destination: int) -> Array:
    """Index these axes together. The indices' common shape begins at the axis `destination`."""
    flat, *others = (_positions(i, x.shape[axis], len(indices) > 1) for axis, i in indices.items())
    x = np.moveaxis(x, list(indices), range(len(indices)))
    for size, positions in zip(x.shape[1:], others, strict=False):
        flat = flat * size + positions
    table = x.reshape(dims.product(x.shape[: len(indices)]), *x.shape[len(indices) :])
    rows: Array = Tensor(moves.gather(tensor(table).value, tensor(flat).value))
    return np.moveaxis(rows, range(flat.ndim), range(destination, destination + flat.ndim))


def _indexed(x: Array, entries: Sequence[Any]) -> Array:
    """NumPy's advanced indexing, in which a plain integer counts as an array."""
    if any(
        isinstance(e, np.ndarray | list) and np.ndim(e) > 1 and np.asarray(e).dtype == bool
        for e in entries
    ):
        raise Untraceable("it picks elements with a mask of several axes")
    places = [
        i for i, e in enumerate(entries) if not (e is None or e is ... or isinstance(e, slice))
    ]
    x = x[tuple(slice(None) if i in places else e for i, e in enumerate(entries))]
    ellipsis = next((i for i, e in enumerate(entries) if e is ...), len(entries))
    indices = {i + (x.ndim - len(entries)) * (i > ellipsis): entries[i] for i in places}
    adjacent = places[-1] - places[0] == len(places) - 1
    return _gathered(x, indices, min(indices) if adjacent else 0)


def _take(x: Any, indices: Any, axis: int | None = None) -> Array:
    x = tensor(x)
    x, axis = (x.reshape(-1), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))
    return _gathered(x, {axis: indices}, axis)


def _take_along_axis(x: Any, indices: Any, axis: int = -1) -> Array:
    x = tensor(x)
    grid = {
        a: Tensor(iota(n, INT)).reshape(n, *[1] * (x.ndim - a - 1)) for a, n in enumerate(x.shape)
    }
    return _gathered(x, grid | {normalize_axis_index(axis, x.ndim): indices}, 0)


Tensor.functions.update(
    {operator.getitem: _indexed, np.take: _take, np.take_along_axis: _take_along_axis}
)
