"""Choosing the reader for a path."""

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from lamina.data.arrays import from_arrays
from lamina.data.conversion import is_array_file, is_frame, is_path
from lamina.data.examples import Examples
from lamina.data.readers import images, masks, series
from lamina.data.readers.binary import read_arrays
from lamina.data.readers.listing import walk
from lamina.data.schema import are_numerals
from lamina.data.tables.columns import Number
from lamina.data.tables.grids.arrow import is_parquet_table
from lamina.data.tables.loading import table
from lamina.data.tables.reader import TableSchema
from lamina.data.tables.roles import Names, as_names
from lamina.data.tables.sheet import Sheet
from lamina.errors import ConfigError, DataError, suggest


def read(data: Any, label: Names | None = None, **options: Any) -> Examples:
    """Read a table, a folder of images, masks or series, or an IDX or NumPy file.

    Args:
        data: A path or a frame. A folder of Parquet parts is one table.
        label: The column of labels, or their key in an `.npz` file.
        **options: Those of `table`, `images`, `masks` or `series`.

    Example:
        >>> np.savez("points.npz", x=np.zeros((4, 2)), y=[0, 1, 1, 0])
        >>> len(lm.data.read("points.npz"))
        4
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
    data: Any, label: Names | None, shape: Sequence[int | None], trained: bool, **options: Any
) -> Examples:
    """`read`, for a network that is already sized for the data and knows its own task.

    No column of a frame is left out as an ID, labels that are numbers stay those numbers, and
    images take the `shape` of the network's input. A filled number has its flag only if the input
    has room for it. A `trained` network's means are not known, so nothing is filled unless asked.
    """
    if trained and reader_for(data) in (table, series.series):
        options.setdefault("missing", Sheet.of(data).missing or "error")
    if len(shape) == 3 and reader_for(data) in (images.images, masks.masks):
        options["size"] = None if None in shape else shape[:2]
        options["mode"] = "grey" if shape[-1] == 1 else "rgb"
    if is_frame(data):
        options["columns"] = list(data.columns)
    examples = read(data, label, **options)
    schema = examples.schema
    if schema and schema.targets and schema.classes and are_numerals(schema.classes):
        examples = read(data, label, task="regression", **options)
    schema = examples.schema
    if isinstance(schema, TableSchema) and len(schema.features) not in shape:
        columns = tuple(
            one.with_fields(flag=False) if isinstance(one, Number) else one
            for one in schema.columns
        )
        return examples.encoded_by(schema.with_fields(columns=columns))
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
    if is_parquet_table(path):
        return table
    if masks.subfolders(path):
        return masks.masks
    suffixes = [file.suffix.lower() for file in walk(path) if not is_array_file(file)]
    image_files = sum(suffix in images.SUFFIXES for suffix in suffixes)
    tables = sum(suffix in series.SUFFIXES for suffix in suffixes)
    if not image_files and not tables and series.OTHER_SUFFIXES.isdisjoint(suffixes):
        raise DataError(f"{path} holds neither images nor tables. Name an array file itself.")
    return images.images if image_files >= max(1, tables) else series.series


def _array_file(data: Any, label: Names | None = None) -> Examples:
    return from_arrays(**vars(read_arrays(Path(data).expanduser(), *as_names(label)[:1])))
