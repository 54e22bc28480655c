"""Deciding what a column is, from one pass over all its cells."""

import logging
import re
from collections import Counter
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from lamina.data.schema import sorted_names
from lamina.data.tables.cells import Cells, Parsed
from lamina.data.tables.codes import MissingCodes
from lamina.data.tables.columns import DAYS_IN, Category, Column, Cycle, Date, Number
from lamina.data.tables.dates import DAYS_PER_CENTURY, FIRST_YEAR, first_year_for, short_year
from lamina.data.tables.spelling import (
    CURRENCY,
    MAGNITUDES,
    MISSING_LABEL,
    case_matters,
    category_key,
    is_number,
    is_word,
    name_key,
)
from lamina.errors import DataError

MOST_CATEGORIES = 1000
# Spellings beyond these are not counted, so that a column of free text takes little memory.
MOST_SPELLINGS = 100_000
# Short ones, such as users' IDs, are counted further for a network that embeds them.
MOST_CODES, LONGEST_CODE = 2_000_000, 40
# A category needs this many rows to get a feature: fewer if it is among the commonest.
COMMONEST, ROWS_IF_COMMON, ROWS_OTHERWISE = 100, 3, 10
# Beside words, more different values than these are measurements, and not a set of sizes.
FEW_INTEGERS, FEW_FRACTIONS = 20, 5
# Below this many rows, or different values, it says nothing that the values all differ.
FEW = 10
LONG_RUN = 100
MOST_UNITS = 8
LONG_CODE = 1e11
LONG_SERIAL = 10_000

_COUNTED = (
    "row|sample|record|case|subject|patient|item|order|customer|account|serial|code|key"
    "|user|store|product|employee|invoice|ticket"
)
ID_NAME = re.compile(rf"(.*[ .-]|{_COUNTED})?(uu)?id|id .*|unnamed: 0|row[ .]?names?|#")
# Such as "storenum" and "Invoice No.", which say little unless their column is the first.
NUMBER_OF_NAME = re.compile(r"column 1|.*(num|nbr|[ .-]n[or]\.?| ?#)")
NUMBERING_NAME = re.compile(rf"(({_COUNTED})[ -]?)*(no|nr|num|number|index|idx|{_COUNTED})\.?")

logger = logging.getLogger("lamina")


