"""Tables that come as rows of text, in which the header and the data are still to be found."""

import itertools
import logging
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from lamina.data.tables.cells import Cells
from lamina.data.tables.grids import margins
from lamina.data.tables.grids.grid import BLOCK_CELLS, DEFAULT_NAME, Expected, Grid
from lamina.data.tables.notation import Notation
from lamina.data.tables.sheet import Sheet
from lamina.data.tables.spelling import category_key, is_word, name_key, tidy
from lamina.errors import DataError

Record = tuple[int, list[str]]
"""The line that a row starts on, and its cells."""

BLANK = " \t\r\n\xa0\x00\x1a\ufeff"
HEAD_ROWS = 60
FOOT_ROWS = 10
FEWEST_BLOCK_ROWS = 240

logger = logging.getLogger("lamina")


class RowGrid(Grid):
    """A text file or a workbook's sheet. `quoted` tells whether the file starts with a quote.

    Attributes:
        found: How many of the expected names the header holds.
        starts_with_header: Whether nothing but titles comes before that header.
        first_line: Where the data begins.
    """

    def __init__(
        self,
        title: str,
        records: Callable[[], Iterator[Record]],
        options: Sheet,
        expected: Expected,
        separator: str | None = None,
        quoted: bool = False,
    ) -> None:
        self.title, self._records, self._separator = title, records, separator
        self._expected, self._quoted = expected, quoted
        self._empty_rows = bool(options.empty_rows and separator)
        head = list(itertools.islice(filter(_is_filled, map(_stripped, records())), HEAD_ROWS))
        if not head:
            raise DataError(f"{title} is empty.")
        rows = [row for _, row in head]
        start, self.found = margins.header_with(expected.names if options.header else (), rows)
        top = margins.first_full_row(rows)
        if self.found and margins.is_data(rows, start, top, expected.names):
            self.found = 0
        start = start if self.found else top
        self.starts_with_header = start <= top
        self._looks_named = margins.is_header(rows[start]) and not margins.recurs(
            rows[start], rows[start + 1 :]
        )
        self._header: list[str] | None = None
        self._units: Record | None = None
        if options.header and (self.found or self._expects_header()):
            start = self._read_header(head, start)
        else:
            start = margins.first_data_row(rows)
            self.names = self._default_names(rows[start:])
            self.saved_as = {"unnamed": tuple(self.names)}
        self.first_line = head[start][0] if start < len(head) else head[-1][0] + 1
        self._last_header_line = head[start - 1][0] if start else 0
        self._first_rows = rows[start:]
        self._starts_with_numbers = margins.holds_numbers(self._first_rows, 0)
        # A file with another separator comes from another program, perhaps in another country.
        same_origin = separator in (None, expected.separator) or len(self.names) == 1
        marks = expected.marks if same_origin else {}
        self._notation = Notation(
            options.decimal, options.dates, marks, expected.orders, self._texts, separator
        )
        self._only_block: list[Cells] | None = None

    def blocks(self) -> Iterator[list[Cells]]:
        if self._only_block is not None:
            yield self._only_block
            return
        if self._units is not None:
            self._note(self._units[0], "units, a rule or a second header")
        empty: set[int] | None = set() if self._empty_rows else None
        records = self._without_footer(self._data(self._note, empty))
        if empty is not None:
            records = _with_empty_rows(records, empty)
        for number, block in enumerate(self._blocks(records)):
            if number == 0 and len(block[0]) < self._block_rows:
                self._only_block = block
            yield block

    def _expects_header(self) -> bool:
        """Whether the first row is the header, though it has none of the expected names."""
        expected = self._expected
        if expected.unnamed:
            return False
        return self._looks_named or not all(map(_is_default_name, expected.names))

    def _read_header(self, head: Sequence[Record], start: int) -> int:
        """Take the names from row `start`. Returns the row where the data begins."""
        header, below = head[start][1], [row for _, row in head[start + 1 :]]
        has_row_names = self._has_row_names(header, below)
        self._header = header = header[: _filled_width(header)]
        if has_row_names:
            header, self.index = ["", *header], (0,)
        elif header[0] == "#" and self._separator == " " and len(header) not in map(len, below):
            header = header[1:]  # As NumPy writes it.
        has_answers = bool(below) and margins.is_answer_header(below[0], below[1:])
        if has_answers:
            answers = below[0][: _filled_width(below[0])]
            header = [
                one or other for one, other in itertools.zip_longest(header, answers, fillvalue="")
            ]
        self._take_names([tidy(cell) or f"column {at}" for at, cell in enumerate(header, 1)])
        if has_answers or (below and margins.is_units(_padded(below[0], len(header)), below[1:])):
            self._units = head[start + 1]
            return start + 2
        return start + 1

    def _take_names(self, names: list[str]) -> None:
        """Number the repeats of a name, as `price (2)`, unless a model knows only one such."""
        allowed, taken = self._expected.repeated, set(names)
        firsts: dict[str, int] = {}
        self.names, self.repeats = names, {}
        for at, name in enumerate(names):
            first = firsts.setdefault(name, at)
            if first != at and (allowed is None or name_key(name) in map(name_key, allowed)):
                numbered = (f"{name} ({number})" for number in itertools.count(2))
                names[at] = next(one for one in numbered if one not in taken)
                taken.add(names[at])
                self.repeats[at] = first
        if self.repeats:
            self.saved_as = {"repeated": tuple(sorted({names[at] for at in self.repeats.values()}))}

    def _has_row_names(self, header: list[str], rows: Sequence[list[str]]) -> bool:
        """Whether every row has one cell more than the header, first, and different each time."""
        width = len(header)
        ends_in_words = all(is_word(row[-1]) for row in rows)
        if (
            self._separator == " "
            and ends_in_words
            and name_key(header[-1]) in self._expected.marks
        ):
            return False  # They are remarks, as the model knows numbers in the last column.
        if self._separator == "," and not self._quoted:
            # R quotes its names. Without that sign, the comma too many may be one in a number.
            digits = [
                all(cell.lstrip("-").isdigit() for cell in one) for one in zip(*rows, strict=False)
            ]
            if len(rows) < 3 or any(map(all, itertools.pairwise(digits))):
                return False
        return (
            self._separator is not None
            and all(len(row) == width + 1 for row in rows)
            and any(row[-1] for row in rows)
            and len({row[0] for row in rows}) == len(rows)
        )

    def _default_names(self, rows: Sequence[list[str]]) -> list[str]:
        """Names by position. A file without the labels' column has the model's other columns."""
        trained, width = list(self._expected.unnamed), max(map(_filled_width, rows))
        if not trained:
            return [f"column {number}" for number in range(1, width + 1)]
        cells = Counter(map(len, rows)).most_common(1)[0][0]
        for names in (trained, [name for name in trained if name not in self._expected.labels]):
            if width <= len(names) <= cells:
                return names
        raise DataError(
            f"{self.title} has {cells} columns and no header. The model was trained on "
            f"{len(trained)} such columns, and takes those in their order, with or without labels."
        )

    def advice(self, absent: str) -> str:
        if len(self.names) == 1 and self._separator:
            return " If those are several, give --separator."
        if self._header is not None and (not self._looks_named or _is_default_name(absent)):
            return " If that is data, give --no-header: the columns are then 'column 1' and so on."
        return ""

    def _data(
        self, note: Callable[[int, str], None] = lambda *_: None, empty: set[int] | None = None
    ) -> Iterator[Record]:
        """The rows below the header, without blank ones, repeated headers and asides.

        `empty` collects the lines that have a row's separators and nothing else.
        """
        width, header = len(self.names), self._header
        headings = [one for one in (header, self._units and self._units[1]) if one]
        first_cells = {"", *(one[0] for one in headings)}
        lone: Record | None = None
        below = itertools.dropwhile(lambda one: one[0] <= self._last_header_line, self._records())
        for record in below:
            line, row = record
            is_plain = (
                len(row) == width > 1
                and row[-1].strip(BLANK)
                and row[0].strip(BLANK) not in first_cells
                and not margins.SUBTOTAL.fullmatch(row[0])
            )
            if is_plain and lone is None:
                yield record
                continue
            row = _stripped(record)[1]
            # In a table of one column, a missing value is written as a pair of quotes.
            if not any(row) and not (width == 1 and record[1] == [""] and self._separator):
                if empty is not None and len(row) >= width > 1:
                    empty.add(line)
                continue
            is_header = any(margins.repeats(row, one) for one in headings)
            if lone is not None:
                if is_header:
                    note(lone[0], "the title of a section")
                else:
                    yield lone
                lone = None
            if is_header:
                continue
            if self._is_aside(row):
                note(line, "a subtotal or remark")
            elif width > 1 and margins.is_lone_text(row):
                lone = line, row
            else:
                self._check_width(line, row)
                yield record
        if lone is not None:
            yield lone

    def _is_aside(self, row: list[str]) -> bool:
        if self._is_category(row[0]):
            return False
        if margins.SUBTOTAL.fullmatch(row[0]):
            return True
        if row[0].startswith("#") and self._separator == " ":
            return True
        if row[0].startswith("# ") and not any(row[1:]):
            return True
        width, filled = len(self.names), [at for at, cell in enumerate(row) if cell]
        is_caption = len(filled) == 1 < width and margins.CAPTION.fullmatch(row[filled[0]])
        if is_caption and margins.holds_numbers(self._first_rows, filled[0]):
            return True
        if self._separator == " " and len(row) < width and all(map(is_word, row)):
            return self._starts_with_numbers
        is_short = width > 2 or len(row) < width
        return self._starts_with_numbers and is_short and margins.is_lone_text(row)

    def _is_category(self, cell: str) -> bool:
        return bool(self._expected.categories) and category_key(cell) in self._expected.categories

    def _check_width(self, line: int, row: list[str]) -> None:
        width = len(self.names)
        if any(row[width:]) and any(row[:width]) and not self._ends_with_remark(row):
            raise DataError(
                f"{self._place(line)} has more cells than the header's {width}. "
                + (
                    f"Put quotes around a value that holds {self._separator!r}, or name the column."
                    if self._separator
                    else "Name the column."
                )
            )
        if len(row) < width and self._separator == " ":
            raise DataError(
                f"{self._place(line)} has {len(row)} cells where the header has {width}, and "
                "spaces do not show which is missing. Write NA in its place."
            )

    def _ends_with_remark(self, row: list[str]) -> bool:
        """Whether mere words, such as "Provisional", follow the last number of a spaced row."""
        width = len(self.names)
        return (
            self._separator == " "
            and not is_word(row[width - 1])
            and all(map(is_word, row[width:]))
            and not any(
                is_word(cell) for one in self._first_rows for cell in one[width - 1 : width]
            )
        )

    @property
    def _block_rows(self) -> int:
        return max(FEWEST_BLOCK_ROWS, BLOCK_CELLS // (len(self.names) + 4))

    def _blocks(self, records: Iterator[Record]) -> Iterator[list[Cells]]:
        width = len(self.names)
        while True:
            # One flat list, as a list kept for each row would keep the garbage collector busy.
            lines: list[int] = []
            cells: list[str] = []
            for line, row in itertools.islice(records, self._block_rows):
                lines.append(line)
                cells += row if len(row) == width else _padded(row, width)
            if not lines:
                return
            place = partial(self._place_among, np.array(lines))
            yield [
                Cells(name, cells[at::width], self._notation, place)
                for at, name in enumerate(self.names)
            ]

    def _texts(self) -> Iterator[tuple[str, Sequence[str]]]:
        return (
            (cells.name, cells.texts) for block in self._blocks(self._data()) for cells in block
        )

    def _without_footer(self, records: Iterator[Record]) -> Iterator[Record]:
        last = deque(itertools.islice(records, HEAD_ROWS))
        for record in records:
            last.append(record)
            yield last.popleft()
        rows = [_stripped(record)[1] for record in last]
        gaps = [False, *itertools.starmap(_has_gap, itertools.pairwise(last))]
        if len(self.names) > 2 and (start := margins.notes_start(rows, gaps)):
            logger.info("%s begins the footnotes, which are left out.", self._place(last[start][0]))
            last = deque(itertools.islice(last, start))
        for _ in range(FOOT_ROWS):
            if len(last) < 2 or not self._ends_with_footer(list(last)):
                break
            self._note(last.pop()[0], "a total or remark")
        yield from last

    def _ends_with_footer(self, records: Sequence[Record]) -> bool:
        width = len(self.names)
        *above, row = (_padded(_stripped(one)[1], width) for one in records)
        line, written = records[-1]
        if any(map(self._is_category, filter(margins.TOTAL.fullmatch, row))):
            return False
        if margins.is_total(row, above, partial(self._sums_before, line)):
            return True
        set_apart = _has_gap(*records[-2:]) or len(written) < width
        return not self._is_category(row[0]) and margins.is_remark(row, above, set_apart)

    def _sums_before(self, line: int) -> tuple[np.ndarray, np.ndarray]:
        """The sum and the count of each column's numbers above a line."""
        sums, counts = np.zeros((2, len(self.names)))
        for block in self._blocks(itertools.takewhile(lambda one: one[0] < line, self._data())):
            values = np.array([cells.numbers.values for cells in block])
            finite = np.isfinite(values)
            sums += values.sum(axis=1, where=finite)
            counts += finite.sum(axis=1)
        return sums, counts

    def _place(self, line: int) -> str:
        return f"{self.title}, {'line' if self._separator else 'row'} {line}"

    def _place_among(self, lines: np.ndarray, row: int) -> str:
        return self._place(lines[row])

    def _note(self, line: int, what: str) -> None:
        logger.info("%s holds %s, and is left out.", self._place(line), what)


def _with_empty_rows(records: Iterator[Record], empty: set[int]) -> Iterator[Record]:
    """`records`, each after the `empty` lines just above it. Those below the data are padding."""
    for record in records:
        first = record[0]
        while first - 1 in empty:
            first -= 1
        if first < record[0]:
            yield from ((line, []) for line in range(first, record[0]))
        yield record


def _has_gap(above: Record, below: Record) -> bool:
    """Whether there are other lines between two rows."""
    return below[0] - above[0] - sum(cell.count("\n") for cell in above[1]) > 1


def _stripped(record: Record) -> Record:
    return record[0], [cell.strip(BLANK) for cell in record[1]]


def _is_filled(record: Record) -> bool:
    return any(record[1])


def _filled_width(row: Sequence[str]) -> int:
    return max((at for at, cell in enumerate(row, 1) if cell), default=0)


def _padded(row: list[str], width: int) -> list[str]:
    return row[:width] + [""] * (width - len(row))


def _is_default_name(name: str) -> bool:
    return bool(DEFAULT_NAME.fullmatch(name_key(name)))
