"""ViT (Dosovitskiy et al. 2020, arXiv:2010.11929) and DINOv2 (Oquab et al., arXiv:2304.07193)."""

from collections.abc import Callable

import numpy as np

from lamina.formats.hub.config import HubConfig
from lamina.formats.hub.declaration import Declaration, Tensors, linear, norm, tensor
from lamina.formats.hub.transformers import settings
from lamina.formats.hub.transformers.settings import IMAGE, POOLED, STATES, Depth
from lamina.layers.convolution import Conv2D
from lamina.layers.dropout import Dropout
from lamina.layers.global_pooling import GlobalAvgPool
from lamina.layers.merging import Merge
from lamina.layers.norms import LayerNorm
from lamina.layers.patches import PatchSequence
from lamina.layers.resizing import Cropping1D
from lamina.layers.series import FirstStep
from lamina.layers.transformer import TransformerBlock
from lamina.validation import Count, Positive, ShareBelowOne


def vit(config: HubConfig, head: str) -> Declaration:
    def own(at: str) -> dict[str, Tensors]:
        return (
            norm(f"{at}.layernorm_before", "norm1_")
            | norm(f"{at}.layernorm_after", "norm2_")
            | linear(f"{at}.intermediate.dense", key="up_")
            | linear(f"{at}.output.dense", key="down_")
        )

    block = _block(config, 1e-12).with_fields(inner=config.get("intermediate_size", Count, 3072))
    graph = _encoder(config, "vit.", 16, block, own)
    graph.kept.append("vit.pooler.*")
    graph.add(POOLED, FirstStep())
    if head == "sequence":
        settings.classifier(graph, config, "classifier")
    return graph


def dinov2(config: HubConfig, head: str) -> Declaration:
    config.require(drop_path_rate=0, use_swiglu_ffn=False)
    inner = int(config.get("hidden_size", Count, 768) * config.get("mlp_ratio", Positive, 4))

    def own(at: str) -> dict[str, Tensors]:
        found = norm(f"{at}.norm1", "norm1_") | norm(f"{at}.norm2", "norm2_")
        found |= {f"scale{i}": tensor(f"{at}.layer_scale{i}.lambda1") for i in (1, 2)}
        return found | linear(f"{at}.mlp.fc1", key="up_") | linear(f"{at}.mlp.fc2", key="down_")

    block = _block(config, 1e-6).with_fields(inner=inner, layer_scale=True)
    graph = _encoder(config, "dinov2.", 14, block.with_fields(dropout=0.0), own)
    if head == "sequence":
        first = graph.add("first_token", FirstStep())
        graph.add("patch_states", Cropping1D((1, 0)), STATES)
        graph.add(POOLED, Merge(), first, graph.add("patch_mean", GlobalAvgPool()))
        settings.classifier(graph, config, "classifier")
    else:
        graph.add(POOLED, FirstStep())
    return graph


def _block(config: HubConfig, eps: float) -> TransformerBlock:
    dropout = config.get("hidden_dropout_prob", ShareBelowOne, 0.0)
    return TransformerBlock(
        config.get("num_attention_heads", Count, 12),
        activation=settings.activation(config, "hidden_act", "gelu"),
        norm_eps=config.get("layer_norm_eps", Positive, eps),
        qkv_bias=config.get("qkv_bias", bool, True),
        dropout=dropout,
        out_dropout=dropout,
        attention_dropout=config.get("attention_probs_dropout_prob", ShareBelowOne, 0.0),
    )


def _encoder(
    config: HubConfig,
    prefix: str,
    patch: int,
    block: TransformerBlock,
    own: Callable[[str], dict[str, Tensors]],
) -> Declaration:
    """The graph up to its states. `own` names a block's tensors, other than its attention's."""
    width = config.get("hidden_size", Count, 768)
    graph, at = settings.start(prefix, width), f"{prefix}embeddings"
    patches, image = _sides(config, "patch_size", patch), _sides(config, "image_size", 224)
    weight, bias = (tensor(f"{at}.patch_embeddings.projection.{key}") for key in ("weight", "bias"))
    graph.add("patches", Conv2D(width, patches, patches), IMAGE, W=weight, b=bias)
    graph.add(
        "position_embedding",
        PatchSequence((image[0] // patches[0], image[1] // patches[1])),
        token=tensor(f"{at}.cls_token", lambda token: token[np.newaxis, np.newaxis]),
        W=tensor(f"{at}.position_embeddings", lambda table: table[np.newaxis]),
    )
    graph.add("embedding_dropout", Dropout(config.get("hidden_dropout_prob", ShareBelowOne, 0.0)))
    graph.kept.append(f"{at}.mask_token")
    for number in range(config.get("num_hidden_layers", Depth, 12)):
        at = f"{prefix}encoder.layer.{number}"
        roles = (f"{at}.attention.attention.{role}" for role in ("query", "key", "value"))
        attention = linear(*roles, key="qkv_") | linear(f"{at}.attention.output.dense", key="out_")
        graph.add(f"block.{number}", block, **attention, **own(at))
    graph.add(STATES, LayerNorm(block.norm_eps or 1e-12), **norm(f"{prefix}layernorm"))
    return graph


def _sides(config: HubConfig, key: str, default: int) -> tuple[int, int]:
    given = config.get(key, Count | tuple[Count, Count], default)
    return given if isinstance(given, tuple) else (given, given)
