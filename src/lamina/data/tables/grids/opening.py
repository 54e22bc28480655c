"""Choosing the grid for a file, folder or frame."""

from pathlib import Path

from lamina.data.conversion import is_frame, is_path
from lamina.data.tables.grids.arrow import FrameGrid, ParquetGrid, parquet_parts
from lamina.data.tables.grids.grid import Expected, Grid
from lamina.data.tables.grids.records import RecordGrid, is_records
from lamina.data.tables.sheet import Sheet
from lamina.errors import ConfigError, DataError


def open_grid(sheet: Sheet, expected: Expected) -> Grid:
    """A table's grid. A file's kind is told by its first bytes, whatever it is called."""
    # These two import the decompressors, which a program without tables should not wait for.
    from lamina.data.tables.grids.delimited import open_text
    from lamina.data.tables.grids.workbook import is_workbook, open_workbook

    if is_frame(sheet.data):
        return FrameGrid(sheet.data, sheet, expected)
    if is_records(sheet.data):
        return RecordGrid(sheet.data, sheet, expected)
    if not is_path(sheet.data):
        raise DataError(f"Expected a path, a frame or records, got {type(sheet.data).__name__}.")
    path = Path(sheet.data).expanduser()
    if path.is_dir() and parquet_parts(path):
        return ParquetGrid(path, sheet, expected)
    if not path.is_file():
        raise DataError(
            f"{path} is neither a table file nor a folder of Parquet files."
            if path.exists()
            else f"There is no {path}."
        )
    with path.open("rb") as file:
        magic = file.read(4)
    if is_workbook(path, magic):
        return open_workbook(path, sheet, expected)
    if sheet.sheet is not None:
        raise ConfigError(f"{path} is not a workbook, so --sheet does not apply.")
    if magic == b"PAR1":
        return ParquetGrid(path, sheet, expected)
    return open_text(path, sheet, expected)
