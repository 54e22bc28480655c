"""Offsets that are applied in float64, outside a network's float32 program.

Near 1.7e9, float32 counts in steps of 128, so a minute of timestamps would be one number before any
normalizer saw it. Where a scaling subtracts far more than the spread that remains, that subtraction
is left out of the program. It is made before the data is rounded, and undone on the outputs.
"""

import math
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from lamina.data.conversion import cast
from lamina.data.normalizers import Scaling
from lamina.layers.base import Layer
from lamina.layers.signal import ExampleShape
from lamina.layers.subgraph import Rescale, Subgraph
from lamina.layers.topology import Node
from lamina.layers.wrappers import Frozen
from lamina.network.blueprint import Blueprint
from lamina.network.scaling import scaling_of

LARGEST_RATIO = 2.0**10
"""Up to this offset, in spreads, float32 resolves a ten-thousandth of the spread."""


@dataclass(frozen=True, eq=False)
class Offsets:
    """What a network's program leaves to its caller.

    Attributes:
        inputs: By name, what is subtracted from an input. It broadcasts to a user's batch.
        outputs: Likewise, what is subtracted from an output's labels and added to its values.
        layers: By node, layers that scaled by themselves, as nested networks do, less that part.
    """

    inputs: dict[str, np.ndarray] = field(default_factory=dict)
    outputs: dict[str, np.ndarray] = field(default_factory=dict)
    layers: dict[str, Layer] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.inputs or self.outputs)

    def __contains__(self, name: str) -> bool:
        return name in self.inputs or name in self.outputs

    def removed(self, name: str, array: np.ndarray) -> np.ndarray:
        """That input, or that output's labels, less its offset and only then rounded."""
        offset = self.inputs[name] if name in self.inputs else self.outputs[name]
        if array.dtype == np.float32:  # It cannot overflow, and guarding costs as much as this.
            return np.asarray(array - offset).astype(np.float32)
        return cast(array - offset, np.float32)

    def scaling(self, blueprint: Blueprint, name: str, width: int) -> Scaling | None:
        """What is left of `scaling_of` for the program to do."""
        scaling = scaling_of(blueprint, name, width)
        if scaling and name in self:
            return replace(scaling, subtract=np.zeros_like(scaling.subtract))
        return scaling

    def nodes(self, blueprint: Blueprint) -> list[Node]:
        """The nodes as the program runs them."""
        return [n._replace(layer=self.layers.get(n.name, n.layer)) for n in blueprint.nodes]


NO_OFFSETS = Offsets()
_known = weakref.WeakKeyDictionary[Blueprint, Offsets]()


def offsets_of(blueprint: Blueprint) -> Offsets:
    """Those that the network runs with. Nearly all networks have none."""
    if (found := _known.get(blueprint)) is None:
        narrow = blueprint.options.dtype == "float32"
        found = _known[blueprint] = find_offsets(blueprint, LARGEST_RATIO) if narrow else NO_OFFSETS
    return found


def find_offsets(blueprint: Blueprint, ratio: float) -> Offsets:
    """The offsets of those inputs and outputs where some feature's is over `ratio` spreads."""
    normalizer, found = blueprint.options.normalizer, Offsets()
    if normalizer is not None and not normalizer.is_fitted:
        return found
    for name in [*blueprint.inputs, *blueprint.outputs]:
        shape = blueprint.shapes[name]
        offsets = found.inputs if name in blueprint.inputs else found.outputs
        if not shape:
            continue
        if scaling := scaling_of(blueprint, name, shape[-1]):
            if np.abs(scaling.subtract * scaling.multiply).max() > ratio:
                offsets[name] = _arranged(scaling.subtract, shape)
        elif name not in blueprint.heads:
            entries = {
                key: (found.layers.get(key, layer), *sources)
                for key, (layer, *sources) in blueprint.entries.items()
            }
            side = _at_input if name in blueprint.inputs else _at_output
            if moved := side(entries, name, ratio):
                node, found.layers[node], offset = moved
                per_element = None not in shape and len(offset) == math.prod(shape)
                offsets[name] = _arranged(offset.reshape(shape if per_element else -1), shape)
    return found


def _arranged(offset: np.ndarray, shape: ExampleShape) -> np.ndarray:
    """A channels-last offset, with all the axes of a batch and in users' order."""
    return np.asarray(shape.to_outside(offset[(None,) * (len(shape) + 1 - offset.ndim)]))


_Entries = Mapping[str, tuple[Any, ...]]
_Moved = tuple[str, Layer, np.ndarray] | None
"""A node's name, its layer without the offset, and the offset."""


def _at_input(entries: _Entries, name: str, ratio: float) -> _Moved:
    """If one node reads `name`, and begins by subtracting a large offset."""
    readers = [(key, entry) for key, entry in entries.items() for one in entry[1:] if one == name]
    if len(readers) != 1:
        return None
    key, (layer, *sources) = readers[0]
    inner = layer.inner if isinstance(layer, Frozen) else layer
    if type(inner) is Rescale and np.abs(np.multiply(inner.subtract, inner.multiply)).max() > ratio:
        return (
            key,
            _in_place_of(layer, inner.with_fields(subtract=(0.0,))),
            np.array(inner.subtract),
        )
    if isinstance(inner, Subgraph):
        return _within(
            key, layer, inner, _at_input(inner.nodes, inner.inputs[sources.index(name)], ratio)
        )
    return None


def _at_output(entries: _Entries, name: str, ratio: float) -> _Moved:
    """If no node reads `name`, and it ends by adding a large offset."""
    if any(name in entry[1:] for entry in entries.values()):
        return None
    layer = entries[name][0]
    inner = layer.inner if isinstance(layer, Frozen) else layer
    if type(inner) is Rescale and (np.abs(inner.add) > ratio * np.abs(inner.multiply)).any():
        return name, _in_place_of(layer, inner.with_fields(add=(0.0,))), np.array(inner.add)
    if isinstance(inner, Subgraph):
        return _within(name, layer, inner, _at_output(inner.nodes, inner.output, ratio))
    return None


def _within(name: str, layer: Layer, graph: Subgraph, moved: _Moved) -> _Moved:
    if moved is None:
        return None
    key, changed, offset = moved
    nodes = {**graph.nodes, key: (changed, *graph.nodes[key][1:])}
    return name, _in_place_of(layer, graph.with_fields(nodes=nodes)), offset


def _in_place_of(layer: Layer, inner: Layer) -> Layer:
    return layer.with_fields(inner=inner) if isinstance(layer, Frozen) else inner
