"""For layers that DL4J lacks, ones that it has, with the same parameters and predictions."""

from typing import Any

import numpy as np

from lamina.layers.augmenting import Augmenting
from lamina.layers.base import Layer
from lamina.layers.batch_norm import BatchNorm
from lamina.layers.bridges import PerParameter
from lamina.layers.dense import ActivationLayer, Dense
from lamina.layers.embedding import Embedding
from lamina.layers.merging import Merge
from lamina.layers.output import LossLayer, Output
from lamina.layers.rearranging import Subset
from lamina.layers.recurrent import Recurrent
from lamina.layers.scaling import ScaleBy, ShiftBy
from lamina.layers.series import LastStep, ReverseTime
from lamina.layers.signal import ExampleShape
from lamina.layers.subgraph import Rescale, Subgraph
from lamina.layers.wrappers import Bidirectional, LastTimeStep

# Each channel that is scaled in its own way takes four vertices.
_MOST_CHANNELS = 256


def substitute(layer: Layer, shape: ExampleShape) -> Layer:
    """The layer to write for this one, on an input of that shape."""
    if isinstance(layer, PerParameter):
        return substitute(layer.inner, shape)
    if isinstance(layer, Augmenting):
        return ActivationLayer("identity")
    if isinstance(layer, BatchNorm) and layer.fixed_statistics:
        return layer.with_fields(fixed_statistics=False)
    if isinstance(layer, Output | LossLayer) and getattr(layer.loss, "from_logits", False):
        activation = layer.activation or "identity"
        if isinstance(layer, LossLayer):
            return ActivationLayer(activation)
        return Dense(layer.units, activation, bias=layer.bias, **layer.parameter_options())
    if isinstance(layer, Embedding) and layer.row_major:
        return layer.with_fields(row_major=False)  # The writer reorders its numbers.
    if isinstance(layer, Rescale):
        return _rescaling(layer, shape)
    if isinstance(layer, Bidirectional) and layer.mode == "concat":
        inner = layer.inner
        if isinstance(inner, LastTimeStep) and isinstance(inner.inner, Recurrent):
            return _both_ends(layer, inner.inner)
    return layer


def _rescaling(layer: Rescale, shape: ExampleShape) -> Layer:
    channels = list(np.broadcast(layer.subtract, layer.multiply, layer.add))
    if len(channels) not in (1, shape[-1]) or len(channels) > _MOST_CHANNELS:
        return layer
    chains = [
        [ShiftBy(-float(subtract)), ScaleBy(float(multiply)), *[ShiftBy(float(add))] * bool(add)]
        for subtract, multiply, add in channels
    ]
    if len(chains) == 1:
        return Subgraph.chain(chains[0])
    nodes: dict[str, Any] = {
        f"channel{i}": ([Subset(i, i + 1), *chain], "x") for i, chain in enumerate(chains)
    }
    return Subgraph(("x",), nodes | {"all": (Merge(), *nodes)}, "all")


def _both_ends(layer: Bidirectional, recurrent: Recurrent) -> Layer:
    """The forward half of the last step, and the backward half of the first."""
    n = recurrent.units
    nodes = {
        "steps": (layer.with_fields(inner=recurrent), "x"),
        "last": ([Subset(0, n), LastStep()], "steps"),
        "first": ([Subset(n, 2 * n), ReverseTime(), LastStep()], "steps"),
        "ends": (Merge(), "last", "first"),
    }
    return Subgraph(("x",), nodes, "ends")
