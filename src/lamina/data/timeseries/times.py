"""Finding the columns that hold a table's times, reading them, and writing times as they do."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

import numpy as np

from lamina.data.tables.cells import Cells
from lamina.data.tables.columns import SERIAL_OF_1970, Date, Number
from lamina.data.tables.dates import first_year_for, read_date, short_year
from lamina.data.tables.spelling import name_key
from lamina.data.timeseries.calendars import DAY, HOUR
from lamina.errors import DataError

_TIME_NAME = re.compile(
    r"t|ds|dt|(.* )?(time|date|datetime|timestamp|step|period|year|quarter|month|week|day|hour)"
    r"( ?[(\[].*| m?s| n[or]| num(ber)?| index| id)?|index|idx|tick"
)
CYCLE_NAME = re.compile(r"hour|day|week|month|quarter")
_PARTS = ("year", "quarter", "month", "day", "hour", "minute")
_ZONE = re.compile(r"\d:\d\d(?:\.\d+)? ?(?:(z|utc|gmt)|([-+])(\d\d)(?::?(\d\d))?)$", re.I)
# Ways to write a month, quarter or week, which a forecast's times keep. Other dates become ISO's.
_SPELLINGS = (
    *("%Y-%m", "%Y/%m", "%m/%Y", "%Y%m", "%YM%m", "%b %Y", "%B %Y", "%b-%Y", "%Y %b", "%Y-%b"),
    *("%YQ{}", "%Y-Q{}", "%Y Q{}", "Q{} %Y", "Q{}-%Y"),
    *("%G-W%V", "%G W%V", "%GW%V"),
)
_SAMPLE = 200
_EPOCH = datetime(1970, 1, 1)


@dataclass(frozen=True, eq=False)
class Times:
    """A time for each row, NaN where it has none.

    Attributes:
        values: Plain numbers or, if `dated`, seconds since 1970 on the local clock.
        zones: Each row's seconds ahead of UTC, if the table gives them.
        spelling: One of `_SPELLINGS`, if the table uses it.
    """

    values: np.ndarray
    dated: bool = False
    zones: np.ndarray | None = None
    spelling: str | None = None


def time_columns(block: Sequence[Cells]) -> tuple[str, ...]:
    """The names of the columns that give the time, judged by a table's first rows."""
    days = {cells.name: _sampled_days(cells) for cells in block}
    dates = [cells for cells in block if len(days[cells.name])]
    clocks = [cells for cells in dates if (np.abs(days[cells.name] - 0.5) <= 0.5).all()]
    if dates := [cells for cells in dates if cells not in clocks]:
        best = max(dates, key=lambda cells: (len(cells.distinct[0]), _is_named_as_time(cells)))
        hours = clocks or [cells for cells in block if name_key(cells.name) == "hour"]
        has_time = (days[best.name] % 1).any()
        return (best.name,) if has_time or not hours else (best.name, hours[0].name)
    parts = {name_key(cells.name): cells.name for cells in block if name_key(cells.name) in _PARTS}
    if "year" in parts and ("month" in parts or "quarter" in parts):
        unused = "quarter" if "month" in parts else "day"
        return tuple(parts[part] for part in _PARTS if part in parts and part != unused)
    # Names of weekdays or months alone give no time.
    usable = [
        cells
        for cells in block
        if not (CYCLE_NAME.fullmatch(name_key(cells.name)) and len(cells.distinct[0]) <= 12)
        or not cells.numbers.unreadable.all()
    ]
    if named := clocks or list(filter(_is_named_as_time, usable)):
        if "year" in parts and "week" in (weeks := {name_key(c.name): c.name for c in named}):
            return parts["year"], weeks["week"]
        return (max(named, key=lambda cells: len(cells.distinct[0])).name,)
    # A first column that counts up, whatever it is called.
    steps = np.diff(block[0].numbers.values) if block else ()
    counts = len(steps) > 1 and np.mean(steps == np.median(steps)) > 0.6 and np.median(steps) != 0
    return (block[0].name,) if counts else ()


