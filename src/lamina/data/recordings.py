"""The schema of a folder of series: one table per series, with a row for each time step."""

from dataclasses import KW_ONLY
from typing import Any, Literal

from lamina.data.conversion import is_frame, is_path
from lamina.data.tables.reader import TableSchema


class SeriesSchema(TableSchema, named="series", version_1={"dtype": "float32"}):
    """The columns of each series' table.

    Attributes:
        per_step: Whether each step has a label, rather than each series.
        dtype: What the values are rounded to as they are read.
    """

    _: KW_ONLY
    per_step: bool = False
    dtype: Literal["float32", "float64"] = "float64"

    def accepts(self, x: Any) -> bool:
        several = isinstance(x, list | tuple) and bool(x) and (is_path(x[0]) or is_frame(x[0]))
        return several or super().accepts(x)
