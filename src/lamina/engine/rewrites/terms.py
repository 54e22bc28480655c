"""Reading arithmetic with numbers off a value, however it was spelled."""

import math

from lamina.engine.ir import FLOAT, Value
from lamina.engine.primitives.elementwise import ADD, DIV, MUL
from lamina.engine.primitives.moves import number


def scalar(x: Value) -> float | None:
    """The number that `x` is, if it has no axes."""
    return None if x.shape else number(x)


def scaling(y: Value) -> tuple[Value, float] | None:
    """The x and the c of `y = c * x`, if y is one multiplication or division."""
    node = y.node
    if y.dtype is FLOAT and node.op in (MUL, DIV):
        a, b = node.inputs
        if (c := scalar(b)) and math.isfinite(c):
            return a, c if node.op is MUL else 1 / c
        if node.op is MUL and (c := scalar(a)) and math.isfinite(c):
            return b, c
    return None


def unscaled(y: Value) -> tuple[Value, float]:
    """The x and the c of `y = c * x`, with as much as possible in c."""
    total = 1.0
    while found := scaling(y):
        y, total = found[0], total * found[1]
    return y, total


def shifting(y: Value) -> tuple[Value, float] | None:
    """The x and the c of `y = x + c`."""
    if y.node.op is ADD:
        for x, other in (y.node.inputs, y.node.inputs[::-1]):
            if (c := scalar(other)) is not None:
                return x, c
    return None


def factors(y: Value, stop: Value, depth: int = 2) -> tuple[list[Value], float]:
    """The tensors and the number whose product is `y`, looking no further than `stop`."""
    y, c = unscaled(y)
    if y is stop or y.node.op is not MUL or not depth:
        return [y], c
    (left, a), (right, b) = (factors(x, stop, depth - 1) for x in y.node.inputs)
    return left + right, a * b * c


def is_near(a: float, b: float) -> bool:
    """Whether they are one constant, but for its having been stored in float32."""
    return math.isclose(a, b, rel_tol=2e-7)
