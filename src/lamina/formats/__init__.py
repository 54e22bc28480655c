"""Model files. Each format's code is imported on use."""

import os
import re
import warnings
from pathlib import Path

import numpy as np

from lamina.errors import ConfigError, FormatError
from lamina.formats import native
from lamina.formats.options import ReadOptions
from lamina.formats.recognition import FORMATS, recognize
from lamina.network.folding import folded
from lamina.network.network import Network

# Not the end of a folder such as "model-v1.5".
_SUFFIX = re.compile(r"\.[a-z][a-z0-9]*")


def read(path: str | os.PathLike[str], options: ReadOptions) -> Network:
    """The network in a file of any format that has a reader."""
    kind = recognize(Path(path))
    if kind.read is None:
        raise FormatError(f"{path} is {kind.description}.")
    for other in FORMATS:
        for name in other.options:
            if name not in kind.options and getattr(options, name) is not None:
                raise ConfigError(
                    f"{name} applies to {other.description}, and {path} is {kind.description}."
                )
    network = kind.read(Path(path), options)
    _warn_if_not_finite(network, path)
    return network


def _warn_if_not_finite(network: Network, path: str | os.PathLike[str]) -> None:
    params = network.params
    slots = network.blueprint.slots
    if keys := [slot.full_key for slot in slots if not np.isfinite(params[slot.span]).all()]:
        warnings.warn(
            f"{path}: {params.size - np.isfinite(params).sum():,} of its {params.size:,} weights "
            f"are NaN or infinite, in {', '.join(keys[:5])}{' and more' if keys[5:] else ''}. Its "
            "training had diverged before it was saved, so use an earlier copy of the model.",
            stacklevel=4,
        )


def export(
    network: Network,
    path: str | os.PathLike[str],
    masks: bool = False,
    integers: bool = False,
    columns: bool = False,
) -> None:
    """Write the format that the suffix names, with any adapters folded in."""
    network, suffix = folded(network), Path(path).suffix.lower()
    if columns and suffix != ".onnx":
        raise ConfigError(f"One input per column is for an .onnx file, and this is {path}.")
    if suffix == native.SUFFIX:
        native.write(network, path)
    elif suffix == ".onnx":
        from lamina.formats.onnx.writing.writer import write

        write(network, path, masks, integers, columns)
    elif suffix == ".zip":
        from lamina.formats.dl4j.writing import writer

        writer.write(network, Path(path))
    elif Path(path).is_dir() or os.fspath(path).endswith("/") or not _SUFFIX.fullmatch(suffix):
        from lamina.formats import hub

        hub.write(network, Path(path))
    else:
        raise FormatError(
            f"{path}: the suffix chooses the format. Use .onnx, .zip for DL4J, or {native.SUFFIX}; "
            "or end a pretrained model's folder with a slash."
        )
