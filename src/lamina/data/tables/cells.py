"""A block of one column's cells, read as text, numbers or dates on demand."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lamina.data.conversion import Array
from lamina.data.tables.spelling import (
    NO_NUMBER,
    Notation,
    mark_shown,
    read_date,
    read_number,
    tidy,
)
from lamina.errors import DataError


@dataclass(frozen=True, eq=False)
class Cells:
    """Consecutive cells of a column.

    Attributes:
        name: The column's name.
        values: Strings, or numbers from a source that has types of its own.
        mark: The decimal mark that the table seems to have; `None` if nothing tells.
        notation: What the user said, which counts for more.
        place: Names the file and line of a row of this block.
    """

    name: str
    values: Array
    mark: str | None
    notation: Notation
    place: Callable[[int], str]

    def __len__(self) -> int:
        return len(self.values)

    def fault(self, row: int, problem: str) -> DataError:
        """The error to raise about one cell."""
        return DataError(f"{self.place(row)}, column {self.name!r}: {problem}")

    def text(self, row: int) -> str:
        """One cell, cut short for a message."""
        names, codes = self.distinct
        return str(names[codes[row]][:60])

    @cached_property
    def distinct(self) -> tuple[list[str], Array]:
        """The tidied texts in order of first appearance, and each cell's position among them."""
        texts = self.values
        if texts.dtype != object:
            texts = np.where(np.isnan(texts), "", texts.astype(str))
        seen: dict[str, int] = {}
        codes = [seen.setdefault(text, len(seen)) for text in texts.tolist()]
        return [tidy(text) for text in seen], np.array(codes, np.int64)

    @cached_property
    def numbers(self) -> tuple[Array, Array]:
        """The values, NaN where there is none, and which cells hold text instead of a number."""
        no_text = np.zeros(len(self), bool)
        if self.values.dtype != object:
            return self.values.astype(np.float64), no_text
        # Python would read the code 1_2 as twelve.
        if (self.notation.decimal or self.mark) == "." and "_" not in self._lines:
            try:
                return self.values.astype(np.float64), no_text
            except ValueError:
                pass
        return self._spread([self._number(text) for text in self.distinct[0]])

    @cached_property
    def dates(self) -> tuple[Array, Array]:
        """The days since 1970, NaN where there is none, and which cells hold something else."""
        texts = self.distinct[0]
        sample = next((text for text in texts if not NO_NUMBER.fullmatch(text)), "")
        possible = self.notation.date_formats
        forms = [form for form in possible if read_date(sample, form) is not None] or ["ISO"]
        readings = [self._spread([read_date(text, form) for text in texts]) for form in forms]
        readings.sort(key=lambda reading: int(reading[1].sum()))
        days, wrong = readings[0]
        for other, other_wrong in readings[1:]:
            differs = np.abs(other - days) > 0
            if other_wrong.sum() == wrong.sum() and differs.any():
                row = int(differs.argmax())
                raise self.fault(
                    row,
                    f"{self.text(row)!r} may have the day or the month first. "
                    "Give --dates day-first or --dates month-first.",
                )
        return days, wrong

    @property
    def has_padded_code(self) -> bool:
        """Whether a cell is like 007, whose zeros a number would lose."""
        return self.values.dtype == object and bool(re.search(r"\n *0\d+ *\n", self._lines))

    @cached_property
    def _lines(self) -> str:
        return "\n" + "\n".join(self.values) + "\n"

    @cached_property
    def _trusted_mark(self) -> str | None:
        """The mark that settles a number like 1,234. A guess does not, if a cell belies it."""
        if self.notation.decimal:
            return self.notation.decimal
        return self.mark if set(map(mark_shown, self.distinct[0])) <= {self.mark, None} else None

    def _number(self, text: str) -> float | None:
        readings = {mark: read_number(text, mark) for mark in ".,"}
        values = {value for value in readings.values() if value is not None}
        if len(values) < 2:
            return values.pop() if values else None
        if self._trusted_mark is None:
            names, codes = self.distinct
            raise self.fault(
                int(np.argmax(codes == names.index(text))),
                f"{text!r} may be {min(values):g} or {max(values):g}. "
                "Give the decimal mark with --decimal . or --decimal ,",
            )
        return readings[self._trusted_mark]

    def _spread(self, readings: list[float | None]) -> tuple[Array, Array]:
        """Readings of the distinct texts, for every cell."""
        texts, codes = self.distinct
        values = np.array([math.nan if value is None else value for value in readings])
        wrong = [
            value is None and not NO_NUMBER.fullmatch(text)
            for value, text in zip(readings, texts, strict=True)
        ]
        return values[codes], np.array(wrong, bool)[codes]
