"""Folding low-rank adapters into the weights that they adapt."""

from collections.abc import Iterable, Mapping

import numpy as np

from lamina.backends.base import zeros
from lamina.layers.adapters import DOWN, UP, Adapted
from lamina.layers.base import Layer, throughout, within
from lamina.layers.wrappers import unwrap
from lamina.network.blueprint import Blueprint
from lamina.network.network import Network
from lamina.network.slots import Slot, table


def folded(network: Network) -> Network:
    """A network that predicts the same and has no adapters; this one, if it has none."""
    with network.lock:
        blueprint, params = folded_params(network.blueprint, network.params)
    if blueprint is network.blueprint:
        return network
    new = Network(blueprint, params, shared=False)
    new.schema, new.metadata = network.schema, network.metadata
    new.attachments = network.attachments
    return new


def folded_params(blueprint: Blueprint, params: np.ndarray) -> tuple[Blueprint, np.ndarray]:
    """`folded`, for a declaration and its flat vector."""
    layers = {
        node.name: throughout(node.layer, _without_adapters)
        for node in blueprint.nodes
        if any(isinstance(layer, Adapted) for layer in within(node.layer))
    }
    if not layers:
        return blueprint, params
    plain = blueprint.changed(entries=blueprint.entries_with(layers))
    old, new = table(blueprint.slots, params), zeros(plain.size, params.dtype)
    for slot in plain.slots:
        slot.view(new)[...] = old[slot.full_key]
    add_adapters(old, plain.slots, new)
    return plain, new


def add_adapters(old: Mapping[str, np.ndarray], slots: Iterable[Slot], params: np.ndarray) -> None:
    """Add to these slots' weights the adapters that `old` has for them, and they have lost."""
    by_key = {slot.full_key: slot for slot in slots}
    for key, slot in by_key.items():
        if key + DOWN in old and key + DOWN not in by_key:
            slot.view(params)[...] += (old[key + DOWN] @ old[key + UP]).reshape(slot.param.shape)


def _without_adapters(layer: Layer) -> Layer:
    return unwrap(layer) if isinstance(layer, Adapted) else layer
