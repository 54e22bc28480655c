"""The attention of Luong and of Bahdanau, without projections, as Keras has them."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar, Literal

import numpy as np

from lamina.engine import Array, ops
from lamina.errors import ShapeError
from lamina.layers.base import Inputs, Layer, LayerContext, Parameters, require_series
from lamina.layers.parameters import Param
from lamina.layers.signal import Signal, select
from lamina.nn.noise import Plain, RateLike


class ScoredAttention(Layer):
    """`softmax(scores) @ values`, of queries, keys and values. Masked values are left out.

    Attributes:
        score: "dot" is `scale * q @ k`, "additive" is `sum(scale * tanh(q + k))` with a scale for
            each feature, and "concat" is `gain * sum(tanh(scale * (q + k)))`.
        scaled: Whether there is a `scale`.
        causal: Whether a query sees only the steps up to its own.
        dropout: The share of the attention weights to drop in training.
    """

    arity: ClassVar[tuple[int, int | None]] = (3, 3)
    needs_given_steps = True

    score: Literal["dot", "additive", "concat"] = "dot"
    _: KW_ONLY
    scaled: bool = False
    causal: bool = False
    dropout: RateLike = 0.0

    def parameters(self, shape: Any) -> dict[str, Param]:
        for one in shape:
            require_series(one)
        if any(len(one) != 2 for one in shape) or shape[0][-1] != shape[1][-1]:
            raise ShapeError("it takes series of vectors, and keys as wide as the queries.")
        sizes = {"scale": shape[0][-1] if self.score == "additive" else 1} if self.scaled else {}
        sizes |= {"gain": 1} if self.score == "concat" else {}
        return {key: Param((size,), role="gain") for key, size in sizes.items()}

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        context.needs_whole_series()
        q, k, v = (select(x.mask, x.value) for x in inputs)
        scores = self._scores(p, q, k)
        if (present := inputs[2].step_mask()) is not None:
            scores = np.where(present[:, None] != 0, scores, -1e9)
        if self.causal:
            earlier = ops.arange(k.shape[1]) <= ops.arange(q.shape[1])[:, None]
            scores = np.where(earlier, scores, -2e9)
        return inputs[0].carrying(Plain(self.dropout).forward(ops.softmax(scores), context) @ v)

    def _scores(self, p: Parameters, q: Array, k: Array) -> Array:
        scale = p.get("scale", 1.0)
        if self.score == "dot":
            return scale * (q @ np.swapaxes(k, 1, 2))
        pairs = q[:, :, None] + k[:, None]
        if self.score == "additive":
            return np.sum(scale * np.tanh(pairs), axis=-1)
        return p["gain"] * np.sum(np.tanh(scale * pairs), axis=-1)
