"""Choosing the family and the head that a config of transformers describes."""

from collections.abc import Callable
from typing import NamedTuple

from lamina.errors import ConfigError, FormatError
from lamina.formats.hub.config import HubConfig
from lamina.formats.hub.declaration import Declaration
from lamina.formats.hub.published import Published
from lamina.formats.hub.transformers import (
    bert,
    decoders,
    images,
    sentences,
    settings,
    texts,
    vision,
)
from lamina.layers.global_pooling import GlobalAvgPool
from lamina.layers.output import Output
from lamina.layers.series import LastStep
from lamina.network.inputs import Image


class Family(NamedTuple):
    """The models of one `model_type`.

    Attributes:
        title: What the names of its classes start with in transformers.
        declare: Gives the graph for a config and a head. For "sentence", and a text model's
            "base", it ends at the states.
        heads: The head for each ending of a class's name. The first is the default.
    """

    title: str
    declare: Callable[[HubConfig, str], Declaration]
    heads: dict[str, str]

    @property
    def takes_images(self) -> bool:
        return "ForImageClassification" in self.heads


_TEXT = {
    "Model": "base",
    "ForSequenceClassification": "sequence",
    "ForTokenClassification": "token",
}
_ENCODER = _TEXT | {"ForMaskedLM": "base", "ForPreTraining": "base"}
_IMAGE = {"Model": "base", "ForImageClassification": "sequence"}

FAMILIES = {
    "bert": Family("Bert", bert.bert, _ENCODER),
    "distilbert": Family("DistilBert", bert.distilbert, _ENCODER),
    "roberta": Family("Roberta", bert.roberta, _ENCODER),
    "xlm-roberta": Family("XLMRoberta", bert.roberta, _ENCODER),
    "gpt2": Family("GPT2", decoders.gpt2, {"LMHeadModel": "language"} | _TEXT),
    "llama": Family("Llama", decoders.llama, {"ForCausalLM": "language"} | _TEXT),
    "vit": Family("ViT", vision.vit, _IMAGE),
    "dinov2": Family("Dinov2", vision.dinov2, _IMAGE),
}


def declare(config: HubConfig, head: str | None = None) -> tuple[Declaration, str]:
    """The graph, without an image's input, and its head, which by default is the config's."""
    family = FAMILIES[config.values["model_type"]]
    if config.values.get("auto_map"):
        raise FormatError(
            f"{config.files} needs code of its own (its config sets auto_map), which Lamina never "
            "runs."
        )
    config.require(quantization_config=None, pruned_heads={}, add_cross_attention=False)
    config.require(
        is_causal="language" in family.heads.values() or config.values.get("is_decoder", False)
    )
    modules = [] if family.takes_images else sentences.modules(config.files)
    head = head or ("sentence" if modules else _head(config, family))
    graph = family.declare(config, head)
    if modules:
        sentences.declare(graph, config.files, modules)
    elif head == "base" and not family.takes_images:
        # As sentence-transformers does with a model that it did not train.
        causal = "language" in family.heads.values()
        graph.add(settings.POOLED, LastStep() if causal else GlobalAvgPool())
    return graph, head


def _head(config: HubConfig, family: Family) -> str:
    names = config.get("architectures", tuple[str, ...], ())
    if not names:
        return next(iter(family.heads.values()))
    for ending, head in family.heads.items():
        if names[0].lower().endswith(f"{family.title}{ending}".lower().removeprefix("xlm")):
            return head
    known = ", ".join(family.title + ending for ending in family.heads)
    raise FormatError(f"{config.place} has the architectures {names[0]}. Lamina reads {known}.")


def read(config: HubConfig, size: int | None) -> Published:
    """The model that `config` describes; if it takes images, for those of this side."""
    graph, head = declare(config)
    last = graph.nodes[graph.last][0]
    classes = settings.classes(config, last) if isinstance(last, Output) else None
    if FAMILIES[config.values["model_type"]].takes_images:
        schema, normalizer = images.preprocessing(config, size)
        graph.inputs[settings.IMAGE] = Image(*schema.shape)
        return Published(config.files, graph, schema.with_fields(classes=classes), normalizer)
    if size is not None:
        raise ConfigError(f"size is the side of images, and {config.files} takes text.")
    return Published(
        config.files, graph, texts.schema(config, graph, head).with_fields(classes=classes)
    )
