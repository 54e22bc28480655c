"""Telling a table's header and data from the titles, units and totals around them."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from lamina.data.tables.spelling import (
    MISSING_NUMBER,
    is_number,
    is_word,
    name_key,
    read_number,
    tidy,
)

Row = Sequence[str]

TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt|average|mean):?", re.I)
SUBTOTAL = re.compile(r" *(sub-? ?total|zwischensumme):? *", re.I)
UNIT = re.compile(r"[\[(].*[\])]")
RULE = re.compile(r":?[-=]{3,}:?")
SENTENCE = re.compile(r"\W.*|.*: .*|(\S+ ){4}.*|.* .*\.")
# Such as "Notes:" and "Last update: May 2015".
CAPTION = re.compile(r"[^\W\d][^:]*:( .*)?", re.S)
# Totals are often rounded, or are made of figures that were.
TOLERANCE = 0.01


def header_with(names: Sequence[str], rows: Sequence[Row]) -> tuple[int, int]:
    """The row that holds the most of `names`, and how many it holds.

    A title may repeat a name, so of several such rows it is the one with the most words.
    """
    wanted = {name_key(name) for name in names}
    best, found = 0, 0
    for index, row in enumerate(rows if wanted else ()):
        held = len(wanted.intersection(map(name_key, row)))
        if held > found or (0 < held == found and _words(row) > _words(rows[best])):
            best, found = index, held
        if found == len(wanted) > 2:
            break
    return best, found


def is_data(rows: Sequence[Row], index: int, top: int, names: Sequence[str]) -> bool:
    """Whether a row has `names` as mere values. The table's first full row is `top`."""
    row, wanted = rows[index], set(map(name_key, names))
    if is_header(row):
        return False
    held = [at for at, cell in enumerate(row) if name_key(cell) in wanted]
    if not any(is_word(row[at]) for at in held):
        return index > top and len(held) < 3
    others = [other for other in rows if other != row and len(other) == len(row)]
    return all(any(other[at] == row[at] for other in others) for at in held)


def first_full_row(rows: Sequence[Row]) -> int:
    """Where the table starts if no name is known: the first row that is too full for a title."""
    filled = [sum(map(bool, row)) for row in rows]
    usual = Counter(filled).most_common(1)[0][0]
    # A header may leave the first column unnamed, as pandas and R do for their index.
    return next(
        index
        for index, count in enumerate(filled)
        if count >= usual or (count == usual - 1 and (count > 1 or not rows[index][0]))
    )


def first_data_row(rows: Sequence[Row]) -> int:
    """Where a table without a header starts: after its title, though a row may have gaps."""
    usual = Counter(map(len, rows)).most_common(1)[0][0]
    return next(
        index
        for index, row in enumerate(rows)
        if index == len(rows) - 1
        or (len(row) >= usual and not (usual > 2 and is_lone_text(row) and " " in row[0].strip()))
        or (len(row) > 1 and is_number(row[0]))
    )


def is_header(row: Row) -> bool:
    """Whether a table's first row holds names rather than data."""
    return 2 * _words(row) > sum(map(bool, row))


def recurs(row: Row, below: Sequence[Row]) -> bool:
    """Whether most of a row's words are found again in their columns, as a header's are not."""
    others = [other for other in below if other != row and len(other) == len(row)]
    again = [
        any(other[at] == cell for other in others) for at, cell in enumerate(row) if is_word(cell)
    ]
    return 2 * sum(again) > len(again)


def is_answer_header(row: Row, below: Sequence[Row]) -> bool:
    """Whether the row under the header is the second one that SurveyMonkey's exports have."""
    marks = {"Response", "Open-Ended Response"}
    return not row[0] and bool(marks & set(row)) and all(map(marks.isdisjoint, below))


def is_lone_text(row: Row) -> bool:
    """Whether a row has words in its first cell, and nothing else."""
    return not any(row[1:]) and is_word(row[0]) and bool(re.search(r"[^\W\d]{3}", row[0]))


