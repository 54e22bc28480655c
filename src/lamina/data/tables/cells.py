"""A block of one column's cells, read as text, numbers or dates on demand."""

import itertools
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import numpy as np

from lamina.data.tables.dates import FIRST_YEAR, read_date
from lamina.data.tables.notation import Notation
from lamina.data.tables.spelling import (
    MISSING_NUMBER,
    Mark,
    mark_shown,
    read_number,
    split_unit,
    tidy,
)
from lamina.errors import DataError

DeclaredType = Literal["category", "text"]

# The commonest ways to leave a number out, which should not cost a block its fast path.
_AS_NAN = dict.fromkeys(("", " ", "NA", "N/A", "?", "NULL", "null", "-", "."), "nan")
# With three decimals, the point might group thousands.
_PLAIN = re.compile(r"-?[0-9]+(?:\.(?:[0-9]{1,2}|[0-9]{4,}))?")


class CellError(DataError):
    """A fault in one cell. `row` counts from the start of its block."""

    row: int
    column: str
    problem: str


_ZERO_PADDED = re.compile(r"\n *0\d+ *(?=\n)")


class Parsed(NamedTuple):
    """Cells as numbers.

    Attributes:
        values: The numbers, NaN where a cell has none.
        unreadable: Which cells hold something else than a number or a sign for a missing one.
        convention: The decimal mark or the date order that the cells have, if any shows it.
        ambiguity: Makes the error about a cell whose reading is in doubt, if there is one.
    """

    values: np.ndarray
    unreadable: np.ndarray
    convention: Any = None
    ambiguity: Callable[[], DataError] | None = None


