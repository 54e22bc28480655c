"""Elementwise primitives, which broadcast as NumPy's do."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lamina.engine.ir import Pull, Value, emit, gradient_of
from lamina.engine.primitives.moves import broadcast, broadcast_shapes, unbroadcast
from lamina.engine.primitives.sources import constant, number


def stable_sigmoid(x: Any) -> Any:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "neg": np.negative,
    "abs": np.abs,
    "sign": np.sign,
    "floor": np.floor,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "tanh": np.tanh,
    "sigmoid": stable_sigmoid,
    "sin": np.sin,
    "cos": np.cos,
    "atan": np.arctan,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "pow": np.power,
    "max": np.maximum,
    "min": np.minimum,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "where": np.where,
}
"""Each primitive's meaning."""

_NEUTRAL = {"add": 0.0, "sub": 0.0, "mul": 1.0, "div": 1.0, "pow": 1.0}


def apply(op: str, *operands: Value | float) -> Value:
    """One elementwise primitive, with constants folded and broadcasts put off until after it."""
    values = [x if isinstance(x, Value) else constant(x) for x in operands]
    shape = broadcast_shapes(*(x.shape for x in values))
    values = [x.node.inputs[0] if x.node.op == "broadcast" else x for x in values]
    return broadcast(_folded(op, values), shape)


def _folded(op: str, values: list[Value]) -> Value:
    known = [number(x) for x in values]
    if None not in known:
        with np.errstate(all="ignore"):
            return constant(float(ELEMENTWISE[op](*known)))
    if op in _NEUTRAL and known[1] == _NEUTRAL[op]:
        return values[0]
    if op in ("add", "mul") and known[0] == _NEUTRAL[op]:
        return values[1]
    if op == "where" and known[0] is not None:
        return values[1 if known[0] else 2]
    if op == "pow" and known[1] is not None and (cheap := _small_power(values[0], known[1])):
        return cheap
    if op in ("max", "min") and known[0] is not None:
        values = values[::-1]
    return emit(op, values, broadcast_shapes(*(x.shape for x in values)))


def _small_power(x: Value, exponent: float) -> Value | None:
    if exponent == 0:
        return constant(1)
    if exponent == 0.5:
        return apply("sqrt", x)
    if exponent in (-0.5, -1, -2):
        return div(1, apply("pow", x, -exponent))
    if exponent in (2, 3, 4):
        return mul(apply("pow", x, exponent - 1), x)
    return None


add, sub, mul, div = (partial(apply, op) for op in ("add", "sub", "mul", "div"))
neg, lt, where = (partial(apply, op) for op in ("neg", "lt", "where"))


def _extreme(g: Value, y: Value, a: Value, b: Value) -> list[Value]:
    """A tie goes to `b`. Against a constant the result decides, so that `a` need not be kept."""
    first = y if number(b) is not None else a
    a_wins = lt(b, first) if y.node.op == "max" else lt(first, b)
    return [where(a_wins, g, 0), where(a_wins, 0, g)]


def _power(g: Value, y: Value, a: Value, b: Value) -> list[Value]:
    log_a = apply("log", where(apply("eq", a, 0), 1, a))
    return [mul(g, mul(b, apply("pow", a, sub(b, 1)))), mul(g, mul(y, log_a))]


# Each rule takes the result's gradient, the result, and the inputs.
_RULES: dict[str, Callable[..., list[Any]]] = {
    "neg": lambda g, y, x: [neg(g)],
    "abs": lambda g, y, x: [mul(g, apply("sign", x))],
    "sqrt": lambda g, y, x: [div(mul(g, 0.5), y)],
    "exp": lambda g, y, x: [mul(g, y)],
    "expm1": lambda g, y, x: [mul(g, add(y, 1))],
    "log": lambda g, y, x: [div(g, x)],
    "log1p": lambda g, y, x: [div(g, add(x, 1))],
    "tanh": lambda g, y, x: [mul(g, sub(1, mul(y, y)))],
    "sigmoid": lambda g, y, x: [mul(g, mul(y, sub(1, y)))],
    "sin": lambda g, y, x: [mul(g, apply("cos", x))],
    "cos": lambda g, y, x: [neg(mul(g, apply("sin", x)))],
    "atan": lambda g, y, x: [div(g, add(mul(x, x), 1))],
    "add": lambda g, y, a, b: [g, g],
    "sub": lambda g, y, a, b: [g, neg(g)],
    "mul": lambda g, y, a, b: [mul(g, b), mul(g, a)],
    "div": lambda g, y, a, b: [div(g, b), neg(div(mul(g, y), b))],
    "pow": _power,
    "max": _extreme,
    "min": _extreme,
    "where": lambda g, y, c, a, b: [None, where(c, g, 0), where(c, 0, g)],
}


@gradient_of(*_RULES)
def _(pull: Pull) -> list[Value | None]:
    node = pull.node
    gradients = _RULES[node.op](pull.gradient, node.outputs[0], *node.inputs)
    return [
        unbroadcast(broadcast(g, node.outputs[0].shape), x.shape) if g and wanted else None
        for g, x, wanted in zip(gradients, node.inputs, pull.wanted, strict=True)
    ]
