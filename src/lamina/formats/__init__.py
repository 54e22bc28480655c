"""Model files. Each format's code is imported on use."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lamina.errors import FormatError
from lamina.formats import native
from lamina.network.network import Network


def read(path: str | os.PathLike[str], custom: Mapping[str, Any] | None) -> Network:
    """The network in a native or DL4J file, told apart by content."""
    if native.recognizes(path):
        return native.read(path, custom or {})
    from lamina.formats import dl4j

    return dl4j.read(path, custom or {})


def export(network: Network, path: str | os.PathLike[str], masks: bool = False) -> None:
    """Write the format that the suffix names."""
    suffix = Path(path).suffix.lower()
    if suffix == native.SUFFIX:
        native.write(network, path)
    elif suffix == ".onnx":
        from lamina.formats import onnx

        onnx.write(network, path, masks)
    elif suffix == ".zip":
        from lamina.formats import dl4j

        dl4j.write(network, path)
    else:
        raise FormatError(
            f"{path}: the suffix chooses the format. Use .onnx, .zip for DL4J, or {native.SUFFIX}."
        )
