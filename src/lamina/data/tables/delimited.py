"""CSV and TSV files. DuckDB splits them into text cells; what the cells mean is decided here."""

import csv
import itertools
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from lamina.data.conversion import Array
from lamina.data.tables import margins
from lamina.data.tables.cells import Cells
from lamina.data.tables.grid import BLOCK_CELLS, Grid, query
from lamina.data.tables.spelling import Notation, mark_shown, tidy
from lamina.errors import DataError

# The comma is last as it loses a tie: it may be the decimal mark.
SEPARATORS = ("\t", ";", "|", ",")
BLANK = " \t\xa0\x00\x1a\ufeff"
HEAD_ROWS = 60
FOOT_ROWS = 10
MARK_SAMPLE = 2000
# DuckDB's memory, for each so many columns. It holds 2,048 rows at once.
MEGABYTES, COLUMNS_PER_LIMIT = 128, 250

# Lenient, so that titles and mixed line ends pass. One spare column shows a row that is too long.
READ = """SELECT coalesce(COLUMNS(*), '') FROM read_csv(?, delim = ?, columns = ?, quote = '"',
    escape = '"', header = false, auto_detect = false, null_padding = true, strict_mode = false,
    parallel = false, hive_partitioning = false, buffer_size = 4194304)"""

logger = logging.getLogger("lamina")


