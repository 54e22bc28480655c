"""Normalisation."""

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from lamina.engine import Array, dims, ops
from lamina.engine.composites.layer_norm import layer_norm
from lamina.errors import ConfigError
from lamina.layers.base import LayerContext
from lamina.layers.operators.matching import along, pinned
from lamina.layers.operators.registry import operator


@operator("BatchNormalization")
def batch_norm(
    x: Array,
    gamma: Array,
    beta: Array,
    mean: Array,
    var: Array,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
    follows_mode: int = 0,
    context: LayerContext,
) -> Array:
    """By the stored statistics, in training too: the file describes the model as it predicts.

    With `follows_mode`, which is not ONNX's, it trains as PyTorch's does.
    """
    if (training_mode and not follows_mode) or not spatial:
        raise ConfigError("it uses the batch's statistics. Export the model in evaluation mode.")
    axis = min(1, x.ndim - 1)
    x = np.moveaxis(pinned(x, {axis: gamma.shape[0]}), axis, -1)
    count, trains = dims.product(x.shape[:-1]), follows_mode and context.training
    if trains and not (isinstance(count, int) and count == 1):
        y, batch_mean, batch_var = ops.batch_norm(x, gamma, beta, epsilon)
        unbiased = batch_var * (ops.scalar(count) / np.maximum(ops.scalar(count) - 1, 1))
        for stored, seen in ((mean, batch_mean), (var, unbiased)):
            context.update(stored, momentum * stored + (1 - momentum) * seen)
        return np.moveaxis(y, -1, axis)
    if trains:
        context.needs_larger_batch()
    scale = gamma / np.sqrt(var + epsilon)
    return np.moveaxis(x * scale + (beta - mean * scale), -1, axis)


def _standardized(
    x: Array, axis: int, gamma: Array | None, beta: Array | None, eps: float, centered: bool = True
) -> Array:
    """Over all axes from `axis` on."""
    axis = normalize_axis_index(axis, x.ndim)
    if gamma is not None and gamma.shape[-1:] not in ((), (1,)):
        x = pinned(x, {-1: gamma.shape[-1]})
    rows = x.reshape(*x.shape[:axis], width := dims.product(x.shape[axis:]))
    if gamma is not None and all(
        one.shape == x.shape[axis:] for one in (gamma, beta) if one is not None
    ):
        beta = None if beta is None else beta.reshape(width)
        y = layer_norm.apply(rows, gamma.reshape(width), beta, eps=eps, centered=centered)
        return y[0].reshape(x.shape)
    y = layer_norm.apply(rows, ops.full((width,), 1), None, eps=eps, centered=centered)
    scaled = y[0].reshape(x.shape) * (1 if gamma is None else gamma)
    return scaled if beta is None else scaled + beta


@operator("LayerNormalization")
def layer_normalization(
    x: Array,
    gamma: Array,
    beta: Array | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    results: int,
) -> list[Array]:
    y, axes = _standardized(x, axis, gamma, beta, epsilon), tuple(range(axis % x.ndim, x.ndim))
    if results == 1:
        return [y]
    return [y, x.mean(axes, keepdims=True), 1 / np.sqrt(x.var(axes, keepdims=True) + epsilon)]


@operator("RMSNormalization")
def rms_normalization(
    x: Array, gamma: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Array:
    return _standardized(x, axis, gamma, None, epsilon, centered=False)


@operator("InstanceNormalization")
def instance_normalization(x: Array, gamma: Array, beta: Array, *, epsilon: float = 1e-5) -> Array:
    y = _standardized(pinned(x, {1: gamma.size}), 2, None, None, epsilon)
    return y * along(gamma, 1, x.ndim) + along(beta, 1, x.ndim)


@operator("GroupNormalization")
def group_normalization(
    x: Array,
    gamma: Array,
    beta: Array,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Array:
    """Before opset 21 there was a gamma and a beta for each group, and since for each channel."""
    groups = x.reshape(x.shape[0], num_groups, dims.product(x.shape[1:]) // num_groups)
    y = _standardized(groups, 2, None, None, epsilon)
    y = y if gamma.size == num_groups else y.reshape(x.shape)
    return (y * along(gamma, 1, y.ndim) + along(beta, 1, y.ndim)).reshape(x.shape)


@operator("LpNormalization")
def lp_normalization(x: Array, *, axis: int = -1, p: int = 2) -> Array:
    total = (abs(x) if p == 1 else x * x).sum(axis, keepdims=True)
    return x / np.where(total == 0, 1, total) ** (1 / p)


@operator("LRN")
def local_response(
    x: Array, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Array:
    if size < 1:
        raise ConfigError(f"its size is {size}, and must be at least 1.")
    x = np.moveaxis(x, 1, -1)
    squares = (x * x).reshape(dims.product(x.shape[:-1]), x.shape[-1], 1)
    sums = ops.pool(
        squares, "sum", ops.Window((size,), (1,), (((size - 1) // 2, size // 2),), (1,))
    )
    return np.moveaxis(x / (bias + alpha / size * sums.reshape(x.shape)) ** beta, -1, 1)
