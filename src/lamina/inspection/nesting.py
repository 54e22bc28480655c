"""A network as a layer of another."""

import numpy as np

from lamina.engine import Array
from lamina.errors import ConfigError
from lamina.layers.base import Layer
from lamina.layers.subgraph import Rescale, Subgraph
from lamina.network.network import Network
from lamina.network.scaling import scaling_of
from lamina.network.slots import table


def as_layer(network: Network) -> Layer:
    """It starts from a copy of the parameters, and the normalizer becomes layers."""
    blueprint = network.blueprint
    if len(blueprint.outputs) > 1:
        raise ConfigError(
            "a network that is used as a layer must have one output, but this has "
            f"{list(blueprint.outputs)}. Choose one with cut."
        )
    entries, (output,), inputs = blueprint.entries, blueprint.outputs, list(blueprint.inputs)
    for i, name in enumerate(blueprint.inputs):
        if scaling := scaling_of(blueprint, name, blueprint.shapes[name][-1]):
            inputs[i] = f"{name} before scaling"
            entries[name] = (_rescale(scaling.subtract, scaling.multiply, scaling.add), inputs[i])
    if scaling := scaling_of(blueprint, output, blueprint.shapes[output][-1]):
        undo = _rescale(scaling.add, 1 / scaling.multiply, scaling.subtract)
        entries[f"{output} scaled back"] = (undo, output)
        output = f"{output} scaled back"
    layer = Subgraph(
        tuple(inputs),
        entries,
        output,
        defaults=blueprint.options.parameter_options() or None,
        channels_first=tuple(given.shape.channels_first for given in blueprint.inputs.values()),
    )
    return layer.starting_from(table(blueprint.slots, network.params.copy()))


def _rescale(*arrays: Array) -> Rescale:
    subtract, multiply, add = (tuple(np.ravel(array).tolist()) for array in arrays)
    return Rescale(subtract, multiply, add)
