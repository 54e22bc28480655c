"""Frames and Parquet files. Both go through Arrow, so that they agree in every type."""

import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lamina.data.tables.cells import Cells, DeclaredType
from lamina.data.tables.grids import vectors
from lamina.data.tables.grids.grid import BLOCK_CELLS, Expected, Grid
from lamina.data.tables.notation import Notation
from lamina.data.tables.sheet import Sheet
from lamina.data.tables.spelling import name_key, tidy
from lamina.errors import DataError
from lamina.extras import require

# As Spark, Dask, Arrow, DuckDB, polars, Ray and the Hugging Face hub name the parts of one table.
PART_NAME = re.compile(r"part[-._]?\d.*|data_\d+|0{7}\d|.*[0-9a-f]{32}.*|.*-\d{5}-of-\d{5}.*")
PARQUET_SUFFIXES = (".parquet", ".pq")


class ArrowGrid(Grid):
    """A table whose columns have types of their own, and whose places are row numbers."""

    def __init__(
        self, title: str, names: Sequence[Any], options: Sheet, expected: Expected
    ) -> None:
        self.title = title
        self._sources = [tidy(str(name)) or f"column {at}" for at, name in enumerate(names, 1)]
        trained = vectors.trained_lengths(expected)
        self._lengths = [
            trained[key] if key in trained else vectors.common_length(self._lists(at))
            for at, key in enumerate(map(name_key, self._sources))
        ]
        self.names, self.vectors = [], {}
        for name, length in zip(self._sources, self._lengths, strict=True):
            if length:
                self.vectors[name_key(name)] = vectors.element_names(name, length)
            self.names += self.vectors[name_key(name)] if length else [name]
        self.locate(self.names)
        self._notation = Notation(
            options.decimal, options.dates, expected.marks, expected.orders, self._texts
        )
        self._block_rows = 1000 + BLOCK_CELLS // max(1, len(self.names))

    @abstractmethod
    def _arrays(self) -> Iterator[list[Any]]:
        """Blocks of rows, as an Arrow array for each column."""

    @abstractmethod
    def _lists(self, at: int) -> Iterator[Any]:
        """One column's arrays, if they hold lists of numbers."""

    def blocks(self) -> Iterator[list[Cells]]:
        start = 0
        for arrays in self._arrays():
            if arrays and len(arrays[0]):
                place = partial(self._place, start)
                columns = [
                    (values, declared)
                    for at, declared in enumerate(_declared_types(arrays))
                    for values in self._split(at, arrays[at], start)
                ]
                yield [
                    Cells(name, values, self._notation, place, declared)
                    for name, (values, declared) in zip(self.names, columns, strict=True)
                ]
                start += len(arrays[0])

    def _split(self, at: int, array: Any, start: int) -> list[Sequence[str] | np.ndarray]:
        """The values of a column, or of each element of a vector."""
        if not (length := self._lengths[at]):
            return [_values(array)]
        wrong = ~np.isin(vectors.lengths(array), (0, length if vectors.is_list(array.type) else 0))
        if wrong.any():
            raise DataError(
                f"{self._place(start, int(wrong.argmax()))}, column {self._sources[at]!r}: "
                f"expected a list of {length} numbers, as in training."
            )
        return list(vectors.elements(array, length))

    def _place(self, start: int, row: int) -> str:
        return f"{self.title}, row {start + row + 1}"

    def _texts(self) -> Iterator[tuple[str, Sequence[str]]]:
        for arrays in self._arrays():
            for name, array in zip(self._sources, arrays, strict=True):
                if _is_text(array.type):
                    yield name, list(_values(array))


class FrameGrid(ArrowGrid):
    """A pandas or polars frame."""

    def __init__(self, frame: Any, options: Sheet, expected: Expected) -> None:
        self._columns = [
            _to_arrow(frame.iloc[:, at] if hasattr(frame, "iloc") else frame[name])
            for at, name in enumerate(frame.columns)
        ]
        super().__init__("The frame", list(frame.columns), options, expected)

    def _lists(self, at: int) -> Iterator[Any]:
        if vectors.is_list(self._columns[at].type):
            yield self._columns[at]

    def _arrays(self) -> Iterator[list[Any]]:
        for start in range(0, len(self._columns[0]) if self._columns else 0, self._block_rows):
            yield [column.slice(start, self._block_rows) for column in self._columns]


