"""The zip that holds a model, read within limits."""

import io
import json
import math
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lamina.atomic import replacing
from lamina.errors import FormatError
from lamina.formats import limits
from lamina.formats.dl4j.arrays import next_layout, next_values
from lamina.formats.dl4j.java_io import DataInput
from lamina.formats.zips import open_zip, zip_errors

CONFIGURATION = "configuration.json"
COEFFICIENTS = "coefficients.bin"
UPDATER_STATE = "updaterState.bin"
NORMALIZER = "normalizer.bin"
NO_PARAMETERS = "noParams.marker"
# Java objects of early releases, which later ones would try to restore, and fail.
_OBSOLETE = ("updater.bin", "preprocessor.bin")
_STANDARD = (CONFIGURATION, COEFFICIENTS, UPDATER_STATE, NORMALIZER, NO_PARAMETERS, *_OBSOLETE)

MAX_NORMALIZER_BYTES = 4 << 20
# Trained weights hardly compress. Past the allowance, what compresses this well is a zip bomb.
_MAX_RATIO, _RATIO_ALLOWANCE = 100, 64 << 20
# A layer has about 60, and a list of millions would take seconds to refuse.
_MAX_VALUES = 100 * limits.MAX_LAYERS
_HEADER_BYTES = 1024


class Archive:
    """A model's entries by name. A configuration alone counts as an archive of that one entry."""

    def __init__(self, path: Path, entries: zipfile.ZipFile | None) -> None:
        self.path, self._zip, self._size = path, entries, path.stat().st_size
        self._entries = {} if entries is None else _model_entries(path, entries)

    @property
    def is_configuration_only(self) -> bool:
        """Whether the file is JSON, with no weights."""
        return self._zip is None

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def obsolete_entries(self) -> list[str]:
        """The entries that are neither read nor written back."""
        return [name for name in _OBSOLETE if name in self]

    def extra_entries(self) -> dict[str, bytes]:
        """What an application added to the zip."""
        names = [name for name in self._entries if name not in _STANDARD]
        size = sum(self._entries[name].file_size for name in names)
        limit = self._inflation_limit(*names)
        limits.check_limit(str(self.path), size, limit, "bytes in other entries than the model's")
        return {name: self.read(name) for name in names}

    def read(self, name: str, limit: float = math.inf) -> bytes:
        """An entry's content."""
        with self._stream(name, limit) as stream:
            return stream.read(stream.remaining, "its content")

    def configuration(self) -> dict[str, Any]:
        """The JSON object that describes a chain or a graph."""
        if self._zip is None:
            limits.check_limit(str(self.path), self._size, limits.MAX_TEXT_BYTES, "bytes")
            return _parse(self.path.read_bytes(), str(self.path))
        return _parse(self.read(CONFIGURATION, limits.MAX_TEXT_BYTES), self._place(CONFIGURATION))

    def params_rank(self) -> int | None:
        """The number of axes of the stored parameters, if there are any."""
        if COEFFICIENTS not in self or NO_PARAMETERS in self:
            return None
        with self._stream(COEFFICIENTS, self._inflation_limit(COEFFICIENTS)) as stream:
            return len(next_layout(stream).shape)

    def normalizer(self) -> AbstractContextManager[DataInput]:
        """The stream of the normalizer's entry."""
        return self._stream(NORMALIZER, MAX_NORMALIZER_BYTES)

    def coefficients(self, count: int) -> NDArray[Any]:
        """The parameters, of which the configuration implies `count`."""
        if not count and (COEFFICIENTS not in self or NO_PARAMETERS in self):
            return np.empty(0, np.float32)
        if COEFFICIENTS not in self:
            raise FormatError(
                f"{self.path} is a DL4J model without {COEFFICIENTS}, so it has no weights. To "
                f"start from random ones, load its {CONFIGURATION} alone."
            )
        found, values = self.vector(COEFFICIENTS, count, self._inflation_limit(COEFFICIENTS))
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
            layout = next_layout(stream)
            if layout.size != count:
                return layout.size, None
            limits.check_limit(stream.place, stream.remaining, 8 * count + _HEADER_BYTES, "bytes")
            values = next_values(stream, layout)
            stream.read(stream.remaining, "its end")  # The zip's checksum is compared there.
        if values.dtype.kind != "f":
            raise FormatError(f"{stream.place} holds {values.dtype} values, not real numbers.")
        return count, values.reshape(-1)

    def _inflation_limit(self, *names: str) -> int:
        packed = min(sum(self._entries[name].compress_size for name in names), self._size)
        return max(_RATIO_ALLOWANCE, _MAX_RATIO * packed)

    def _place(self, name: str) -> str:
        return f"{name} in {self.path}"

    @contextmanager
    def _stream(self, name: str, limit: float) -> Iterator[DataInput]:
        entry, place = self._entries[name], self._place(name)
        assert self._zip is not None
        if entry.file_size > limit:
            raise FormatError(
                f"{place} would unpack to {entry.file_size:,} bytes, and the limit is {limit:,}."
            )
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise FormatError(f"{place} is compressed in a way that DL4J does not use.")
        with zip_errors(place), self._zip.open(entry) as file:
            yield DataInput(file, entry.file_size, place)


@contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    """The archive at `path`, which is a zip or JSON."""
    with path.open("rb") as file:
        is_zip = file.read(2) == b"PK"
    with open_zip(path) if is_zip else nullcontext() as entries:
        yield Archive(path, entries)


def _model_entries(path: Path, entries: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """The files beside the configuration, which is in a folder if the model was zipped again."""
    found = [name for name in entries.namelist() if name.rpartition("/")[2] == CONFIGURATION]
    if CONFIGURATION not in found and len(found) != 1:
        raise FormatError(
            f"{path} is a zip, but not one DL4J model: it has a {CONFIGURATION} in {len(found)} "
            "folders. Zip each folder by itself."
        )
    folder = min(found, key=len).removesuffix(CONFIGURATION)
    return {
        entry.filename.removeprefix(folder): entry
        for entry in entries.infolist()
        if entry.filename.startswith(folder) and not entry.filename.endswith("/")
    }


def _parse(data: bytes, place: str) -> dict[str, Any]:
    limits.check_limit(place, data.count(b","), _MAX_VALUES, "values")
    # Java wrote it in the platform's encoding, which can only garble the names of layers.
    document = limits.parse_json(data.decode(json.detect_encoding(data), "replace"), place)
    layers = isinstance(document, dict) and (document.get("confs") or document.get("vertices"))
    if not isinstance(layers, list | dict):
        raise FormatError(f"{place} is JSON, but not a DL4J network: it has no confs or vertices.")
    limits.check_limit(place, len(layers), limits.MAX_LAYERS, "layers")
    return dict(document)


def write_archive(path: Path, entries: Mapping[str, bytes]) -> None:
    """Write the zip, replacing any file at `path` only once the new one is complete."""
    # In memory first: to a pipe or an open descriptor, `zipfile` could not go back to add sizes.
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in entries.items():
            archive.writestr(name, data, zipfile.ZIP_DEFLATED, compresslevel=1)
    with replacing(path) as file:
        file.write(content.getbuffer())
