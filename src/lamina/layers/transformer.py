"""The block that transformers are stacks of."""

from dataclasses import KW_ONLY, replace
from typing import Literal

from lamina.engine import Array
from lamina.errors import ConfigError
from lamina.layers.attention_heads import AttentionOptions, Heads
from lamina.layers.base import LayerContext, Parameters, require_series
from lamina.layers.dense import affine, vector_width
from lamina.layers.norms import LayerNorm, RMSNorm
from lamina.layers.parameters import Param, affine_parameters
from lamina.layers.signal import ExampleShape
from lamina.nn.activations import GELU, ActivationLike, activate
from lamina.nn.noise import Plain, RateLike
from lamina.validation import Count, Positive

_EXACT_GELU = GELU("exact")


class TransformerBlock(AttentionOptions):
    """Self-attention and then a feed-forward network, each with a norm and a residual connection.

    Vaswani et al. 2017, arXiv:1706.03762. The input and the output are (batch, time, width).

    The products are `qkv`, `out`, `gate` (if gated), `up` and `down`. Each has a `<name>_W` of
    shape (inputs, outputs) and a `<name>_b`. The outputs of `qkv` are the queries, the keys and the
    values, each head after head. The norms are `norm1` and `norm2`, with `_gamma` and `_beta`.

    Attributes:
        heads: The number of attention heads.
        inner: The width inside the feed-forward network. By default, four times the input's.
        activation: The feed-forward network's. By default, the exact GELU.
        gated: The network is `down(activation(gate(x)) * up(x))`, as in Llama, and not
            `down(activation(up(x)))` (Shazeer 2020, arXiv:2002.05202).
        head_size: By default `width // heads`.
        norm: `LayerNorm` ("layer") or `RMSNorm` ("rms").
        norm_first: Each half is `x + f(norm(x))`, as in GPT-2, or `norm(x + f(x))`, as in BERT.
            A stack of the first kind needs a norm after its last block.
        norm_eps: By default, that norm's own.
        bias: Whether the products and layer norms have biases.
        qkv_bias: Whether `qkv` has one. By default, `bias`.
        dropout: The share of each half's result to drop in training, before the residual sum.
        attention_dropout: The share of the attention weights to drop. By default, `dropout`.
        out_dropout: The share of the attention half's result to drop. By default, `dropout`.
        layer_scale: Multiplies each half's result by a learned vector, `scale1` or `scale2`
            (Touvron et al. 2021, arXiv:2103.17239).

    Example:
        >>> blocks = [lm.TransformerBlock(4, causal=True, rotary=True) for _ in range(2)]
        >>> layers = [lm.Embedding(100, 32), *blocks, lm.LayerNorm(), lm.Output(100)]
        >>> gpt = lm.Sequential(layers, input=lm.Tokens())
        >>> gpt.predict([[5, 7, 11]]).shape
        (1, 3, 100)
    """

    heads: Count
    inner: Count | None = None
    activation: ActivationLike = _EXACT_GELU
    _: KW_ONLY
    gated: bool = False
    head_size: Count | None = None
    norm: Literal["layer", "rms"] = "layer"
    norm_first: bool = True
    norm_eps: Positive | None = None
    bias: bool = True
    qkv_bias: bool | None = None
    dropout: RateLike = 0.0
    attention_dropout: RateLike | None = None
    out_dropout: RateLike | None = None
    layer_scale: bool = False

    def check(self) -> None:
        self.check_groups(self.heads)

    def parameters(self, shape: ExampleShape) -> dict[str, Param]:
        require_series(shape)
        width = vector_width(shape)
        if self.head_size is None and width % self.heads:
            raise ConfigError(
                f"a width of {width} does not divide into {self.heads} heads. Change either, or "
                "set head_size."
            )
        size, inner = self.head_size or width // self.heads, self.inner or 4 * width
        all_heads = self.heads + 2 * (self.kv_heads or self.heads)
        qkv_bias = self.bias if self.qkv_bias is None else self.qkv_bias
        norm = self._norm().parameters(ExampleShape((width,)))
        found = (
            {f"norm1_{key}": param for key, param in norm.items()}
            | affine_parameters(width, all_heads * size, qkv_bias, "qkv_")
            | affine_parameters(self.heads * size, width, self.bias, "out_")
            | {f"norm2_{key}": param for key, param in norm.items()}
            | (affine_parameters(width, inner, self.bias, "gate_") if self.gated else {})
            | affine_parameters(width, inner, self.bias, "up_")
            | affine_parameters(inner, width, self.bias, "down_")
        )
        if self.layer_scale:
            found |= {key: Param((width,), role="gain") for key in ("scale1", "scale2")}
        # These start at a quarter of the usual size, so that a stack starts near the identity.
        for key in ("out_W", "down_W"):
            inputs, outputs = found[key].shape
            found[key] = replace(found[key], fans=(16 * inputs, 16 * outputs))
        return found

    def forward(self, p: Parameters, x: Array, context: LayerContext) -> Array:
        x = replace(context.inputs[0], value=x).flattened()
        norm, first_rate = (
            self._norm(),
            self.dropout if self.out_dropout is None else self.out_dropout,
        )
        halves = (self._attention, first_rate), (self._feed_forward, self.dropout)
        for number, (half, rate) in enumerate(halves, 1):
            prefix = f"norm{number}_"
            own = {key.removeprefix(prefix): w for key, w in p.items() if key.startswith(prefix)}
            inside = norm.forward(own, x, context) if self.norm_first else x
            y = Plain(rate).forward(half(p, inside, context), context)
            x = x + (y * p[f"scale{number}"] if self.layer_scale else y)
            x = x if self.norm_first else norm.forward(own, x, context)
        return x

    def _norm(self) -> LayerNorm | RMSNorm:
        norm = LayerNorm(bias=self.bias) if self.norm == "layer" else RMSNorm()
        return norm if self.norm_eps is None else norm.with_fields(eps=self.norm_eps)

    def _attention(self, p: Parameters, x: Array, context: LayerContext) -> Array:
        kv_heads, mask = self.kv_heads or self.heads, context.inputs[0].step_mask()
        qkv, all_heads = affine(p, x, "qkv_"), self.heads + 2 * kv_heads
        qkv = qkv.reshape(*x.shape[:2], all_heads, qkv.shape[2] // all_heads)
        dropout = self.dropout if self.attention_dropout is None else self.attention_dropout
        y = self.attend(Heads(qkv, kv_heads=kv_heads), mask, mask, dropout, context)
        return affine(p, y, "out_")

    def _feed_forward(self, p: Parameters, x: Array, context: LayerContext) -> Array:
        # With both products first, the elementwise work is one chain in either pass.
        gate, up = affine(p, x, "gate_") if self.gated else None, affine(p, x, "up_")
        hidden = activate(self.activation, up if gate is None else gate, context)
        return affine(p, hidden if gate is None else hidden * up, "down_")