def is_units(row: Row, below: Sequence[Row]) -> bool:
    """Whether the row under the header is a rule, or has words over numbers and nothing else."""
    if all(RULE.fullmatch(cell) for cell in row if cell):
        return True
    words = {column: tidy(cell) for column, cell in enumerate(row) if is_word(cell)}
    if not below or not words or any(map(is_number, row)):
        return False
    over_numbers = [
        holds_numbers(below, column) for column, cell in words.items() if not UNIT.fullmatch(cell)
    ]
    if over_numbers:
        return all(over_numbers) and len(set(row) - {""}) > (0 if "" in row else 1)
    return any(is_number(cell) for other in below for cell in other)


def holds_numbers(rows: Sequence[Row], column: int) -> bool:
    """Whether a column has more numbers than words in these rows."""
    cells = [row[column] for row in rows if column < len(row)]
    return sum(map(is_number, cells)) > sum(map(is_word, cells))


def is_total(row: Row, above: Sequence[Row], sums: Callable[[], Sequence[np.ndarray]]) -> bool:
    """Whether a last row sums up the others. It takes more than the word: Total may be a brand.

    Args:
        row: The last row.
        above: The rows just before it.
        sums: Gives the sum and the count of each column's numbers before it.
    """
    column = next((column for column, cell in enumerate(row) if is_word(cell)), None)
    if column is None or not TOTAL.fullmatch(tidy(row[column])):
        return False
    if holds_numbers(above, column):
        return True
    if any(name_key(other[column]) == name_key(row[column]) for other in above):
        return False
    averages = name_key(row[column]).startswith(("average", "mean"))
    agree = []
    for cell, total, count in zip(row, *sums(), strict=True):
        if is_number(cell) and count > 1 and total:
            readings = np.array([read_number(cell, mark) for mark in ".,"], np.float64)
            summary = total / count if averages else total
            agree.append(bool((abs(readings - summary) <= TOLERANCE * abs(summary)).any()))
    # A number may be the mean by chance, or the sum of a few rows.
    return 2 * sum(agree) > len(agree) or (any(agree) and len(above) > 10 and not averages)


def is_remark(row: Row, above: Sequence[Row], set_apart: bool) -> bool:
    """Whether a last row is a note under the table, and not a row with only its first value.

    It is `set_apart` if a blank line comes before it, or it lacks the separators of a row.
    """
    text = tidy(row[0])
    if any(row[1:]) or len(row) < 2 or MISSING_NUMBER.fullmatch(text) or is_number(text):
        return False
    if any(name_key(other[0]) == name_key(text) for other in above):
        return False
    if SENTENCE.fullmatch(text) and not any(SENTENCE.fullmatch(one[0]) for one in above if one[1]):
        return True
    return set_apart and " " in text


def repeats(row: Row, heading: Row) -> bool:
    """Whether a row is the header or its units again, perhaps without the names of some columns."""
    filled = [at for at, cell in enumerate(row) if cell]
    if any(at >= len(heading) or row[at] != heading[at] for at in filled):
        return False
    named = sum(map(bool, heading))
    return len(filled) == named > 0 or (len(filled) > 1 and 2 * len(filled) > named)


def notes_start(rows: Sequence[Row], gaps: Sequence[bool]) -> int | None:
    """Where the footnotes begin among a table's last rows, if it has any.

    They start with a caption after a blank line, which `gaps` tells for each row. None has more
    than a mark and a text, where the data has numbers.
    """
    start = None
    for index in range(len(rows) - 1, 0, -1):
        row = rows[index]
        if any(row[2:]) or any(map(is_number, row[1:])):
            break
        if gaps[index] and not any(row[1:]) and CAPTION.fullmatch(row[0]):
            start = index
    if start is None or any(CAPTION.fullmatch(row[0]) and any(row[1:]) for row in rows[:start]):
        return None
    return start


def _words(row: Row) -> int:
    return sum(1 for cell in row if cell and not is_number(cell))
