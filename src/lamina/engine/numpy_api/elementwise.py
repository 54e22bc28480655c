"""The traced forms of NumPy's elementwise functions."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lamina.engine import dims
from lamina.engine.primitives import elementwise
from lamina.engine.tensor import Array, Tensor, Untraceable, same, store, tensor, tensors


@dims.structural
def apply(op: elementwise.ElementwiseOp, *operands: Any) -> Tensor:
    given = (
        [*map(tensor, operands[:1]), *tensors(*operands[1:])]
        if op is elementwise.WHERE
        else tensors(*operands)
    )
    selection = next((x.selection for x in given if x.selection), None)
    if selection and not all(
        same(x.selection, selection) if x.selection else x.shape == () for x in given
    ):
        raise Untraceable("it mixes elements that were picked in different ways")
    if op is elementwise.ADD and all(x.boolean for x in given):
        op = elementwise.MAX
    return Tensor(op(*(x.unselected for x in given)), selection=selection)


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


def _floor_divide(a: Any, b: Any) -> Array:
    a, b = tensors(a, b)
    if not (a.integer and b.integer):
        return np.floor(a / b)
    return np.where(b == 0, 0, apply(elementwise.QUOTIENT, a, np.where(b == 0, 1, b)))


def _power(a: Any, b: Any) -> Array:
    if isinstance(a, Tensor) and a.integer and isinstance(b, int) and 0 < b < 64:
        return a * _power(a, b - 1) if b > 1 else a.copy()
    return apply(elementwise.POW, a, b)


def _round(x: Tensor, decimals: int = 0) -> Array:
    if x.integer and decimals >= 0:
        return x.copy()
    scaled = x * 10.0**decimals
    near = np.floor(scaled + 0.5)
    odd_tie = (near - scaled == 0.5) & (near % 2 == 1)
    return np.where(odd_tie, near - 1, near) / 10.0**decimals


def _clip(x: Any, a_min: Any = None, a_max: Any = None, out: Any = None, **bounds: Any) -> Array:
    low, high = bounds.get("min", a_min), bounds.get("max", a_max)
    x = tensor(x).copy() if low is None else apply(elementwise.MAX, x, low)
    return store(x if high is None else apply(elementwise.MIN, x, high), out)


def _nan_to_num(
    x: Tensor, copy: bool = True, nan: float = 0.0, posinf: Any = None, neginf: Any = None
) -> Array:
    if x.dtype.kind != "f":
        return x.copy()
    largest = float(np.finfo(x.dtype).max)
    result: Array = np.where(
        x == np.inf, largest if posinf is None else posinf, np.where(x == x, x, nan)
    )
    result = np.where(x == -np.inf, -largest if neginf is None else neginf, result)
    return store(tensor(result), None if copy else x)


_AND, _OR = partial(apply, elementwise.MIN), partial(apply, elementwise.MAX)

Tensor.functions.update({op.function: partial(apply, op) for op in elementwise.ELEMENTWISE})
Tensor.functions.update(
    {
        np.positive: lambda x: x.copy(),
        np.fabs: np.abs,
        np.power: _power,
        np.float_power: partial(apply, elementwise.POW),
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
        np.floor: lambda x: x.copy() if x.integer else apply(elementwise.FLOOR, x),
        np.ceil: lambda x: -np.floor(-x),
        np.trunc: lambda x: np.sign(x) * np.floor(abs(x)),
        np.rint: _round,
        np.round: _round,
        np.around: _round,
        np.floor_divide: _floor_divide,
        np.remainder: lambda a, b: a - _floor_divide(a, b) * b,
        np.copysign: lambda a, b: np.where(tensor(b) < 0, -abs(tensor(a)), abs(tensor(a))),
        np.heaviside: lambda x, at_zero: np.where(tensor(x) == 0, at_zero, (tensor(x) > 0) * 1.0),
        np.fmax: lambda a, b: np.where((tensor(a) > b) | np.isnan(b), a, b),
        np.fmin: lambda a, b: np.where((tensor(a) < b) | np.isnan(b), a, b),
        ("erf", "__call__"): partial(apply, elementwise.ERF),
        ("expit", "__call__"): partial(apply, elementwise.SIGMOID),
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
    }
)
