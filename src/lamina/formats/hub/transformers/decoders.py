"""GPT-2 (Radford et al. 2019) and Llama (Touvron et al. 2023, arXiv:2302.13971)."""

import math
from typing import Annotated

import numpy as np

from lamina.formats.hub.config import HubConfig
from lamina.formats.hub.declaration import Declaration, Tensors, linear, norm, tensor
from lamina.formats.hub.transformers import settings
from lamina.formats.hub.transformers.settings import POOLED, STATES, Depth
from lamina.layers.dropout import Dropout
from lamina.layers.embedding import PositionEmbedding
from lamina.layers.norms import LayerNorm, RMSNorm
from lamina.layers.series import LastStep
from lamina.layers.transformer import TransformerBlock
from lamina.validation import Count, Limit, Positive, ShareBelowOne

_HeadSize = Annotated[int, Limit(ge=2, le=4096)]


def gpt2(config: HubConfig, head: str) -> Declaration:
    config.require(scale_attn_weights=True, scale_attn_by_inverse_layer_idx=False)

    def size(key: str, alias: str, default: int, kind: object = Count) -> int:
        return int(config.get(alias, kind, config.get(key, kind, default)))

    width, vocabulary = size("n_embd", "hidden_size", 768), config.get("vocab_size", Count, 50257)
    eps = config.get("layer_norm_epsilon", Positive, 1e-5)
    graph, table = settings.start("transformer.", width), "transformer.wte.weight"
    settings.embed(graph, vocabulary, width, table)
    positions = PositionEmbedding(size("n_positions", "max_position_embeddings", 1024))
    graph.add("position_embedding", positions, W=tensor("transformer.wpe.weight"))
    graph.add("embedding_dropout", Dropout(config.get("embd_pdrop", ShareBelowOne, 0.1)))
    block = TransformerBlock(
        size("n_head", "num_attention_heads", 12),
        config.get("n_inner", Count, None),
        settings.activation(config, "activation_function", "gelu_new"),
        causal=True,
        norm_eps=eps,
        dropout=config.get("resid_pdrop", ShareBelowOne, 0.1),
        attention_dropout=config.get("attn_pdrop", ShareBelowOne, 0.1),
    )
    for number in range(size("n_layer", "num_hidden_layers", 12, Depth)):
        at = f"transformer.h.{number}"
        graph.add(
            f"block.{number}",
            block,
            **norm(f"{at}.ln_1", "norm1_"),
            **_conv1d(f"{at}.attn.c_attn", "qkv_"),
            **_conv1d(f"{at}.attn.c_proj", "out_"),
            **norm(f"{at}.ln_2", "norm2_"),
            **_conv1d(f"{at}.mlp.c_fc", "up_"),
            **_conv1d(f"{at}.mlp.c_proj", "down_"),
        )
    graph.add(STATES, LayerNorm(eps), **norm("transformer.ln_f"))
    graph.unused += ["*.attn.bias", "*.attn.masked_bias"]
    if head == "token":
        dropout = config.get("hidden_dropout", ShareBelowOne, 0.1)
        dropout = config.get("classifier_dropout", ShareBelowOne, dropout)
        settings.classifier(graph, config, "classifier", dropout)
    _end(graph, config, head, config.get("tie_word_embeddings", bool, True), vocabulary, table)
    return graph


def _conv1d(name: str, key: str) -> dict[str, Tensors]:
    """GPT-2 stores its matrices as (inputs, outputs)."""
    return {f"{key}W": tensor(f"{name}.weight"), f"{key}b": tensor(f"{name}.bias")}


