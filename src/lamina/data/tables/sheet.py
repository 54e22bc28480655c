"""A table together with the options for reading it."""

import io
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from lamina.data.tables.dates import DateOrder
from lamina.data.tables.spelling import Mark
from lamina.errors import ConfigError, DataError
from lamina.validation import validate

Missing = Literal["error", "fill", "drop"]


@dataclass(frozen=True, eq=False)
class Sheet:
    """A table that needs options to be read. A model takes it wherever it takes a path.

    Attributes:
        data: The path of a table, or a pandas or polars frame.
        separator: The character between cells, where it is not found by itself. A space stands
            for any run of spaces and tabs.
        decimal: The decimal mark, `"."` or `","`, where the file's numbers do not show it.
        dates: `"day-first"` or `"month-first"`, where the file's dates do not show which.
        header: `False` if there is none. The columns are then `"column 1"` and so on.
        missing: What to do about a missing value or an unseen category: `"fill"` it in, `"drop"`
            the row, or stop with an `"error"`. The default is `"fill"`, unless the model was
            trained with `"error"`.
        encoding: The text's encoding, such as `"cp1251"`, if it is neither Unicode nor
            Windows-1252.
        sheet: The name of a workbook's sheet, or its number from 1, where several could be meant.
        empty_rows: Whether a line such as `,,,` above or between the data is a row with every value
            missing. By default it is one only in prediction, and only if gaps are filled.

    Example:
        >>> sheet = lm.data.Sheet("prices.csv", decimal=",", encoding="cp1250")
        >>> sheet.decimal
        ','
    """

    data: Any
    _: KW_ONLY
    separator: str | None = None
    decimal: Mark | None = None
    dates: DateOrder | None = None
    header: bool = True
    missing: Missing | None = None
    encoding: str | None = None
    sheet: str | int | None = None
    empty_rows: bool | None = None

    def __post_init__(self) -> None:
        if self.decimal is not None:
            validate(Mark, self.decimal, "decimal")
        if self.dates is not None:
            validate(DateOrder, self.dates, "dates")
        if self.missing is not None:
            validate(Missing, self.missing, "missing")
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise DataError(
                "The separator must be one character other than a quote or a line end, "
                f"not {self.separator!r}."
            )
        if self.encoding is not None:
            try:
                io.TextIOWrapper(io.BytesIO(), self.encoding)
            except (LookupError, TypeError):
                raise ConfigError(
                    f"Unknown encoding {self.encoding!r}. Give one such as utf-8 or cp1252."
                ) from None

    @classmethod
    def of(cls, data: Any) -> "Sheet":
        """`data` with default options, unless it has its own."""
        return data if isinstance(data, Sheet) else cls(data)
