"""BERT (Devlin et al. 2018, arXiv:1810.04805), RoBERTa with XLM-R, and DistilBERT."""

from lamina.formats.hub.config import HubConfig
from lamina.formats.hub.declaration import Declaration, linear, norm, tensor
from lamina.formats.hub.transformers import settings
from lamina.formats.hub.transformers.settings import POOLED, SEGMENTS, STATES, Depth
from lamina.layers.dense import ActivationLayer, Dense
from lamina.layers.dropout import Dropout
from lamina.layers.embedding import PositionEmbedding, SegmentEmbedding
from lamina.layers.norms import LayerNorm
from lamina.layers.series import FirstStep
from lamina.layers.transformer import TransformerBlock
from lamina.network.inputs import Tokens
from lamina.validation import Count, Natural, Positive, ShareBelowOne


def bert(config: HubConfig, head: str) -> Declaration:
    tokenizer = HubConfig.of(config.files, "tokenizer_config.json", optional=True)
    pairs = "token_type_ids" in tokenizer.get(
        "model_input_names", tuple[str, ...], ("token_type_ids",)
    )
    graph, dropout = _encoder(config, "bert.", pairs, offset=0)
    graph.unused.append("cls.*")
    if head == "sequence":
        _pooler(graph, config.get("hidden_size", Count, 768), "tanh", "bert.pooler.dense")
    if head in ("sequence", "token"):
        settings.classifier(graph, config, "classifier", dropout)
    return graph


def roberta(config: HubConfig, head: str) -> Declaration:
    offset = config.get("pad_token_id", Natural, 1) + 1
    graph, dropout = _encoder(config, "roberta.", pairs=False, offset=offset)
    graph.unused.append("lm_head.*")
    if head == "sequence":
        _pooler(graph, config.get("hidden_size", Count, 768), "tanh", "classifier.dense", dropout)
        settings.classifier(graph, config, "classifier.out_proj", dropout)
    elif head == "token":
        settings.classifier(graph, config, "classifier", dropout)
    return graph


def distilbert(config: HubConfig, head: str) -> Declaration:
    width, dropout = config.get("dim", Count, 768), config.get("dropout", ShareBelowOne, 0.1)
    graph = _embeddings(config, "distilbert.", width, offset=0)
    _embedding_norm(graph, 1e-12, dropout)
    block = TransformerBlock(
        config.get("n_heads", Count, 12),
        config.get("hidden_dim", Count, 3072),
        settings.activation(config, "activation", "gelu"),
        norm_first=False,
        norm_eps=1e-12,
        dropout=dropout,
        attention_dropout=config.get("attention_dropout", ShareBelowOne, 0.1),
        out_dropout=0.0,
    )
    for number in range(config.get("n_layers", Depth, 6)):
        at = f"distilbert.transformer.layer.{number}"
        graph.add(
            f"block.{number}",
            block,
            **linear(*(f"{at}.attention.{role}_lin" for role in "qkv"), key="qkv_"),
            **linear(f"{at}.attention.out_lin", key="out_"),
            **norm(f"{at}.sa_layer_norm", "norm1_"),
            **linear(f"{at}.ffn.lin1", key="up_"),
            **linear(f"{at}.ffn.lin2", key="down_"),
            **norm(f"{at}.output_layer_norm", "norm2_"),
        )
    graph.add(STATES, ActivationLayer("identity"))
    graph.unused.append("vocab_*")
    if head == "sequence":
        _pooler(graph, width, "relu", "pre_classifier")
        dropout = config.get("seq_classif_dropout", ShareBelowOne, 0.2)
    if head in ("sequence", "token"):
        settings.classifier(graph, config, "classifier", dropout)
    return graph


def _encoder(config: HubConfig, prefix: str, pairs: bool, offset: int) -> tuple[Declaration, float]:
    """The graph up to its states, and the dropout of a head."""
    config.require(position_embedding_type="absolute")
    width, eps = (
        config.get("hidden_size", Count, 768),
        config.get("layer_norm_eps", Positive, 1e-12),
    )
    dropout = config.get("hidden_dropout_prob", ShareBelowOne, 0.1)
    graph = _embeddings(config, prefix, width, offset)
    segments, sources = config.get("type_vocab_size", Count, 2), [graph.last]
    if pairs and segments > 1:
        graph.inputs[SEGMENTS] = Tokens()
        sources.append(SEGMENTS)
    table = tensor(f"{prefix}embeddings.token_type_embeddings.weight")
    graph.add("segment_embedding", SegmentEmbedding(segments), *sources, W=table)
    _embedding_norm(graph, eps, dropout)
    block = TransformerBlock(
        config.get("num_attention_heads", Count, 12),
        config.get("intermediate_size", Count, 3072),
        settings.activation(config, "hidden_act", "gelu"),
        causal=config.get("is_decoder", bool, False),
        norm_first=False,
        norm_eps=eps,
        dropout=dropout,
        attention_dropout=config.get("attention_probs_dropout_prob", ShareBelowOne, 0.1),
    )
    for number in range(config.get("num_hidden_layers", Depth, 12)):
        at = f"{prefix}encoder.layer.{number}"
        roles = (f"{at}.attention.self.{role}" for role in ("query", "key", "value"))
        graph.add(
            f"block.{number}",
            block,
            **linear(*roles, key="qkv_"),
            **linear(f"{at}.attention.output.dense", key="out_"),
            **norm(f"{at}.attention.output.LayerNorm", "norm1_"),
            **linear(f"{at}.intermediate.dense", key="up_"),
            **linear(f"{at}.output.dense", key="down_"),
            **norm(f"{at}.output.LayerNorm", "norm2_"),
        )
    graph.add(STATES, ActivationLayer("identity"))
    graph.kept.append(f"{prefix}pooler.*")
    return graph, config.get("classifier_dropout", ShareBelowOne, dropout)


def _embeddings(config: HubConfig, prefix: str, width: int, offset: int) -> Declaration:
    graph, at = settings.start(prefix, width), f"{prefix}embeddings"
    vocabulary, padding = (
        config.get("vocab_size", Count),
        config.get("pad_token_id", int, int(offset > 0)),
    )
    settings.embed(graph, vocabulary, width, f"{at}.word_embeddings.weight", padding)
    length = config.get("max_position_embeddings", Count, 512) - offset
    table = tensor(f"{at}.position_embeddings.weight")
    graph.add("position_embedding", PositionEmbedding(length, offset=offset), W=table)
    graph.unused += [f"{at}.position_ids", f"{at}.token_type_ids"]
    return graph


def _embedding_norm(graph: Declaration, eps: float, dropout: float) -> None:
    graph.add("embedding_norm", LayerNorm(eps), **norm(f"{graph.prefix}embeddings.LayerNorm"))
    graph.add("embedding_dropout", Dropout(dropout))


def _pooler(graph: Declaration, width: int, activation: str, name: str, dropout: float = 0) -> None:
    graph.add("first_token", FirstStep())
    graph.add(POOLED, Dense(width, activation, input_dropout=dropout or None), **linear(name))
