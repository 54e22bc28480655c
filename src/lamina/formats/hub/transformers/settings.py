"""What the configs of all transformers' families say alike, and the heads that they share."""

from typing import Annotated

from lamina.errors import FormatError
from lamina.formats.hub import heads
from lamina.formats.hub.config import HubConfig
from lamina.formats.hub.declaration import Declaration, linear, tensor
from lamina.layers.dense import Dense
from lamina.layers.embedding import Embedding
from lamina.layers.output import LossLayer, Output
from lamina.layers.topology import Shared
from lamina.network.inputs import Tokens
from lamina.nn.activations import GELU, Activation, Identity, Sigmoid
from lamina.nn.losses.entropy import BinaryCrossEntropy
from lamina.validation import Count, Limit

Depth = Annotated[int, Limit(ge=1, le=256)]

TOKENS, SEGMENTS, IMAGE = "tokens", "segments", "image"
STATES, POOLED, CLASSIFIER = "states", "pooled", "classifier"
_EMBEDDING = "embedding"

NEGATIVE_LABEL = "negative_label"
"""Lamina's own key, for the other class where one output is a probability."""

_ACTIVATIONS: dict[str, str | Activation] = {
    **dict.fromkeys(["gelu", "gelu_python"], GELU("exact")),
    **dict.fromkeys(["gelu_new", "gelu_fast", "gelu_pytorch_tanh", "gelu_accurate"], GELU("tanh")),
    "quick_gelu": GELU("sigmoid"),
    **{
        name: name
        for name in ("relu", "relu6", "silu", "swish", "mish", "tanh", "sigmoid", "linear")
    },
}


def activation(config: HubConfig, key: str, default: str) -> str | Activation:
    name = config.get(key, str, default)
    if name not in _ACTIVATIONS:
        config.require(**{key: default})
    return _ACTIVATIONS[name]


def start(prefix: str, width: int) -> Declaration:
    """An empty graph. Wider models need lower rates: BERT's 768 features take 2.6e-5."""
    return Declaration(prefix=prefix, learning_rate=float(f"{min(0.02 / width, 1e-3):.1e}"))


def embed(
    graph: Declaration, vocabulary: int, width: int, name: str, padding: int | None = None
) -> None:
    """Begin a text model with its tokens and their table."""
    graph.inputs[TOKENS] = Tokens()
    padding = None if padding is None else padding % vocabulary
    layer = Embedding(vocabulary, width, row_major=True, padding_index=padding)
    graph.add(_EMBEDDING, layer, TOKENS, W=tensor(name))


def language_head(graph: Declaration, tied: bool, vocabulary: int, embedding: str) -> None:
    """End with the probabilities of the next token."""
    if tied:
        graph.add("lm_head", Shared(_EMBEDDING, transpose=True))
        graph.tied["lm_head.weight"] = embedding
    else:
        graph.add("lm_head", Dense(vocabulary, bias=False), **linear("lm_head"))
    graph.add("probabilities", LossLayer("cross_entropy", "softmax"))


def classifier(
    graph: Declaration, config: HubConfig, name: str, dropout: float = 0, bias: bool = True
) -> None:
    """End with the tensors `name`, and the activation and loss that the config calls for."""
    count, scorer = len(labels(config)), _cross_encoder_activation(config)
    last, loss = Sigmoid() if scorer == "Sigmoid" else heads.activation_of(config, count), None
    if scorer == "Identity" and count == 1 and last == Sigmoid():
        last, loss = Identity(), BinaryCrossEntropy(from_logits=True)
    output = Output(count, last, loss, bias=bias, input_dropout=dropout or None)
    graph.add(CLASSIFIER, output, **linear(name))


def labels(config: HubConfig) -> tuple[str, ...]:
    """The name of each output. One that the config does not name is called by its index."""
    named = config.get("id2label", dict[str, str | int], None)
    if not named:
        count = config.get("num_labels", Count, config.get("_num_labels", Count, 2))
        return tuple(map(str, range(count)))
    if named.keys() != set(map(str, range(len(named)))):
        raise FormatError(f"{config.place}: id2label must number its classes from 0, without gaps.")
    names = [str(named[str(index)]) for index in range(len(named))]
    return tuple(str(i) if name == f"LABEL_{i}" else name for i, name in enumerate(names))


def classes(config: HubConfig, output: Output) -> tuple[str, ...] | None:
    """The names of the output's classes, if it has classes and the config names them."""
    names = labels(config)
    if len(names) != output.units or output.activation == Identity():
        return None
    if output.units == 1:
        negative = config.get(NEGATIVE_LABEL, str, None)
        return None if negative is None else (negative, *names)
    return None if names == tuple(map(str, range(len(names)))) else names


def _cross_encoder_activation(config: HubConfig) -> str | None:
    """Each release of sentence-transformers has put it in another place."""
    for place, key in (
        (HubConfig.of(config.files, "config_sentence_transformers.json", True), "activation_fn"),
        (config.section("sentence_transformers"), "activation_fn"),
        (config, "sbert_ce_default_activation_function"),
    ):
        if path := place.get(key, str, None):
            if (name := str(path).rpartition(".")[2]) not in ("Identity", "Sigmoid"):
                place.require(**{key: None})
            return name
    return None
