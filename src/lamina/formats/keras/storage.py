"""The two containers: an HDF5 file, and a zip of JSON files with an HDF5 file of weights."""

import io
import itertools
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from lamina import extras
from lamina.errors import FormatError, LaminaError
from lamina.formats import limits
from lamina.formats.tensors import from_bfloat16
from lamina.formats.zips import open_zip, zip_errors

# Keras compresses nothing, and weights shrink little if someone does.
MAX_EXPANSION = 20
_MAX_OBJECTS = 3 * limits.MAX_PARTS
_WEIGHTS = "model.weights.h5"
_WEIGHTS_ONLY = (
    "it holds no model, so probably only weights, as save_weights writes them. In Keras, build "
    'the model, call load_weights, and save it with model.save("model.keras").'
)


@dataclass
class Hdf5:
    """What an HDF5 file holds, by path.

    Attributes:
        texts: The root's attributes that Keras writes.
        names: For each group that lists its weights, their paths within it, in Keras's order.
    """

    texts: dict[str, str] = field(default_factory=dict)
    names: dict[str, list[str]] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)


@dataclass
class Stored:
    """A saved model: its parsed JSON, and its arrays."""

    model: Any
    compiled: Any
    version: str
    content: Hdf5
    zipped: bool


def read(path: Path) -> Stored:
    """The content of either kind of file."""
    with path.open("rb") as file:
        zipped = file.read(2) == b"PK"
    budget = MAX_EXPANSION * path.stat().st_size + (1 << 20)
    if zipped:
        return _read_zip(path, budget)
    # Given a path, the library would lock the file, and clash with whoever else has it open.
    with path.open("rb") as file:
        content = _read_hdf5(file, budget)
    if "model_config" not in content.texts:
        raise FormatError(_WEIGHTS_ONLY)
    model, compiled = (
        limits.parse_json(content.texts.get(key, "null"), f"its {key}")
        for key in ("model_config", "training_config")
    )
    return Stored(model, compiled, content.texts.get("keras_version", "1"), content, False)


def _read_zip(path: Path, budget: int) -> Stored:
    with open_zip(path) as archive, zip_errors("it"):
        # Someone may have zipped the folder that Keras writes with zipped=False.
        weights = next(name for name in archive.namelist() if name.split("/")[-1] == _WEIGHTS)
        folder = weights.removesuffix(_WEIGHTS)
        if f"{folder}config.json" not in archive.namelist():
            raise FormatError(_WEIGHTS_ONLY)
        model, metadata = (
            limits.parse_json(
                _unpacked(archive, folder + name, limits.MAX_TEXT_BYTES).decode(), name
            )
            for name in ("config.json", "metadata.json")
        )
        packed = io.BytesIO(_unpacked(archive, weights, budget))
    content = _read_hdf5(packed, budget)
    return Stored(model, model.get("compile_config"), metadata["keras_version"], content, True)


def _unpacked(archive: zipfile.ZipFile, name: str, most: int) -> bytes:
    if name not in archive.namelist():
        raise FormatError(f"it has no {name}. Save or copy the file again.")
    size = archive.getinfo(name).file_size
    limits.check_limit(f"its {name}", size, most, "bytes")
    with archive.open(name) as entry:
        return entry.read(size + 1)


def _read_hdf5(source: BinaryIO, budget: int) -> Hdf5:
    h5py = extras.require("h5py", "keras")
    try:
        with h5py.File(source, "r") as file:
            return _content(h5py, file, budget)
    except LaminaError:
        raise
    except Exception as error:
        # h5py maps the library's errors onto most of Python's.
        raise FormatError(
            f"its HDF5 data is truncated or damaged ({error!s:.200}). Save or copy the file again."
        ) from None


def _content(h5py: Any, file: Any, budget: int) -> Hdf5:
    content = Hdf5()
    for key in ("model_config", "training_config", "keras_version", "backend"):
        if key in file.attrs:
            content.texts[key] = _text(file.attrs[key])
    groups, count = [("", file)], 0
    while groups:
        prefix, group = groups.pop()
        count += len(group)
        limits.check_limit("it", count, _MAX_OBJECTS, "groups and arrays")
        limits.check_limit("it", prefix.count("/"), limits.MAX_DEPTH, "levels of groups")
        for name in group:
            # Some releases joined paths by backslashes on Windows.
            path = prefix + name.replace("\\", "/")
            if not isinstance(group.get(name, getlink=True), h5py.HardLink):
                raise _outside(path, "a link")
            member = group[name]
            if isinstance(member, h5py.Group):
                groups.append((f"{path}/", member))
                content.names[path] = _weight_names(member.attrs)
            elif isinstance(member, h5py.Dataset):
                _check_dataset(h5py, member, path)
                budget -= member.nbytes
                if budget < 0:
                    raise FormatError(
                        f"its arrays take over {MAX_EXPANSION} times the size of the file, which "
                        "is the limit."
                    )
                if member.dtype.kind in "biufV" and not member.dtype.hasobject:
                    content.arrays[path] = _numbers(np.asarray(member[()]), path)
    return content


def _outside(path: str, kind: str) -> FormatError:
    return FormatError(
        f"its {path!r:.100} is {kind}, which can lead to other files and is never followed. Keras "
        "writes none: save the model again."
    )


def _check_dataset(h5py: Any, dataset: Any, path: str) -> None:
    creation = dataset.id.get_create_plist()
    if creation.get_layout() == h5py.h5d.VIRTUAL:
        raise _outside(path, "a virtual dataset")
    if creation.get_external_count():
        raise _outside(path, "in external storage")
    # For any other filter, the library would look for a plug-in to run.
    usual = h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32
    if any(creation.get_filter(i)[0] not in usual for i in range(creation.get_nfilters())):
        raise FormatError(f"its {path!r:.100} is compressed by another method than gzip.")
    if dataset.chunks and np.prod(dataset.chunks, dtype=float) > 4 * dataset.size + (1 << 20):
        raise FormatError(f"its {path!r:.100} is stored in chunks far larger than itself.")
    if dataset.size and not dataset.id.get_storage_size():
        raise FormatError(f"its {path!r:.100} was never written. Save the model again.")


def _numbers(array: np.ndarray, path: str) -> np.ndarray:
    """Keras stores bfloat16, the upper half of a float32, as opaque pairs of bytes."""
    if array.dtype.kind != "V":
        return array
    if array.itemsize != 2:
        raise FormatError(f"its {path!r:.100} holds no numbers.")
    return from_bfloat16(array.view("<u2"))


def _weight_names(attributes: Any) -> list[str]:
    """A long list is split over several attributes."""
    numbered = (f"weight_names{i}" for i in itertools.count())
    keys = ["weight_names"] if "weight_names" in attributes else numbered
    present = itertools.takewhile(attributes.__contains__, keys)
    return [_text(name) for key in present for name in attributes[key]]


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)
