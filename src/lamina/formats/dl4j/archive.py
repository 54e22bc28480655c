"""The zip that holds a model, read within limits, and the files that are mistaken for one."""

import json
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lamina.atomic import replacing
from lamina.errors import FormatError
from lamina.formats.dl4j.arrays import take_array
from lamina.formats.dl4j.streams import JAVA_SERIALISED, Stream

CONFIGURATION = "configuration.json"
COEFFICIENTS = "coefficients.bin"
UPDATER_STATE = "updaterState.bin"
NORMALIZER = "normalizer.bin"
NO_PARAMETERS = "noParams.marker"

# ResNet-50's configuration takes 0.3 MB, nests 10 deep and has 175 vertices.
MAX_TEXT_BYTES = 16 << 20
MAX_DEPTH = 40
MAX_LAYERS = 5000
MAX_PARAMETERS = 1 << 30
# Trained weights hardly compress. Past the allowance, what packs this well is a bomb.
_MAX_RATIO, _RATIO_ALLOWANCE = 100, 64 << 20
_HEADER_BYTES = 1024

_KERAS = "a Keras model. Convert it with DL4J's KerasModelImport and save it with ModelSerializer"
_WORDS = "a set of word vectors, not a network. Read it with a library such as gensim"
_BY_START = {
    rb"\Z": "empty. Save or copy it again",
    rb"\x89HDF": f"an HDF5 file, probably {_KERAS}",
    rb"\d+ \d+ ?\r?\n|\S+( -?\d+\.\d+([eE]-?\d+)?){2}": _WORDS,
    rb"\x1f\x8b": "a gzip file, as word vectors often are. If it holds a model, unpack it first",
    re.escape(JAVA_SERIALISED): "a Java-serialised object, which Lamina never interprets. In Java, "
    "save the model with ModelSerializer",
    rb"\x00.(MIXED_DATA_TYPES|LONG_SHAPE|JAVACPP|HEAP|DIRECT)": "an ND4J array, not a model. Read "
    "it with lm.dl4j.read_array",
    rb"version https://git-lfs": "a Git LFS pointer. Fetch the real file with `git lfs pull`",
}
_BY_ENTRY = {
    "syn0.txt": _WORDS,
    "model.weights.h5": _KERAS,
    "data.pkl": "a PyTorch checkpoint, which Lamina does not read",
}


class Archive:
    """A model's entries by name. A bare configuration counts as an archive of that one entry."""

    def __init__(self, path: Path, entries: zipfile.ZipFile | None) -> None:
        self.path, self._zip = path, entries
        self._entries = {} if entries is None else _model_entries(path, entries)

    @property
    def is_bare(self) -> bool:
        """Whether the file is a configuration alone."""
        return self._zip is None

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def java_serialised(self) -> list[str]:
        """The entries that hold Java objects, which are never interpreted."""
        old = ("updater.bin", "preprocessor.bin")
        return [name for name in self._entries if name in old or name.startswith("objects/")]

    def configuration(self) -> dict[str, Any]:
        """The JSON object that describes a chain or a graph."""
        if self._zip is None:
            with self.path.open("rb") as file:
                return _parse(file.read(MAX_TEXT_BYTES + 1), str(self.path))
        return _parse(self.read(CONFIGURATION), self.place(CONFIGURATION))

    def place(self, name: str) -> str:
        """How messages refer to an entry."""
        return f"{name} in {self.path}"

    def read(self, name: str, limit: int = MAX_TEXT_BYTES) -> bytes:
        """An entry's bytes, if it has at most `limit` of them."""
        entry = self._entries[name]
        assert self._zip is not None
        if entry.file_size > limit:
            raise FormatError(
                f"{self.place(name)} takes {entry.file_size:,} bytes, and the limit is {limit:,}."
            )
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise FormatError(f"{self.place(name)} is packed in a way that DL4J does not use.")
        with _zip_faults(self.place(name)), self._zip.open(entry) as file:
            return file.read(entry.file_size + 1)

    def coefficients(self, count: int) -> NDArray[Any]:
        """The parameters, of which the configuration implies `count`."""
        if COEFFICIENTS not in self or (NO_PARAMETERS in self and not count):
            if not count:
                return np.empty(0, np.float32)
            raise FormatError(
                f"{self.path} is a DL4J model without {COEFFICIENTS}, so it has no weights. To "
                f"start from random ones, load its {CONFIGURATION} alone."
            )
        entry = self._entries[COEFFICIENTS]
        if entry.file_size > max(_RATIO_ALLOWANCE, _MAX_RATIO * entry.compress_size):
            raise FormatError(
                f"{self.place(COEFFICIENTS)} would unpack from {entry.compress_size:,} to "
                f"{entry.file_size:,} bytes. The limit is {_MAX_RATIO} times."
            )
        values = self.vector(COEFFICIENTS, count)
        if values.size != count:
            raise FormatError(
                f"{self.place(COEFFICIENTS)} holds {values.size:,} parameters, but this DL4J "
                f"model's configuration needs {count:,}. The two do not belong together."
            )
        return values

    def vector(self, name: str, count: int) -> NDArray[Any]:
        """The real numbers in an entry that should hold `count`, and holds not vastly more."""
        limit = max(_RATIO_ALLOWANCE, 8 * count + _HEADER_BYTES)
        values = take_array(Stream(self.read(name, limit), self.place(name)))
        if values.dtype.kind != "f":
            raise FormatError(f"{self.place(name)} holds {values.dtype} values, not real numbers.")
        return values.reshape(-1)


