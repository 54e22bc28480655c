"""What a family makes of a published model: a declaration, and where its weights come from."""

import fnmatch
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lamina.data.normalizers import Normalizer
from lamina.data.schema import Schema
from lamina.errors import FormatError
from lamina.formats.hub.fetching import CONFIG, WEIGHTS, Source, fetch
from lamina.formats.hub.weights import WeightsFile
from lamina.layers.base import Layer
from lamina.network.inputs import Input


@dataclass
class Declaration:
    """A graph that ends at its last node, and the table of its weights' names.

    Attributes:
        names: For each key of `param_table`, the stored tensor's name, and the function that
            arranges that tensor as Lamina has it.
        unused: Patterns for the stored tensors that the graph does not need.
    """

    nodes: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    names: dict[str, tuple[str, Callable[[np.ndarray], np.ndarray]]] = field(default_factory=dict)
    unused: tuple[str, ...] = ()

    def add(self, name: str, layer: Layer, *sources: str, **stored: Any) -> str:
        """Add a node, and return its name.

        `stored` gives, for each of the layer's keys, the tensor's name after `name` and a dot, or
        that and the function that arranges it.
        """
        self.nodes[name] = (layer, *sources)
        for key, entry in stored.items():
            suffix, arrange = entry if isinstance(entry, tuple) else (entry, np.asarray)
            self.names[f"{name}_{key}"] = (f"{name}.{suffix}", arrange)
        return name


@dataclass(frozen=True)
class Published:
    """A model with its preprocessing, whose weights are still to be read."""

    source: Source
    inputs: dict[str, Input]
    declaration: Declaration
    schema: Schema
    normalizer: Normalizer | None = None

    def fill(self, table: Mapping[str, np.ndarray]) -> None:
        """Copy the weights into the graph's `param_table`, or list all that do not fit."""
        weights, faults = WeightsFile(fetch(self.source, WEIGHTS)), []
        for key, target in table.items():
            name, arrange = self.declaration.names[key]
            if (stored := weights.take(name)) is None:
                faults.append(f"{name} is missing")
            elif (array := arrange(stored)).shape != target.shape:
                faults.append(f"{name} has shape {array.shape}, not {target.shape}")
            else:
                target[...] = array
        faults += [
            f"{name} belongs to no layer"
            for name in weights.remaining()
            if not any(fnmatch.fnmatchcase(name, pattern) for pattern in self.declaration.unused)
        ]
        if faults:
            raise FormatError(f"{weights.path} does not fit its {CONFIG}: {'; '.join(faults)}.")