class ParquetGrid(ArrowGrid):
    """A Parquet file, or a folder of parts, where a subfolder `name=value` adds a column."""

    def __init__(self, path: Path, options: Sheet, expected: Expected) -> None:
        arrow, parquet = require("pyarrow", "data"), require("pyarrow.parquet", "data")
        self._path, self._files = path, parquet_parts(path) if path.is_dir() else [path]
        schemas = []
        for file in self._files:
            with self._opened(file) as opened:
                schemas.append(parquet.read_schema(opened))
            if set(schemas[-1].names) != set(schemas[0].names):
                raise DataError(
                    f"{file} has other columns than {self._files[0]}, so they are not parts of one "
                    "table."
                )
        self._stored: list[str] = schemas[0].names
        partition = self._partition(self._files[0])
        self._partitions = [name for name in partition if name not in self._stored]
        self._arrow, self._parquet, self._types = arrow, parquet, schemas[0].types
        super().__init__(str(path), self._stored + self._partitions, options, expected)
        pandas = schemas[0].pandas_metadata or {}
        self._pandas_types = {one.get("field_name"): one for one in pandas.get("columns", ())}
        index = pandas.get("index_columns", ())
        index = [
            source
            for source, name in zip(self._sources, self._stored, strict=False)
            if name in index or re.fullmatch(r"__index_level_\d+__|__null_dask_index__", name)
        ]
        self.index = self.locate(index)

    def _lists(self, at: int) -> Iterator[Any]:
        if at < len(self._types) and vectors.is_list(self._types[at]):
            for file in self._files:
                with self._opened(file) as opened:
                    table = self._parquet.ParquetFile(opened)
                    for batch in table.iter_batches(1000, columns=[self._stored[at]]):
                        yield batch[0]

    def _arrays(self) -> Iterator[list[Any]]:
        for file in self._files:
            partition = self._partition(file)
            with self._opened(file) as opened:
                for batch in self._parquet.ParquetFile(opened).iter_batches(self._block_rows):
                    yield [self._as_in_pandas(name, batch[name]) for name in self._stored] + [
                        self._arrow.array([partition.get(name, "")] * len(batch), "binary")
                        for name in self._partitions
                    ]

    def _as_in_pandas(self, name: str, array: Any) -> Any:
        """A column in the type that pandas says it had, where Parquet has no such type."""
        noted = self._pandas_types.get(name, {})
        if noted.get("pandas_type") == "categorical":
            return array.dictionary_encode()
        if str(noted.get("numpy_type")).startswith("period["):
            ordinals = getattr(array, "storage", array).fill_null(np.iinfo(np.int64).min)
            pandas = require("pandas", "data")
            dtype = pandas.api.types.pandas_dtype(noted["numpy_type"])
            return _to_arrow(pandas.Series(pandas.arrays.PeriodArray(ordinals.to_numpy(), dtype)))
        return array

    def _partition(self, file: Path) -> dict[str, str]:
        from urllib.parse import unquote

        folders = file.relative_to(self._path).parts[:-1]
        pairs = (unquote(folder).split("=", 1) for folder in folders if "=" in folder)
        return {name: value.replace("__HIVE_DEFAULT_PARTITION__", "") for name, value in pairs}

    @contextmanager
    def _opened(self, file: Path) -> Iterator[Any]:
        with file.open("rb") as opened:
            try:
                yield opened
            except (require("pyarrow", "data").ArrowException, OSError) as error:
                raise DataError(f"{file} cannot be read as Parquet: {error}") from error


def parquet_parts(folder: Path) -> list[Path]:
    """The Parquet files under a folder, without those that their writers hide."""
    return [
        file
        for file in sorted(folder.rglob("*"))
        if file.suffix.lower() in PARQUET_SUFFIXES
        and file.is_file()
        and not any(part.startswith((".", "_")) for part in file.relative_to(folder).parts)
    ]


def is_parquet_table(folder: Path) -> bool:
    """Whether a folder holds the parts of one table, rather than a table for each series."""
    files = [file.relative_to(folder) for file in parquet_parts(folder)]
    if not files or any("=" not in name for file in files for name in file.parts[:-1]):
        return False
    return (
        folder.suffix.lower() in PARQUET_SUFFIXES
        or any((folder / marker).exists() for marker in ("_SUCCESS", "_metadata"))
        or all(len(file.parts) > 1 or PART_NAME.fullmatch(file.stem) for file in files)
    )


def _to_arrow(series: Any) -> Any:
    arrow = require("pyarrow", "data")
    if hasattr(series, "to_arrow"):
        if str(series.dtype).endswith("Int128"):  # Arrow has no such type.
            series = series.cast(float)
        is_objects = str(series.dtype) == "Object"
        return _as_text(series.to_list()) if is_objects else series.to_arrow()
    try:
        array = arrow.array(series, from_pandas=True)
        if not isinstance(getattr(array.type, "value_type", array.type), arrow.BaseExtensionType):
            return array
    except (arrow.ArrowException, OverflowError, TypeError):
        pass
    # Mixed objects, periods and intervals are known by how they print.
    array = _as_text([None if gap else one for one, gap in zip(series, series.isna(), strict=True)])
    return array.dictionary_encode() if series.dtype.name == "category" else array


def _as_text(values: Sequence[Any]) -> Any:
    texts = [None if value is None else str(value) for value in values]
    return require("pyarrow", "data").array(texts, "string")


def _is_text(kind: Any) -> bool:
    return "string" in str(kind).partition("<")[0]


def _declared_types(arrays: Sequence[Any]) -> list[DeclaredType | None]:
    """Text says something about a column only if other columns are numbers."""
    types = require("pyarrow", "data").types
    typed = any(types.is_floating(one.type) or types.is_integer(one.type) for one in arrays)
    return [
        "category"
        if types.is_dictionary(one.type)
        else "text"
        if typed and _is_text(one.type)
        else None
        for one in arrays
    ]


def _values(array: Any) -> Sequence[str] | np.ndarray:
    """An array's numbers, or else its cells as text that loses nothing."""
    arrow = require("pyarrow", "data")
    types, kind = arrow.types, array.type
    if isinstance(array, arrow.ChunkedArray):
        array = array.combine_chunks()
    if types.is_dictionary(kind):
        categories = array.dictionary
        categories = categories.cast("large_string") if _is_text(kind.value_type) else categories
        return _values(categories.take(array.indices))
    if types.is_floating(kind) or (types.is_integer(kind) and not array.null_count):
        return np.asarray(array.to_numpy(zero_copy_only=False))
    if types.is_duration(kind):
        return np.asarray(array.to_numpy(zero_copy_only=False) / np.timedelta64(1, "D"))
    if types.is_decimal(kind):
        return np.array([np.nan if one is None else float(one) for one in array.to_pylist()])
    if types.is_temporal(kind) and not types.is_interval(kind):
        array = array.cast("string")
    return [_cell_text(cell) for cell in array.to_pylist()]


def _cell_text(cell: Any) -> str:
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return "" if cell is None else str(cell)
