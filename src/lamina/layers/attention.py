"""Scaled dot-product attention (Vaswani et al. 2017, arXiv:1706.03762), and layers built on it."""

import functools
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, replace
from typing import Any, ClassVar, Literal, TypeVar

import numpy as np

from lamina.engine import Array, ops
from lamina.errors import ConfigError, ShapeError
from lamina.layers.attention_heads import AttentionOptions, Heads, attend
from lamina.layers.base import Inputs, Layer, LayerContext, Parameters, require_series
from lamina.layers.dense import affine, vector_width
from lamina.layers.parameters import Param
from lamina.layers.signal import ExampleShape, Signal, as_rows, select
from lamina.layers.wrappers import each
from lamina.nn.activations import ActivationLike, activate
from lamina.nn.noise import RateLike
from lamina.validation import Count

Item = TypeVar("Item")


class Attention(Layer, abstract=True):
    """The heads and their projections.

    `Wq`, `Wk` and `Wv` are (heads, head_size, inputs), and `Wo` is (heads * head_size, units).

    Attributes:
        heads: The number of heads.
        units: The width of the output. By default, that of the (first) input.
        head_size: By default `units // heads`.
        projected: Without projections there is one head, which works on the inputs as they are.
    """

    heads: Count = 1
    _: KW_ONLY
    units: Count | None = None
    head_size: Count | None = None
    projected: bool = True

    def check(self) -> None:
        if self.heads > 1 and not self.projected:
            raise ConfigError(f"{self.title}: {self.heads} heads need projected=True.")

    def projections(
        self, queries: int, keys: int, values: int, kv_heads: int | None = None
    ) -> dict[str, Param]:
        """The parameters, given the widths of the three inputs."""
        if not self.projected:
            if queries != keys or self.units not in (None, values):
                raise ShapeError(
                    f"without projections its queries ({queries}) must be as wide as its keys "
                    f"({keys}), and its output as its values ({values}). Use projected=True."
                )
            return {}
        units = self.units or queries
        size = self.head_size or units // self.heads
        if not size:
            raise ConfigError(f"{units} units are too few for {self.heads} heads. Set head_size.")
        shared = kv_heads or self.heads
        shapes = {"Wq": (self.heads, queries), "Wk": (shared, keys), "Wv": (shared, values)}
        return {
            key: Param((heads, size, width), fans=(width, heads * size), axes=(2,))
            for key, (heads, width) in shapes.items()
        } | {"Wo": Param((self.heads * size, units))}

    def project(self, p: Parameters, roles: str, x: Array) -> Array:
        """A series as (batch, time, heads, head_size), by one product for these of "qkv"."""
        if not self.projected:
            return x[:, :, None]
        w = np.concatenate([p[f"W{role}"] for role in roles])
        heads, size, width = w.shape
        y = as_rows(x) @ w.reshape(heads * size, width).T
        if "bq" in p:
            y = y + np.concatenate([p[f"b{role}"] for role in roles])
        return y.reshape(*x.shape[:2], heads, size)

    def combine(self, p: Parameters, y: Array) -> Array:
        """The output, from the heads' results."""
        y = y @ p["Wo"] if self.projected else y
        return y + p["bo"] if "bo" in p else y


class QueryAttention(AttentionOptions, Attention, abstract=True):
    """Attention whose queries are a series. It has a result for each step of that, and its mask.

    Attributes:
        bias: Whether the projections have the biases `bq`, `bk`, `bv` and `bo`.
        dropout: The share of the attention weights to drop in training.
        masked_queries: Gives a masked step a result like any other, as in DL4J, and not 0.
    """

    _: KW_ONLY
    bias: bool = False
    dropout: RateLike = 0.0
    masked_queries: bool = False

    def check(self) -> None:
        super().check()
        self.check_groups(self.heads)
        if self.bias and not self.projected:
            raise ConfigError(f"{self.title}: bias=True needs projected=True.")

    def parameters(self, shape: Any) -> dict[str, Param]:
        queries, keys, values = map(_step_width, _roles(each(shape)))
        found = self.projections(queries, keys, values, self.kv_heads)
        if not self.bias:
            return found
        sizes = {role: math.prod(found[f"W{role}"].shape[:2]) for role in "qkv"}
        sizes["o"] = found["Wo"].shape[1]
        return found | {f"b{role}": Param((size,), role="bias") for role, size in sizes.items()}

    def restores(self, inputs: Inputs) -> bool:
        """Keys share their steps with values, and with queries only under a causal mask."""
        _, keys, values = _roles(inputs)
        return (self.causal or keys.shift is not values.shift) and super().restores(inputs)

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        queries, keys, values = _roles(inputs)
        roles = replace(queries, mask=None) if self.masked_queries else queries, keys, values
        series = [select(signal.mask, signal.flattened()) for signal in roles]
        masks = [m for signal in inputs[1:] or inputs if (m := signal.step_mask()) is not None]
        key_mask = functools.reduce(np.minimum, masks) if masks else None
        if len(inputs) == 1 and self.projected:
            heads = Heads(self.project(p, "qkv", series[0]), kv_heads=self.kv_heads or self.heads)
        else:
            q, k, v = (self.project(p, role, x) for role, x in zip("qkv", series, strict=True))
            heads = Heads(q, k, v, k.shape[2])
        query_mask = key_mask if len(inputs) == 1 else queries.step_mask()
        y = self.attend(
            heads, None if self.masked_queries else query_mask, key_mask, self.dropout, context
        )
        return replace(queries.carrying(self.combine(p, y)), filled=self.masked_queries)


