"""The many ways to write a date or a time in a cell."""

import functools
import re
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Literal

DateOrder = Literal["day-first", "month-first"]

SECONDS_PER_DAY = 86400
DAYS_PER_CENTURY = 36525
# As in POSIX, two digits stand for a year from 1969 to 2068, unless a column shows otherwise.
FIRST_YEAR = 1969
_MONTH_NAMES = "january february march april may june july august september october november"
_MONTHS = {
    name[:letters]: number
    for number, name in enumerate([*_MONTH_NAMES.split(), "december"], 1)
    for letters in (3, 4, 9)
}

_NAME, _YEAR = r"(?P<month>[a-z]{3,9})\.?", r"(?P<year>[12]\d{3})"
_SHORT_YEAR, _DAY = r"(?P<year>\d{4}|\d\d)", r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_TIME = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d?)(?::(?P<second>\d\d?(?:\.\d+)?))?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt)?"
)
_FORMS = [
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?{day}(?:,? {_TIME})?"
    for day in (
        rf"(?P<first>\d\d?)([-/])(?P<other>\d\d?)\2{_SHORT_YEAR}",
        r"(?P<year>\d{4})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)",
        r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})",
        r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",
        rf"{_DAY}[- /]?{_NAME}[- /]?{_SHORT_YEAR}",
        rf"{_NAME}[- ]{_DAY}(?:, ?|[- ]){_SHORT_YEAR}",
        rf"{_YEAR}[-/m](?P<month>\d\d?)",
        rf"(?P<month>\d\d?)[-/]{_YEAR}",
        rf"{_NAME},?[- ]?{_YEAR}",
        rf"{_NAME}-(?P<year>\d\d)",
        rf"{_YEAR}[- ]{_NAME}(?:[- ]{_DAY})?",
        rf"{_YEAR}[- ]?q(?P<quarter>[1-4])",
        rf"q(?P<quarter>[1-4])[- ]{_YEAR}",
        rf"{_YEAR}[- /]?wk? ?(?P<week>\d\d?)",
        rf"w(?:k|eek)? ?(?P<week>\d\d?)[- /]{_YEAR}",
    )
] + [r"(?=\d+:\d\d)" + _TIME]

_ABOVE_12 = r"(?:1[3-9]|2\d|3[01])"
_EVIDENCE: dict[DateOrder, re.Pattern[str]] = {
    "day-first": re.compile(rf"\b(?<![-/]){_ABOVE_12}([-/])(?:0?[1-9]|1[0-2])\1\d\d"),
    "month-first": re.compile(rf"\b(?<![-/])(?:0?[1-9]|1[0-2])([-/]){_ABOVE_12}\1\d\d"),
}
_DIGIT, _FOUR_DIGITS = re.compile(r"\d"), re.compile(r"\d{4}")


def read_date(text: str, first_year: int = FIRST_YEAR) -> tuple[float | None, float | None]:
    """The days from 1970 to `text` if the day comes first, and if the month does.

    The two differ only for dates such as 01/02/2024. A week, month or quarter is its first day, a
    time without a date is a fraction of a day, and UTC is the default zone. A year of two digits
    lies in the century that begins with `first_year`.
    """
    if len(text) > 48 or not _DIGIT.search(text):
        return None, None
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        pass
    else:
        return (_days(moment),) * 2
    if not (parts := _parts(text)):
        return None, None
    if "first" not in parts:
        return (_from_parts(parts, first_year),) * 2
    first, other = parts["first"], parts["other"]
    return (
        _from_parts(parts | {"day": first, "month": other}, first_year),
        _from_parts(parts | {"day": other, "month": first}, first_year),
    )


def short_year(text: str) -> int | None:
    """The year of a date that gives only two of its digits."""
    year = "" if _FOUR_DIGITS.search(text) else _parts(text).get("year")
    return int(year) if year else None


def first_year_for(years: Collection[int]) -> int:
    """Where the century begins that keeps these years of two digits together.

    Shops that opened from 62 to 06 did so from 1962 on, and none in 2062.
    """
    if not any(40 <= year < FIRST_YEAR % 100 for year in years):
        return FIRST_YEAR

    def clearance(start: int) -> tuple[int, int]:
        nearest = min(min((year - start) % 100, (start - 1 - year) % 100) for year in years)
        return nearest, -abs(start - 1930)

    return max(range(1901, FIRST_YEAR + 1), key=clearance)


def orders_shown(text: str) -> set[DateOrder]:
    """The orders that some date in `text` proves, as 31/01/2024 does."""
    return {order for order, pattern in _EVIDENCE.items() if pattern.search(text)}


@functools.cache
def _compiled_forms() -> list[re.Pattern[str]]:
    """Compiled on first use, since that takes a noticeable share of the start-up time."""
    return [re.compile(form, re.I) for form in _FORMS]


def _parts(text: str) -> dict[str, str]:
    found = next(filter(None, (form.fullmatch(text) for form in _compiled_forms())), None)
    return found.groupdict() if found else {}


def _from_parts(parts: dict[str, str], first_year: int) -> float | None:
    year = int(parts.get("year", 1970))
    if len(parts.get("year", "")) == 2:
        year = first_year + (year - first_year) % 100
    named = parts.get("month") or str(3 * int(parts.get("quarter", 1)) - 2)
    month = int(named) if named.isdigit() else _MONTHS.get(named.lower(), 0)
    hour, minute, second = (float(parts[name] or 0) for name in ("hour", "minute", "second"))
    if parts["half"]:
        hour = hour % 12 + 12 * (parts["half"].lower() == "pm")
    try:
        start = datetime(year, month, int(parts.get("day") or 1), int(hour), int(minute))
        if "week" in parts:
            start = datetime.fromisocalendar(year, int(parts["week"]), 1)
    except ValueError:
        return None
    return _days(start, second)


def _days(moment: datetime, seconds: float = 0.0) -> float:
    return (moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() + seconds) / SECONDS_PER_DAY
