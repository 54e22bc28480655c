"""The many ways to write one name, number or date in a cell."""

import math
import re
import unicodedata
from datetime import UTC, datetime

# In a column of numbers or dates. Among categories, most of these could be a value.
NO_NUMBER = re.compile(
    r"|na|n/a|n\.a\.|-?nan|nat|null|none|nil|missing|[-\u2013\u2014?.]+|#.+", re.I
)
NO_LABEL = frozenset({"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "?"})

CURRENCY = "$€£¥₹ "
TRUTH = {"true": 1.0, "false": 0.0}
DAYS = (
    *("%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d.%m.%Y", "%d-%m-%Y"),
    *("%m-%d-%Y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y"),
)
DATE_FORMATS = ("ISO", *(day + time for day in DAYS for time in ("", " %H:%M", " %H:%M:%S")))


def _number_pattern(mark: str, group: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}(?:[{group} '\u2019]\d{{2,3}})*[{group} '\u2019]\d{{3}}|\d+"
    return re.compile(rf"[-+]?(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?")


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\x00\u200b\ufeff]")


def tidy(text: str) -> str:
    """`text` in one Unicode form, with single spaces, and without what cannot be seen."""
    if not (text.isascii() and text.isprintable()):
        text = _INVISIBLE.sub("", unicodedata.normalize("NFC", text))
    return " ".join(text.split())


def name_key(name: str) -> str:
    """What is left of a column's name without its letter case and the style of its spaces."""
    return tidy(unicodedata.normalize("NFKC", name).replace("_", " ")).casefold()


def category_key(text: str) -> str:
    """What the spellings of one category share.

    Words are the same in any letter case and with a full stop, and 12.0 is 12. Codes of one or two
    letters keep their case, as `AA`, `Aa` and `aa` must, and 007 is not 7.
    """
    text = tidy(text)
    if whole := re.fullmatch(r"(-?\d+)[.,]0{1,2}", text):
        return whole[1]
    word = unicodedata.normalize("NFKC", text).casefold().removesuffix(".")
    return word if len(word) > 2 or word == "no" else text


def read_number(text: str, mark: str) -> float | None:
    """The number that `text` is with this decimal mark, if it is one."""
    text = unicodedata.normalize("NFKC", tidy(text)).replace("\u2212", "-")
    if text.lower() in TRUTH:
        return TRUTH[text.lower()]
    if text.lower().lstrip("+-") in ("inf", "infinity"):
        return math.inf
    sign = "-" if text.startswith("-") else ""
    digits = sign + text.removeprefix(sign).removesuffix("%").strip(CURRENCY)
    if not _NUMBER[mark].fullmatch(digits):
        return None
    value = float(re.sub(rf"[^-+\deE{mark}]", "", digits).replace(",", "."))
    return value / 100 if text.endswith("%") else value


def is_number(text: str) -> bool:
    """Whether `text` is a number with either decimal mark."""
    return any(read_number(text, mark) is not None for mark in ".,")


def read_date(text: str, form: str) -> float | None:
    """The days from 1970 to `text`, if it is a date in this form. UTC is the default zone."""
    try:
        moment = datetime.strptime(text, form) if form != "ISO" else datetime.fromisoformat(text)
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / 86400
