"""Text tables: finding what separates the cells, and splitting the lines by it."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from lamina.data.tables.grids.grid import DEFAULT_NAME, Expected, Grid
from lamina.data.tables.grids.margins import is_header
from lamina.data.tables.grids.rows import HEAD_ROWS, Record, RowGrid
from lamina.data.tables.grids.text import TextFile
from lamina.data.tables.sheet import Sheet
from lamina.data.tables.spelling import is_number, name_key
from lamina.errors import DataError

# The comma is last as it loses a tie: it may be the decimal mark.
SEPARATORS = ("\t", ";", "|", ",")
LONGEST_CELL = 1 << 22
_QUOTED = re.compile(r'"[^"]*"')
_TWO_VALUES = re.compile(r"  |^[-\d.]+ [-\d.]+$")
_REMARK = re.compile(r"\s*$|#(?![\w,;|])")
_RULE = re.compile(r"[-=+ ]*(--|==)[-=+ ]*")


def open_text(path: Path, options: Sheet, expected: Expected) -> Grid:
    """The grid of a text file, under the separator that gives it most of the expected names."""
    text = TextFile(path, options.encoding, expected.encoding)
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
    text.skipped = _opening_remarks(text, options, expected)
    head = list(itertools.islice(filter(str.strip, text.lines()), HEAD_ROWS))
    _refuse_other_formats(path, head, given=options.encoding is not None)

    quoted = bool(head) and head[0].startswith('"')

    def grid_of(separator: str, records: Callable[[], Iterator[Record]]) -> RowGrid:
        grid = RowGrid(str(path), records, options, expected, separator, quoted)
        grid.saved_as = {**grid.saved_as, "separator": separator, "encoding": text.legacy_encoding}
        return grid

    grids: list[RowGrid] = []
    errors: list[DataError] = []
    for separator in [options.separator] if options.separator else _candidates(head, expected):
        try:
            grids.append(grid_of(separator, partial(_split, text, separator)))
        except DataError as error:
            errors.append(error)
            continue
        if grids[-1].found == len(set(expected.names)):
            break
    best = max(grids, key=lambda grid: grid.found, default=None)
    if best is None or (errors and not best.found and not expected.unnamed):
        raise errors[0]
    is_spaced = best.saved_as["separator"] == " " or len(best.names) == 1
    if (
        is_spaced
        and any("  " in line for line in head)
        and not _splits_evenly(text, best, expected)
    ):
        with suppress(DataError):
            aligned = grid_of(" ", partial(_split_at, text, _column_starts(text)))
            if len(aligned.names) > 1 and aligned.found >= max(best.found, bool(expected.names)):
                return aligned
    return best


def _opening_remarks(text: TextFile, options: Sheet, expected: Expected) -> int:
    """How many `#` remarks the file begins with, up to one that may be the header."""
    remarks = list(itertools.takewhile(_REMARK.match, text.lines()))
    below = next(itertools.islice(text.lines(), len(remarks), None), None)
    if below is None:
        return 0
    names = [name_key(name) for name in expected.names]
    by_position = bool(names) and all(map(DEFAULT_NAME.fullmatch, names))
    if not remarks or not options.header or expected.unnamed or by_position:
        return len(remarks)
    # Of the lines with the most names, the last is the header: the others describe it.
    held = [
        (sum(bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", line)) for name in names), at)
        for at, line in enumerate(map(name_key, [*remarks, below]))
        if line.strip("#-= ")
    ]
    most, at = max(held, default=(0, 0))
    if most:
        return at
    if is_header(re.split(r"[\s,;|]+", below)):
        return len(remarks)
    return max((at for _, at in held if at < len(remarks)), default=0)


def _refuse_other_formats(path: Path, head: Sequence[str], given: bool) -> None:
    start = "".join(head[:2])
    if start.count("\0") > len(start) // 4 and not given:
        raise DataError(
            f"{path} is not a table, or is UTF-16 without a byte-order mark. In that case, give "
            "--encoding utf-16-le."
        )
    if re.match(r'\s*(\[\s*)?\{\s*"|\s*<(\?xml|!doctype|html)', start, re.I):
        raise DataError(f"{path} holds JSON, XML or HTML. Save the table as CSV or Parquet.")


def _split(text: TextFile, separator: str) -> Iterator[Record]:
    """The file's rows. Quotes are read leniently, so long as they do not swallow other rows."""
    reader = csv.reader(_lines(text, separator), delimiter=separator, skipinitialspace=True)
    line, checked = 1, False
    try:
        for row in reader:
            if reader.line_num > line and not checked:
                _check_quotes(text, separator)
                checked = True
            yield line, row
            line = reader.line_num + 1
    except csv.Error:
        raise _open_quote(text, line) from None


def _lines(text: TextFile, separator: str) -> Iterable[str]:
    if separator != " ":
        # A spreadsheet that opened the file with another separator pads its lines with that one.
        padding = next(filter(str.strip, text.lines()), "").rstrip("\r\n")[-1:]
        if padding in {",", ";"} - {separator}:
            return (line.rstrip("\r\n").rstrip(padding) + "\n" for line in text.lines())
        return text.lines()
    lines = (line.replace("\t", " ").strip() for line in text.lines())
    return ("\n" if _RULE.fullmatch(line) else line + "\n" for line in lines)


