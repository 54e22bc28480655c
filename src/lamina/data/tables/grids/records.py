"""Records: a dict of one row's cells by column, or a list of such dicts."""

import datetime
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np

from lamina.data.tables.cells import Cells
from lamina.data.tables.grids.grid import Expected, Grid
from lamina.data.tables.grids.vectors import element_names
from lamina.data.tables.notation import Notation
from lamina.data.tables.sheet import Sheet
from lamina.data.tables.spelling import name_key, tidy
from lamina.errors import DataError

# How Python, NumPy and pandas print a missing value.
_BLANKS = dict.fromkeys(("None", "nan", "NaT", "<NA>"), "")


def is_records(x: Any) -> bool:
    """Whether `x` is a record or a list of them. A dict of arrays is a graph's inputs instead."""
    if isinstance(x, list | tuple):
        return bool(x) and isinstance(x[0], Mapping)
    return isinstance(x, Mapping) and any(map(_is_cell, x.values()))


def _is_cell(value: Any) -> bool:
    return value is None or isinstance(value, datetime.date) or np.isscalar(value)


class RecordGrid(Grid):
    """The columns are the keys of all the records. One that lacks a key has a blank cell there."""

    def __init__(self, records: Any, options: Sheet, expected: Expected) -> None:
        self.title = "The record" if isinstance(records, Mapping) else "The list of records"
        records = [records] if isinstance(records, Mapping) else records
        self.rows = [self._flat(record, row) for row, record in enumerate(records)]
        self.names = list(dict.fromkeys(name for row in self.rows for name in row))
        self._marks = expected.marks
        self.notation = Notation(
            options.decimal, options.dates, expected.marks, expected.orders, self._texts
        )

    def blocks(self) -> Iterator[list[Cells]]:
        yield [Cells(name, self._values(name), self.notation, self._place) for name in self.names]

    def _place(self, row: int) -> str:
        return f"Record {row + 1}"

    def _flat(self, record: Any, row: int) -> dict[str, Any]:
        """The cells by name, with a column for each element of a list."""
        if not isinstance(record, Mapping):
            raise DataError(f"{self._place(row)}: expected a dict by column, got {record!r:.60}.")
        cells: dict[str, Any] = {}
        for key, value in record.items():
            name = tidy(str(key))
            if isinstance(value, list | tuple | np.ndarray) and np.iterable(value):
                cells.update(zip(element_names(name, len(value)), value, strict=True))
            else:
                cells[name] = value
        return cells

    def _texts(self) -> Iterator[tuple[str, Sequence[str]]]:
        for name in self.names:
            if texts := [cell for row in self.rows if isinstance(cell := row.get(name), str)]:
                yield name, texts

    def _values(self, name: str) -> list[str] | np.ndarray:
        """Fractions as numbers, which no decimal mark can be mistaken in, and all else as text."""
        cells = [row.get(name) for row in self.rows]
        kinds = {type(cell) for cell in cells if not _is_blank(cell)}
        if any(issubclass(kind, float | np.floating) for kind in kinds) and all(
            issubclass(kind, Real) for kind in kinds
        ):
            with suppress(OverflowError):
                return np.array(cells, np.float64)
        is_quantity = name_key(name) in self._marks
        return [_unambiguous(cell) if is_quantity else text_of(cell) for cell in cells]


def text_of(cell: Any) -> str:
    """A cell as a file would hold it."""
    return cell if isinstance(cell, str) else _BLANKS.get(text := str(cell), text)


def _is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def _unambiguous(cell: Any) -> str:
    """`text_of`, but the number 1.234 cannot be taken for a text that groups thousands."""
    text = text_of(cell)
    return f"{text}0" if not isinstance(cell, str) and text[-4:-3] == "." else text
