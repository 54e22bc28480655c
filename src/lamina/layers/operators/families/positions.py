"""Rotary position embeddings."""

import numpy as np

from lamina.engine import Array
from lamina.layers.base import LayerContext
from lamina.layers.operators.families.indexing import gather
from lamina.layers.operators.registry import operator


@operator("RotaryEmbedding")
def rotary_embedding(
    x: Array,
    cos: Array,
    sin: Array,
    positions: Array | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    context: LayerContext,
) -> Array:
    """`x` is (batch, heads, steps, size), or (batch, steps, heads * size)."""
    heads = x.swapaxes(1, 2) if x.ndim == 4 else x.reshape(*x.shape[:2], num_heads, -1)
    half = (rotary_embedding_dim or heads.shape[-1]) // 2
    if positions is not None:
        cos, sin = (gather(table, positions, context=context) for table in (cos, sin))
    cos, sin, turned = cos[:, :, None, :half], sin[:, :, None, :half], heads[..., : 2 * half]
    a, b = (turned[..., 0::2], turned[..., 1::2]) if interleaved else np.split(turned, 2, -1)
    pairs = np.stack([a * cos - b * sin, a * sin + b * cos], -1 if interleaved else -2)
    rest = [heads[..., 2 * half :]] if 2 * half != heads.shape[-1] else []
    y = np.concatenate([pairs.reshape(turned.shape), *rest], -1)
    return y.swapaxes(1, 2) if x.ndim == 4 else y.reshape(x.shape)
