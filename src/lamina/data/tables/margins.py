"""Telling a table's header and data from the titles, units and totals around them."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from lamina.data.conversion import Array
from lamina.data.tables.spelling import NO_LABEL, is_number, name_key, tidy

Row = Sequence[str]

TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt):?", re.I)
AVERAGE = re.compile(r"(average|mean):?", re.I)
SUBTOTAL = re.compile(r" *(sub-? ?total|zwischensumme):? *", re.I)
UNIT = re.compile(r"|-|[\[(].*[\])]")


def header_with(names: Sequence[str], rows: Sequence[Row]) -> tuple[int, int]:
    """The row that holds the most of `names`, and how many it holds.

    A title may repeat a name, so of several such rows it is the one with the most words.
    """
    wanted = {name_key(name) for name in names}
    best, found = 0, 0
    for index, row in enumerate(rows):
        held = len(wanted.intersection(map(name_key, row)))
        if held > found or (0 < held == found and _words(row) > _words(rows[best])):
            best, found = index, held
        if found == len(wanted) > 2:
            break
    return best, found


def first_full_row(rows: Sequence[Row]) -> int:
    """Where the table starts if no name is known: the first row about as full as most are."""
    filled = [sum(map(bool, row)) for row in rows]
    usual = Counter(filled).most_common(1)[0][0]
    # A header may leave the first column unnamed, as pandas does for its index.
    return next(
        index
        for index, count in enumerate(filled)
        if count >= usual or (count == usual - 1 and not rows[index][0])
    )


def is_header(row: Row) -> bool:
    """Whether a table's first row holds names rather than data."""
    return 2 * _words(row) > sum(map(bool, row))


def is_units(row: Row, below: Sequence[Row]) -> bool:
    """Whether the row under the header has only words over numbers, and nothing over text."""
    if not below or any(map(is_number, row)) or NO_LABEL.issuperset(row):
        return False
    over_numbers = [
        any(is_number(other[column]) for other in below)
        for column, cell in enumerate(row)
        if not UNIT.fullmatch(tidy(cell))
    ]
    if over_numbers:
        return all(over_numbers) and len(set(row) - {""}) > (0 if "" in row else 1)
    return any(is_number(cell) for other in below for cell in other)


def is_footer(row: Row, above: Sequence[Row]) -> bool:
    """Whether a table's last row is a total or a remark."""
    filled = [(column, tidy(cell)) for column, cell in enumerate(row) if cell]
    words = [(column, cell) for column, cell in filled if not is_number(cell)]
    if not above or not words:
        return False
    column, word = words[0]
    if any(name_key(other[column]) == name_key(word) for other in above):
        return False
    if len(filled) == 1 and len(row) > 2:
        return column == 0 and (" " in word or not word[0].isalnum())
    return bool(TOTAL.fullmatch(word) or (AVERAGE.fullmatch(word) and len(filled) < len(row)))


def are_asides(rows: Array) -> Array:
    """Which of the rows among the data are subtotals, or remarks that start with `#`."""
    firsts = rows[:, 0].tolist()
    remarks = np.array([cell.startswith("# ") for cell in firsts], bool)
    remarks[remarks] = (rows[remarks, 1:] == "").all(axis=1)
    return np.asarray(remarks | np.array([bool(SUBTOTAL.fullmatch(cell)) for cell in firsts], bool))


def _words(row: Row) -> int:
    return sum(1 for cell in row if cell and not is_number(cell))
