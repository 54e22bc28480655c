"""A published model, from its declaration to a network with its weights."""

import fnmatch
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from safetensors.numpy import save

from lamina.backends.base import zeros
from lamina.data.normalizers import Normalizer
from lamina.data.schema import Schema
from lamina.errors import FormatError
from lamina.formats import limits
from lamina.formats.hub.declaration import Declaration
from lamina.formats.hub.files import CONFIG, Files
from lamina.formats.hub.weights import StoredTensor, stored_tensors
from lamina.layers.norms import L2Normalize
from lamina.network.blueprint import Blueprint
from lamina.network.network import Network
from lamina.network.options import Options
from lamina.nn.updaters import Adam

ATTACHED = "hub/"
"""What the names start with of the attachments that a network needs to be exported."""
KEPT = "kept.safetensors"

_MOST_LISTED = 8


@dataclass(frozen=True)
class Published:
    """A model with its preprocessing, whose weights are still to be read."""

    files: Files
    declaration: Declaration
    schema: Schema
    normalizer: Normalizer | None = None

    def network(self, given: Mapping[str, Any]) -> Network:
        """The network, with the options that the user gave."""
        graph, options = self.declaration, {"normalizer": self.normalizer, **given}
        nodes = graph.nodes
        if "updater" not in options:
            nodes, options["updater"] = _with_updaters(graph)
        blueprint = Blueprint(graph.inputs, nodes, [graph.last], Options(**options))
        # Pages cost nothing until they are written, but the system may refuse absurd sizes.
        limits.check_limit(
            str(self.files), blueprint.size, 16 * limits.MAX_PARAMETERS, "parameters"
        )
        params = zeros(blueprint.size, blueprint.options.dtype)
        views: dict[str, np.ndarray] = {}
        for slot in blueprint.slots:
            views |= graph.tensors[slot.node.name][slot.key](slot.view(params))
        kept = self._fill(views)
        network = Network(blueprint, params, shared=False)
        network.schema = self.schema
        attached = self.files.settings | ({KEPT: save(kept)} if kept else {})
        network.attachments = {ATTACHED + name: data for name, data in attached.items()}
        return network

    def _fill(self, views: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Read the weights, or list all that do not fit. Gives those that are only kept."""
        graph, stored = self.declaration, self._stored(views)
        faults = []
        for repeat, name in graph.tied.items():
            if (one := stored.pop(repeat, None)) and not _same(one, stored.setdefault(name, one)):
                faults.append(f"{repeat} differs from {name}, though tie_word_embeddings is set")
        for name, view in views.items():
            if name not in stored:
                faults.append(f"{name} is missing")
            elif stored[name].shape != view.shape:
                faults.append(f"{name} has shape {stored[name].shape}, not {view.shape}")
        others = sorted(stored.keys() - views.keys())
        known = graph.unused + graph.kept
        faults += [f"{name} belongs to no layer" for name in others if not _among(name, known)]
        if faults:
            if (more := len(faults) - _MOST_LISTED) > 1:
                faults[_MOST_LISTED // 2 : -_MOST_LISTED // 2] = [f"{more} more"]
            raise FormatError(
                f"The weights of {self.files} do not fit its {CONFIG}: {'; '.join(faults)}."
            )
        for name, view in views.items():
            stored[name].read_into(view)
        return {name: stored[name].read() for name in others if _among(name, graph.kept)}

    def _stored(self, names: Iterable[str]) -> dict[str, StoredTensor]:
        """The checkpoint's tensors, under the names that the declaration uses."""
        prefix, stored = self.declaration.prefix, dict[str, StoredTensor]()
        for folder in sorted({name[: name.rfind("/") + 1] for name in names}, reverse=True):
            found = stored_tensors(self.files, folder)
            # A checkpoint of the trunk alone has no prefix.
            bare = not folder and not any(name.startswith(prefix) for name in found)
            for name, one in found.items():
                current = re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", name))
                in_trunk = bare and name not in self.declaration.tied
                stored[(prefix if in_trunk else folder) + current] = one
        return stored


def _with_updaters(graph: Declaration) -> tuple[dict[str, tuple[Any, ...]], Adam]:
    """The nodes, which learn slowly, and the faster updater for layers that are added later."""
    slow = Adam(graph.learning_rate)
    nodes = {
        name: (layer.with_fields(updater=slow) if graph.tensors[name] else layer, *sources)
        for name, (layer, *sources) in graph.nodes.items()
    }
    # A head on vectors of length 1 needs far larger weights than one on ordinary features.
    return nodes, Adam(1e-2 if isinstance(graph.nodes[graph.last][0], L2Normalize) else 1e-3)


def _among(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def _same(one: StoredTensor, other: StoredTensor) -> bool:
    return one is other or np.array_equal(one.read(), other.read())
