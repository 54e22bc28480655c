"""Writing rows of results as CSV or JSON, in which users' text stays text."""

import csv
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

from lamina.cli.output import open_output
from lamina.data.tables.grids.grid import Grid
from lamina.data.tables.spelling import is_number
from lamina.evaluation.display import printable

Row = list[Any]


def cells_of(grid: Grid, positions: Sequence[int]) -> Iterator[Row]:
    """Each row's text in these columns of an input, to be copied beside its results."""
    for block in grid.blocks():
        yield from map(list, zip(*(block[at].texts for at in positions), strict=True))


def header_of(copied: Iterable[str], results: Sequence[str]) -> Row:
    """A copied column that has the name of a result gets a prefix."""
    return [*(f"input_{name}" if name in results else name for name in copied), *results]


def write_rows(output: Path | None, header: Row, rows: Iterable[Row], as_json: bool) -> None:
    """Write to a file, or to standard output."""
    with open_output(output) as file:
        (_write_json if as_json else _write_csv)(file, header, rows)


def _write_csv(file: TextIO, header: Row, rows: Iterable[Row]) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerows(map(_as_plain_text, row) for row in itertools.chain([header], rows))


def _as_plain_text(cell: Any) -> Any:
    """Text that a spreadsheet will not run as a formula, nor a terminal obey."""
    if not isinstance(cell, str):
        return cell
    text = printable(cell.replace("\r\n", "\n"), keep="\t\n")
    start = text.lstrip()
    is_formula = start.startswith(("=", "+", "-", "@")) and len(start) > 1 and not is_number(text)
    return f"'{text}" if is_formula else text


def _write_json(file: TextIO, header: Row, rows: Iterable[Row]) -> None:
    before = "["
    for row in rows:
        file.write(f"{before}\n  {json.dumps(dict(zip(header, row, strict=True)))}")
        before = ","
    file.write("\n]\n")