class MultiHeadAttention(QueryAttention):
    """`softmax(q @ k.T / sqrt(head_size)) @ v` in each head. Masked keys are left out.

    One input attends to itself. Two are the queries, and what gives both keys and values. Three
    are queries, keys and values. Each is (batch, time, features), and the output is
    (batch, the queries' time, units).

    Example:
        >>> layer = lm.MultiHeadAttention(4, kv_heads=2, causal=True, rotary=True)
        >>> net = lm.Sequential([layer, lm.Output(3)], input=lm.Series(16))
        >>> net[0].param_table["Wk"].shape
        (2, 4, 16)
    """

    arity: ClassVar[tuple[int, int | None]] = (1, 3)


class SelfAttention(QueryAttention):
    """`MultiHeadAttention` of one input, as DL4J's `SelfAttentionLayer`."""


class AttentionVertex(QueryAttention):
    """`MultiHeadAttention` of queries, keys and values, as DL4J's vertex of this name."""

    arity: ClassVar[tuple[int, int | None]] = (3, 3)


class LearnedSelfAttention(Attention):
    """Attention with learned queries `Q`, which turns any series into one of `queries` steps."""

    _: KW_ONLY
    queries: Count = 1

    def parameters(self, shape: ExampleShape) -> dict[str, Param]:
        width = _step_width(shape)
        learned = Param((1, width, self.queries), fans=(width, self.queries))
        return {"Q": learned} | self.projections(width, width, width)

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        context.needs_whole_series()
        (series,) = inputs
        x = select(series.mask, series.flattened())
        q = self.project(p, "q", p["Q"].swapaxes(1, 2))
        q = np.broadcast_to(q, (x.shape[0], *q.shape[1:]))
        heads = Heads(q, self.project(p, "k", x), self.project(p, "v", x), self.heads)
        y = self.combine(p, attend(heads, series.step_mask()))
        return Signal(y, None, True, series.channels_first)


class RecurrentAttention(Attention):
    """`h = activation(x @ W + b + attention(h, all of x) @ RW)`. The first step has no attention.

    Attributes:
        masked_state: At a masked step the state is carried over, or updated as at any other, as in
            DL4J.
    """

    _: KW_ONLY
    activation: ActivationLike = "tanh"
    bias: bool = True
    masked_state: Literal["carry", "update"] = "carry"

    def parameters(self, shape: ExampleShape) -> dict[str, Param]:
        width = _step_width(shape)
        units = self.units or width
        return (
            {"W": Param((width, units)), "RW": Param((units, units))}
            | self.projections(units, width, width)
            | ({"b": Param((units,))} if self.bias else {})
        )

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        context.needs_whole_series()
        (series,) = inputs
        mask, z = series.step_mask(), affine(p, series.flattened())
        k, v = (self.project(p, role, select(mask, series.flattened())) for role in "kv")

        def step(old: list[Array], steps: list[Array]) -> tuple[list[Array], list[Array]]:
            (h, begun), present = old, steps[1] if steps[1:] else None
            heads = Heads(self.project(p, "q", h[:, None]), k, v, self.heads)
            seen = self.combine(p, attend(heads, mask))[:, 0]
            new = activate(self.activation, steps[0] + select(begun, seen @ p["RW"]), context)
            return [select(present, new, h), select(present, np.ones_like(begun), begun)], [new]

        start = [np.zeros_like(z[:, 0]), ops.full(z.shape[:1], 0)]
        carried = self.masked_state == "carry"
        _, (y,) = ops.scan(step, start, [z, mask] if carried and mask is not None else [z])
        return replace(series.carrying(y), filled=self.masked_state == "update")


def _roles(inputs: Sequence[Item]) -> tuple[Item, Item, Item]:
    """Which of one, two or three inputs are the queries, the keys and the values."""
    return inputs[0], inputs[min(1, len(inputs) - 1)], inputs[-1]


def _step_width(shape: ExampleShape) -> int:
    require_series(shape)
    return vector_width(shape)
