"""Arguments and options that several subcommands take."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

import lamina as lm
from lamina.data.tables.spelling import DateOrder, Mark

Model = Annotated[Path, Argument(metavar="MODEL", help="A .lamina file, or a DL4J zip.")]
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
        help="A CSV, TSV or Parquet table, a folder of pictures or series, or an array file.",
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
Json = Annotated[bool, Option("--json", help="Write the result as JSON.")]
Separator = Annotated[
    str | None,
    Option(metavar="CHARACTER", help="The character between cells, or 'tab'. Found by default."),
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
    Option(help="On a missing value: stop (the default), fill in the mean, or drop the row."),
]


def given(**options: Any) -> dict[str, Any]:
    """The options that the user gave."""
    return {name: value for name, value in options.items() if value is not None}


def load(
    model: Path, dl4j_version: str | None, normalizer_file: Path | None, **options: Any
) -> lm.Graph:
    """Open a command's MODEL."""
    reading = given(dl4j_version=dl4j_version, normalizer_file=normalizer_file)
    return lm.load(model, **reading, **given(**options))


def sheet_options(
    separator: str | None,
    decimal: str | None,
    dates: str | None,
    no_header: bool,
    missing: str | None,
) -> dict[str, Any]:
    """The arguments of `lm.data.Sheet` that the user gave."""
    return given(
        separator="\t" if separator in ("tab", "\\t") else separator,
        decimal=decimal,
        dates=dates,
        header=False if no_header else None,
        missing=missing,
    )
