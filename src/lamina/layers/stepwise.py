"""The layers that give a series the same result wherever its padding lies."""

from collections.abc import Iterable

from lamina.layers import dense, global_pooling, masking, output, wrappers
from lamina.layers.base import Layer, within
from lamina.layers.batch_norm import BatchNorm
from lamina.layers.dropout import Dropout
from lamina.layers.embedding import Embedding
from lamina.layers.norms import LayerNorm
from lamina.layers.recurrent import Recurrent
from lamina.layers.subgraph import Subgraph

_STEPWISE = {
    *(BatchNorm, Dropout, Embedding, LayerNorm, Subgraph, dense.ActivationLayer, dense.Dense),
    *(global_pooling.GlobalAvgPool, global_pooling.GlobalMaxPool, global_pooling.GlobalSumPool),
    *(masking.Masking, masking.MaskZero, output.LossLayer, output.Output),
    *(wrappers.Bidirectional, wrappers.Frozen, wrappers.LastTimeStep, wrappers.TimeDistributed),
}


def depend_on_position(layers: Iterable[Layer]) -> bool:
    """False if the layers are known to take each step alone, or to step over the masked ones."""
    return not all(_is_stepwise(one) for layer in layers for one in within(layer))


def _is_stepwise(layer: Layer) -> bool:
    if isinstance(layer, Recurrent):
        return layer.built_in and layer.masked_state == "carry"
    return type(layer) in _STEPWISE
