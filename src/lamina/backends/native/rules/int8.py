"""Which operations of an int8 predictor read 8-bit weights.

The choice never depends on the batch, so neither does an example's result.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lamina.backends.native.constants import Weights
from lamina.backends.native.int8 import CHUNK
from lamina.backends.native.rules.base import BoundOperation
from lamina.backends.native.views import Ints, View
from lamina.engine.primitives.sources import ARRAY

# With fewer channels, quantizing a row takes about as long as int8 then saves.
_LEAST_CHANNELS = 64
# A convolution's windows are gathered tap by tap, which needs taps of some length.
_LEAST_TAP = 16
# Smaller tables, as of positions, would save little memory for their error.
_LEAST_TABLE = 2**20

Entries = Mapping[str, Sequence[int]]


class Int8Operands(NamedTuple):
    words: View
    scales: View
    gains: View


def for_product(call: BoundOperation, spec: Entries) -> Int8Operands | None:
    """The right factor in 8 bits, if that pays."""
    return _factor(call, (1, 0), "int8_matmul", spec)


def for_convolution(call: BoundOperation, shape: Ints, spec: Entries) -> Int8Operands | None:
    """The filters, of that shape, in 8 bits, if that pays."""
    if call.attrs["groups"] != 1 or shape[1] < _LEAST_TAP:
        return None
    return _factor(call, (0, *range(2, len(shape)), 1), "int8_conv", spec)


def _factor(call: BoundOperation, axes: Ints, kernel: str, spec: Entries) -> Int8Operands | None:
    """`axes` lists the second operand's channels, and then its inputs."""
    if (weights := _weights(call, 1)) is None or len(weights.shape) != len(axes):
        return None
    channels, *others = (weights.shape[axis] for axis in axes)
    inputs = math.prod(others)
    if channels < _LEAST_CHANNELS or not inputs or 3 * (-inputs % CHUNK) > inputs:
        return None
    try:
        call.builder.kernel(kernel, spec, {})
    except ValueError:  # The kernel leaves these sizes to float32.
        return None
    return _quantized(call, weights, axes)


def for_table(call: BoundOperation) -> Int8Operands | None:
    """The first operand in 8 bits, if that pays."""
    if (weights := _weights(call, 0)) is None or len(weights.shape) != 2:
        return None
    rows, width = weights.shape
    if rows * width < _LEAST_TABLE or -width % CHUNK > width:
        return None
    return _quantized(call, weights, (0, 1))


def _weights(call: BoundOperation, operand: int) -> Weights | None:
    x = call.operation.inputs[operand]
    if call.builder.target.precision != "int8" or not x or x.node.op is not ARRAY:
        return None
    return value if isinstance(value := x.node.attrs["value"], Weights) else None


def _quantized(call: BoundOperation, weights: Weights, axes: Ints) -> Int8Operands | None:
    # A folded batch norm changes only the scales, so the weights behind it need not be kept.
    x, factors = weights.unscaled
    if (panels := x.storage.array.quantized(x.transposed(axes))) is None:
        return None
    words, scales, gains = panels
    if factors is not None:
        values = scales.storage.array.values().copy()
        with np.errstate(all="ignore"):
            values[: factors.size] *= factors.ravel()
        scales = call.builder.constant(values)
    return Int8Operands(words, scales, gains)