@dataclass(frozen=True, eq=False)
class Cells:
    """Consecutive cells of a column.

    Attributes:
        name: The column's name.
        values: Strings, or an array of numbers from a source that has types of its own.
        notation: Settles cells that can be read in two ways.
        place: Names the file and line of a row of this block.
        declared: Whether such a source says that the cells are categories, or text.
    """

    name: str
    values: Sequence[str] | np.ndarray
    notation: Notation
    place: Callable[[int], str]
    declared: DeclaredType | None = None

    def __len__(self) -> int:
        return len(self.values)

    def error(self, row: int, problem: str) -> DataError:
        """The error to raise about one cell."""
        error = CellError(f"{self.place(row)}, column {self.name!r}: {problem}")
        error.row, error.column, error.problem = row, self.name, problem
        return error

    def text(self, row: int) -> str:
        """One cell, cut short for a message."""
        texts, codes = self.distinct
        return str(texts[codes[row]][:60])

    @property
    def texts(self) -> Sequence[str]:
        """The cells as they are written."""
        if not isinstance(self.values, np.ndarray):
            return self.values
        return list(np.where(np.isnan(self.values), "", self.values.astype(str)).tolist())

    @cached_property
    def distinct(self) -> tuple[list[str], np.ndarray]:
        """The tidied texts in order of first appearance, and each cell's position among them."""
        texts = self.texts
        positions = {text: at for at, text in enumerate(dict.fromkeys(texts))}
        codes = np.fromiter(map(positions.__getitem__, texts), np.int64, len(texts))
        return [tidy(text) for text in positions], codes

    @cached_property
    def numbers(self) -> Parsed:
        """The cells as numbers. True and false count as 1 and 0."""
        if isinstance(self.values, np.ndarray):
            return Parsed(self.values.astype(np.float64), np.zeros(len(self), bool))
        return self._plain_numbers() or self._settled(
            [number_readings(text) for text in self.distinct[0]],
            (".", ","),
            self.notation.mark,
            "may be {:g} or {:g}. Give the decimal mark with --decimal . or --decimal ,",
        )

    def dates_from(self, first_year: int) -> Parsed:
        """The cells as days since 1970, with years of two digits counted from `first_year`."""
        return self._settled(
            [read_date(text, first_year) for text in self.distinct[0]],
            ("day-first", "month-first"),
            self.notation.order,
            "may have the day or the month first. Give --dates day-first or --dates month-first.",
        )

    @cached_property
    def dates(self) -> Parsed:
        """The same, with the usual century."""
        return self.dates_from(FIRST_YEAR)

    @cached_property
    def without_units(self) -> tuple["Cells", np.ndarray]:
        """The cells with `5` for `5 kg`, and each one's unit."""
        texts, codes = self.distinct
        numbers, units = np.array([split_unit(text) for text in texts], object).T
        return replace(self, values=numbers[codes].tolist()), units[codes]

    @property
    def is_parsed(self) -> bool:
        """Whether `numbers` has been asked for."""
        return "numbers" in vars(self)

    @property
    def zero_padded(self) -> int:
        """How many cells are like 007, whose zeros a number would lose."""
        return 0 if isinstance(self.values, np.ndarray) else len(_ZERO_PADDED.findall(self._joined))

    @cached_property
    def _joined(self) -> str:
        return "\n" + "\n".join(self.texts) + "\n"

    def _plain_numbers(self) -> Parsed | None:
        """The fast path, for a block that Python's `float` reads."""
        texts, joined = self.texts, self._joined
        mark: Mark | None = "." if "." in joined else "," if "," in joined else None
        if "_" in joined:  # Python would read the code 1_2 as twelve.
            return None
        plain = [text.replace(",", ".") for text in texts] if mark == "," else texts
        try:
            values = np.fromiter(map(float, plain), np.float64, len(self))
        except ValueError:
            try:
                values = np.fromiter(map(float, map(_AS_NAN.get, plain, plain)), np.float64)
            except ValueError:
                return None
        shown = filter(None, map(mark_shown, itertools.islice(texts, 100)))
        if mark and mark != (next(shown, None) or self.notation.mark(self.name)):
            return None
        if mark and self.notation.decimal not in (None, mark):
            return None
        return Parsed(values, np.zeros(len(self), bool), mark)

    def _settled(
        self,
        readings: Sequence[tuple[float | None, float | None]],
        conventions: tuple[str, str],
        settle: Callable[[str], str | None],
        doubt: str,
    ) -> Parsed:
        """Choose between each distinct text's readings under two conventions."""
        texts, codes = self.distinct
        first, second = np.array(readings, np.float64).T
        differ = (first < second) | (first > second)
        only = (np.isnan(first) < np.isnan(second), np.isnan(second) < np.isnan(first))
        shown = [one for one, fits in zip(conventions, only, strict=True) if fits.any()]
        convention, ambiguity = shown[0] if len(shown) == 1 else None, None
        if (order := self.notation.dates) in conventions and set(shown) - {order}:
            at = int(only[order == conventions[0]].argmax())
            problem = f"{texts[at]!r} is not {order}, as --dates says. Correct one of the two."
            ambiguity = partial(self.error, int(np.argmax(codes == at)), problem)
        if differ.any() and (convention := settle(self.name)) is None:
            at = int(differ.argmax())
            problem = f"{texts[at]!r} {doubt.format(*sorted([first[at], second[at]]))}"
            ambiguity = partial(self.error, int(np.argmax(codes == at)), problem)
        if convention == conventions[1]:
            first, second = second, first
        values = np.where(np.isnan(first), second, first)
        unreadable = [
            math.isnan(value) and not MISSING_NUMBER.fullmatch(text)
            for value, text in zip(values.tolist(), texts, strict=True)
        ]
        return Parsed(values[codes], np.array(unreadable, bool)[codes], convention, ambiguity)


def number_readings(text: str) -> tuple[float | None, float | None]:
    """The number that a tidied text is with a decimal point, and with a decimal comma."""
    if _PLAIN.fullmatch(text):
        return (value := float(text)), None if "." in text else value
    point = read_number(text, ".")
    return point, read_number(text, ",") if "." in text or "," in text else point
