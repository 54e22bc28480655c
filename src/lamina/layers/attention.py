"""Scaled dot-product attention (Vaswani et al. 2017, arXiv:1706.03762), and layers built on it."""

import functools
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, replace
from typing import Any, ClassVar, Literal, TypeVar

import numpy as np

from lamina.engine import Array, ops
from lamina.errors import ConfigError, ShapeError
from lamina.layers.base import Inputs, Layer, LayerContext, Parameters, require_series
from lamina.layers.dense import affine, vector_width
from lamina.layers.parameters import Param
from lamina.layers.signal import ExampleShape, Signal, select
from lamina.layers.wrappers import each
from lamina.nn.activations import ActivationLike, activate
from lamina.validation import Count, Positive

Item = TypeVar("Item")

# Finite, so that a query with no key to look at gives no NaN.
_HIDDEN = -1e30


class Attention(Layer, abstract=True):
    """The heads and their projections, which have no biases.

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

    def projections(self, queries: int, keys: int, values: int) -> dict[str, Param]:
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
        joined = self.heads * size
        return {
            key: Param((self.heads, size, width), fans=(width, joined), axes=(2,))
            for key, width in (("Wq", queries), ("Wk", keys), ("Wv", values))
        } | {"Wo": Param((joined, units))}

    def split(self, p: Parameters, key: str, x: Array) -> Array:
        """A series, projected by `p[key]`, as (batch, heads, time, head_size)."""
        if not self.projected:
            return x[:, None]
        heads, size, width = p[key].shape
        y = x @ p[key].reshape(heads * size, width).T
        return y.reshape(*x.shape[:2], heads, size).swapaxes(1, 2)

    def attend(
        self, p: Parameters, q: Array, k: Array, v: Array, mask: Array, causal: bool = False
    ) -> Array:
        """The heads' results, joined and projected. `mask`, or None, marks the keys present."""
        scores = (q * (1 / math.sqrt(q.shape[-1]))) @ k.swapaxes(2, 3)
        rules = [] if mask is None else [mask[:, None, None] != 0]
        if causal:
            rules.append(ops.arange(k.shape[2]) <= ops.arange(q.shape[2])[:, None])
        visible = functools.reduce(np.logical_and, rules) if rules else None
        weights = ops.softmax(scores if visible is None else np.where(visible, scores, _HIDDEN))
        y = weights @ v
        if mask is not None:
            y = np.where(np.any(visible, axis=-1, keepdims=True), y, 0)
        batch, heads, time, size = y.shape
        y = y.swapaxes(1, 2).reshape(batch, time, heads * size)
        return y @ p["Wo"] if self.projected else y


class QueryAttention(Attention, abstract=True):
    """Attention whose queries are a series. It has a result for each step of that, and its mask.

    Attributes:
        causal: Step t sees only the steps up to t.
        rotary: Turns queries and keys by angles that grow with their step, so that scores depend on
            distance (Su et al. 2021, arXiv:2104.09864). Feature i of a head pairs with feature
            `i + head_size / 2`, and turns by `rotary_base ** (-2 * i / head_size)` per step.
        masked_queries: Gives a masked step a result like any other, as in DL4J, and not 0.
    """

    _: KW_ONLY
    causal: bool = False
    rotary: bool = False
    rotary_base: Positive = 10000.0
    masked_queries: bool = False

    def parameters(self, shape: Any) -> dict[str, Param]:
        return self.projections(*map(_step_width, _roles(each(shape))))

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        context.needs_whole_series()
        queries, keys, values = _roles(inputs)
        roles = replace(queries, mask=None) if self.masked_queries else queries, keys, values
        q, k, v = (
            self.split(p, key, select(signal.mask, signal.flattened()))
            for key, signal in zip(("Wq", "Wk", "Wv"), roles, strict=True)
        )
        if self.rotary:
            q, k = self._turned(q), self._turned(k)
        masks = [signal.step_mask() for signal in (keys, values) if signal.mask is not None]
        mask = functools.reduce(np.minimum, masks) if masks else None
        y = queries.carrying(self.attend(p, q, k, v, mask, self.causal))
        return replace(y, filled=self.masked_queries)

    def _turned(self, x: Array) -> Array:
        time, size = x.shape[2:]
        if size % 2:
            raise ConfigError(f"rotary=True needs an even head_size, not {size}.")
        rates = np.exp(ops.arange(size // 2) * (-2 / size * np.log(self.rotary_base)))
        angles = ops.arange(time)[:, None] * rates
        (a, b), cos, sin = np.split(x, 2, axis=-1), np.cos(angles), np.sin(angles)
        return np.concatenate([a * cos - b * sin, a * sin + b * cos], axis=-1)


class MultiHeadAttention(QueryAttention):
    """`softmax(q @ k.T / sqrt(head_size)) @ v` in each head. Masked keys are left out.

    One input attends to itself. Two are the queries, and what gives both keys and values. Three
    are queries, keys and values.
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
        q = self.split(p, "Wq", p["Q"].swapaxes(1, 2))
        y = self.attend(p, q, self.split(p, "Wk", x), self.split(p, "Wv", x), series.step_mask())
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
        k, v = (self.split(p, key, select(mask, series.flattened())) for key in ("Wk", "Wv"))

        def step(old: list[Array], steps: list[Array]) -> tuple[list[Array], list[Array]]:
            (h, begun), present = old, steps[1] if steps[1:] else None
            seen = self.attend(p, self.split(p, "Wq", h[:, None]), k, v, mask)[:, 0]
            new = activate(self.activation, steps[0] + select(begun, seen @ p["RW"]), context)
            return [select(present, new, h), select(present, np.ones_like(begun), begun)], [new]

        start = [np.zeros_like(z[:, 0]), ops.full(z.shape[:1], 0)]
        carried = mask is not None and self.masked_state == "carry"
        _, (y,) = ops.scan(step, start, [z, mask] if carried else [z])
        return replace(series.carrying(y), filled=self.masked_state == "update")


def _roles(inputs: Sequence[Item]) -> tuple[Item, Item, Item]:
    """Which of one, two or three inputs are the queries, the keys and the values."""
    return inputs[0], inputs[min(1, len(inputs) - 1)], inputs[-1]


def _step_width(shape: ExampleShape) -> int:
    require_series(shape)
    return vector_width(shape)