def _is_named_as_time(cells: Cells) -> bool:
    return bool(_TIME_NAME.fullmatch(name_key(cells.name)))


def _sampled_days(cells: Cells) -> np.ndarray:
    """Some of the column's dates, or none if it does not hold dates."""
    sample = replace(cells, values=cells.values[:_SAMPLE])
    words = sample.numbers.unreadable
    if 2 * words.sum() <= np.isfinite(sample.numbers.values).sum():
        return np.zeros(0)
    days = sample.dates.values[words]
    return days[~np.isnan(days)] if np.isnan(days).mean() < 0.5 else np.zeros(0)


def read_times(columns: Sequence[tuple[Cells, np.ndarray]]) -> Times:
    """The times in one column or several, each given as its distinct cells and each row's index."""
    (cells, rows), *others = columns
    if not others:
        found = _read(cells)
        zones = None if found.zones is None else found.zones[rows]
        return replace(found, values=found.values[rows], zones=zones)
    if (first := _read(cells)).dated:
        if len(others) == 1:
            clock = _read(others[0][0])
            within = clock.values * (1 if clock.dated else HOUR)
            return Times(first.values[rows] + within[others[0][1]], True)
    elif {name_key(one.name) for one, _ in columns} <= {*_PARTS, "week"}:
        return _from_parts({name_key(one.name): _part(one)[at] for one, at in columns})
    raise DataError(
        "Several time columns must be a date and a time of day, or be named year, month, day and "
        f"so on, unlike {' and '.join(repr(one.name) for one, _ in columns)}."
    )


