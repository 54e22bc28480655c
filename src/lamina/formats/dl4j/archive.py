"""The zip that holds a model, read within limits, and the files that are mistaken for one."""

import io
import json
import math
import os
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lamina.atomic import replacing
from lamina.errors import FormatError, LaminaError
from lamina.formats import limits
from lamina.formats.dl4j.arrays import take_layout, take_values
from lamina.formats.dl4j.streams import JAVA_SERIALISED, Stream

CONFIGURATION = "configuration.json"
COEFFICIENTS = "coefficients.bin"
UPDATER_STATE = "updaterState.bin"
NORMALIZER = "normalizer.bin"
NO_PARAMETERS = "noParams.marker"

# Trained weights hardly compress. Past the allowance, what packs this well is a bomb.
_MAX_RATIO, _RATIO_ALLOWANCE = 100, 64 << 20
_MAX_DIRECTORY_BYTES = 1 << 20
_MAX_NORMALIZER_BYTES = 4 << 20
# A layer has about 60, and a list of millions would take seconds to refuse.
_MAX_VALUES = 100 * limits.MAX_LAYERS
_HEADER_BYTES = 1024
# The months of those releases.
_BETA7, _M1 = (2020, 5), (2021, 6)

_ZIP_FAULTS = (
    *(zipfile.BadZipFile, zlib.error, struct.error),
    *(EOFError, OSError, OverflowError, RuntimeError, ValueError),
)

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
    rb"---\s+(backprop|cacheMode)": "a DL4J configuration in YAML. In Java, write it with toJson()",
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
        self.path, self._zip, self._size = path, entries, path.stat().st_size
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
            limits.check_limit(str(self.path), self._size, limits.MAX_TEXT_BYTES, "bytes")
            return _parse(self.path.read_bytes(), str(self.path))
        with self._stream(CONFIGURATION, limits.MAX_TEXT_BYTES) as stream:
            return _parse(stream.take(stream.left, "the JSON"), stream.place)

    def release(self) -> str | None:
        """For a model of 1.0.0-beta7 or later: "beta7", "M2" for that or later, or None if unsure.

        From M2 on the parameters have one axis. A model without any counts as the newest.
        """
        if COEFFICIENTS not in self or NO_PARAMETERS in self:
            return "M2"
        with self._stream(COEFFICIENTS, self._inflation_limit()) as stream:
            if len(take_layout(stream).shape) == 1:
                return "M2"
        return "beta7" if _BETA7 <= self._entries[COEFFICIENTS].date_time < _M1 else None

    def normalizer(self) -> AbstractContextManager[Stream]:
        """The stream of the normalizer's entry."""
        return self._stream(NORMALIZER, _MAX_NORMALIZER_BYTES)

    def coefficients(self, count: int) -> NDArray[Any]:
        """The parameters, of which the configuration implies `count`."""
        if not count and (COEFFICIENTS not in self or NO_PARAMETERS in self):
            return np.empty(0, np.float32)
        if COEFFICIENTS not in self:
            raise FormatError(
                f"{self.path} is a DL4J model without {COEFFICIENTS}, so it has no weights. To "
                f"start from random ones, load its {CONFIGURATION} alone."
            )
        found, values = self.vector(COEFFICIENTS, count, self._inflation_limit())
        if values is None:
            raise FormatError(
                f"{self._place(COEFFICIENTS)} holds {found:,} parameters, but this DL4J model's "
                f"configuration needs {count:,}. The two do not belong together."
            )
        return values

    def vector(
        self, name: str, count: int, limit: float = math.inf
    ) -> tuple[int, NDArray[Any] | None]:
        """How many real numbers an entry holds and, only if that is `count`, those numbers."""
        with self._stream(name, limit) as stream:
            layout = take_layout(stream)
            if layout.size != count:
                return layout.size, None
            limits.check_limit(stream.place, stream.left, 8 * count + _HEADER_BYTES, "bytes")
            values = take_values(stream, layout)
            stream.take(stream.left, "its end")  # The zip's checksum is compared there.
        if values.dtype.kind != "f":
            raise FormatError(f"{stream.place} holds {values.dtype} values, not real numbers.")
        return count, values.reshape(-1)

    def _inflation_limit(self) -> int:
        packed = min(self._entries[COEFFICIENTS].compress_size, self._size)
        return max(_RATIO_ALLOWANCE, _MAX_RATIO * packed)

    def _place(self, name: str) -> str:
        return f"{name} in {self.path}"

    @contextmanager
    def _stream(self, name: str, limit: float) -> Iterator[Stream]:
        entry, place = self._entries[name], self._place(name)
        assert self._zip is not None
        if entry.file_size > limit:
            raise FormatError(
                f"{place} would unpack to {entry.file_size:,} bytes, and the limit is {limit:,}."
            )
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise FormatError(f"{place} is packed in a way that DL4J does not use.")
        with _zip_faults(place), self._zip.open(entry) as file:
            yield Stream(file, entry.file_size, place)


class _ZipSource(io.FileIO):
    """`zipfile` parses the whole directory, however long, in one piece. This refuses a vast one."""

    listing = True

    def read(self, size: int | None = -1, /) -> bytes:
        if self.listing:
            limits.check_limit(str(self.name), size or 0, _MAX_DIRECTORY_BYTES, "bytes of index")
        # `FileIO` would set aside all that is asked for, even past the end.
        return super().read(min(size or 0, os.fstat(self.fileno()).st_size))


@contextmanager
def opened(path: Path) -> Iterator[Archive]:
    """The archive at `path`, or an error that says what the file is instead."""
    with path.open("rb") as file:
        start = file.read(256)
    if _decoded(start).lstrip().startswith("{"):
        yield Archive(path, None)
    elif start.startswith(b"PK"):
        with _ZipSource(path) as source:
            with _zip_faults(str(path)):
                entries = zipfile.ZipFile(source)
            source.listing = False
            yield Archive(path, entries)
    else:
        kinds = (kind for mark, kind in _BY_START.items() if re.match(mark, start, re.DOTALL))
        unknown = f"not a model that Lamina knows. It starts with {start[:12]!r}"
        raise FormatError(f"{path} is {next(kinds, unknown)}.")


@contextmanager
def _zip_faults(place: str) -> Iterator[None]:
    try:
        yield
    except LaminaError:
        raise
    except _ZIP_FAULTS as error:
        raise FormatError(
            f"{place} cannot be unpacked: the zip is truncated or damaged ({error!s:.200}). "
            "Save or copy the file again."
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


def _decoded(data: bytes) -> str:
    # Java wrote it in the platform's encoding, which can only spoil the names of layers.
    return data.decode(json.detect_encoding(data), "replace")


def _parse(data: bytes, place: str) -> dict[str, Any]:
    limits.check_limit(place, data.count(b","), _MAX_VALUES, "values")
    document = limits.parse_json(_decoded(data), place)
    if isinstance(document, dict) and "class_name" in document:
        raise FormatError(f"{place} describes {_KERAS}.")
    layers = isinstance(document, dict) and (document.get("confs") or document.get("vertices"))
    if not isinstance(layers, list | dict):
        raise FormatError(f"{place} is JSON, but no DL4J network: it has no confs or vertices.")
    limits.check_limit(place, len(layers), limits.MAX_LAYERS, "layers")
    return dict(document)


def write_archive(path: Path, entries: Mapping[str, bytes]) -> None:
    """Write the zip, replacing any file at `path` only once the new one is whole."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, data in entries.items():
            archive.writestr(name, data, zipfile.ZIP_DEFLATED, compresslevel=1)
