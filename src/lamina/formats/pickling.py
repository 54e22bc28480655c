"""A network's pickle: the native file's bytes, so that it names no internal module.

What a file could not hold, such as users' own classes and functions, is left to pickle itself.
"""

import json
from contextlib import nullcontext
from typing import Any

import safetensors.numpy

from lamina.errors import FormatError
from lamina.formats import native
from lamina.formats.encoding import TAG, Encoder
from lamina.network.network import Network
from lamina.parts import Part


class _PickleEncoder(Encoder):
    def __init__(self) -> None:
        super().__init__()
        self.objects: dict[str, Any] = {}

    def encode(self, value: Any) -> Any:
        if isinstance(value, Part) and not value.built_in:
            return self.custom(value, "")
        try:
            return super().encode(value)
        except FormatError:
            return self.custom(value, "")

    def custom(self, code: Any, name: str) -> dict[str, Any]:
        key = str(len(self.objects))
        self.objects[key] = code
        return {TAG: "custom", "name": key}


def state_of(network: Network) -> dict[str, Any]:
    encoder, options = _PickleEncoder(), network.blueprint.options
    with network.lock:
        content = native.serialize(network, encoder)
        work = network.work.copy() if network.work.any() else None
    return {
        "file": content,
        "objects": encoder.objects,
        "options": {name: getattr(options, name) for name in native.NOT_SAVED},
        "metadata": network.metadata,  # JSON would turn its tuples into lists.
        "gradients": work,
    }


def network_from(state: dict[str, Any]) -> Network:
    content = state["file"]
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    document = json.loads(native.document_text("The pickle", header["__metadata__"]))
    arrays = safetensors.numpy.load(content)
    network = native.deserialize(
        document, arrays, state["objects"], "The pickle", nullcontext(), **state["options"]
    )
    network.metadata = state["metadata"]
    if state["gradients"] is not None:
        network.work[:] = state["gradients"]
    return network