class Survey:
    """What has been seen of one column. Its decisions are to be asked for after the last block.

    With `count_numbers`, different numbers are counted as far as different words are, since they
    may have to serve as categories. With `many_codes`, short ones are counted up to `MOST_CODES`.
    """

    def __init__(self, name: str, count_numbers: bool = False, many_codes: bool = False) -> None:
        self.name, self._many_codes = name, many_codes
        self.numbers, self._missing_codes = Tally(), MissingCodes()
        self.declared: str | None = None
        self._most_numerals = MOST_SPELLINGS if count_numbers else MOST_CATEGORIES
        self._spellings: Counter[str] = Counter()
        self._overflowed = False
        self._rows = self._words = self._zero_padded = self._rises = 0
        self._has_infinity = False
        self._dates = Tally()
        self._units: dict[str, Tally] = {}
        self._first_word: DataError | None = None

    def add(self, cells: Cells) -> None:
        """Take in a block."""
        parsed = cells.numbers
        self.numbers.add(parsed)
        self._missing_codes.add(parsed.values)
        words, padded = parsed.unreadable, cells.zero_padded if self.numbers.integers else 0
        self.declared = cells.declared
        self._rows += len(cells)
        self._words += int(words.sum())
        self._zero_padded += padded
        self._rises += int((parsed.values[1:] >= parsed.values[:-1]).sum())
        self._has_infinity |= bool(np.isinf(parsed.values).any())
        if words.any():
            self._add_words(cells, words)
        textual = words.any() or padded or cells.declared == "category"
        limit = MOST_SPELLINGS if textual else self._most_numerals
        codes_many = self._many_codes and limit == MOST_SPELLINGS and not self._dates.count
        if codes_many and max(map(len, cells.distinct[0])) <= LONGEST_CODE:
            limit = MOST_CODES
        if len(self._spellings) > limit and not textual:
            self._overflowed = True
            return
        if not textual and not self.numbers.integers and len(np.unique(parsed.values)) > limit:
            # Measurements, of whose spellings a few tell enough.
            cells, self._overflowed = replace(cells, values=cells.values[:LONG_RUN]), True
        texts, codes = cells.distinct
        for spelling, count in zip(texts, np.bincount(codes).tolist(), strict=True):
            if len(self._spellings) <= limit or spelling in self._spellings:
                self._spellings[spelling] += count
        self._overflowed |= len(self._spellings) > limit

    def _add_words(self, cells: Cells, words: np.ndarray) -> None:
        self._dates.add(cells.dates, words)
        if len(self._units) <= MOST_UNITS:
            amounts, units = cells.without_units
            for unit in sorted(set(units[words].tolist()) - {""})[: MOST_UNITS + 1]:
                self._units.setdefault(unit, Tally()).add(amounts.numbers, units == unit)
        if self._first_word is None:
            row = int(words.argmax())
            self._first_word = cells.error(
                row,
                f"expected a number like the other labels, got {cells.text(row)!r}. "
                "Correct it, or name the column in --categories.",
            )

    def reason_to_leave_out(self, first: bool) -> str | None:
        """Why the column tells nothing about new rows, if it does not."""
        numbers, distinct = self.numbers, len(self._spellings)
        if not numbers.count and MISSING_LABEL.issuperset(self._spellings):
            return "it is empty"
        varied = self._overflowed or 2 * distinct > self._rows
        unique = self._overflowed or distinct == self._rows
        key = spaced_key(self.name)
        unnamed_index = first and unique and key == "column 1" and numbers.low == 0
        if numbers.integers and (unnamed_index or (varied and ID_NAME.fullmatch(key))):
            return "it is an ID"
        if self._rows < FEW or self._is_dates:
            return None
        if self.is_text:
            return None if self._repeats else "its values hardly repeat"
        if self.declared == "text" and numbers.integers and varied and numbers.low >= LONG_CODE:
            # Card and account numbers. Timestamps are as long, but lie close together.
            return "it is an ID" if numbers.high > 2 * numbers.low else None
        # Serial numbers without a name, of which a few recur. Timestamps lie closer together.
        rising = self._rises > 0.9 * self._rows and (unique or distinct > 0.8 * self._rows)
        serials = numbers.integers and LONG_SERIAL <= numbers.low < numbers.high / 2
        if first and key == "column 1" and rising and serials:
            return "it is an ID"
        span = numbers.high - numbers.low + 1
        # A short run from elsewhere than the start may well be years or ages.
        long_run = self._rows >= LONG_RUN and "year" not in key
        counts_rows = first and span == self._rows and (numbers.low in (0, 1) or long_run)
        named = (first and NUMBER_OF_NAME.fullmatch(key)) or NUMBERING_NAME.fullmatch(key)
        if numbers.integers and unique and (counts_rows or (named and span >= self._rows)):
            return "it numbers the rows"
        return None

    def column(self, keep_rare: bool) -> Column:
        """The type that the cells suggest."""
        return self.category(keep_rare) if self.is_text else self.quantity()

    def quantity(self, literally: bool = False) -> Number:
        """The column as numbers or dates, with a flag for gaps. Taken `literally`, -999 is none."""
        if self._is_dates:
            return self._date()
        parts = [(self.numbers, 1.0), *((self._units[u], by) for u, by in self._factors.items())]
        count = sum(tally.count for tally, _ in parts)
        mean = sum(tally.count / max(1, count) * tally.mean * factor for tally, factor in parts)
        measured = not literally and not self._factors and len(self._spellings) > FEW
        codes = self._missing_codes.found() if measured else {}
        valued = count - sum(codes.values())
        for code, rows in codes.items():
            logger.info("In column %r, %g counts as missing: %d rows.", self.name, code, rows)
        return Number(
            self.name,
            mean + sum((mean - code) * rows / valued for code, rows in codes.items()),
            flag=valued < self._rows,
            missing_codes=tuple(codes),
            lenient=self._has_infinity or count < self._words + self.numbers.count,
            decimal=next((tally.convention for tally, _ in parts if tally.convention), None),
            units=tuple(self._factors.items()),
        )

    def _date(self) -> Date:
        dates, years = self._dates, Counter[int]()
        for text, count in self._spellings.items():
            if (year := short_year(text)) is not None:
                years[year] += count
        first_year = first_year_for(years)
        earlier = sum(years[year % 100] for year in range(first_year, FIRST_YEAR))
        share = earlier / dates.count * self._rows / self._spellings.total()
        return Date(
            self.name,
            dates.mean - share * DAYS_PER_CENTURY,
            flag=dates.count < self._rows,
            lenient=dates.count < self._words + self.numbers.count,
            order=dates.convention,
            first_year=first_year,
        )

    @property
    def cycles(self) -> tuple[Cycle, ...]:
        """Those of the calendar that the dates go round, so that they can be learnt."""
        span = self._dates.high - self._dates.low
        seen: dict[Cycle, bool] = {
            "weekday": span >= 7,
            "season": span >= DAYS_IN["season"],
            "hour": not self._dates.integers,
        }
        return tuple(cycle for cycle in seen if seen[cycle])

    @property
    def spellings(self) -> Counter[str]:
        """How often each text occurs, as far as they were counted."""
        return self._spellings

    def category(self, keep_rare: bool) -> Category:
        """The column as categories. Those without a feature of their own count as unknown."""
        counts = self.categories if keep_rare else self._frequent
        values = sorted(counts, key=lambda value: (-counts[value], value))[:MOST_CATEGORIES]
        return Category(self.name, in_order(values))

    def classes(self, literally: bool) -> tuple[str, ...]:
        """The column as classes. Unless taken `literally`, NA and the like are missing labels."""
        if self._overflowed:
            raise DataError(
                f"Column {self.name!r} has over {MOST_SPELLINGS:,} different values, too many for "
                "classes."
            )
        if literally:
            return in_order(list(self.categories))
        names = [name for name in self.categories if name not in MISSING_LABEL]
        if self.is_text:
            return in_order(names)
        if self._first_word is not None and not self._is_dates and not self._factors:
            raise self._first_word
        return in_order([name for name in names if re.search(r"^\w|\d", name) and name[0] != "#"])

    @property
    def distinct_numbers(self) -> int:
        """How many different numbers there are, as far as they were counted."""
        return len({category_key(text) for text in self._spellings if is_number(text)})

    @property
    def is_amounts(self) -> bool:
        """Whether the cells are many dates, or numbers with a currency or a unit."""
        signed = any(CURRENCY.search(text) or text.endswith("%") for text in self._spellings)
        many_dates = self._is_dates and len(self._spellings) > FEW
        return many_dates or bool(self._factors) or (signed and not self.is_text)

    @cached_property
    def is_text(self) -> bool:
        """Whether the cells are words or codes. A few words among numbers are missing values."""
        numbers = self.numbers
        if self.declared == "category":
            return True
        if self._is_dates or self._factors:
            return False
        if not numbers.count:
            return not MISSING_LABEL.issuperset(self._spellings)
        if not self._words:
            return numbers.integers and self._is_codes
        words = [count for text, count in self._spellings.items() if is_word(text)]
        figures = self.distinct_numbers
        few = figures <= (FEW_INTEGERS if numbers.integers else FEW_FRACTIONS)
        if self._words >= numbers.count and (few or len(words) >= figures):
            return True
        # Ticket numbers, some of which have letters.
        mixed_codes = len(words) > FEW and 10 * self._words > numbers.count
        repeated = max(words, default=0) > 1
        return (few and repeated) or (numbers.integers and (mixed_codes or self._is_codes))

    @property
    def word_share(self) -> float:
        """The share of the rows that hold a word."""
        return self._words / self._rows

    @property
    def _is_codes(self) -> bool:
        """Whether whole numbers are codes: many are like 007, or their source calls them text."""
        padded = self._zero_padded >= max(2, 0.05 * self._rows)
        if self._rows < FEW and self._zero_padded:
            return True
        numerals = [text for text in self._spellings if text.isdigit()]
        if padded:
            return self._repeats or len(set(map(len, numerals))) == 1
        # One "?" is enough to make pandas keep a column of numbers as text.
        only_numerals = len(numerals) == len(self._spellings.keys() - {""})
        return self.declared == "text" and only_numerals and not self._overflowed and self._repeats

    @property
    def _is_dates(self) -> bool:
        others = self._words + self.numbers.count - self._dates.count
        return self._dates.count > others and others <= max(1, 0.1 * self._dates.count)

    @cached_property
    def _factors(self) -> dict[str, float]:
        """The units that most words end in, as in `5 kg` or in `800K` and `1.2M`."""
        if not self._units or len(self._units) > MOST_UNITS or len(self._spellings) <= FEW:
            return {}
        commonest = max(sorted(self._units), key=lambda unit: self._units[unit].count)
        scales = {
            unit: MAGNITUDES[unit.lower()] for unit in self._units if unit.lower() in MAGNITUDES
        }
        # Alone, m may be metres and K kelvins.
        several = len(set(scales.values())) > 1 or (self.numbers.count and commonest in "kKM")
        several = several and not {"mm", "t"} & scales.keys()
        factors = (
            dict(sorted(scales.items())) if several and commonest in scales else {commonest: 1.0}
        )
        others = self._words - sum(self._units[unit].count for unit in factors)
        return factors if others <= 0.1 * self._words else {}

    @property
    def _repeats(self) -> bool:
        """Whether enough rows share their value with others for categories to be learnt."""
        filled = self._rows - self._spellings[""]
        return 10 * sum(self._frequent.values()) >= filled

    @cached_property
    def _frequent(self) -> dict[str, int]:
        """The categories that get a feature. Where they are few, even the rare ones do."""
        counts = self.categories
        if len(counts) > 0.9 * self._rows and self._rows >= FEW:
            return {}
        if len(counts) <= max(FEW, min(COMMONEST, self._rows // ROWS_OTHERWISE)):
            return counts
        ranked = sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:MOST_CATEGORIES]
        # Among values that mostly differ, as names do, a few are sure to recur by chance.
        commonest = 0 if 2 * len(counts) > sum(counts.values()) else COMMONEST
        return {
            value: count
            for rank, (value, count) in enumerate(ranked)
            if count >= (ROWS_IF_COMMON if rank < commonest else ROWS_OTHERWISE)
        }

    @cached_property
    def categories(self) -> dict[str, int]:
        """The count of each distinct value, in its commonest spelling."""
        groups: dict[str, list[str]] = {}
        for text, _ in self._spellings.most_common():
            if text:
                groups.setdefault(category_key(text), []).append(text)
        counts: dict[str, int] = {}
        merged: list[tuple[str, str]] = []
        for key, texts in groups.items():
            if len(texts) > 1 and case_matters(texts):
                counts |= {text: self._spellings[text] for text in texts}
                continue
            numeral = key[-1].isdigit() and is_number(key)
            counts[key if numeral else texts[0]] = sum(self._spellings[text] for text in texts)
            merged += [(text, texts[0]) for text in texts[1:] if not numeral]
        for text, kept in merged[:FEW]:
            logger.info("In column %r, %r counts as %r.", self.name, text, kept)
        by_case = {value.upper(): value for value in counts}
        for value in [value for value in counts if by_case[value.upper()] != value][:FEW]:
            note = "In column %r, %r and %r count as different."
            logger.info(note, self.name, value, by_case[value.upper()])
        return counts


def spaced_key(name: str) -> str:
    """A column's `name_key`, with a space in the likes of `userId`."""
    return name_key(re.sub(r"(?<=[a-z])(?=(I[dD]|N[or])$)", " ", name))


def in_order(values: list[str]) -> tuple[str, ...]:
    """Sorted whatever their letter case, and numerals by their value."""
    ranks = {key: at for at, key in enumerate(sorted_names(map(category_key, values)))}
    return tuple(sorted(values, key=lambda value: (ranks[category_key(value)], value)))


class Tally:
    """The count, mean and range of the finite values seen, and whether all are integers."""

    def __init__(self) -> None:
        self.count, self.mean, self.integers = 0, 0.0, True
        self.low, self.high = np.inf, -np.inf
        self.convention: Any = None

    def add(self, parsed: Parsed, rows: np.ndarray | bool = True) -> None:
        """Take in the values of some `rows`."""
        values = parsed.values[np.isfinite(parsed.values) & rows]
        if len(values):
            self.count += len(values)
            self.mean += float(((values - self.mean) / self.count).sum())
            self.integers = self.integers and bool((values == np.round(values)).all())
            self.low, self.high = min(self.low, values.min()), max(self.high, values.max())
            self.convention = self.convention or parsed.convention
