"""Writing a model back as a folder that the library it came from loads.

A network keeps the settings that it was opened with. Each library proposes changed settings, and
the first is written whose declaration computes what the network does.
"""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lamina.atomic import replacing
from lamina.data.normalizers import Normalizer
from lamina.data.schema import Schema
from lamina.errors import FormatError
from lamina.formats.hub.declaration import Declaration
from lamina.formats.hub.files import Files
from lamina.formats.hub.outline import Operation, outline
from lamina.formats.hub.weights import WEIGHTS, write_tensors
from lamina.layers.topology import ordered
from lamina.network.network import Network


class Checkpoint(NamedTuple):
    """What a folder is to hold.

    Attributes:
        stale: Files that an earlier model in the folder may have left, and that would be read.
    """

    files: dict[str, bytes]
    tensors: dict[str, np.ndarray]
    stale: Iterable[str] = ()

    def write(self, folder: Path) -> None:
        subfolders: dict[str, dict[str, np.ndarray]] = {}
        for full_name, array in self.tensors.items():
            subfolder, _, name = full_name.rpartition("/")
            subfolders.setdefault(subfolder, {})[name] = array
        for name in self.files:
            Files(str(folder)).find(name)  # Refuses a name that leads out of the folder.
        for name in self.files:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
        for subfolder, tensors in subfolders.items():
            with replacing(folder / subfolder / WEIGHTS) as file:
                write_tensors(file, tensors)
        for name, data in self.files.items():
            with replacing(folder / name) as file:
                file.write(data)
        for name in set(self.stale) - self.files.keys():
            (folder / name).unlink(missing_ok=True)


def as_json(values: Any) -> bytes:
    return (json.dumps(values, indent=2) + "\n").encode()


def agreement(operations: list[Operation], graph: Declaration) -> int | None:
    """How many of the operations the declaration begins with, or None if it is just those."""
    declared = _declared(graph)
    for count, (one, other) in enumerate(zip(operations, declared, strict=False)):
        if not one.matches(other):
            return count
    return None if len(operations) == len(declared) else min(len(operations), len(declared))


def tensors_of(
    network: Network, operations: list[Operation], graph: Declaration
) -> dict[str, np.ndarray]:
    """The parameters of the operations, under the names of a declaration that they match."""
    found: dict[str, np.ndarray] = {}
    params = network.params
    for one, declared in zip(operations, _declared(graph), strict=True):
        for slot in network.blueprint.slots_of(one.node):
            found |= graph.tensors[declared.node.name][slot.key](slot.view(params))
    return found


def _declared(graph: Declaration) -> list[Operation]:
    inputs = {one for _, *sources in graph.nodes.values() for one in sources} - graph.nodes.keys()
    return outline(ordered(inputs, graph.nodes))


def check_preprocessing(
    schema: Schema, normalizer: Normalizer | None, written: Schema, scaling: Normalizer | None
) -> None:
    """Refuse a network that prepares images in another way than the files would say."""
    names = ("height", "width", "mode", "crop", "crop_mode", "interpolation")
    changed = [name for name in names if getattr(schema, name) != getattr(written, name)]
    if changed := changed + ["normalizer"] * (normalizer != scaling):
        raise FormatError(
            f"This network prepares images with another {' and '.join(changed)} than the published "
            "model, which its folder cannot say. Export to .onnx instead."
        )


def refusal(operations: list[Operation], count: int, library: str, forms: str) -> FormatError:
    """For a network of which only the first `count` operations can be expressed."""
    where = "has" if count < len(operations) else "ends after"
    return FormatError(
        f"This network cannot be written for {library}, which has no model that {where} its "
        f"{operations[min(count, len(operations) - 1)].node.label}. It has {forms}. Export to "
        ".onnx instead."
    )
