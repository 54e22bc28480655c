"""Deciding what a column is, from one pass over its cells."""

import logging
import re
from collections import Counter
from collections.abc import Callable

import numpy as np

from lamina.data.conversion import Array
from lamina.data.schema import sorted_names
from lamina.data.tables.cells import Cells
from lamina.data.tables.columns import Category, Column, Date, Number
from lamina.data.tables.spelling import NO_LABEL, category_key, is_number, name_key
from lamina.errors import DataError

MOST_CATEGORIES = 1000
MOST_CLASSES = 100_000
# Whole-number labels with more distinct values than this are a quantity.
MOST_NUMBERED_CLASSES = 20
# Beside words, more different fractions than this are measurements, and no set of sizes.
FEW_FRACTIONS = 5
# Below this many rows, values that all differ say nothing about a column.
FEW_ROWS = 10
LONG_RUN = 100
# Within this share of their size, float32 tells fewer than 200 values apart.
NARROW = 1e-5

ID_NAME = re.compile(r"(.*[ .-])?(uu)?id|id .*|unnamed: 0|#")
_COUNTED = "row|sample|record|case|subject|patient|item|order|customer|account|serial|code|key"
NUMBERING_NAME = re.compile(rf"(({_COUNTED})[ -]?)*(no|nr|num|number|index|idx|{_COUNTED})\.?")

logger = logging.getLogger("lamina")


