"""The traced forms of NumPy's reductions."""

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from lamina.engine import dims
from lamina.engine.ir import INT
from lamina.engine.primitives import moves
from lamina.engine.primitives.sources import iota
from lamina.engine.tensor import Array, Tensor, Untraceable, store, tensor


def _axes(x: Array, axis: Any) -> tuple[int, ...]:
    return tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)


def _reduce(
    kind: str,
    x: Any,
    axis: Any = None,
    *,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
) -> Array:
    x = tensor(x)
    axes = _axes(x, axis)
    result = moves.reduce(x.value, kind, axes)
    if not keepdims:
        result = moves.reshape(result, tuple(s for a, s in enumerate(x.shape) if a not in axes))
    return store(Tensor(result), out)


_sum, _max = partial(_reduce, "sum"), partial(_reduce, "max")


def _min(x: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return -_max(-x, axis, keepdims=keepdims)


def _count(x: Array, axis: Any) -> Any:
    return dims.product(x.shape[a] for a in _axes(x, axis))


def _mean(x: Array, axis: Any = None, **options: Any) -> Array:
    return _sum(x, axis, **options) / _count(x, axis)


def _var(x: Array, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Array:
    centred = x - _mean(x, axis, keepdims=True)
    return _sum(centred * centred, axis, keepdims=keepdims) / (_count(x, axis) - ddof)


def _argmax(x: Array, axis: int | None = None, *, keepdims: bool = False) -> Array:
    if axis is None:
        x, axis = x.reshape(-1), 0
    axis %= x.ndim
    places = Tensor(iota(x.shape[axis], INT)).reshape(-1, *[1] * (x.ndim - axis - 1))
    largest = (x == _max(x, axis, keepdims=True)) | (x != x)
    return _min(np.where(largest, places, x.shape[axis]), axis, keepdims=keepdims)


def _norm(x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    if ord not in (None, 1, 2) or (ord and len(_axes(x, axis)) != 1):
        raise Untraceable("it takes a norm that has no traced form")
    total = _sum(abs(x) if ord == 1 else x * x, axis, keepdims=keepdims)
    return total if ord == 1 else np.sqrt(total)


def _cumsum(x: Array, axis: int | None = None, dtype: Any = None, out: Any = None) -> Array:
    x = x if dtype is None else x.astype(dtype)
    x, axis = (x.reshape(-1), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))
    return store(Tensor(moves.CUMSUM(tensor(x).value, axis=axis, reverse=False)), out)


Tensor.functions.update(
    {
        np.sum: _sum,
        np.max: _max,
        np.amax: _max,
        np.min: _min,
        np.amin: _min,
        (np.add, "reduce"): lambda x, axis=0, **options: _sum(x, axis, **options),
        (np.maximum, "reduce"): lambda x, axis=0, **options: _max(x, axis, **options),
        np.any: lambda x, *args, **options: _max(x.astype(bool), *args, **options),
        np.all: lambda x, *args, **options: _max(x == 0, *args, **options) == 0,
        np.mean: _mean,
        np.var: _var,
        np.std: lambda *args, **options: np.sqrt(_var(*args, **options)),
        np.argmax: _argmax,
        np.argmin: lambda x, *args, **options: _argmax(-x, *args, **options),
        np.linalg.norm: _norm,
        np.cumsum: _cumsum,
        (np.add, "accumulate"): lambda x, axis=0: _cumsum(x, axis),
    }
)
