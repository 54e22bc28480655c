"""The many ways to write one name, category or number in a cell."""

import functools
import math
import re
import unicodedata
from collections.abc import Iterable
from typing import Literal

Mark = Literal[".", ","]

# In a column of numbers or dates. Among categories, most of these could be a value.
MISSING_NUMBER = re.compile(
    r"|na|<na>|n/a|n\.a\.|-?nan|nat|null|none|nil|missing|unknown|\\n|[-\u2013\u2014\u2026?.*:]+|#.+",
    re.I,
)
MISSING_LABEL = frozenset({"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "?"})

BOOLEANS = {"true": 1.0, "false": 0.0}
MAGNITUDES = {
    **dict.fromkeys(("k", "thousand"), 1e3),
    **dict.fromkeys(("m", "mm", "mn", "million"), 1e6),
    **dict.fromkeys(("b", "bn", "billion"), 1e9),
    **dict.fromkeys(("t", "tn", "trillion"), 1e12),
}


def _number_pattern(mark: str, group: str) -> re.Pattern[str]:
    integer = rf"[1-9]\d{{0,2}}(?:[{group} '\u2019]\d{{2,3}})*[{group} '\u2019]\d{{3}}|\d+"
    return re.compile(rf"[-+]?(?:(?:{integer})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?")


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
CURRENCY = re.compile(r" ?(?:(?:US|[ACR])?\$|[€£¥₹₩₽]|USD|EUR|GBP|CHF|JPY|INR|CAD|AUD) ?")
_MAGNITUDE = re.compile(rf"(.*\d) ?({'|'.join(MAGNITUDES)})", re.I)
_UNIT = re.compile(r"([-+\u2212]?[\d.,]*\d) ?((?:[^\W\d_]|°){1,12}(?:/[^\W\d_]{1,5})?[23.]?)")
_INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\x00\u200b\ufeff]")
# Only with a mark or a currency: (1) may number a column, and 2- be a grade.
_NEGATIVE_IN_ACCOUNTS = re.compile(r"(?=.*[.,$€£])(?:\(([^-+]+)\)|([^-+]+)-)")
# As in 8.1*, 51.7# and 1,234[a].
_FOOTNOTE = re.compile(r" ?(?:[*#†‡]{1,3}|\[[^\W_]{1,2}\])$")
_TYPEWRITTEN = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")
_DIGIT = re.compile(r"\d")
_LIKE_A_DATE = re.compile(r"\d[-:/]\d")


def tidy(text: str) -> str:
    """`text` in one Unicode form, with single spaces, without what cannot be seen, and unquoted."""
    if not (text.isascii() and text.isprintable()):
        text = _INVISIBLE.sub("", unicodedata.normalize("NFC", text))
    text = " ".join(text.split())
    if text[:1] == "'" == text[-1] and text.count("'") == 2:  # As Weka and SQL write text.
        return text[1:-1].strip()
    return text


def name_key(name: str) -> str:
    """What is left of a column's name without its letter case and the style of its spaces.

    NumPy writes `# ` before the first name.
    """
    return tidy(_folded(name).replace("_", " ")).removeprefix("# ")


def category_key(text: str) -> str:
    """What the spellings of one category share.

    Words are the same in any letter case and with a full stop, and 12.0 is 12. Codes of one or two
    letters keep their case, as `AA`, `Aa` and `aa` must, and 007 is not 7.
    """
    text = tidy(text)
    if integer := re.fullmatch(r"(-?\d+)[.,]0{1,2}", text):
        return integer[1]
    word = _folded(text).removesuffix(".")
    return word if len(word) > 2 or word == "no" else text


def case_matters(spellings: Iterable[str]) -> bool:
    """Whether spellings of one key differ in a way that no style of typing explains.

    People write a word in small letters, in capitals or with a capital first. Nobody turns `mPa`
    into `MPa` that way, or `Mbps` into `MBps`.
    """
    written = {tuple(re.findall(r"[^\W\d_]+", text)) for text in spellings}
    mixed = [words for words in written if not _has_one_case("".join(words))]
    return len(mixed) > 1 and any(
        not (_has_one_case(word) or word.istitle()) for words in mixed for word in words
    )


def _has_one_case(text: str) -> bool:
    return text in (text.lower(), text.upper())


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).translate(_TYPEWRITTEN).casefold()


def read_number(text: str, mark: str) -> float | None:
    """The number that `text` is with this decimal mark, if it is one."""
    if not _DIGIT.search(text):
        word = tidy(text).lower()
        return math.inf if word.lstrip("+-") in ("inf", "infinity") else BOOLEANS.get(word)
    if _LIKE_A_DATE.search(text):
        return None
    text = unicodedata.normalize("NFKC", tidy(text)).replace("\u2212", "-")
    text = _FOOTNOTE.sub("", text)
    if owed := _NEGATIVE_IN_ACCOUNTS.fullmatch(text):
        text = f"-{owed[1] or owed[2]}"
    digits, factor = text.removesuffix("%").rstrip(), 1.0
    if currency := CURRENCY.search(digits):
        before, after = digits[: currency.start()], digits[currency.end() :]
        if after and before not in ("", "+", "-"):
            return None
        digits = before + after
        if amount := _MAGNITUDE.fullmatch(digits):
            digits, factor = amount[1], MAGNITUDES[amount[2].lower()]
    if not _NUMBER[mark].fullmatch(digits):
        return None
    value = factor * float(re.sub(rf"[^-+\deE{mark}]", "", digits).replace(",", "."))
    return value / 100 if text.endswith("%") else value


def is_number(text: str) -> bool:
    """Whether `text` is a number with either decimal mark."""
    return any(read_number(text, mark) is not None for mark in ".,")


def is_word(text: str) -> bool:
    """Whether `text` is neither a number nor a way to say that one is missing."""
    return not (MISSING_NUMBER.fullmatch(tidy(text)) or is_number(text))


def split_unit(text: str) -> tuple[str, str]:
    """`5 kg` as `5` and `kg`, and other text as itself and nothing. Plurals become singular."""
    if not (found := _UNIT.fullmatch(text)):
        return text, ""
    unit = found[2].removesuffix(".")
    return found[1], unit.removesuffix("s").lower() if len(unit) > 3 else unit


@functools.lru_cache(1024)
def mark_shown(text: str) -> Mark | None:
    """The decimal mark of a number that can be read in one way only."""
    if "." not in text and "," not in text:
        return None
    point, comma = (read_number(text, mark) is not None for mark in ".,")
    if point and comma:
        return "." if re.match(r"[-( ]*[$£]", text) and "," in text else None
    return "." if point else "," if comma else None
