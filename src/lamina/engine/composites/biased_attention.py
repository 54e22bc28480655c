"""Attention with any term added to its scores, as other frameworks write their masks."""

from typing import Any

import numpy as np

from lamina.engine import Array, ops
from lamina.engine.composites.base import composite
from lamina.engine.dims import Shape
from lamina.engine.ir import Value


def _shape(q: Value, k: Value, v: Value, *_: Value, **__: Any) -> Shape:
    return (*q.shape[:3], v.shape[3])


@composite(shape=_shape)
def biased_attention(q: Array, k: Array, v: Array, bias: Array, *, scale: float) -> Array:
    """`softmax(scale * q @ k.T + bias) @ v` in each head of (batch, steps, heads, size).

    `bias` is (period, heads or 1, keys, queries), and repeats along the batch. A query whose biases
    are all minus infinity gives zeros.
    """
    scores = (q * scale).swapaxes(1, 2) @ k.transpose(0, 2, 3, 1)
    periods = scores.reshape(-1, bias.shape[0], *scores.shape[1:]) + bias.swapaxes(2, 3)
    sees = bias.max(axis=2)[..., None] != -np.inf
    weights = ops.softmax(np.where(sees, periods, 0)) * sees
    return (weights.reshape(scores.shape) @ v.swapaxes(1, 2)).swapaxes(1, 2)
