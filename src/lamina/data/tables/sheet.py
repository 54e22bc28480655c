"""A table together with the options for reading it."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, Literal

from lamina.data.conversion import is_frame, is_path
from lamina.data.tables.delimited import DelimitedGrid
from lamina.data.tables.grid import FrameGrid, Grid, ParquetGrid
from lamina.data.tables.spelling import DateOrder, Mark, Notation
from lamina.errors import DataError
from lamina.validation import validate

Missing = Literal["error", "fill", "drop"]

WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@dataclass(frozen=True, eq=False)
class Sheet:
    """A table that needs options to be read. A model takes it wherever it takes a path.

    Attributes:
        data: The path of a CSV, TSV or Parquet file, or a pandas or polars frame.
        separator: The character between cells, where it is not found by itself.
        decimal: The decimal mark, `"."` or `","`, where the file's numbers do not show it.
        dates: `"day-first"` or `"month-first"`, where the file's dates do not show which.
        header: `False` if there is none. The columns are then `"column 1"` and so on.
        missing: What to do about a missing value or unknown category: `"error"`; `"fill"` with the
            training mean, or with no category; or `"drop"` the row. The default is `"fill"` for a
            model that was trained so, and otherwise `"error"`.
    """

    data: Any
    _: KW_ONLY
    separator: str | None = None
    decimal: Mark | None = None
    dates: DateOrder | None = None
    header: bool = True
    missing: Missing | None = None

    def __post_init__(self) -> None:
        if self.decimal is not None:
            validate(Mark, self.decimal, "decimal")
        if self.dates is not None:
            validate(DateOrder, self.dates, "dates")
        if self.missing is not None:
            validate(Missing, self.missing, "missing")
        if self.separator is not None and len(self.separator) != 1:
            raise DataError(f"The separator must be one character, not {self.separator!r}.")

    @classmethod
    def of(cls, data: Any) -> "Sheet":
        """`data` with default options, unless it has its own."""
        return data if isinstance(data, Sheet) else cls(data)

    def open(self, wanted: Sequence[str] = ()) -> Grid:
        """The table's grid. In a text file, the header is the row with the `wanted` names."""
        notation = Notation(self.decimal, self.dates)
        if is_frame(self.data):
            return FrameGrid(self.data, notation)
        if not is_path(self.data):
            raise DataError(f"A table is a path or a frame, not {type(self.data).__name__}.")
        path = Path(self.data).expanduser()
        if not path.is_file():
            raise DataError(
                f"{path} is no table file." if path.exists() else f"There is no {path}."
            )
        with path.open("rb") as file:
            magic = file.read(4)
        if magic == b"PAR1":
            return ParquetGrid(path, notation)
        if magic in WORKBOOKS or magic.startswith(b"\x1f\x8b"):
            raise DataError(f"{path} is a workbook or archive. Save the table as 'CSV UTF-8'.")
        return DelimitedGrid(path, wanted, self.separator, notation, self.header)