def llama(config: HubConfig, head: str) -> Declaration:
    width, vocabulary = (
        config.get("hidden_size", Count, 4096),
        config.get("vocab_size", Count, 32000),
    )
    heads, eps = (
        config.get("num_attention_heads", Count, 32),
        config.get("rms_norm_eps", Positive, 1e-6),
    )
    kv_heads = config.get("num_key_value_heads", Count, heads)
    size = config.get("head_dim", _HeadSize, min(width // heads, 4096))
    bias = config.get("attention_bias", bool, False)
    if config.get("mlp_bias", bool, False) != bias:
        config.require(attention_bias=False, mlp_bias=False)
    graph, table = settings.start("model.", width), "model.embed_tokens.weight"
    settings.embed(graph, vocabulary, width, table, config.get("pad_token_id", int, None))
    base, scaling = _rotation(config, size)
    block = TransformerBlock(
        heads,
        config.get("intermediate_size", Count, 11008),
        settings.activation(config, "hidden_act", "silu"),
        gated=True,
        head_size=size,
        kv_heads=kv_heads,
        causal=True,
        rotary=True,
        rotary_base=base,
        rotary_scaling=scaling,
        norm="rms",
        norm_eps=eps,
        bias=bias,
        attention_dropout=config.get("attention_dropout", ShareBelowOne, 0.0),
    )
    for number in range(config.get("num_hidden_layers", Depth, 32)):
        at = f"model.layers.{number}"
        roles = (f"{at}.self_attn.{role}_proj" for role in "qkv")
        graph.add(
            f"block.{number}",
            block,
            **norm(f"{at}.input_layernorm", "norm1_"),
            **linear(*roles, key="qkv_", shares=(heads, kv_heads, kv_heads)),
            **linear(f"{at}.self_attn.o_proj", key="out_"),
            **norm(f"{at}.post_attention_layernorm", "norm2_"),
            **linear(f"{at}.mlp.gate_proj", key="gate_"),
            **linear(f"{at}.mlp.up_proj", key="up_"),
            **linear(f"{at}.mlp.down_proj", key="down_"),
        )
    graph.add(STATES, RMSNorm(eps), **norm("model.norm"))
    graph.unused.append("*.rotary_emb.inv_freq")
    if head == "token":
        dropout = config.get("classifier_dropout", ShareBelowOne, 0.1)
        settings.classifier(graph, config, "score", dropout)
    _end(graph, config, head, config.get("tie_word_embeddings", bool, False), vocabulary, table)
    return graph


def _rotation(config: HubConfig, size: int) -> tuple[float, float | tuple[float, ...]]:
    """The base and scaling of rotary positions. transformers 5 renamed and merged their keys."""
    rope = config.section(
        "rope_scaling" if config.values.get("rope_scaling") else "rope_parameters"
    )
    base = rope.get("rope_theta", Positive, config.get("rope_theta", Positive, 10000.0))
    for place in (config, rope):
        place.require(partial_rotary_factor=1)
    kind = rope.get("rope_type", str, rope.get("type", str, "default"))
    if kind == "linear":
        return base, rope.get("factor", Positive)
    if kind == "llama3":
        factor, low, high = (
            rope.get(f"{key}factor", Positive) for key in ("", "low_freq_", "high_freq_")
        )
        length = config.get("max_position_embeddings", Count, 2048)
        length = rope.get("original_max_position_embeddings", Count, length)
        turns = length * base ** (-np.arange(0, size, 2) / size) / (2 * math.pi)
        # Pairs that turn often within the first length stay as they are, and slow ones are scaled.
        unscaled = np.interp(turns, [low, high], [0, 1])
        return base, tuple((1 / (unscaled + (1 - unscaled) / factor)).tolist())
    # Dynamic scaling sets in only beyond `max_position_embeddings`, where texts are cut.
    if kind not in ("default", "dynamic"):
        rope.require(rope_type="default", type="default")
    return base, 1.0


def _end(
    graph: Declaration, config: HubConfig, head: str, tied: bool, vocabulary: int, table: str
) -> None:
    if head == "language":
        settings.language_head(graph, tied, vocabulary, table)
    else:
        graph.unused.append("lm_head.weight")
    if head == "sequence":
        graph.add(POOLED, LastStep())
        settings.classifier(graph, config, "score", bias=False)