class DelimitedGrid(Grid):
    """A text table whose header is the row that holds the `wanted` names."""

    def __init__(
        self,
        path: Path,
        wanted: Sequence[str],
        separator: str | None,
        notation: Notation,
        header: bool,
    ) -> None:
        self.title, self._path, self._notation = str(path), path, notation
        with path.open(encoding="utf-8", errors="replace") as file:
            self._lines = list(itertools.islice(filter(str.strip, file), HEAD_ROWS))
        self._first_blocks: dict[str, tuple[Array, Array, bool]] = {}
        self._separator, start = self._layout(wanted if header else (), separator)
        records, head = self._head(self._separator)
        named = header and (bool(wanted) or margins.is_header(head[start]))
        last = max(column for column, cell in enumerate(head[start]) if cell)
        self._header = head[start, : last + 1]
        self.names = [
            (tidy(cell) if named else "") or f"column {number}"
            for number, cell in enumerate(self._header, 1)
        ]
        self._first_record = int(records[start]) + named
        self._named = named
        below = head[start + 1 : start + 7, : last + 1].tolist()
        if named and below and margins.is_units(below[0], below[1:]):
            self._note(records[start + 1], "units")
            self._first_record = int(records[start + 1]) + 1
        self._marks: list[str | None] | None = None
        self._only_block: list[Cells] | None = None

    def blocks(self) -> Iterator[list[Cells]]:
        if self._only_block is not None:
            yield self._only_block
            return
        records, rows = np.zeros(0, np.int64), np.zeros((0, len(self.names)), object)
        several = False
        for more_records, more in self._data_rows():
            # The last rows wait for the next block, as they may turn out to be a footer.
            if len(rows) > FOOT_ROWS:
                yield self._block(records[:-FOOT_ROWS], rows[:-FOOT_ROWS])
                records, rows, several = records[-FOOT_ROWS:], rows[-FOOT_ROWS:], True
            records, rows = np.concatenate([records, more_records]), np.concatenate([rows, more])
        while len(rows) and margins.is_footer(rows[-1].tolist(), rows[-HEAD_ROWS:-1].tolist()):
            self._note(records[-1], "a total or remark")
            records, rows = records[:-1], rows[:-1]
        if len(rows):
            block = self._block(records, rows)
            self._only_block = None if several else block
            yield block

    def _layout(self, wanted: Sequence[str], separator: str | None) -> tuple[str, int]:
        """The separator, and the row of the head where the table starts."""
        best = (0, "", 0)
        # DuckDB's own guess goes astray on a title, so the names that we need decide.
        candidates = [separator] if separator else _likely_separators(self._lines)
        for candidate in candidates if wanted else ():
            start, found = margins.header_with(wanted, self._head(candidate)[1].tolist())
            if found > best[0]:
                best = (found, candidate, start)
            if found == len(wanted):
                break
        if best[0]:
            return best[1:]
        return candidates[0], margins.first_full_row(self._head(candidates[0])[1].tolist())

    def _head(self, separator: str) -> tuple[Array, Array]:
        """The first rows that are not blank, and their numbers."""
        if separator not in self._first_blocks:
            first = next(self._rows(separator), None)
            if first is None:
                raise DataError(f"{self.title} is empty.")
            self._first_blocks[separator] = first
        records, rows, _ = self._first_blocks[separator]
        return records[:HEAD_ROWS], rows[:HEAD_ROWS]

    def _rows(self, separator: str) -> Iterator[tuple[Array, Array, bool]]:
        """Blocks of rows that are not blank, their numbers, and whether the file ends there."""
        width = 2 + max((line.count(separator) for line in self._lines), default=0)
        columns = {f"c{index}": "VARCHAR" for index in range(width)}
        size, start = max(HEAD_ROWS, BLOCK_CELLS // width), 0
        # DuckDB keeps all that it has read until it reaches its limit.
        megabytes = MEGABYTES * (1 + width // COLUMNS_PER_LIMIT)
        for block in query(READ, self._path, separator, columns, rows=size, megabytes=megabytes):
            filled = np.flatnonzero([bool("".join(row).strip(BLANK)) for row in block])
            if len(filled):
                rows = np.array(block, object)[filled]
                rows[rows == " "] = ""
                yield start + filled, rows, len(block) < size
            start += len(block)

    def _data_rows(self) -> Iterator[tuple[Array, Array]]:
        width = len(self.names)
        first = self._first_blocks[self._separator]
        for records, rows, _ in [first] if first[2] else self._rows(self._separator):
            data = records >= self._first_record
            if self._named:
                data &= (rows[:, :width] != self._header).any(axis=1)
            for row in np.flatnonzero(data & margins.are_asides(rows)):
                self._note(records[row], "a subtotal or remark")
                data[row] = False
            records, rows = records[data], rows[data]
            self._check_shape(records, rows)
            yield records, rows[:, :width]

    def _check_shape(self, records: Array, rows: Array) -> None:
        width = len(self.names)
        for row in np.flatnonzero((rows[:, width:] != "").any(axis=1)):
            if rows[row, 1] and tidy("".join(rows[row, width:])):
                raise DataError(
                    f"{self._place(records[row])} has more cells than the header's {width}. "
                    f"Put quotes around a value that holds {self._separator!r}, or name the column."
                )
        for record, text in zip(records, map("".join, rows.tolist()), strict=True):
            inner = [line.count(self._separator) for line in text.splitlines()[1:]]
            if inner and width > 1 and set(inner[:-1] or inner) == {width - 1}:
                raise DataError(
                    f"{self._place(record)} opens a quote that takes in the rows below. "
                    "Close it, or write it twice if it is part of the value."
                )

    def _block(self, records: Array, rows: Array) -> list[Cells]:
        if self._marks is None:
            self._marks = self._decimal_marks(rows[:MARK_SAMPLE])

        def place(row: int) -> str:
            return self._place(records[row])

        return [
            Cells(name, rows[:, column], self._marks[column], self._notation, place)
            for column, name in enumerate(self.names)
        ]

    def _decimal_marks(self, rows: Array) -> list[str | None]:
        """Each column's decimal mark: the one that its own numbers show, or else the file's."""
        shown = [_marks_shown(column) for column in rows.T]
        usual = set().union(*shown)
        if not usual and self._separator != ";":
            commas = any(re.fullmatch(r"[-+ ]*\d+,\d{3} *", cell) for cell in rows.flat)
            usual = set() if commas else {"."}
        return [min(marks) if len(marks) == 1 else None for marks in (s or usual for s in shown)]

    def _place(self, record: int) -> str:
        return f"{self.title}, line {_line_of(self._path, self._separator, int(record))}"

    def _note(self, record: int, what: str) -> None:
        if logger.isEnabledFor(logging.INFO):
            logger.info("%s holds %s, and is left out.", self._place(record), what)


def _likely_separators(lines: Sequence[str]) -> list[str]:
    """The separators, first those that the most lines hold equally many of."""
    bare = [re.sub(r'"[^"]*"', "", line) for line in lines]

    def agreeing(separator: str) -> int:
        counts = Counter(line.count(separator) for line in bare if separator in line)
        return max(counts.values(), default=0)

    found = [separator for separator in SEPARATORS if agreeing(separator)]
    return sorted(found, key=agreeing, reverse=True) or [","]


def _marks_shown(cells: Array) -> set[str]:
    """The decimal mark of the first few cells that can be read in one way only."""
    return set(itertools.islice(filter(None, map(mark_shown, cells)), 5))


def _line_of(path: Path, separator: str, record: int) -> int:
    """The line where a record starts. DuckDB skips empty lines without counting them."""
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        reader, line = csv.reader(file, delimiter=separator, skipinitialspace=True), 1
        try:
            for row in reader:
                record -= bool(row)
                if record < 0:
                    break
                line = reader.line_num + 1
        except csv.Error:  # A cell too long for Python's reader, as after a stray quote.
            return line + record
    return line
