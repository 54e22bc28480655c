"""Excel and OpenDocument workbooks."""

import datetime
import re
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from lamina.data.tables.dates import SECONDS_PER_DAY
from lamina.data.tables.grids.grid import Expected, Grid
from lamina.data.tables.grids.rows import Record, RowGrid
from lamina.data.tables.sheet import Sheet
from lamina.data.tables.spelling import name_key
from lamina.errors import DataError
from lamina.extras import require

_LIKE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


def is_workbook(path: Path, magic: bytes) -> bool:
    """Whether a file that starts with `magic` is a workbook, and not a zip with a table in it."""
    if not magic.startswith(b"PK\x03\x04"):
        return magic.startswith(b"\xd0\xcf\x11\xe0")
    try:
        with zipfile.ZipFile(path) as archive:
            return not {"[Content_Types].xml", "content.xml"}.isdisjoint(archive.namelist())
    except zipfile.BadZipFile:
        return False


def open_workbook(path: Path, options: Sheet, expected: Expected) -> Grid:
    """The sheet that is named, or the model's own, or else the only one that could be meant."""
    calamine = require("python_calamine", "data")
    try:
        with path.open("rb") as file:
            book = calamine.CalamineWorkbook.from_filelike(file)
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(
                skip_empty_area=False
            )
            for name in _wanted_sheets(calamine, book, path, options.sheet, expected.sheet)
        }
    except calamine.CalamineError as error:
        raise DataError(f"{path} cannot be read as a workbook: {error}") from error
    grids = {
        name: RowGrid(f"{path}, sheet {name!r}", partial(_records, rows), options, expected)
        for name, rows in sheets.items()
        if any(str(cell).strip() for row in rows for cell in row)
    }
    if not grids:
        raise DataError(f"{path}{'' if options.sheet is None else ', in that sheet,'} is empty.")
    most = max(grid.found for grid in grids.values())
    fitting = [name for name, grid in grids.items() if grid.found == most]
    if len(fitting) > 1 and most:
        # A sheet that describes the columns has their names too, but further down.
        fitting = [name for name in fitting if grids[name].starts_with_header] or fitting
    if len(fitting) > 1:
        raise DataError(f"{path} has several sheets: {', '.join(fitting)}. Name one with --sheet.")
    grid = grids[fitting[0]]
    grid.saved_as = {**grid.saved_as, "sheet": None if options.sheet is None else fitting[0]}
    return grid


def _wanted_sheets(
    calamine: Any, book: Any, path: Path, given: str | int | None, trained: str | None
) -> list[str]:
    names: list[str] = book.sheet_names
    if given is None:
        visible = [
            one.name
            for one in book.sheets_metadata
            if one.visible == calamine.SheetVisibleEnum.Visible
            and one.typ == calamine.SheetTypeEnum.WorkSheet
        ]
        return [trained] if trained in names else visible
    by_name = [name for name in names if name_key(name) == name_key(str(given))]
    by_number = [name for number, name in enumerate(names, 1) if str(number) == str(given)]
    if chosen := (by_name + by_number if isinstance(given, str) else by_number + by_name):
        return chosen[:1]
    raise DataError(f"{path} has no sheet {given!r}. It has: {', '.join(names)}.")


def _records(rows: list[list[Any]]) -> Iterator[Record]:
    margin = min(next((at for at, cell in enumerate(row) if cell != ""), len(row)) for row in rows)
    for number, row in enumerate(rows, 1):
        yield number, [cell if isinstance(cell, str) else _text(cell) for cell in row[margin:]]


def _text(cell: Any) -> str:
    """A typed cell, in a spelling that can be read in one way only."""
    if isinstance(cell, datetime.timedelta):
        cell = cell.total_seconds() / SECONDS_PER_DAY
    if not isinstance(cell, float):
        return str(cell)
    text = repr(cell).removesuffix(".0")
    return text + "0" if _LIKE_THOUSANDS.fullmatch(text) else text
