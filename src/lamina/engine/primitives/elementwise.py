"""Elementwise primitives, which broadcast as NumPy's do."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lamina.engine.ir import (
    BOOL,
    FLOAT,
    INT,
    PRIMITIVES,
    Backward,
    DType,
    Primitive,
    Value,
)
from lamina.engine.primitives.moves import (
    BROADCAST,
    broadcast,
    broadcast_shapes,
    cast,
    number,
    promoted,
    unbroadcast,
)
from lamina.engine.primitives.sources import constant


class ElementwiseOp(Primitive):
    """A function of each element. A call folds constants, and puts broadcasts off until after it.

    Args:
        function: What it computes, on NumPy arrays.
        slopes: From the result's gradient, the result and the operands to the operands' gradients,
            at the result's shape. None declares that it has no gradient.
        keeps: The dtypes that it computes in as they are. Other operands are made floats.
        compares: Whether the result is a boolean.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        slopes: Callable[..., Sequence[Value | None]] | None,
        keeps: Sequence[DType] = (),
        compares: bool = False,
    ) -> None:
        super().__init__(name, _common_shape, differentiable=slopes is not None, dtype=self._dtype)
        self._keeps, self._compares = keeps, compares
        self.function, self._slopes, self.gradient_rule = function, slopes, self._gradient

    def __call__(self, /, *operands: Any, **_: Any) -> Value:
        values = [x if isinstance(x, Value) else constant(x) for x in operands]
        shape = _common_shape(*values)
        values = [x.node.inputs[0] if x.node.op is BROADCAST else x for x in values]
        first, dtype = int(self is WHERE), self._dtype(*values)
        values = promoted(values[:first], FLOAT) + promoted(values[first:], self._common(values))
        return broadcast(cast(_folded(self, values), dtype), shape)

    def _common(self, operands: Sequence[Value]) -> DType:
        dtype = max(x.dtype for x in operands[self is WHERE :])
        return dtype if dtype in self._keeps else FLOAT

    def _dtype(self, *operands: Value) -> DType:
        return BOOL if self._compares else self._common(operands)

    def _gradient(self, backward: Backward) -> list[Value | None]:
        assert self._slopes
        (y,), inputs = backward.node.outputs, backward.node.inputs
        gradients = self._slopes(backward.gradient, y, *inputs)
        return [
            unbroadcast(broadcast(g, y.shape), x.shape) if g and wanted else None
            for g, x, wanted in zip(gradients, inputs, backward.wanted, strict=True)
        ]


def _common_shape(*operands: Value) -> Any:
    return broadcast_shapes(*(x.shape for x in operands))


def _folded(op: ElementwiseOp, values: list[Value]) -> Value:
    known = [number(x) for x in values]
    if None not in known:
        with np.errstate(all="ignore"):
            return constant(op.function(*known), op._dtype(*values))
    if op in _NEUTRAL and known[1] == _NEUTRAL[op]:
        return values[0]
    if op in (ADD, MUL) and known[0] == _NEUTRAL[op]:
        return values[1]
    if op is WHERE and known[0] is not None:
        return values[1 if known[0] else 2]
    if op is POW and known[1] is not None and (cheap := _small_power(values[0], known[1])):
        return cheap
    if op in (MAX, MIN) and known[0] is not None:
        values = values[::-1]
    return op.emit(*values)[0]


def _small_power(x: Value, exponent: float) -> Value | None:
    if exponent == 0:
        return constant(1)
    if exponent == 0.5:
        return SQRT(x)
    if exponent in (-0.5, -1, -2):
        return DIV(1, POW(x, -exponent))
    if exponent in (2, 3, 4):
        return MUL(POW(x, exponent - 1), x)
    return None


def stable_sigmoid(x: Any) -> Any:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


def erf(x: Any) -> Any:
    x = np.asarray(x)
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), np.result_type(x, 1.0))


def _extreme(g: Value, y: Value, a: Value, b: Value) -> list[Value]:
    """A tie goes to `b`. Against a constant the result decides, so that `a` need not be kept."""
    first = y if number(b) is not None else a
    a_wins = LT(b, first) if y.node.op is MAX else LT(first, b)
    return [WHERE(a_wins, g, 0), WHERE(a_wins, 0, g)]