class Survey:
    """What has been seen of one column."""

    def __init__(self, name: str, most_distinct: int = MOST_CATEGORIES) -> None:
        self.name = name
        self._most_distinct = most_distinct
        self._spellings: Counter[str] = Counter()
        self._rows = self._texts = 0
        self._numbers, self._dates = _Tally(), _Tally()
        self._padded = False
        self._stray: Callable[[], DataError] | None = None

    def add(self, cells: Cells) -> None:
        """Take in a block."""
        values, text = cells.numbers
        self._rows += len(cells)
        self._texts += int(text.sum())
        self._numbers.add(values)
        self._padded = self._padded or cells.has_padded_code
        if text.any() and not self._numbers.count:
            self._dates.add(cells.dates[0])
        if text.any() and self._stray is None:
            row = int(text.argmax())
            problem = (
                f"{cells.text(row)!r} is no number, though other cells of the column are. "
                "Correct it, or name the column in --categories or --ignore."
            )
            self._stray = lambda: cells.fault(row, problem)
        if not self._overflowed:
            texts, codes = cells.distinct
            for spelling, count in zip(texts, np.bincount(codes).tolist(), strict=True):
                self._spellings[spelling] += count

    def reason_to_leave_out(self, first: bool) -> str | None:
        """Why the column tells nothing about new rows, if it does not."""
        numbers, distinct = self._numbers, len(self._spellings)
        if not numbers.count and not any(self._spellings):
            return "it is empty"
        varied = self._overflowed or 2 * distinct > self._rows
        unique = self._overflowed or distinct == self._rows
        key = name_key(re.sub(r"(?<=[a-z])(?=I[dD]$)", " ", self.name))
        unnamed_index = first and unique and key == "column 1" and numbers.low == 0
        if numbers.whole and (unnamed_index or (varied and ID_NAME.fullmatch(key))):
            return "it is an ID"
        if self._rows < FEW_ROWS or self._is_dates or not numbers.whole:
            return None
        if self._texts > numbers.count or self._padded:
            identifies = self._overflowed or distinct > 0.9 * self._rows
            return "it has too many different values to be categories" if identifies else None
        span = numbers.high - numbers.low + 1
        # A short run from elsewhere than the start may well be years or ages.
        long_run = self._rows >= LONG_RUN and "year" not in key
        counts_rows = first and span == self._rows and (numbers.low in (0, 1) or long_run)
        named = (first and key == "column 1") or NUMBERING_NAME.fullmatch(key)
        if unique and (counts_rows or (named and span >= self._rows)):
            return "it numbers the rows"
        return None

    def column(self) -> Column:
        """The type that the cells suggest."""
        if not self._is_dates and self._is_text:
            return self._guessed_category()
        seen = self._dates if self._is_dates else self._numbers
        if 0 < seen.high - seen.low < NARROW * abs(seen.mean):
            logger.info(
                "Column %r varies too little for its size to show in float32. "
                "Subtract a constant from it, or set dtype to float64.",
                self.name,
            )
        return Date(self.name, seen.mean) if self._is_dates else self.number()

    def number(self) -> Number:
        """The column as a quantity."""
        return Number(self.name, self._numbers.mean)

    def category(self) -> Category:
        """The column as categories."""
        return Category(self.name, self._values(frozenset({""})))

    def classes(self, literally: bool) -> tuple[str, ...]:
        """The column as classes. Unless taken `literally`, NA and the like are missing labels."""
        return self._values(frozenset({""}) if literally else NO_LABEL)

    @property
    def holds_classes(self) -> bool:
        """Whether, as labels, these are classes rather than a quantity."""
        if not self._numbers.count or self._is_text:
            return True
        few = min(MOST_NUMBERED_CLASSES, max(2, self._rows // 2))
        labels = {category_key(text) for text in self._spellings if text not in NO_LABEL}
        return self._numbers.whole and len(labels) <= few

    def _guessed_category(self) -> Category:
        """The column as categories, with a note if they look like measurements, as "5 kg" does."""
        column = self.category()
        figures = [value for value in column.values if re.search(r"\d", value)]
        if len(figures) > FEW_ROWS:
            note = "Column %r is read as %d categories, such as %r, and not as numbers."
            logger.info(note, self.name, len(column.values), figures[0])
        return column

    @property
    def _overflowed(self) -> bool:
        return len(self._spellings) > self._most_distinct

    @property
    def _is_dates(self) -> bool:
        return 2 * self._dates.count > self._texts > 0

    @property
    def _is_text(self) -> bool:
        """Whether the cells are words or codes. A stray word among numbers is an error."""
        numbers = self._numbers
        if not numbers.count or (self._padded and numbers.whole):
            return True
        if self._stray is None:
            return False
        words = [count for text, count in self._spellings.items() if text and not is_number(text)]
        figures = len(self._spellings) - len(words)
        few = figures <= (MOST_NUMBERED_CLASSES if numbers.whole else FEW_FRACTIONS)
        if self._texts >= numbers.count and (few or len(words) >= figures):
            return True
        if few and min(words, default=0) > 1:
            return True
        raise self._stray()

    def _values(self, missing: frozenset[str]) -> tuple[str, ...]:
        """The distinct values, each in its commonest spelling."""
        if self._overflowed:
            raise DataError(
                f"Column {self.name!r} has over {self._most_distinct:,} different values, too many "
                "for categories. Name it in --numbers or --ignore."
            )
        spellings: dict[str, str] = {}
        for text, _ in self._spellings.most_common():
            if text not in missing:
                key = category_key(text)
                kept = spellings.setdefault(
                    key, key if is_number(key) and key[-1].isdigit() else text
                )
                if kept != text and not is_number(key):
                    logger.info("In column %r, %r counts as %r.", self.name, text, kept)
        codes = {key.upper(): key for key in spellings if len(key) <= 2}
        for key in spellings:
            if (other := codes.get(key.upper(), key)) != key:
                logger.info("In column %r, %r and %r count as different.", self.name, key, other)
        return tuple(spellings[key] for key in sorted_names(spellings))


class _Tally:
    """The count, mean and range of the finite values seen, and whether all are whole."""

    def __init__(self) -> None:
        self.count, self.mean, self.whole = 0, 0.0, True
        self.low, self.high = np.inf, -np.inf

    def add(self, values: Array) -> None:
        values = values[np.isfinite(values)]
        if len(values):
            self.count += len(values)
            self.mean += float(((values - self.mean) / self.count).sum())
            self.whole = self.whole and bool((values == np.round(values)).all())
            self.low, self.high = min(self.low, values.min()), max(self.high, values.max())