def _part(cells: Cells) -> np.ndarray:
    """Numbers, where a month may be "Jan" and a quarter "Q1"."""

    def as_number(text: str) -> str:
        day = read_date(f"{text} 1970")[0] if text[:1].isalpha() else None
        if day is None:
            return text
        month = (_EPOCH + timedelta(day)).month
        return str(month // 3 + 1 if text[0] in "qQ" else month)

    return Number(cells.name).encode(replace(cells, values=list(map(as_number, cells.texts))))


def _from_parts(parts: dict[str, np.ndarray], spelling: str | None = None) -> Times:
    month = parts.get("month", 3 * parts.get("quarter", 1) - 2)
    months = 12 * (parts.get("year", 1970) - 1970) + month - 1
    first = np.nan_to_num(months).astype(np.int64).astype("datetime64[M]").astype("datetime64[D]")
    days = np.where(np.isnan(months), np.nan, first.astype(np.int64)) + parts.get("day", 1) - 1
    if "week" in parts:  # ISO's first week has the 4th of January.
        days = days + 3 - (days + 6) % 7 + 7 * (parts["week"] - 1)
    elif not spelling and parts.keys() <= {"year", "quarter", "month"}:
        spelling = "%Y-%m" if "month" in parts else "%Y-Q{}"
    seconds = days * DAY + parts.get("hour", 0) * HOUR + parts.get("minute", 0) * 60
    return Times(seconds, True, None, spelling)


def _read(cells: Cells) -> Times:
    if not len(_sampled_days(cells)):
        if cells.numbers.unreadable.any():
            row = int(cells.numbers.unreadable.argmax())
            raise cells.error(
                row,
                f"expected a date or a number, got {cells.text(row)!r}. Write it as 2024-01-31, "
                "or name the column of times with --time.",
            )
        return _from_numbers(Number(cells.name).encode(cells), name_key(cells.name))
    texts = [cells.distinct[0][at] for at in cells.distinct[1]]
    first_year = first_year_for({year for text in texts if (year := short_year(text)) is not None})
    column = Date(cells.name, first_year=first_year)
    if cells.dates.ambiguity is not None and cells.notation.dates is None:
        cells = _in_regular_order(cells)
    seconds = np.round(column.encode(cells) * DAY, 3)
    zones = np.array([_zone(text) for text in texts])
    if not np.isnan(zones).all():
        return Times(seconds + np.nan_to_num(zones), True, np.nan_to_num(zones))
    known = np.flatnonzero(~np.isnan(seconds))[-12:]
    fits = (s for s in _SPELLINGS if all(_spelt(seconds[at], s) == texts[at] for at in known))
    return Times(seconds, True, None, next(fits, None))


def _in_regular_order(cells: Cells) -> Cells:
    """01/01/2024, 01/02/2024 and on to 01/01/2025 are months, since days would leave long gaps."""
    readings = [
        replace(cells, notation=replace(cells.notation, dates=order))
        for order in ("day-first", "month-first")
    ]
    gaps = [np.diff(np.unique(one.dates.values[~np.isnan(one.dates.values)])) for one in readings]
    even = [len(one) > 2 and one.max() < 3.5 * one.min() for one in gaps]
    return readings[even.index(True)] if sum(even) == 1 else cells


def _from_numbers(numbers: np.ndarray, name: str) -> Times:
    """Numbers, unless they spell dates: 202401, 20240131, Unix times or a spreadsheet's days."""
    known = numbers[~np.isnan(numbers)]

    def within(low: float, high: float, values: np.ndarray = known) -> bool:
        return bool(len(values) and low <= values.min() and values.max() <= high)

    if within(180001, 220012) and within(1, 12, known % 100):
        return _from_parts({"year": numbers // 100, "month": numbers % 100}, "%Y%m")
    if within(18e6, 22e6) and within(1, 12, known // 100 % 100) and within(1, 31, known % 100):
        parts = {"year": numbers // 10_000, "month": numbers // 100 % 100, "day": numbers % 100}
        return _from_parts(parts)
    for per_second in (1, 1000):
        if within(6e8 * per_second, 4e9 * per_second):
            return Times(numbers / per_second, True)
    if "date" in name and within(15_000, 60_000):
        return Times(np.round((numbers - SERIAL_OF_1970) * DAY), True)
    return Times(numbers)


def _zone(text: str) -> float:
    if not (found := _ZONE.search(text)):
        return np.nan
    return 0 if found[1] else int(found[2] + "1") * (int(found[3]) * HOUR + int(found[4] or 0) * 60)


def _spelt(seconds: float, spelling: str) -> str:
    moment = _EPOCH + timedelta(seconds=seconds)
    return moment.strftime(spelling.format((moment.month + 2) // 3))


def as_array(times: np.ndarray, dated: bool) -> np.ndarray:
    """Times as `datetime64`, or as integers if they are whole numbers."""
    if not dated:
        return times.astype(np.int64) if (times == times.round()).all() else times
    exact = np.round(times * 1000).astype(np.int64).astype("datetime64[ms]")
    return np.asarray(exact if (times % 1).any() else exact.astype("datetime64[s]"))


def writer_of(spelling: str | None, zone: float | None) -> Callable[[np.ndarray], list[str]]:
    """Writes what `as_array` gives in a table's own spelling, or else as ISO 8601 does."""

    def write(times: np.ndarray) -> list[str]:
        if times.dtype.kind != "M":
            return list(map(str, times.tolist()))
        seconds = times.astype("datetime64[s]").astype(np.int64)
        if spelling:
            return [_spelt(one, spelling) for one in seconds.tolist()]
        if zone is None and not (seconds % DAY).any():
            return list(times.astype("datetime64[D]").astype(str).tolist())
        suffix = ""
        if zone is not None:
            suffix = (
                f"{'-' if zone < 0 else '+'}{abs(zone) // HOUR:02.0f}:{abs(zone) // 60 % 60:02.0f}"
            )
        return [text.replace("T", " ") + suffix for text in times.astype(str).tolist()]

    return write
