"""Arguments and options that several subcommands take."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

import lamina as lm
from lamina.data.tables.dates import DateOrder
from lamina.data.tables.spelling import Mark
from lamina.formats.hub_names import hub_name


def column_option(meaning: str) -> Any:
    """An option that names a column, and may be repeated."""
    return Option(metavar="COLUMN", help=f"{meaning}; may be repeated.")


Model = Annotated[
    Path,
    Argument(
        metavar="MODEL", help="A model's file or folder, or its name on the Hugging Face hub."
    ),
]
Dl4jVersion = Annotated[
    str | None,
    Option(
        metavar="VERSION",
        help="The DL4J release that trained the model, such as 1.0.0-beta7, if its file leaves "
        "that open.",
    ),
]
NormalizerFile = Annotated[
    Path | None, Option(metavar="FILE", help="A DL4J model's normalizer, if it was saved apart.")
]
Data = Annotated[
    Path,
    Argument(
        metavar="DATA",
        help="A table (text, workbook or Parquet), JSON lines, a text or array file, or a folder "
        "of images, series or texts.",
    ),
]
Label = Annotated[
    list[str] | None,
    Option(
        metavar="COLUMN",
        help="The column of labels; repeat it for several quantities. Folders use their "
        "subfolders' names without it.",
    ),
]
Ignore = Annotated[
    list[str] | None,
    Option(metavar="COLUMN", help="For a model without column names, leave this one out."),
]
LeftOut = Annotated[list[str] | None, column_option("Leave this column out")]
Categories = Annotated[list[str] | None, column_option("This column holds categories")]
Numbers = Annotated[list[str] | None, column_option("This column holds numbers")]
Keep = Annotated[list[str] | None, column_option("Copy this input column, such as an ID")]
KeepAll = Annotated[bool, Option("--keep-all", help="Copy every input column.")]
Output = Annotated[
    Path | None, Option("--output", "-o", help="Write here instead of to standard output.")
]
Json = Annotated[bool, Option("--json", help="Write the result as JSON.")]
Separator = Annotated[
    str | None,
    Option(
        metavar="CHARACTER", help="What is between cells, or 'tab' or 'space'. Found by default."
    ),
]
Decimal = Annotated[Mark | None, Option(help="The decimal mark, where the numbers do not show it.")]
Dates = Annotated[
    DateOrder | None, Option(help="How to read 01/02/2024, where the other dates do not show it.")
]
NoHeader = Annotated[
    bool, Option("--no-header", help="The columns have no names; call them 'column 1' and so on.")
]
Missing = Annotated[
    Literal["error", "fill", "drop"] | None,
    Option(help="On a missing value: fill it in (the default), drop the row, or stop."),
]
Encoding = Annotated[
    str | None,
    Option(metavar="NAME", help="The text's encoding, if neither Unicode nor Windows-1252."),
]
WorkbookSheet = Annotated[
    str | None, Option(metavar="NAME", help="A workbook's sheet, by its name or its number from 1.")
]


def given(**options: Any) -> dict[str, Any]:
    """The options that the user gave."""
    return {name: value for name, value in options.items() if value is not None}


def load(
    model: Path, dl4j_version: str | None, normalizer_file: Path | None, **options: Any
) -> lm.Graph:
    """Open a command's MODEL."""
    reading = given(dl4j_version=dl4j_version, normalizer_file=normalizer_file)
    if model.is_file() or not (model.is_dir() or hub_name(model.as_posix())):
        return lm.load(model, **reading, **given(**options))
    if reading:
        raise lm.ConfigError(f"{model} is a pretrained model, and takes none of DL4J's options.")
    return lm.pretrained(model.as_posix(), **given(**options))


def reading(
    separator: str | None,
    decimal: str | None,
    dates: str | None,
    no_header: bool,
    missing: str | None,
    encoding: str | None,
    sheet: str | None,
) -> dict[str, Any]:
    """The arguments of `lm.data.Sheet` that the user gave."""
    return given(
        separator=separator and {"tab": "\t", "\\t": "\t", "space": " "}.get(separator, separator),
        decimal=decimal,
        dates=dates,
        header=False if no_header else None,
        missing=missing,
        encoding=encoding,
        sheet=sheet,
    )
