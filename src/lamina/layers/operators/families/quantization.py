"""Quantised operators. They round as the file says, and multiply in the network's floats."""

import functools
from typing import Any

import numpy as np

from lamina.effort import spend
from lamina.engine import Array
from lamina.layers.operators.constants import SMALL, fixed, traced
from lamina.layers.operators.families.products import matmul
from lamina.layers.operators.families.windows import conv
from lamina.layers.operators.matching import along
from lamina.layers.operators.registry import operator


def _spread(values: Any, x: Array, axis: int, block_size: int = 0) -> Any:
    """Scales or zero points, for the whole tensor or along an axis, shaped to meet `x`."""
    if values is None:
        return 0
    if values.size == 1:
        return values.reshape(())
    if block_size:
        repeated = np.repeat(values, block_size, axis)
        return repeated[(slice(None),) * (axis % x.ndim) + (slice(x.shape[axis]),)]
    return along(values, axis, x.ndim) if values.ndim == 1 else values


def _real(x: Array, scale: Any, zero: Any) -> Array:
    """`(x - zero) * scale`. Weights are converted once, and not whenever the model runs."""
    given = [one if isinstance(one, int) else fixed(one) for one in (x, zero, scale)]
    if any(one is None for one in given):
        return (x.astype(float) - zero * 1.0) * scale
    spend(x.size // SMALL)
    values, zeros, scales = (np.asarray(one, np.float32) for one in given)
    zeros, scales = (np.broadcast_to(one, values.shape) for one in (zeros, scales))
    return traced(np.asarray((values - zeros) * scales))


def _rounded(x: Array, scale: Any, zero: Any, dtype: str) -> Array:
    limits = np.iinfo(dtype)
    return np.clip(np.rint(x / scale) + zero * 1.0, limits.min, limits.max)


@operator("QuantizeLinear")
def quantize(
    x: Array,
    scale: Array,
    zero: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
    dtype: str,
) -> Array:
    return _rounded(x, *(_spread(one, x, axis, block_size) for one in (scale, zero)), dtype)  # type: ignore[call-arg]


@operator("DequantizeLinear")
def dequantize(
    x: Array,
    scale: Array,
    zero: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Array:
    return _real(x, *(_spread(one, x, axis, block_size) for one in (scale, zero)))


@operator("DynamicQuantizeLinear")
def dynamic_quantize(x: Array) -> list[Array]:
    low, high = np.minimum(x.min(), 0), np.maximum(x.max(), 0)
    scale = np.where(high == low, 1, (high - low) / 255)
    zero = np.clip(np.rint(-low / scale), 0, 255)
    return [_rounded(x, scale, zero, "uint8"), scale, zero.astype(int)]


@operator("MatMulInteger")
def matmul_integer(a: Array, b: Array, a_zero: Any = None, b_zero: Any = None) -> Array:
    return matmul(_real(a, 1, _spread(a_zero, a, -2)), _real(b, 1, _spread(b_zero, b, -1)))


@operator("QLinearMatMul")
def quantized_matmul(
    a: Array,
    a_scale: Array,
    a_zero: Array,
    b: Array,
    b_scale: Array,
    b_zero: Array,
    scale: Array,
    zero: Array,
    *,
    dtype: str,
) -> Array:
    total = matmul_integer(a, b, a_zero, b_zero)
    factor = _spread(a_scale, a, -2) * _spread(b_scale, b, -1) / _spread(scale, total, -2)
    return _rounded(total * factor, 1, _spread(zero, total, -2), dtype)


@operator("ConvInteger")
@functools.wraps(conv)
def conv_integer(
    x: Array, w: Array, x_zero: Any = None, w_zero: Any = None, **window: Any
) -> Array:
    return conv(_real(x, 1, _spread(x_zero, x, 1)), _real(w, 1, _spread(w_zero, w, 0)), **window)


@operator("QLinearConv")
def quantized_conv(
    x: Array,
    x_scale: Array,
    x_zero: Array,
    w: Array,
    w_scale: Array,
    w_zero: Array,
    scale: Array,
    zero: Array,
    b: Array | None = None,
    *,
    dtype: str,
    auto_pad: str = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Array:
    window = {"auto_pad": auto_pad, "dilations": dilations, "pads": pads, "strides": strides}
    total = conv_integer(x, w, x_zero, w_zero, group=group, **window)
    total = total + _spread(b, total, 1) * 1.0
    factor = x_scale.reshape(()) * _spread(w_scale, total, 1) / scale.reshape(())
    return _rounded(total * factor, 1, zero.reshape(()), dtype)
