"""What every kind of table gives, and what is known about one before it is opened."""

import difflib
import functools
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lamina.data.tables.cells import Cells
from lamina.data.tables.dates import DateOrder
from lamina.data.tables.spelling import Mark, name_key, tidy
from lamina.errors import DataError

BLOCK_CELLS = 1 << 18
DEFAULT_NAME = re.compile(r"column \d+")


@dataclass(frozen=True)
class Expected:
    """What the user or a model expects of a table, which decides what the table leaves open.

    Attributes:
        names: Columns that it should have. In a file, the header is the row that holds them.
        labels: The columns of labels, which new data may lack.
        categories: The `category_key` of every category that the model knows.
        marks: Each column's decimal mark in training, by `name_key`.
        orders: The same for the order of day and month.
        separator: As in `TableSchema`, like the next three.
        repeated: The names that several columns may share; `None` for any.
    """

    names: Sequence[str] = ()
    labels: Sequence[str] = ()
    categories: frozenset[str] = frozenset()
    marks: Mapping[str, Mark] = field(default_factory=dict)
    orders: Mapping[str, DateOrder] = field(default_factory=dict)
    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    unnamed: Sequence[str] = ()
    repeated: Sequence[str] | None = None


class Grid(ABC):
    """A table's cells, a block of rows at a time.

    Attributes:
        title: What messages call the table.
        names: The columns' names.
        index: The positions of the columns that name the rows, as R and pandas write them.
        repeats: For each column that had an earlier one's name, that one's position.
        vectors: For each column of vectors, by `name_key`, the columns that it became.
        saved_as: The fields of `TableSchema` that tell how the file was saved.
    """

    title: str
    names: list[str]
    index: Sequence[int] = ()
    repeats: Mapping[int, int] = {}
    vectors: Mapping[str, Sequence[str]] = {}
    saved_as: Mapping[str, Any] = {}

    @abstractmethod
    def blocks(self) -> Iterator[list[Cells]]:
        """The data rows, as the cells of each column."""

    def find(self, name: str) -> int | None:
        """The position of a column. Letter case counts only where it tells two apart."""
        found = self._positions.get(tidy(name)) or self._loose_positions.get(name_key(name), [])
        if len(found) > 1:
            raise DataError(f"{self.title} has {len(found)} columns named {name!r}. Rename one.")
        return found[0] if found else None

    def expand(self, names: Sequence[str]) -> tuple[str, ...]:
        """`names`, with a vector's elements in its place."""
        if not self.vectors:
            return tuple(names)
        return tuple(one for name in names for one in self.vectors.get(name_key(name), [name]))

    def locate(self, names: Sequence[str]) -> list[int]:
        """The positions of columns that must be there."""
        names = self.expand(names)
        positions = [self.find(name) for name in names]
        if absent := [name for name, at in zip(names, positions, strict=True) if at is None]:
            spare = [name for at, name in enumerate(self.names) if at not in positions]
            close = difflib.get_close_matches(absent[0], spare, n=1)
            close = [name for name in close if not DEFAULT_NAME.fullmatch(name)]
            raise DataError(
                f"{self.title} has no column {', '.join(map(repr, absent[:10]))}"
                f"{f' and {len(absent) - 10} more' if len(absent) > 10 else ''}. "
                + (f"Did you mean {close[0]!r}?" if close else f"It has: {self.listed_names}.")
                + self.advice(absent[0])
            )
        return [at for at in positions if at is not None]

    @property
    def listed_names(self) -> str:
        """The columns' names for a message: both ends, if they are many."""
        names = [name[:40] for name in self.names]
        return ", ".join(names if len(names) <= 20 else [*names[:10], "...", *names[-10:]])

    def advice(self, absent: str) -> str:
        """A sentence on why the table may seem to lack a column."""
        return ""

    @functools.cached_property
    def _positions(self) -> dict[str, list[int]]:
        return _grouped(self.names)

    @functools.cached_property
    def _loose_positions(self) -> dict[str, list[int]]:
        return _grouped([name_key(name) for name in self.names])


def _grouped(names: Sequence[str]) -> dict[str, list[int]]:
    positions: dict[str, list[int]] = {}
    for at, name in enumerate(names):
        positions.setdefault(name, []).append(at)
    return positions
