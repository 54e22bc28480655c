"""DL4J's model files, arrays and data sets, with no JVM.

`lm.load` opens a model, and `net.export("model.zip")` writes one.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lamina.formats.dl4j import missing as _missing  # noqa: F401 (native files may hold its parts)
from lamina.formats.dl4j.arrays import read_array, read_dataset, write_array

if TYPE_CHECKING:
    from lamina.network.network import Network

__all__ = ["read_array", "read_dataset", "write_array"]


def read(path: str | os.PathLike[str], custom: Mapping[str, Any] | None = None) -> "Network":
    """The network in a model zip or configuration. Any other file's error says what that is."""
    from lamina.formats.dl4j import reader

    return reader.read(Path(path), custom or {})


def write(network: "Network", path: str | os.PathLike[str]) -> None:
    """Write a zip that DL4J 1.0.0-M2.1 restores."""
    from lamina.formats.dl4j import writer

    writer.write(network, Path(path))
