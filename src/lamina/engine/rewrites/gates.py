"""GELU and SiLU, from their parts."""

import math

from lamina.engine import gating
from lamina.engine.ir import Value
from lamina.engine.primitives.elementwise import ADD, ERF, MUL, SIGMOID, TANH
from lamina.engine.primitives.markers import CUSTOM_GRADIENT
from lamina.engine.rewrites.terms import factors, is_near, shifting, unscaled
from lamina.engine.tensor import Tensor, value_of


def as_gated(y: Value) -> Value | None:
    """If `y` is x times a gate, the form of it whose gradient is one multiplication."""
    source, times = unscaled(y)
    if source.node.op is CUSTOM_GRADIENT and source is not y and times == 1:
        return source  # This is the half that GELU's product still lacked.
    if y.node.op is not MUL:
        return None
    (left, a), (right, b) = map(unscaled, y.node.inputs)
    for x, gate in ((left, right), (right, left)):
        if x.shape == y.shape and (found := _gated(x, gate, a * b)):
            return found
    return None


def _gated(x: Value, gate: Value, times: float) -> Value | None:
    if gate.node.op is SIGMOID:
        source, slope = unscaled(gate.node.inputs[0])
        if source is not x:
            return None
        return value_of(gating.self_gated(Tensor(x), slope * Tensor(x), slope) * times)
    shifted = shifting(gate)
    if not shifted or shifted[1] != 1 or shifted[0].node.op not in (ERF, TANH):
        return None
    source, slope = unscaled(shifted[0].node.inputs[0])
    if shifted[0].node.op is ERF:
        if source is x and is_near(slope, math.sqrt(0.5)):
            return value_of(gating.exact_gelu(Tensor(x)) * (2 * times))
    elif is_near(slope, math.sqrt(2 / math.pi)) and (cubic := _cubic(source, x)):
        return value_of(gating.tanh_gelu(Tensor(x), cubic) * (2 * times))
    return None


def _cubic(y: Value, x: Value) -> float | None:
    """The c of `y = x + c * x ** 3`."""
    if y.node.op is not ADD or x not in y.node.inputs:
        return None
    found, c = factors(y.node.inputs[y.node.inputs[0] is x], stop=x)
    return c if found == [x] * 3 else None