@contextmanager
def opened(path: Path) -> Iterator[Archive]:
    """The archive at `path`, or an error that says what the file is instead."""
    with path.open("rb") as file:
        start = file.read(256)
    if re.match(rb"(\xef\xbb\xbf)?\s*\{", start):
        yield Archive(path, None)
    elif start.startswith(b"PK"):
        with _zip_faults(str(path)):
            entries = zipfile.ZipFile(path)
        with entries:
            yield Archive(path, entries)
    else:
        kinds = (kind for mark, kind in _BY_START.items() if re.match(mark, start, re.DOTALL))
        unknown = f"not a model that Lamina knows. It starts with {start[:12]!r}"
        raise FormatError(f"{path} is {next(kinds, unknown)}.")


@contextmanager
def _zip_faults(place: str) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise FormatError(
            f"{place} cannot be unpacked: the zip is truncated or damaged ({error}). Save or copy "
            "the file again."
        ) from None


def _model_entries(path: Path, entries: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """The entries beside the configuration, which is in a folder if the model was zipped anew."""
    names = entries.namelist()
    found = [name for name in names if name.rpartition("/")[2] == CONFIGURATION]
    if CONFIGURATION in found or len(found) == 1:
        folder = min(found, key=len).removesuffix(CONFIGURATION)
        inside = (entry for entry in entries.infolist() if entry.filename.startswith(folder))
        return {entry.filename.removeprefix(folder): entry for entry in inside}
    for name in names:
        if kind := _BY_ENTRY.get(name.rpartition("/")[2]):
            raise FormatError(f"{path} is {kind}.")
    listed = ", ".join(repr(name[:60]) for name in names[:5]) or "nothing"
    raise FormatError(
        f"{path} is a zip, but not one DL4J model: it has no single {CONFIGURATION}. It holds "
        f"{listed}{' and more' if len(names) > 5 else ''}."
    )


def _parse(text: bytes, place: str) -> dict[str, Any]:
    if len(text) > MAX_TEXT_BYTES:
        raise FormatError(f"{place} is larger than the limit of {MAX_TEXT_BYTES:,} bytes.")
    # A real configuration has a container per 100 bytes; parsing millions would take seconds.
    if text.count(b"{") + text.count(b"[") > 100 * MAX_LAYERS:
        raise FormatError(f"{place} has more parts than the limit of {MAX_LAYERS:,} layers allows.")
    try:
        # Java wrote it in the platform's encoding, which can only spoil the names of layers.
        document = json.loads(text.decode("utf-8-sig", "replace"))
    except RecursionError:
        raise _too_deep(place) from None
    except ValueError as error:
        raise FormatError(f"{place} is not valid JSON: {error}.") from None
    _check_depth(document, place)
    if isinstance(document, dict) and "class_name" in document:
        raise FormatError(f"{place} describes {_KERAS}.")
    layers = isinstance(document, dict) and (document.get("confs") or document.get("vertices"))
    if not isinstance(layers, list | dict):
        raise FormatError(f"{place} is JSON, but no DL4J network: it has no confs or vertices.")
    if len(layers) > MAX_LAYERS:
        raise FormatError(f"{place} has {len(layers):,} layers, and the limit is {MAX_LAYERS:,}.")
    return dict(document)


def _check_depth(document: Any, place: str) -> None:
    level = [[document]]
    for _ in range(MAX_DEPTH):
        children = (node.values() if isinstance(node, dict) else node for node in level)
        level = [child for nodes in children for child in nodes if isinstance(child, dict | list)]
    if level:
        raise _too_deep(place)


def _too_deep(place: str) -> FormatError:
    return FormatError(f"{place} nests deeper than the limit of {MAX_DEPTH} levels.")


def write_archive(path: Path, entries: Mapping[str, bytes]) -> None:
    """Write the zip, replacing any file at `path` only once the new one is whole."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, data in entries.items():
            archive.writestr(name, data, zipfile.ZIP_DEFLATED, compresslevel=1)
