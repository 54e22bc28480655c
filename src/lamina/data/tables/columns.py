"""The types of a table's columns: how each turns cells into values, and values into features."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from functools import cached_property
from typing import Literal

import numpy as np

from lamina.data.ngrams import Terms
from lamina.data.tables.cells import Cells, Parsed
from lamina.data.tables.dates import FIRST_YEAR, DateOrder
from lamina.data.tables.spelling import Mark, case_matters, category_key, is_word
from lamina.errors import suggest
from lamina.parts import Part
from lamina.validation import Count

# Spreadsheets number the days so that this is 1 January 1970.
SERIAL_OF_1970 = 25569
SERIAL_REACH = 40 * 365

Cycle = Literal["weekday", "season", "hour"]
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
WEEKDAY_OF_1970 = 3
DAYS_IN = {"season": 365.2425, "hour": 1.0}


class Column(Part, family="column"):
    """One column of a table that a model uses."""

    name: str

    @property
    def features(self) -> tuple[str, ...]:
        """The names of the features that it becomes."""
        raise NotImplementedError

    @property
    def encoded_shape(self) -> tuple[int, ...]:
        """The shape of what `encode` gives for a cell. For all but text, it is one value."""
        return ()

    def encode(self, cells: Cells) -> np.ndarray:
        """Each cell in float64: its number, or its category's index. NaN stands for none."""
        raise NotImplementedError

    def expand(self, values: np.ndarray, out: np.ndarray) -> None:
        """Write the features of encoded `values` into `out`, `(rows, features)` of zeros."""
        raise NotImplementedError

    def why_missing(self, text: str) -> str:
        """What is wrong with a cell that gave no value."""
        return f"the value is missing ({text!r})." if text else "the value is missing."


class Number(Column):
    """A quantity. True and false count as 1 and 0.

    Attributes:
        mean: The mean in the training data, which stands in for a missing value.
        flag: Whether a second feature is 1 where the value is missing. A column that was complete
            in training has none, since the network could not have learnt what it means.
        lenient: Whether a cell that is not a finite number counts as missing, not as an error.
            Otherwise only a word without digits does, where most other cells are numbers.
        decimal: The training data's decimal mark, for new data that does not show its own.
        units: The units that may follow a number, each with its factor.
        missing_codes: The numbers that stand for a missing value, such as -999.
    """

    mean: float = 0.0
    _: KW_ONLY
    flag: bool = False
    lenient: bool = False
    decimal: Mark | None = None
    units: tuple[tuple[str, float], ...] = ()
    missing_codes: tuple[float, ...] = ()

    @property
    def features(self) -> tuple[str, ...]:
        return (self.name, f"{self.name} is missing") if self.flag else (self.name,)

    def encode(self, cells: Cells) -> np.ndarray:
        values = self._checked(cells)
        if not self.missing_codes:
            return values
        return np.where(np.isin(values, self.missing_codes), np.nan, values)

    def _checked(self, cells: Cells) -> np.ndarray:
        parsed = self._parse(cells)
        if parsed.ambiguity is not None:
            raise parsed.ambiguity()
        invalid = parsed.unreadable | np.isinf(parsed.values)
        if not invalid.any():
            return parsed.values
        if self.lenient:
            return np.where(invalid, np.nan, parsed.values)
        if invalid.sum() < np.isfinite(parsed.values).sum():
            texts, codes = cells.distinct
            has_digits = np.array([any(map(str.isdigit, text)) for text in texts])
            invalid &= has_digits[codes] | ~parsed.unreadable
            if not invalid.any():
                return parsed.values
        row = int(invalid.argmax())
        expected = self.saved_as if parsed.unreadable[row] else "finite number"
        raise cells.error(
            row, f"expected a {expected}, got {cells.text(row)!r}. Correct it, or leave it blank."
        )

    def expand(self, values: np.ndarray, out: np.ndarray) -> None:
        missing = np.isnan(values)
        out[:, 0] = np.where(missing, self.mean, values)
        if self.flag:
            out[:, 1] = missing

    def why_missing(self, text: str) -> str:
        if is_word(text):
            return f"expected a {self.saved_as}, got {text!r}."
        return super().why_missing(text)

    def _parse(self, cells: Cells) -> Parsed:
        if not self.units or not cells.numbers.unreadable.any():
            return cells.numbers
        numbers, units = cells.without_units
        known, parsed = {"": 1.0, **dict(self.units)}, numbers.numbers
        factors = np.array([known.get(unit, np.nan) for unit in units])
        unreadable = parsed.unreadable | np.isnan(factors)
        return parsed._replace(values=parsed.values * factors, unreadable=unreadable)


