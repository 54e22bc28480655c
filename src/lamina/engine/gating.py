"""Activations that are x times a gate. Each computes its slope too, which is all that is kept."""

import math

import numpy as np

from lamina.engine import ops
from lamina.engine.tensor import Array


def self_gated(x: Array, logit: Array, logit_slope: Array | float) -> Array:
    """`x * sigmoid(logit)`."""
    gate = ops.sigmoid(logit)
    y = x * gate
    return ops.with_slope(y, x, gate + y * (1 - gate) * logit_slope)


def exact_gelu(x: Array) -> Array:
    scaled = x * math.sqrt(0.5)
    below = 0.5 * (1 + ops.erf(scaled))
    slope = below + np.exp(-(scaled * scaled)) * scaled * math.pi**-0.5
    return ops.with_slope(x * below, x, slope)


def tanh_gelu(x: Array, cubic: float) -> Array:
    # (1 + tanh(u)) / 2 is sigmoid(2u), which keeps its digits far below 0.
    factor, square = math.sqrt(8 / math.pi), x * x
    logit = x * (factor + factor * cubic * square)
    return self_gated(x, logit, factor + 3 * factor * cubic * square)
