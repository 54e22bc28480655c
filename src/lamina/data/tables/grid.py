"""Grids: a header and blocks of cells, whatever the table is kept in."""

import difflib
import functools
import glob
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from lamina.data.conversion import Array
from lamina.data.tables.cells import Cells
from lamina.data.tables.spelling import Notation, name_key, tidy
from lamina.errors import DataError
from lamina.extras import require

BLOCK_CELLS = 1 << 18


class Grid(ABC):
    """A table's cells, a block of rows at a time.

    Attributes:
        title: What messages call the table.
        names: The columns' names.
    """

    title: str
    names: list[str]

    @abstractmethod
    def blocks(self) -> Iterator[list[Cells]]:
        """The data rows, as the cells of each column."""

    def find(self, name: str) -> int | None:
        """The position of a column. Letter case counts only where it tells two apart."""
        found = self._positions.get(tidy(name)) or self._loose_positions.get(name_key(name), [])
        if len(found) > 1:
            raise DataError(f"{self.title} has {len(found)} columns named {name!r}. Rename one.")
        return found[0] if found else None

    def locate(self, names: Sequence[str]) -> list[int]:
        """The positions of columns that must be there."""
        positions = [self.find(name) for name in names]
        if absent := [name for name, at in zip(names, positions, strict=True) if at is None]:
            spare = [name for at, name in enumerate(self.names) if at not in positions]
            close = difflib.get_close_matches(absent[0], spare, n=1)
            raise DataError(
                f"{self.title} has no column {', '.join(map(repr, absent[:10]))}"
                f"{f' and {len(absent) - 10} more' if len(absent) > 10 else ''}. "
                + (f"Did you mean {close[0]!r}?" if close else f"It has: {self.listed_names}.")
                + (" If those are several, give --separator." if len(self.names) == 1 else "")
            )
        return [at for at in positions if at is not None]

    @property
    def listed_names(self) -> str:
        """The columns' names for a message: both ends, if they are many."""
        names = [name[:40] for name in self.names]
        return ", ".join(names if len(names) <= 20 else [*names[:10], "...", *names[-10:]])

    @functools.cached_property
    def _positions(self) -> dict[str, list[int]]:
        return _grouped(self.names)

    @functools.cached_property
    def _loose_positions(self) -> dict[str, list[int]]:
        return _grouped([name_key(name) for name in self.names])


class TypedGrid(Grid):
    """A table whose columns have types of their own, and whose places are row numbers."""

    _notation: Notation

    def _block(self, columns: Sequence[Any], start: int) -> list[Cells]:
        def place(row: int) -> str:
            return f"{self.title}, row {start + row + 1}"

        return [
            Cells(name, _numbers_or_text(column), ".", self._notation, place)
            for name, column in zip(self.names, columns, strict=True)
        ]


class FrameGrid(TypedGrid):
    """A pandas or polars frame."""

    def __init__(self, frame: Any, notation: Notation) -> None:
        self.title, self._notation = "The frame", notation
        self.names = [tidy(str(name)) for name in frame.columns]
        self.locate(self.names)
        self._frame = frame

    def blocks(self) -> Iterator[list[Cells]]:
        if len(self._frame):
            yield self._block([self._frame[name].to_numpy() for name in self._frame.columns], 0)


class ParquetGrid(TypedGrid):
    """A Parquet file."""

    QUERY = "FROM read_parquet(?, hive_partitioning = false)"

    def __init__(self, path: Path, notation: Notation) -> None:
        self.title, self._path, self._notation = str(path), path, notation
        described = [row for rows in query(f"DESCRIBE {self.QUERY}", path) for row in rows]
        self.names = [tidy(row[0]) for row in described]
        self._selected = ", ".join(
            f"#{at}" if kind in ("DOUBLE", "FLOAT", "BIGINT", "INTEGER") else f"#{at}::VARCHAR"
            for at, (_, kind, *_) in enumerate(described, 1)
        )

    def blocks(self) -> Iterator[list[Cells]]:
        start = 0
        sql = f"SELECT {self._selected} {self.QUERY}"
        for rows in query(sql, self._path, rows=1 + BLOCK_CELLS // len(self.names)):
            yield self._block(list(zip(*rows, strict=True)), start)
            start += len(rows)


def query(
    sql: str, path: Path, *values: Any, rows: int = 1000, megabytes: int | None = None
) -> Iterator[list[Any]]:
    """Stream the rows of a DuckDB query whose first parameter is a local file.

    `megabytes` limits DuckDB's memory.
    """
    duckdb = require("duckdb", "data")
    with closing(_database(os.getpid(), megabytes).cursor()) as cursor:
        try:
            cursor.execute(sql, [glob.escape(str(path.absolute())), *values])
            while block := cursor.fetchmany(rows):
                yield block
        except duckdb.Error as error:
            raise DataError(_explained(str(error), path)) from error


@functools.cache
def _database(process: int, megabytes: int | None) -> Any:
    """One connection per process: opening it is slow, and it does not survive a fork."""
    options = {"autoinstall_known_extensions": False, "threads": 1, "temp_directory": ""}
    limit = {"memory_limit": f"{megabytes}MB"} if megabytes else {}
    return require("duckdb", "data").connect(config=options | limit)


def _explained(message: str, path: Path) -> str:
    first = message.partition("\n")[0]
    if "not utf-8 encoded" not in message:
        return f"{path} cannot be read: {first}"
    line = first.rpartition(" ")[2]
    return f"{path}, line {line}: the text is not UTF-8. Save the file as 'CSV UTF-8'."


def _grouped(names: Sequence[str]) -> dict[str, list[int]]:
    positions: dict[str, list[int]] = {}
    for at, name in enumerate(names):
        positions.setdefault(name, []).append(at)
    return positions


def _numbers_or_text(column: Any) -> Array:
    if not isinstance(column, np.ndarray):
        numeric = all(isinstance(value, int | float) for value in column)
        column = np.array(column, None if numeric else object)
    if column.dtype.kind == "m":
        column = column / np.timedelta64(1, "D")
    if column.dtype.kind in "biuf":
        return np.asarray(column)
    return np.array([_text(value) for value in column], object)


def _text(value: Any) -> str:
    text = str(value)
    return "" if not isinstance(value, str) and text in ("None", "nan", "<NA>", "NaT") else text
