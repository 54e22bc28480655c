"""Records as a model's features, a cell at a time: for a few rows, arrays cost more than they save.

A cell that is at fault, or whose meaning depends on other rows, sends its list to the reader of
tables, which decides and words the error. The two must give the same features.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from lamina.data.tables.cells import number_readings
from lamina.data.tables.columns import (
    DAYS_IN,
    WEEKDAY_OF_1970,
    WEEKDAYS,
    Category,
    Date,
    FreeText,
    IndexedCategory,
    Number,
)
from lamina.data.tables.dates import read_date
from lamina.data.tables.grids.grid import Expected
from lamina.data.tables.grids.records import RecordGrid, text_of
from lamina.data.tables.loading import TableEncoder
from lamina.data.tables.reader import TableSchema
from lamina.data.tables.sheet import Sheet
from lamina.data.tables.spelling import MISSING_NUMBER, split_unit, tidy

Record = Mapping[Any, Any]

# With more rows than this, the reader of tables is as fast.
FEW_ROWS = 1000
_LARGEST_EXACT = 2**53


def encode_records(schema: TableSchema, records: Record | Sequence[Record]) -> np.ndarray:
    """The float64 features `(rows, features)` of a record, or of a list of them.

    Gaps are filled without a warning. A string is only ever a cell.
    """
    encoder = _CellEncoder(schema, records)
    try:
        return encoder.features()
    except _LeftToReader:
        pass
    (batch,) = TableEncoder(schema, None).encode(encoder.grid, labels=False)
    return schema.expand(batch.x)


def check_columns(schema: TableSchema, record: Record) -> None:
    """Refuse a record that lacks a column. In a list, its cell would count as blank."""
    if not all(column.name in record for column in schema.columns):
        _CellEncoder(schema, record).grid.locate([column.name for column in schema.columns])


class _LeftToReader(Exception):
    """These records need the reader of tables."""


class _CellEncoder:
    """One call's work. A writer puts a cell's features at `row[at:]`, and returns their end."""

    def __init__(self, schema: TableSchema, records: Record | Sequence[Record]) -> None:
        self._schema, self._records = schema, records

    @cached_property
    def grid(self) -> RecordGrid:
        marks, orders = self._schema.notations
        return RecordGrid(self._records, Sheet(self._records), Expected(marks=marks, orders=orders))

    def features(self) -> np.ndarray:
        columns, rows = self._schema.columns, self._cells()
        features = np.zeros((len(rows), self._schema.feature_count))
        for index, cells in enumerate(rows):
            row, at = features[index], 0
            for column, cell in zip(columns, cells, strict=True):
                if (writer := _WRITERS.get(type(column))) is None:
                    raise _LeftToReader
                at = writer(self, column, cell, row, at)
        return features

    def _cells(self) -> list[list[Any]]:
        """Each record's, in the order of the columns."""
        records, columns = self._records, self._schema.columns
        records = records if isinstance(records, Sequence) else [records]
        if not 0 < len(records) <= FEW_ROWS:
            raise _LeftToReader
        if set(map(type, records)) == {dict}:
            try:
                return [[record[column.name] for column in columns] for record in records]
            except KeyError:
                pass
        grid = self.grid
        names = [grid.names[at] for at in grid.locate([column.name for column in columns])]
        return [[row.get(name) for name in names] for row in grid.rows]

    def number(self, column: Number, cell: Any, row: np.ndarray, at: int) -> int:
        if isinstance(cell, float | np.floating) or type(cell) is int:
            if cell > _LARGEST_EXACT or cell < -_LARGEST_EXACT:
                raise _LeftToReader
            return self._quantity(column, cell, row, at)
        text, factor = _tidied(cell), 1.0
        point, comma = number_readings(text)
        if point is None and comma is None and column.units:
            number, unit = split_unit(text)
            if unit in (units := dict(column.units)):
                (point, comma), factor = number_readings(number), units[unit]
        if point is None or comma is None or point == comma:
            value = comma if point is None else point
        elif factor == 1 and (mark := self.grid.notation.mark(column.name)):
            value = point if mark == "." else comma
        else:
            raise _LeftToReader
        if value is None and (column.lenient or MISSING_NUMBER.fullmatch(text)):
            value = math.nan
        if value is None or math.isinf(value * factor):
            raise _LeftToReader
        return self._quantity(column, value * factor, row, at)

    def date(self, column: Date, cell: Any, row: np.ndarray, at: int) -> int:
        day_first, month_first = read_date(text := _tidied(cell), column.first_year)
        days = month_first if day_first is None else day_first
        if days is None and not MISSING_NUMBER.fullmatch(text):
            raise _LeftToReader
        if month_first not in (None, days):
            if (order := self.grid.notation.order(column.name)) is None:
                raise _LeftToReader
            days = day_first if order == "day-first" else month_first
        at = self._quantity(column, math.nan if days is None else days, row, at)
        for cycle in column.cycles:
            if days is not None and cycle == "weekday":
                row[at + math.floor(days + WEEKDAY_OF_1970) % 7] = 1
            elif days is not None:
                angle = 2 * np.pi * (days / DAYS_IN[cycle] % 1)
                row[at], row[at + 1] = np.sin(angle), np.cos(angle)
            at += len(WEEKDAYS) if cycle == "weekday" else 2
        return at

    def _quantity(self, column: Number, value: Any, row: np.ndarray, at: int) -> int:
        if not math.isnan(value) and value not in column.missing_codes:
            row[at] = value
        elif self._schema.fill:
            row[at] = column.mean
            if column.flag:
                row[at + 1] = 1
        else:
            raise _LeftToReader
        return at + 1 + column.flag

    def category(self, column: Category, cell: Any, row: np.ndarray, at: int) -> int:
        if (index := self._index(column, cell)) is not None:
            row[at + index] = 1
        return at + len(column.values)

    def indexed(self, column: IndexedCategory, cell: Any, row: np.ndarray, at: int) -> int:
        if (index := self._index(column, cell)) is not None:
            row[at] = index + 1
        return at + 1

    def _index(self, column: Category, cell: Any) -> int | None:
        if (index := column.index(_tidied(cell))) is None and not self._schema.fill:
            raise _LeftToReader
        return index

    def text(self, column: FreeText, cell: Any, row: np.ndarray, at: int) -> int:
        pairs = column.terms.encode_one(_tidied(cell), column.pairs)
        row[at : at + len(pairs)] = pairs
        return at + 2 * column.pairs


_WRITERS: dict[type, Callable[..., int]] = {
    Number: _CellEncoder.number,
    Date: _CellEncoder.date,
    Category: _CellEncoder.category,
    IndexedCategory: _CellEncoder.indexed,
    FreeText: _CellEncoder.text,
}


def _tidied(cell: Any) -> str:
    if type(cell) is str:
        return tidy(cell)
    if isinstance(cell, list | tuple | np.ndarray):
        raise _LeftToReader
    return tidy(text_of(cell))
