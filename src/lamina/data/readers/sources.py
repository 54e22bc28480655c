"""Choosing the reader for a path."""

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from lamina.data import recordings
from lamina.data.arrays import from_arrays
from lamina.data.conversion import is_array_file, is_frame, is_path
from lamina.data.examples import Examples
from lamina.data.readers import images
from lamina.data.readers.binary import read_arrays
from lamina.data.readers.listing import walk
from lamina.data.schema import are_numerals
from lamina.data.tables.reader import Names, as_names, table
from lamina.data.tables.sheet import Sheet
from lamina.errors import ConfigError, DataError, suggest


def read(data: Any, label: Names | None = None, **options: Any) -> Examples:
    """Read a table, a folder of images or series, or an IDX or NumPy file, whichever it is.

    `options` are those of `table`, `images` or `series`.
    """
    reader = reader_for(data)
    known = set(inspect.signature(reader).parameters)
    if "options" in known:
        known |= set(inspect.signature(Sheet).parameters)
    known -= {"data", "folder", "options"}
    if unknown := sorted(set(options) - known):
        raise ConfigError(
            f"The option {unknown[0]!r} does not apply to this data. {suggest(unknown[0], known)}"
        )
    return reader(data, label, **options)


def read_as_given(
    data: Any, label: Names | None, shape: Sequence[int | None], **options: Any
) -> Examples:
    """`read`, for a network that is already sized for the data and knows its own task.

    No column of a frame is left out as an ID, labels that are numbers stay those numbers, and
    images take the `shape` of the network's input.
    """
    if len(shape) == 3 and reader_for(data) is images.images:
        options["size"] = None if None in shape else shape[:2]
        options["mode"] = "grey" if shape[-1] == 1 else "rgb"
    if is_frame(data):
        options["columns"] = list(data.columns)
    examples = read(data, label, **options)
    schema = examples.schema
    if schema and schema.targets and schema.classes and are_numerals(schema.classes):
        return read(data, label, task="regression", **options)
    return examples


def reader_for(data: Any) -> Callable[..., Examples]:
    """The function that reads this kind of data."""
    if not is_path(data):
        return table
    path = Path(data).expanduser()
    if not path.exists():
        raise DataError(f"There is no {path}.")
    if not path.is_dir():
        return _array_file if is_array_file(path) else table
    suffixes = [file.suffix.lower() for file in walk(path)]
    image_files = sum(suffix in images.SUFFIXES for suffix in suffixes)
    tables = sum(suffix in recordings.SUFFIXES for suffix in suffixes)
    if not image_files and not tables:
        raise DataError(f"{path} holds neither images nor tables. Name an array file itself.")
    return images.images if image_files >= tables else recordings.series


def _array_file(data: Any, label: Names | None = None) -> Examples:
    return from_arrays(**vars(read_arrays(Path(data).expanduser(), *as_names(label)[:1])))
