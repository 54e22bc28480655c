"""The many ways to write one name, number or date in a cell."""

import functools
import math
import re
import unicodedata
from datetime import UTC, datetime
from typing import Literal, NamedTuple

Mark = Literal[".", ","]
DateOrder = Literal["day-first", "month-first"]

# In a column of numbers or dates. Among categories, most of these could be a value.
NO_NUMBER = re.compile(
    r"|na|n/a|n\.a\.|-?nan|nat|null|none|nil|missing|unknown|\\n|[-\u2013\u2014?.]+|#.+", re.I
)
NO_LABEL = frozenset({"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "?"})

CURRENCY = "$€£¥₹ "
TRUTH = {"true": 1.0, "false": 0.0}
DAYS = (
    *("%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d.%m.%Y", "%d-%m-%Y"),
    *("%m-%d-%Y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y"),
)
TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
DATE_FORMATS = ("ISO", *(day + time for day in DAYS for time in TIMES))


class Notation(NamedTuple):
    """What the user said about numbers like 1,234 and dates like 01/02/2024."""

    decimal: Mark | None = None
    dates: DateOrder | None = None

    @property
    def date_formats(self) -> list[str]:
        """The forms that a date may have."""
        other = {"day-first": ("%m/", "%m-"), "month-first": ("%d/", "%d-%m"), None: ()}[self.dates]
        return [form for form in DATE_FORMATS if not form.startswith(other)]


def _number_pattern(mark: str, group: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}(?:[{group} '\u2019]\d{{2,3}})*[{group} '\u2019]\d{{3}}|\d+"
    return re.compile(rf"[-+]?(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?")


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\x00\u200b\ufeff]")
# Only with a mark: (1) may number a column, and 2- be a grade.
_NEGATIVE_IN_ACCOUNTS = re.compile(r"(?=.*[.,])(?:\(([^-+]+)\)|([^-+]+)-)")
_TYPEWRITTEN = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")


def tidy(text: str) -> str:
    """`text` in one Unicode form, with single spaces, and without what cannot be seen."""
    if not (text.isascii() and text.isprintable()):
        text = _INVISIBLE.sub("", unicodedata.normalize("NFC", text))
    return " ".join(text.split())


def name_key(name: str) -> str:
    """What is left of a column's name without its letter case and the style of its spaces."""
    return tidy(_folded(name).replace("_", " "))


def category_key(text: str) -> str:
    """What the spellings of one category share.

    Words are the same in any letter case and with a full stop, and 12.0 is 12. Codes of one or two
    letters keep their case, as `AA`, `Aa` and `aa` must, and 007 is not 7.
    """
    text = tidy(text)
    if whole := re.fullmatch(r"(-?\d+)[.,]0{1,2}", text):
        return whole[1]
    word = _folded(text).removesuffix(".")
    return word if len(word) > 2 or word == "no" else text


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).translate(_TYPEWRITTEN).casefold()


def read_number(text: str, mark: str) -> float | None:
    """The number that `text` is with this decimal mark, if it is one."""
    text = unicodedata.normalize("NFKC", tidy(text)).replace("\u2212", "-")
    if text.lower() in TRUTH:
        return TRUTH[text.lower()]
    if text.lower().lstrip("+-") in ("inf", "infinity"):
        return math.inf
    if owed := _NEGATIVE_IN_ACCOUNTS.fullmatch(text):
        text = f"-{owed[1] or owed[2]}"
    sign = "-" if text.startswith("-") else ""
    digits = sign + text.removeprefix(sign).removesuffix("%").strip(CURRENCY)
    if not _NUMBER[mark].fullmatch(digits):
        return None
    value = float(re.sub(rf"[^-+\deE{mark}]", "", digits).replace(",", "."))
    return value / 100 if text.endswith("%") else value


def is_number(text: str) -> bool:
    """Whether `text` is a number with either decimal mark."""
    return any(read_number(text, mark) is not None for mark in ".,")


@functools.lru_cache(1024)
def mark_shown(text: str) -> str | None:
    """The decimal mark of a number that can be read in one way only."""
    if "." not in text and "," not in text:
        return None
    valid = [mark for mark in ".," if read_number(text, mark) is not None]
    return valid[0] if len(valid) == 1 else None


def read_date(text: str, form: str) -> float | None:
    """The days from 1970 to `text`, if it is a date in this form. UTC is the default zone."""
    try:
        moment = datetime.strptime(text, form) if form != "ISO" else datetime.fromisoformat(text)
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / 86400
