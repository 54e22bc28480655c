"""The schema of a table: what a model remembers about its columns, and how they were read."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY
from functools import cached_property
from typing import Any

import numpy as np

from lamina.data.schema import Schema
from lamina.data.tables.columns import Category, Column, Date, Number
from lamina.data.tables.dates import DateOrder
from lamina.data.tables.grids.records import is_records
from lamina.data.tables.sheet import Sheet
from lamina.data.tables.spelling import Mark, name_key


class TableSchema(Schema, named="table", version_1={"ignore_case": True}):
    """The columns that a model takes, which are found by name in any table.

    The last five attributes tell how the training file was saved. A new file may be saved in
    another way: they decide only what it leaves open.

    Attributes:
        columns: The columns that become features, in the features' order.
        fill: Whether a missing value is filled in, rather than refused.
        quantities: How to read each of the `targets`, where they are not classes.
        ignore_case: As in `Category`, for the classes.
        separator: The character between cells.
        encoding: The text's encoding, if it was not a Unicode one.
        sheet: The workbook's sheet.
        unnamed: Where the file had no header, the names given to all its columns.
        repeated: The names that several of its columns had.
    """

    columns: tuple[Column, ...]
    _: KW_ONLY
    fill: bool = False
    quantities: tuple[Number, ...] = ()
    ignore_case: bool = False
    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    unnamed: tuple[str, ...] = ()
    repeated: tuple[str, ...] = ()

    @property
    def features(self) -> tuple[str, ...]:
        """The name of each feature. A column of categories has one per value."""
        return tuple(name for column in self.columns for name in column.features)

    @cached_property
    def feature_count(self) -> int:
        return len(self.features)

    @cached_property
    def notations(self) -> tuple[dict[str, Mark], dict[str, DateOrder]]:
        """The training data's decimal marks, and its orders of day and month, by `name_key`."""
        known = {name_key(one.name): one for one in (*self.columns, *self.quantities)}.items()
        return (
            {key: one.decimal for key, one in known if isinstance(one, Number) and one.decimal},
            {key: one.order for key, one in known if isinstance(one, Date) and one.order},
        )

    @property
    def label_columns(self) -> tuple[Column, ...]:
        """The `targets`, as columns that encode their cells."""
        targets = self.targets or ()
        if self.classes is not None:
            return tuple(
                Category(name, self.classes, ignore_case=self.ignore_case, pad_zeros=False)
                for name in targets
            )
        if len(self.quantities) != len(targets):
            return tuple(Number(name) for name in targets)
        pairs = zip(self.quantities, targets, strict=True)
        return tuple(column.with_fields(name=name) for column, name in pairs)

    def accepts(self, x: Any) -> bool:
        return isinstance(x, Sheet) or is_records(x) or super().accepts(x)

    def expand(self, values: np.ndarray) -> np.ndarray:
        """What `Column.encode` gives for all the columns, side by side, as `(rows, features)`."""
        widths = [len(column.features) for column in self.columns]
        features, start = np.zeros((len(values), sum(widths))), 0
        for column, place, width in zip(self.columns, places_of(self.columns), widths, strict=True):
            column.expand(values[:, place], features[:, start : start + width])
            start += width
        return features


def places_of(columns: Sequence[Column]) -> list[int | slice]:
    """Where each column lies in a row of encoded values."""
    places: list[int | slice] = []
    start = 0
    for column in columns:
        stop = start + math.prod(column.encoded_shape)
        places.append(slice(start, stop) if column.encoded_shape else start)
        start = stop
    return places


def encoded_width(columns: Sequence[Column]) -> int:
    """The length of that row."""
    return sum(math.prod(column.encoded_shape) for column in columns)
