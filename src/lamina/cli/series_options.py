"""What `lamina forecast` and `lamina anomalies` share: both train, and write rows, in one go."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lamina.cli.output import check_output
from lamina.errors import ConfigError

Table = Annotated[Path, Argument(metavar="DATA", help="A text table, a workbook or Parquet.")]
By = Annotated[
    list[str] | None,
    Option(metavar="COLUMN", help="The column that tells series apart; may be repeated."),
]
Time = Annotated[
    list[str] | None,
    Option(metavar="COLUMN", help="The column of times, or each of its parts. Found by default."),
]
Save = Annotated[Path | None, Option(metavar="FILE", help="Keep the model in this .lamina file.")]
Saved = Annotated[
    Path | None, Option(metavar="FILE", help="Use a model that --save kept, and do not train.")
]
Seed = Annotated[int, Option(min=0, help="Decides the training.")]
TimeLimit = Annotated[
    float | None, Option(metavar="SECONDS", help="Cut training short to end in about this time.")
]


def check_outputs(
    data: Path, model: Path | None, rows: Path | None, save: Path | None, report: Path | None = None
) -> None:
    """Refuse, before training, places that cannot or must not be written to."""
    if rows is not None and rows.suffix.lower() == ".lamina":
        raise ConfigError(f"--output takes the rows of results. To keep the model: --save {rows}")
    if save is not None and save.suffix.lower() in (".onnx", ".zip"):
        raise ConfigError(f"Save to a .lamina file, then make {save} with lamina convert.")
    paths = [path for path in (rows, save, report) if path is not None]
    for at, path in enumerate(paths):
        check_output(path, data, model, outputs=paths[:at])
