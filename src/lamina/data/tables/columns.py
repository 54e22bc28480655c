"""The types of a table's columns: how each turns cells into features."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lamina.data.conversion import Array
from lamina.data.tables.cells import Cells
from lamina.data.tables.spelling import NO_LABEL, category_key
from lamina.errors import DataError, suggest
from lamina.parts import Part


class Encoded(NamedTuple):
    """A column's values, with a stand-in wherever `absent` says that the cell gave none."""

    values: Array
    absent: Array


class Column(Part, family="column"):
    """One column of a table that a model uses."""

    name: str

    @property
    def features(self) -> tuple[str, ...]:
        """The names of the features that it becomes."""
        return (self.name,)

    def encode(self, cells: Cells) -> Encoded:
        """The features, as `(rows, features)`."""
        raise NotImplementedError

    def why_absent(self, text: str) -> str:
        """What is wrong with a cell that gave no value."""
        return f"the value is missing ({text!r})." if text else "the value is missing."


class Number(Column):
    """A quantity. True and false count as 1 and 0.

    Attributes:
        mean: The mean in the training data, which stands in for a missing value if asked to.
    """

    mean: float = 0.0

    def encode(self, cells: Cells) -> Encoded:
        values, wrong = self._read(cells)
        if wrong.any():
            row = int(wrong.argmax())
            raise cells.fault(row, f"{cells.text(row)!r} is no {self.saved_as}. Correct it.")
        if np.isinf(values).any():
            raise cells.fault(int(np.isinf(values).argmax()), "the value is infinite. Correct it.")
        absent = np.isnan(values)
        return Encoded(np.where(absent, self.mean, values)[:, np.newaxis], absent)

    def _read(self, cells: Cells) -> tuple[Array, Array]:
        return cells.numbers


class Date(Number):
    """A date, perhaps with a time, as the days since 1970."""

    def _read(self, cells: Cells) -> tuple[Array, Array]:
        return cells.dates


class Category(Column):
    """One of a set of values, as one feature per value: 1 for its own, and 0 for the others."""

    values: tuple[str, ...]

    @property
    def features(self) -> tuple[str, ...]:
        return tuple(f"{self.name}={value}" for value in self.values)

    def encode(self, cells: Cells) -> Encoded:
        codes = _codes(cells, self.values)
        return Encoded(codes[:, np.newaxis] == np.arange(len(self.values)), codes < 0)

    def why_absent(self, text: str) -> str:
        if not text:
            return super().why_absent(text)
        return f"the model has not seen the category {text!r}. {suggest(text, self.values[:20])}"


def encode_classes(cells: Cells, classes: Sequence[str]) -> Encoded:
    """Labels as class indices. A label that is neither missing nor a class is an error."""
    codes = _codes(cells, classes)
    for row in np.flatnonzero(codes < 0).tolist():
        if (text := cells.text(row)) not in NO_LABEL:
            raise cells.fault(
                row, f"{text!r} is none of the model's classes. {suggest(text, classes[:50])}"
            )
    return Encoded(codes, codes < 0)


def missing_fault(column: Column, cells: Cells, absent: Array, advice: str) -> DataError:
    """The error about the first cell that gave no value."""
    row = int(absent.argmax())
    return cells.fault(row, f"{column.why_absent(cells.text(row))} {advice}")


def _codes(cells: Cells, values: Sequence[str]) -> Array:
    """Each cell's position in `values`, or -1."""
    exact = {value: code for code, value in enumerate(values)}
    loose = {category_key(value): code for code, value in enumerate(values)}
    texts, positions = cells.distinct
    codes = [exact.get(text, loose.get(category_key(text), -1)) for text in texts]
    return np.array(codes, np.int64)[positions]