class Date(Number):
    """A date, perhaps with a time, as the days since 1970.

    Attributes:
        order: The training data's order of day and month, for new data that does not show its own.
        first_year: The earliest year that two digits stand for.
        cycles: Further features: one for each weekday, and the sine and cosine of the time of year
            or of day. All are 0 where the date is missing.
    """

    _: KW_ONLY
    order: DateOrder | None = None
    first_year: int = FIRST_YEAR
    cycles: tuple[Cycle, ...] = ()

    @property
    def features(self) -> tuple[str, ...]:
        names = [
            f"{self.name}: {name}"
            for cycle in self.cycles
            for name in (WEEKDAYS if cycle == "weekday" else (f"{cycle} sine", f"{cycle} cosine"))
        ]
        return (*super().features, *names)

    def expand(self, values: np.ndarray, out: np.ndarray) -> None:
        super().expand(values, out)
        rows, at = np.flatnonzero(~np.isnan(values)), 1 + self.flag
        days = values[rows]
        for cycle in self.cycles:
            if cycle == "weekday":
                out[rows, at + (np.floor(days + WEEKDAY_OF_1970) % 7).astype(np.intp)] = 1
                at += len(WEEKDAYS)
            else:
                angles = 2 * np.pi * (days / DAYS_IN[cycle] % 1)
                out[rows, at], out[rows, at + 1] = np.sin(angles), np.cos(angles)
                at += 2

    def _parse(self, cells: Cells) -> Parsed:
        parsed = cells.dates if self.first_year == FIRST_YEAR else cells.dates_from(self.first_year)
        if not parsed.unreadable.any() or abs(self.mean) < 1:  # Times of day have no serial number.
            return parsed
        # Far from the training dates, a number is more likely a year, or days since 1970.
        days = cells.numbers.values - SERIAL_OF_1970
        near = (abs(days - self.mean) < SERIAL_REACH) & (cells.numbers.values >= 10_000)
        serial = parsed.unreadable & near
        return parsed._replace(
            values=np.where(serial, days, parsed.values), unreadable=parsed.unreadable & ~serial
        )


class Category(Column, version_1={"ignore_case": True, "pad_zeros": False}):
    """One of a set of values, as one feature per value: 1 for its own, and 0 for the others.

    A blank cell, and a value that is not in the set, is unknown: all its features are 0.

    Attributes:
        ignore_case: Whether even `MPa` counts as `mPa`. `MPA` and `mpa` always do.
        pad_zeros: Whether 2139 counts as `02139`, if all the numerals in `values` have one length.
            JSON, pandas and spreadsheets drop the zeros of such codes.
    """

    values: tuple[str, ...]
    _: KW_ONLY
    ignore_case: bool = False
    pad_zeros: bool = True

    @cached_property
    def features(self) -> tuple[str, ...]:
        return tuple(f"{self.name}={value}" for value in self.values)

    def encode(self, cells: Cells) -> np.ndarray:
        texts, positions = cells.distinct
        return np.array([self.index(text) for text in texts], np.float64).take(positions)

    def index(self, text: str) -> int | None:
        """The position among `values` of a tidied text, in any of its spellings."""
        exact, by_key = self._indices
        if text in exact:
            return exact[text]
        key = category_key(text)
        if self.pad_zeros and key.isdecimal() and (key == "0" or key[0] != "0"):
            key = key.zfill(self._code_length)
        found: Sequence[int] = by_key.get(key, ())
        if not self.ignore_case:
            found = [at for at in found if not case_matters([text, self.values[at]])]
        return found[0] if len(found) == 1 else None

    def expand(self, values: np.ndarray, out: np.ndarray) -> None:
        rows = np.flatnonzero(~np.isnan(values))
        out[rows, values[rows].astype(np.intp)] = 1

    def why_missing(self, text: str) -> str:
        if not text:
            return super().why_missing(text)
        return f"the model has not seen the category {text!r}. {suggest(text, self.values[:20])}"

    @cached_property
    def _code_length(self) -> int:
        """The length that all numerals among the values have, or 0."""
        lengths = {len(value) for value in self.values if value.isdecimal()}
        return lengths.pop() if len(lengths) == 1 else 0

    @cached_property
    def _indices(self) -> tuple[dict[str, int], dict[str, list[int]]]:
        by_key: dict[str, list[int]] = {}
        for at, value in enumerate(self.values):
            by_key.setdefault(category_key(value), []).append(at)
        return {value: at for at, value in enumerate(self.values)}, by_key


class IndexedCategory(Category):
    """One of many values, as one feature for an embedding: its position from 1, or 0 if unknown."""

    @cached_property
    def features(self) -> tuple[str, ...]:
        return (self.name,)

    def expand(self, values: np.ndarray, out: np.ndarray) -> None:
        out[:, 0] = np.where(np.isnan(values), 0, values + 1)


class FreeText(Column):
    """Free text, as the pairs `[index, weight]` of its heaviest terms. Padding weighs 0.

    Attributes:
        pairs: How many terms of a text are kept.
    """

    terms: Terms
    pairs: Count

    @cached_property
    def features(self) -> tuple[str, ...]:
        kinds = ("term", "weight")
        return tuple(f"{self.name}: {kind} {n + 1}" for n in range(self.pairs) for kind in kinds)

    @property
    def encoded_shape(self) -> tuple[int, ...]:
        return (2 * self.pairs,)

    def encode(self, cells: Cells) -> np.ndarray:
        texts, positions = cells.distinct
        return self.terms.padded(texts, self.pairs).reshape(len(texts), -1).take(positions, 0)

    def expand(self, values: np.ndarray, out: np.ndarray) -> None:
        out[:] = values
