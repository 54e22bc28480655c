"""Scaled dot-product attention, over whole series and over a cache of keys and values.

Queries, keys and values are (batch, steps, heads, size). Keys and values may have fewer heads, each
of which then serves a run of the queries' heads. If `k` and `v` are None, `q` holds all three side
by side along its heads, as one product gives them, and the last two have `kv_heads` each.

Masks are (batch, steps). A masked query, or one that sees no key, gives zeros.

A rotary embedding is a `cos` and a `sin` of shape (batch or 1, steps, size): see `rotary_tables`.
"""

import functools
import math
from typing import Any

import numpy as np

from lamina.engine import Array, dims, ops
from lamina.engine.composites.base import composite
from lamina.engine.dims import Shape
from lamina.engine.ir import Value
from lamina.engine.primitives import sources
from lamina.engine.tensor import Tensor

# Finite, so that a query with no key to look at gives no NaN.
_HIDDEN = -1e30


def rotary_tables(
    positions: Array,
    size: int,
    base: float,
    interleaved: bool,
    scaling: float | tuple[float, ...] = 1.0,
) -> tuple[Array, Array]:
    """The factors of each feature and of its partner, at `positions` (batch or 1, steps)."""
    # Traced, since declaring a network must allocate nothing of a size that a file may give.
    rates = np.exp(ops.arange(size // 2) * (-2 / size * math.log(base)))
    if scaling != 1:
        rates = rates / np.array(scaling)
    signs = np.array([-1.0, 1.0])
    signed = (rates[:, None] * signs if interleaved else rates * signs[:, None]).reshape(size)
    angles = positions[..., None] * signed
    return np.cos(angles), np.sin(angles)


def _rotated(x: Array, cos: Array | None, sin: Array | None, interleaved: bool) -> Array:
    if cos is None or sin is None:
        return x
    half = x.shape[-1] // 2
    pairs = x.reshape(*x.shape[:-1], *((half, 2) if interleaved else (2, half)))
    axis = -1 if interleaved else -2
    partners = np.concatenate(np.split(pairs, 2, axis)[::-1], axis).reshape(x.shape)
    return x * cos[:, :, None] + partners * sin[:, :, None]


def _separate(q: Array, k: Array | None, v: Array | None, kv_heads: int) -> list[Array]:
    if k is not None and v is not None:
        return [q, k, v]
    heads = q.shape[2] - 2 * kv_heads
    return list(np.split(q, [heads, heads + kv_heads], axis=2))


def _present(mask: Array | None, x: Array) -> Array:
    return x if mask is None else np.where(mask[:, :, None, None], x, 0)


def _scores(q: Array, k: Array) -> Array:
    """(batch, heads, queries, keys), from keys that have their heads before their steps."""
    (batch, steps, heads, size), (_, kv_heads, keys, _) = q.shape, k.shape
    rows = q.swapaxes(1, 2).reshape(batch, kv_heads, heads // kv_heads * steps, size)
    return (rows @ k.swapaxes(2, 3)).reshape(batch, heads, steps, keys)


def _mixed(weights: Array, v: Array) -> Array:
    (batch, heads, steps, keys), (_, kv_heads, _, size) = weights.shape, v.shape
    rows = weights.reshape(batch, kv_heads, heads // kv_heads * steps, keys)
    return (rows @ v).reshape(batch, heads, steps, size).swapaxes(1, 2)


def _result_shape(q: Value, v: Value | None, kv_heads: int) -> Shape:
    batch, steps, heads, size = q.shape
    return (batch, steps, heads, v.shape[3]) if v else (batch, steps, heads - 2 * kv_heads, size)


def _shapes(q: Value, k: Value | None, v: Value | None, *_: Any, **attrs: Any) -> list[Shape]:
    shape = _result_shape(q, v, attrs["kv_heads"])
    return [shape, shape[:3]]


@composite(saved=1, shape=_shapes)
def attention(
    q: Array,
    k: Array | None,
    v: Array | None,
    query_mask: Array | None,
    key_mask: Array | None,
    query_cos: Array | None,
    query_sin: Array | None,
    key_cos: Array | None,
    key_sin: Array | None,
    keep: Array | None,
    *,
    kv_heads: int,
    scale: float,
    causal: bool,
    interleaved: bool,
    draw: tuple[int, dims.Size] = (0, 0),
) -> list[Array]:
    """`softmax(scale * q @ k.T) @ v` in each head. It saves each query's log-sum-exp.

    Dropout keeps the share `keep` of the weights, by the random site and elements per row `draw`.
    Only `q`, `k` and `v` may depend on what is trained.
    """
    q, k, v = _separate(q, k, v, kv_heads)
    q = _rotated(_present(query_mask, q), query_cos, query_sin, interleaved)
    k = _rotated(_present(key_mask, k), key_cos, key_sin, interleaved)
    scores = _scores(q * scale, k.swapaxes(1, 2))
    rules = [] if key_mask is None else [key_mask[:, None, None] != 0]
    if query_mask is not None:
        rules.append(query_mask[:, None, :, None] != 0)
    masked = bool(rules)
    if causal:
        rules.append(ops.arange(k.shape[1]) <= ops.arange(q.shape[1])[:, None])
    if rules:
        visible = functools.reduce(np.logical_and, rules)
        scores = np.where(visible, scores, _HIDDEN)
    weights = ops.softmax(scores)
    log_sums = scores.max(axis=-1) - np.log(weights.max(axis=-1))
    if keep is not None:
        weights = np.where(Tensor(sources.random(weights.shape, *draw)) < keep, weights / keep, 0)
    y = _mixed(weights, _present(key_mask, v).swapaxes(1, 2))
    if masked:
        sees = np.any(visible, axis=-1)
        y, log_sums = np.where(sees.swapaxes(1, 2)[..., None], y, 0), np.where(sees, log_sums, 0)
    return [y, log_sums.swapaxes(1, 2)]


def _cached_shapes(
    q: Value, k: Value | None, v: Value | None, *rest: Any, **attrs: Any
) -> list[Shape]:
    return [_result_shape(q, v, attrs["kv_heads"]), rest[-2].shape, rest[-1].shape]


@composite(shape=_cached_shapes)
def cached_attention(
    q: Array,
    k: Array | None,
    v: Array | None,
    query_mask: Array | None,
    key_mask: Array | None,
    query_cos: Array | None,
    query_sin: Array | None,
    key_cos: Array | None,
    key_sin: Array | None,
    lengths: Array,
    keys: Array,
    values: Array,
    *,
    kv_heads: int,
    scale: float,
    interleaved: bool,
) -> list[Array]:
    """Causal attention that goes on from earlier steps, and the cache with these steps added.

    `keys` and `values` are (batch, kv_heads, capacity, size). They hold `lengths` (batch, 1)
    steps, already rotated, and must have room for the new ones. The rest of them is ignored.
    """
    q, k, v = _separate(q, k, v, kv_heads)
    q = _rotated(_present(query_mask, q), query_cos, query_sin, interleaved)
    k = _rotated(k, key_cos, key_sin, interleaved)
    slots = ops.arange(keys.shape[2])
    present = ops.full(k.shape[:2], 1) if key_mask is None else key_mask
    reach = lengths + np.cumsum(present * 1.0, axis=1)
    placed = (slots[:, None] == reach[:, None] - 1) * present[:, None]
    old = (slots < lengths)[:, None, :, None]
    keys, values = (
        np.where(old, cache, placed[:, None] @ _present(key_mask, x).swapaxes(1, 2))
        for cache, x in ((keys, k), (values, v))
    )
    visible = (slots < reach[..., None])[:, None]
    weights = ops.softmax(np.where(visible, _scores(q * scale, keys), _HIDDEN))
    return [_present(query_mask, _mixed(weights, values)), keys, values]
