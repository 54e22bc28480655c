"""Layer norm and RMS norm, over the last axis."""

from typing import Any

import numpy as np

from lamina.engine import Array, ops
from lamina.engine.composites.base import composite
from lamina.engine.dims import Shape
from lamina.engine.ir import Value


def _shapes(x: Value, *_: Value | None, **__: Any) -> list[Shape]:
    return [x.shape, *[(*x.shape[:-1], 1)] * 2]


@composite(saved=2, shape=_shapes)
def layer_norm(
    x: Array, gamma: Array, beta: Array | None, *, eps: float, centered: bool
) -> list[Array]:
    """`(x - mean) * scale * gamma + beta`. It saves each row's mean and scale.

    The scale gives a row a mean square of 1. Unless `centered` the mean is 0, as in RMS norm.
    """
    mean = x.mean(axis=-1, keepdims=True) if centered else ops.full((*x.shape[:-1], 1), 0)
    x = x - mean if centered else x
    scale = 1 / np.sqrt((x * x).mean(axis=-1, keepdims=True) + eps)
    y = x * scale * gamma
    return [y if beta is None else y + beta, mean, scale]