def _power(g: Value, y: Value, a: Value, b: Value) -> list[Value]:
    log_a = LOG(WHERE(EQ(a, 0), 1, a))
    return [MUL(g, MUL(b, POW(a, SUB(b, 1)))), MUL(g, MUL(y, log_a))]


def _select(g: Value, y: Value, condition: Value, a: Value, b: Value) -> list[Value | None]:
    return [None, WHERE(condition, g, 0), WHERE(condition, 0, g)]


NEG: ElementwiseOp = ElementwiseOp("neg", np.negative, lambda g, y, x: [NEG(g)], [INT])
ABS = ElementwiseOp("abs", np.abs, lambda g, y, x: [MUL(g, SIGN(x))], [BOOL, INT])
SIGN: ElementwiseOp = ElementwiseOp("sign", np.sign, None, [INT])
FLOOR = ElementwiseOp("floor", np.floor, None)
SQRT = ElementwiseOp("sqrt", np.sqrt, lambda g, y, x: [DIV(MUL(g, 0.5), y)])
EXP = ElementwiseOp("exp", np.exp, lambda g, y, x: [MUL(g, y)])
EXPM1 = ElementwiseOp("expm1", np.expm1, lambda g, y, x: [MUL(g, ADD(y, 1))])
LOG = ElementwiseOp("log", np.log, lambda g, y, x: [DIV(g, x)])
LOG1P = ElementwiseOp("log1p", np.log1p, lambda g, y, x: [DIV(g, ADD(x, 1))])
TANH = ElementwiseOp("tanh", np.tanh, lambda g, y, x: [MUL(g, SUB(1, MUL(y, y)))])
SIGMOID = ElementwiseOp("sigmoid", stable_sigmoid, lambda g, y, x: [MUL(g, MUL(y, SUB(1, y)))])
SIN: ElementwiseOp = ElementwiseOp("sin", np.sin, lambda g, y, x: [MUL(g, COS(x))])
COS: ElementwiseOp = ElementwiseOp("cos", np.cos, lambda g, y, x: [NEG(MUL(g, SIN(x)))])
ATAN = ElementwiseOp("atan", np.arctan, lambda g, y, x: [DIV(g, ADD(MUL(x, x), 1))])
ERF = ElementwiseOp(
    "erf", erf, lambda g, y, x: [MUL(g, MUL(EXP(NEG(MUL(x, x))), 2 / math.sqrt(math.pi)))]
)
ADD: ElementwiseOp = ElementwiseOp("add", np.add, lambda g, y, a, b: [g, g], [INT])
SUB: ElementwiseOp = ElementwiseOp("sub", np.subtract, lambda g, y, a, b: [g, NEG(g)], [INT])
MUL: ElementwiseOp = ElementwiseOp(
    "mul", np.multiply, lambda g, y, a, b: [MUL(g, b), MUL(g, a)], [BOOL, INT]
)
DIV: ElementwiseOp = ElementwiseOp(
    "div", np.divide, lambda g, y, a, b: [DIV(g, b), NEG(DIV(MUL(g, y), b))]
)
QUOTIENT = ElementwiseOp("quotient", np.floor_divide, None, [INT])
"""Of integers alone, rounded down."""
POW = ElementwiseOp("pow", np.power, _power)
MAX = ElementwiseOp("max", np.maximum, _extreme, [BOOL, INT])
MIN = ElementwiseOp("min", np.minimum, _extreme, [BOOL, INT])
LT = ElementwiseOp("lt", np.less, None, [INT], compares=True)
LE = ElementwiseOp("le", np.less_equal, None, [INT], compares=True)
EQ = ElementwiseOp("eq", np.equal, None, [INT], compares=True)
WHERE = ElementwiseOp("where", np.where, _select, [BOOL, INT])

ELEMENTWISE = [op for op in PRIMITIVES.values() if isinstance(op, ElementwiseOp)]

_NEUTRAL = {ADD: 0, SUB: 0, MUL: 1, DIV: 1, POW: 1}
