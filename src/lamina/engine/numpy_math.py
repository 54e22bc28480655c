"""The traced forms of NumPy's elementwise functions, reductions and products."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from lamina.engine import dims
from lamina.engine.primitives import elementwise, moves, products
from lamina.engine.primitives.sources import iota
from lamina.engine.tensor import Array, Tensor, Untraceable, same, store, tensor


def apply(op: elementwise.Elementwise, *operands: Any) -> Tensor:
    tensors = [tensor(x) for x in operands]
    selection = next((x.selection for x in tensors if x.selection), None)
    if selection and not all(
        same(x.selection, selection) if x.selection else x.shape == () for x in tensors
    ):
        raise Untraceable("it mixes elements that were picked in different ways")
    logical = all(x.boolean for x in tensors[op is elementwise.WHERE :])
    if logical and op is elementwise.ADD:
        op = elementwise.MAX
    boolean = op.name in ("lt", "le", "eq") or (
        logical and op.name in ("mul", "max", "min", "where", "abs")
    )
    value = op(*(x.unselected for x in tensors))
    return Tensor(value, boolean, selection=selection)


def _truth(x: Any) -> Array:
    x = tensor(x)
    return x if x.boolean else x != 0


def _not(x: Any) -> Tensor:
    return apply(elementwise.EQ, x, 0)


def _logical(combine: Callable[..., Any], bitwise: bool = False) -> Callable[..., Any]:
    def traced(*operands: Any) -> Any:
        if bitwise and not all(tensor(x).boolean for x in operands):
            raise Untraceable("it computes with the bits of numbers")
        return combine(*map(_truth, operands))

    return traced


def _logaddexp(a: Any, b: Any) -> Array:
    # A select, not abs, so that the slope at a tie is a half.
    a_leads = tensor(a) > b
    high, low = np.where(a_leads, a, b), np.where(a_leads, b, a)
    return high + np.log1p(np.exp(low - high))


def _round(x: Array, decimals: int = 0) -> Array:
    scaled = x * 10.0**decimals
    near = np.floor(scaled + 0.5)
    odd_tie = (near - scaled == 0.5) & (near % 2 == 1)
    return np.where(odd_tie, near - 1, near) / 10.0**decimals


def _clip(x: Any, a_min: Any = None, a_max: Any = None, out: Any = None, **bounds: Any) -> Array:
    low, high = bounds.get("min", a_min), bounds.get("max", a_max)
    x = tensor(x).copy() if low is None else apply(elementwise.MAX, x, low)
    return store(x if high is None else apply(elementwise.MIN, x, high), out)


def _nan_to_num(
    x: Array, copy: bool = True, nan: float = 0.0, posinf: Any = None, neginf: Any = None
) -> Array:
    largest = float(np.finfo(x.dtype).max)
    result: Array = np.where(
        x == np.inf, largest if posinf is None else posinf, np.where(x == x, x, nan)
    )
    result = np.where(x == -np.inf, -largest if neginf is None else neginf, result)
    return store(result, None if copy else x)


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
    return store(Tensor(result, x.boolean and kind == "max"), out)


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
    places = Tensor(iota(x.shape[axis])).reshape(-1, *[1] * (x.ndim - axis - 1))
    largest = x == _max(x, axis, keepdims=True)
    return _min(np.where(largest, places, np.inf), axis, keepdims=keepdims)


def _norm(x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    if ord not in (None, 1, 2) or (ord and len(_axes(x, axis)) != 1):
        raise Untraceable("it takes a norm that has no traced form")
    total = _sum(abs(x) if ord == 1 else x * x, axis, keepdims=keepdims)
    return total if ord == 1 else np.sqrt(total)


def _matmul(a: Any, b: Any) -> Array:
    a, b = tensor(a), tensor(b)
    if b.ndim == 1:
        return _matmul(a, b[:, None])[..., 0]
    if b.ndim == 2:
        rows = moves.reshape(a.value, (dims.product(a.shape[:-1]), a.shape[-1]))
        return Tensor(moves.reshape(products.MATMUL(rows, b.value), (*a.shape[:-1], b.shape[1])))
    if a.ndim == 1:
        return _matmul(a[None], b)[..., 0, :]
    batch = moves.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    left, right = (
        moves.reshape(
            moves.broadcast(x.value, batch + x.shape[-2:]), (dims.product(batch), *x.shape[-2:])
        )
        for x in (a, b)
    )
    return Tensor(moves.reshape(products.MATMUL(left, right), (*batch, a.shape[-2], b.shape[-1])))


def _dot(a: Any, b: Any) -> Array:
    a, b = tensor(a), tensor(b)
    if b.ndim > 2:
        raise Untraceable("it calls dot on more than two axes; use @")
    return _matmul(a, b) if a.ndim and b.ndim else a * b


def _einsum(spec: str, *operands: Any, optimize: Any = False) -> Array:
    """Explicit sums of one or two operands, as a batched matrix product."""
    terms, arrow, result = spec.replace(" ", "").partition("->")
    labels = terms.split(",")
    if not arrow or "." in spec or len(labels) > 2 or any(len(set(t)) < len(t) for t in labels):
        raise Untraceable(
            "it calls einsum with '...', a repeated letter, no '->' or three operands"
        )
    left, right = labels if len(labels) == 2 else (labels[0], "")
    a, b = tensor(operands[0]), tensor(operands[1] if right or operands[1:] else 1.0)
    size = dict(zip(left + right, a.shape + b.shape, strict=True))
    batch = [c for c in left if c in right and c in result]
    inner = [c for c in left if c in right and c not in result]
    rows, columns = [c for c in left if c not in right], [c for c in right if c not in left]

    def grouped(x: Array, own: str, *groups: list[str]) -> Array:
        x = x.transpose([own.index(c) for group in groups for c in group])
        return x.reshape([dims.product(size[c] for c in group) for group in groups])

    joined = grouped(a, left, batch, rows, inner) @ grouped(b, right, batch, inner, columns)
    order = batch + rows + columns
    summed = tuple(i for i, c in enumerate(order) if c not in result)
    kept = [c for c in order if c in result]
    total = _sum(joined.reshape([size[c] for c in order]), summed)
    return total.transpose([kept.index(c) for c in result])


_AND, _OR = partial(apply, elementwise.MIN), partial(apply, elementwise.MAX)

Tensor.functions.update({op.function: partial(apply, op) for op in elementwise.ELEMENTWISE})
Tensor.functions.update(
    {
        np.positive: lambda x: x.copy(),
        np.fabs: np.abs,
        np.float_power: np.power,
        np.square: lambda x: x * x,
        np.reciprocal: lambda x: 1 / x,
        np.cbrt: lambda x: np.sign(x) * abs(x) ** (1 / 3),
        np.hypot: lambda a, b: np.sqrt(a * a + b * b),
        np.exp2: lambda x: np.exp(x * math.log(2)),
        np.log2: lambda x: np.log(x) / math.log(2),
        np.log10: lambda x: np.log(x) / math.log(10),
        np.logaddexp: _logaddexp,
        np.tan: lambda x: np.sin(x) / np.cos(x),
        np.sinh: lambda x: (np.expm1(x) - np.expm1(-x)) / 2,
        np.cosh: lambda x: (np.exp(x) + np.exp(-x)) / 2,
        np.arcsinh: lambda x: (
            (sign := np.where(x < 0, -1.0, 1.0))
            * np.log1p(x * sign + x * x / (1 + np.sqrt(1 + x * x)))
        ),
        np.arctanh: lambda x: (np.log1p(x) - np.log1p(-x)) / 2,
        np.arcsin: lambda x: np.arctan(x / np.sqrt(1 - x * x)),
        np.arccos: lambda x: math.pi / 2 - np.arcsin(x),
        np.ceil: lambda x: -np.floor(-x),
        np.trunc: lambda x: np.sign(x) * np.floor(abs(x)),
        np.rint: _round,
        np.round: _round,
        np.around: _round,
        np.floor_divide: lambda a, b: np.floor(tensor(a) / b),
        np.remainder: lambda a, b: a - np.floor(tensor(a) / b) * b,
        np.copysign: lambda a, b: np.where(tensor(b) < 0, -abs(tensor(a)), abs(tensor(a))),
        np.heaviside: lambda x, at_zero: np.where(tensor(x) == 0, at_zero, (tensor(x) > 0) * 1.0),
        np.fmax: lambda a, b: np.where((tensor(a) > b) | np.isnan(b), a, b),
        np.fmin: lambda a, b: np.where((tensor(a) < b) | np.isnan(b), a, b),
        np.clip: _clip,
        np.nan_to_num: _nan_to_num,
        np.greater: lambda a, b: apply(elementwise.LT, b, a),
        np.greater_equal: lambda a, b: apply(elementwise.LE, b, a),
        np.not_equal: lambda a, b: _not(apply(elementwise.EQ, a, b)),
        np.isnan: lambda x: x != x,
        np.isinf: lambda x: abs(x) == np.inf,
        np.isfinite: lambda x: abs(x) < np.inf,
        np.logical_not: _not,
        np.logical_and: _logical(_AND),
        np.logical_or: _logical(_OR),
        np.logical_xor: _logical(np.not_equal),
        np.invert: _logical(_not, bitwise=True),
        np.bitwise_and: _logical(_AND, bitwise=True),
        np.bitwise_or: _logical(_OR, bitwise=True),
        np.bitwise_xor: _logical(np.not_equal, bitwise=True),
        np.sum: _sum,
        np.max: _max,
        np.amax: _max,
        np.min: _min,
        np.amin: _min,
        (np.add, "reduce"): lambda x, axis=0, **options: _sum(x, axis, **options),
        (np.maximum, "reduce"): lambda x, axis=0, **options: _max(x, axis, **options),
        np.any: lambda x, *args, **options: _max(_truth(x), *args, **options),
        np.all: lambda x, *args, **options: _not(_max(_not(x), *args, **options)),
        np.mean: _mean,
        np.var: _var,
        np.std: lambda *args, **options: np.sqrt(_var(*args, **options)),
        np.argmax: _argmax,
        np.argmin: lambda x, *args, **options: _argmax(-x, *args, **options),
        np.linalg.norm: _norm,
        np.matmul: _matmul,
        np.dot: _dot,
        np.einsum: _einsum,
    }
)
