"""What attention layers do between their projections: masks, rotation, dropout and the cache."""

from dataclasses import KW_ONLY
from typing import Any, Literal, NamedTuple

from lamina.engine import Array, dims, ops
from lamina.engine.composites.attention import attention, cached_attention, rotary_tables
from lamina.engine.primitives.moves import mismatch
from lamina.errors import ConfigError
from lamina.layers.base import Layer, LayerContext
from lamina.layers.positions import positions
from lamina.nn.noise import RateLike, current
from lamina.nn.schedules import Fixed
from lamina.validation import Count, Positive


class Heads(NamedTuple):
    """Queries, keys and values as (batch, time, heads, size). `q` alone holds all three."""

    q: Array
    k: Array | None = None
    v: Array | None = None
    kv_heads: int = 1

    @property
    def query_heads(self) -> int:
        """The heads of queries."""
        return int(self.q.shape[2] - (2 * self.kv_heads if self.k is None else 0))

    @property
    def keys(self) -> Array:
        """What holds the keys."""
        return self.q if self.k is None else self.k

    @property
    def values(self) -> Array:
        """What holds the values."""
        return self.q if self.v is None else self.v

    def attributes(self) -> dict[str, Any]:
        return {"kv_heads": self.kv_heads, "scale": self.q.shape[3] ** -0.5}


def attend(heads: Heads, key_mask: Array | None) -> Array:
    """The heads' results side by side, where every query sees every key that is present."""
    operands = [*heads[:3], None, key_mask, *[None] * 5]
    (y,) = attention.apply(*operands, **heads.attributes(), causal=False, interleaved=False)
    return _side_by_side(y)


def _side_by_side(y: Array) -> Array:
    return y.reshape(*y.shape[:2], y.shape[2] * y.shape[3])


def _require_equal(a: dims.Size, b: dims.Size, of_a: str, of_b: str) -> None:
    if a != b:
        mismatch(f"it has {a} {of_a}, but {b} {of_b}. They must be equal.", a, b)


class AttentionOptions(Layer, abstract=True):
    """The options of attention from each step of a series.

    Attributes:
        kv_heads: The heads of keys and values, each shared by `heads / kv_heads` heads of queries
            (Ainslie et al. 2023, arXiv:2305.13245). By default, `heads`.
        causal: Step t sees only the steps up to t. Such a layer can be streamed.
        rotary: Turns queries and keys by angles that grow with their step, so that scores depend on
            distance (Su et al. 2021, arXiv:2104.09864).
        rotary_base: Pair i of a head's features turns by `rotary_base ** (-2 * i / head_size)` per
            step.
        rotary_layout: Pair i is features `i` and `i + head_size / 2` ("half", as in the Llama of
            transformers), or `2 * i` and `2 * i + 1` ("interleaved", as in GPT-J).
        rotary_scaling: Divides the angles, to reach longer series: by one factor, or one per pair.
    """

    _: KW_ONLY
    kv_heads: Count | None = None
    causal: bool = False
    rotary: bool = False
    rotary_base: Positive = 10000.0
    rotary_layout: Literal["half", "interleaved"] = "half"
    rotary_scaling: Positive | tuple[Positive, ...] = 1.0

    def check_groups(self, heads: int) -> None:
        if heads % (self.kv_heads or heads):
            raise ConfigError(
                f"{self.title}: heads ({heads}) must be a multiple of kv_heads ({self.kv_heads})."
            )

    def attend(
        self,
        heads: Heads,
        query_mask: Array | None,
        key_mask: Array | None,
        dropout: RateLike,
        context: LayerContext,
    ) -> Array:
        """The heads' results side by side, as (batch, time, features)."""
        memory = context.memory if context.memory and context.memory.streaming else None
        if not self.causal:
            context.needs_whole_series("Set causal=True, or use predict.")
        _require_equal(heads.keys.shape[1], heads.values.shape[1], "steps of keys", "of values")
        _require_equal(heads.q.shape[0], heads.keys.shape[0], "series of queries", "of keys")
        (batch, queries, _, size), keys = heads.q.shape, heads.keys.shape[1]
        if heads.k is None:
            of_queries = of_keys = positions(heads.q.shape, key_mask, memory, context.aligns)
        else:
            of_queries = positions(heads.q.shape, query_mask, memory, context.aligns)
            of_keys = positions(heads.k.shape, key_mask, memory, context.aligns)
        tables = [*self._rotation(of_queries.steps, size), *self._rotation(of_keys.steps, size)]
        operands = [*heads[:3], query_mask, key_mask, *tables]
        attrs = heads.attributes() | {"interleaved": self.rotary_layout == "interleaved"}
        if memory:
            _require_equal(queries, keys, "streamed steps of queries", "of keys")
            widths = size, heads.values.shape[3]
            empty = [ops.full((batch, heads.kv_heads, keys, width), 0) for width in widths]
            cache, store = memory.recall(empty, growing=True)
            y, *cache = cached_attention.apply(*operands, of_keys.before, *cache, **attrs)
            store(cache)
            return _side_by_side(y)
        keep = None
        if context.training and dropout != Fixed(0):
            keep = 1 - current(dropout, context)
            attrs["draw"] = context.random.reserve((batch, heads.query_heads, queries, keys))
        (y,) = attention.apply(*operands, keep, **attrs, causal=self.causal)
        return _side_by_side(y)

    def _rotation(self, steps: Array, size: int) -> tuple[Array | None, Array | None]:
        if not self.rotary:
            return None, None
        if size % 2:
            raise ConfigError(f"rotary=True needs an even head_size, not {size}.")
        scaling, interleaved = self.rotary_scaling, self.rotary_layout == "interleaved"
        if isinstance(scaling, tuple) and len(scaling) != size // 2:
            raise ConfigError(f"rotary_scaling needs {size // 2} factors, not {len(scaling)}.")
        return rotary_tables(steps, size, self.rotary_base, interleaved, scaling)
