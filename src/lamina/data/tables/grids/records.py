"""Records: a dict of one row's cells by column, or a list of such dicts."""

import datetime
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from lamina.data.tables.cells import Cells
from lamina.data.tables.grids.grid import Expected, Grid
from lamina.data.tables.grids.vectors import element_names
from lamina.data.tables.notation import Notation
from lamina.data.tables.sheet import Sheet
from lamina.data.tables.spelling import tidy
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
        rows = [self._flat(record, row) for row, record in enumerate(records)]
        self.names = list(dict.fromkeys(name for row in rows for name in row))
        self._columns = [_values([row.get(name) for row in rows]) for name in self.names]
        self._notation = Notation(
            options.decimal, options.dates, expected.marks, expected.orders, self._texts
        )

    def blocks(self) -> Iterator[list[Cells]]:
        pairs = zip(self.names, self._columns, strict=True)
        yield [Cells(name, values, self._notation, self._place) for name, values in pairs]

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
        for name, values in zip(self.names, self._columns, strict=True):
            if isinstance(values, list):
                yield name, values


def _values(cells: list[Any]) -> list[str] | np.ndarray:
    """Fractions as numbers, which no decimal mark can be mistaken in, and all else as text."""
    kinds = {type(cell) for cell in cells if cell is not None}
    if all(issubclass(k, Real) for k in kinds) and not all(issubclass(k, Integral) for k in kinds):
        return np.array(cells, np.float64)
    return [cell if isinstance(cell, str) else _BLANKS.get(str(cell), str(cell)) for cell in cells]
