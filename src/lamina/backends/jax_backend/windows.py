"""Convolution and pooling as XLA's own operations, with gradients by JAX's transposition."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from lamina.engine.primitives.windows import Window

Shape = tuple[int, ...]


def conv(x: Any, w: Any, shape: Shape, window: Window, groups: int) -> Any:
    """The convolution whose result has `shape`."""
    channels_last = (0, x.ndim - 1, *range(1, x.ndim - 1))
    return lax.conv_general_dilated(
        x,
        w,
        window.stride,
        _padding(window, x.shape[1:-1], shape[1:-1]),
        rhs_dilation=window.dilation,
        dimension_numbers=lax.ConvDimensionNumbers(
            channels_last, tuple(range(x.ndim)), channels_last
        ),
        feature_group_count=groups,
    )


def conv_input_grad(dy: Any, w: Any, shape: Shape, window: Window, groups: int) -> Any:
    return _transposed(lambda x: conv(x, w, dy.shape, window, groups), shape, dy)


def conv_weight_grad(x: Any, dy: Any, shape: Shape, window: Window, groups: int) -> Any:
    return _transposed(lambda w: conv(x, w, dy.shape, window, groups), shape, dy)


def _transposed(linear: Any, shape: Shape, dy: Any) -> Any:
    return jax.linear_transpose(linear, jax.ShapeDtypeStruct(shape, dy.dtype))(dy)[0]


def _padding(window: Window, inner: Shape, outer: Shape) -> list[tuple[Any, Any]]:
    """The window's padding, with the far side changed where a transposed convolution crops."""
    pairs = []
    for size, count, kernel, stride, (before, after), dilation in zip(
        inner, outer, *window, strict=True
    ):
        needed = (count - 1) * stride + (kernel - 1) * dilation + 1 - size - before
        pairs.append((before, after if 0 <= after - needed < stride else needed))
    return pairs


def pool(x: Any, kind: str, window: Window) -> Any:
    start, combine = (0.0, lax.add) if kind == "sum" else (-jnp.inf, lax.max)
    padding: Any = ((0, 0), *window.padding, (0, 0))
    kernel, stride, dilation = ((1, *v, 1) for v in (window.kernel, window.stride, window.dilation))
    return lax.reduce_window(x, start, combine, kernel, stride, padding, window_dilation=dilation)


def pool_grad(x: Any, dy: Any, kind: str, window: Window) -> Any:
    if kind == "max" and max(window.dilation) > 1:
        return jax.vjp(lambda x: _first_largest(x, dy.shape, window), x)[1](dy)[0]
    return jax.vjp(lambda x: pool(x, kind, window), x)[1](dy)[0]


def _first_largest(x: Any, shape: Shape, window: Window) -> Any:
    """Max pooling by slices, since XLA cannot differentiate its own over a dilated window."""
    padding: Any = ((0, 0), *window.padding, (0, 0))
    padded, taps = jnp.pad(x, padding, constant_values=-jnp.inf), []
    for tap in itertools.product(*map(range, window.kernel)):
        axes = zip(tap, window.dilation, window.stride, shape[1:-1], strict=True)
        taps.append(padded[:, *(slice(k * d, k * d + n * s, s) for k, d, s, n in axes)])
    stacked = jnp.stack(taps)
    return jnp.take_along_axis(stacked, stacked.argmax(0, keepdims=True), 0)[0]
