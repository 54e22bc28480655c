"""What a graph computes at inference, in a form that can be compared with another's."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from lamina.layers.base import Layer
from lamina.layers.dense import ActivationLayer, Dense
from lamina.layers.dropout import NoiseLayer
from lamina.layers.embedding import SegmentEmbedding
from lamina.layers.norms import L2Normalize
from lamina.layers.output import LossLayer, Output, dense_activation, head
from lamina.layers.topology import Node
from lamina.layers.wrappers import Frozen
from lamina.nn.activations import Identity
from lamina.parts import fields

_OF_TRAINING = {
    *fields(Layer),
    "dropout",
    "attention_dropout",
    "out_dropout",
    "sparse",
    "padding_index",
}


class Operation(NamedTuple):
    """A node that does something at inference.

    Attributes:
        layer: Its layer, without `Frozen` or a loss.
        sources: The positions of the operations that it reads, with -1 for an input.
    """

    node: Node
    layer: Layer
    sources: tuple[int, ...]

    def matches(self, other: "Operation") -> bool:
        same_kind = type(self.layer) is type(other.layer) and self.sources == other.sources
        return same_kind and _settings(self.layer) == _settings(other.layer)


def outline(nodes: Iterable[Node]) -> list[Operation]:
    operations: list[Operation] = []
    places: dict[str, int] = {}
    for node in nodes:
        layer, sources = _plain(node.layer), tuple(places.get(one, -1) for one in node.sources)
        is_identity = isinstance(layer, ActivationLayer) and layer.activation == Identity()
        if is_identity or isinstance(layer, NoiseLayer):
            places[node.name] = sources[0]
        else:
            places[node.name] = len(operations)
            # Whether segments are given is the tokenizer's setting, and not the model's.
            read = sources[:1] if isinstance(layer, SegmentEmbedding) else sources
            operations.append(Operation(node, layer, read))
    return operations


def _plain(layer: Layer) -> Layer:
    if isinstance(layer, Frozen):
        return _plain(layer.inner)
    if type(layer) is Output:
        given = dense_activation(layer.activation, layer.loss)
        return Dense(layer.units, head(given, layer.loss, layer.units)[0], bias=layer.bias)
    if type(layer) is LossLayer:
        return ActivationLayer(head(layer.activation, layer.loss, None)[0])
    return layer


def _settings(layer: Layer) -> dict[str, Any]:
    if isinstance(layer, L2Normalize) and layer.eps <= 1e-8:  # It only keeps zeros finite.
        return {"axes": layer.axes}
    return {name: getattr(layer, name) for name in fields(type(layer)) if name not in _OF_TRAINING}