def _check_quotes(text: TextFile, separator: str) -> None:
    """Refuse a cell of several lines that does not end as a quoted cell must."""
    lines = _lines(text, separator)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        line = reader.line_num + 1
        try:
            if next(reader, None) is None:
                return
        except csv.Error:
            if reader.line_num > line:
                raise _open_quote(text, line) from None


def _open_quote(text: TextFile, line: int) -> DataError:
    return DataError(
        f"{text.path}, line {line} opens a quote that takes in the rows below. "
        "Close it, or write it twice if it is part of the value."
    )


def _candidates(lines: Sequence[str], expected: Expected) -> list[str]:
    """The possible separators, first those that the most lines hold equally many of."""
    lines = _QUOTED.sub("x", "".join(lines)).splitlines()
    lines = [line.removeprefix("# ") for line in lines if line.strip("# \t,;")]

    def usual(counts: Iterable[int]) -> tuple[int, int]:
        """The commonest count above 0, and how many lines have it."""
        return next(iter(Counter(filter(None, counts)).most_common(1)), (0, 0))

    agreeing = {one: usual(line.count(one) for line in lines) for one in SEPARATORS}
    found = sorted(
        (one for one in SEPARATORS if agreeing[one][1]),
        # One that only ends the lines may be padding.
        key=lambda one: (-agreeing[one][1], not any(one in line.rstrip(one) for line in lines)),
    )
    gaps, spaced_lines = usual(len(line.split()) - 1 for line in lines)
    if 2 * spaced_lines <= len(lines):
        found = found or [","]
    elif not found or 2 * agreeing[found[0]][1] <= len(lines):
        found = [*found, ",", " "] if len(expected.names) == 1 == len(lines) else [" ", *found, ","]
    else:
        # Runs of tabs and spaces, as in old data files, only look like tabs between cells.
        cells = lines[-1].split()
        uneven = agreeing["\t"][1] < len(lines) or gaps > agreeing["\t"][0]
        mixed = found[0] == "\t" and spaced_lines == len(lines) and uneven
        numeric = 2 * sum(map(is_number, cells)) > len(cells)
        found = [" ", *found] if mixed and numeric else [*found, " "]
    trained = expected.separator
    # A file of one column has no separator, but may have decimal commas.
    one_column = len(expected.names) == 1 and not expected.unnamed
    if trained and (one_column or trained in found or trained not in (*SEPARATORS, " ")):
        found.insert(0, trained)
    elif trained:
        found.append(trained)  # Under a long title, a few rows do not show it.
    return list(dict.fromkeys(found))


def _splits_evenly(text: TextFile, grid: RowGrid, expected: Expected) -> bool:
    """Whether spaces alone give the expected names, and as many cells in every row."""
    if grid.found < len(set(expected.names)) and "unnamed" not in grid.saved_as:
        return False
    widths = (len(row) for line, row in _split(text, " ") if row and line >= grid.first_line)
    return len(grid.names) == 1 or all(width == len(grid.names) for width in widths)


def _column_starts(text: TextFile) -> list[int]:
    """Where each column begins, in a table whose cells are lined up with spaces."""
    header, used = "", np.zeros(1, bool)
    for line in _lines_in_place(text):
        if not header and "  " in line.strip():
            header = line
        elif header and "  " in line:
            used = np.pad(used, (0, max(0, len(line) + 1 - len(used))))
            used[: len(line)] |= np.array(list(line)) != " "
    named = np.array(list(header.ljust(len(used)) + " ")) != " "
    used = np.pad(used, (0, len(named) - len(used)))
    edges = np.flatnonzero(np.diff(used | named, prepend=False)).tolist()
    spans = [[start, end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
    # A word with no data under it, or no name over it, is part of the nearer neighbour.
    at = 0
    while at < len(spans) > 1:
        start, end = spans[at]
        left = start - spans[at - 1][1] if at else np.inf
        right = spans[at + 1][0] - end if at + 1 < len(spans) else np.inf
        if (used[start:end].any() and named[start:end].any()) or min(left, right) > 1:
            at += 1
        else:
            at -= left < right
            spans[at : at + 2] = [[spans[at][0], spans[at + 1][1]]]
    return [0] + [start for start, _ in spans[1:]]


def _split_at(text: TextFile, starts: list[int]) -> Iterator[Record]:
    spans = [slice(start, end) for start, end in zip(starts, [*starts[1:], None], strict=True)]
    for number, line in enumerate(_lines_in_place(text), 1):
        crosses = any(" " not in line[start - 1 : start + 1].ljust(2) for start in starts[1:])
        cells = line.split() if crosses else [line[span].strip() for span in spans]
        if sum(map(bool, cells)) > 1 and any(_TWO_VALUES.search(cell) for cell in cells):
            raise DataError(f"{text.path}, line {number} is not in line with the other rows.")
        yield number, cells


def _lines_in_place(text: TextFile) -> Iterator[str]:
    lines = (line.expandtabs().rstrip() for line in text.lines())
    return ("" if _RULE.fullmatch(line) else line for line in lines)
