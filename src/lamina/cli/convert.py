"""`lamina convert`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

import lamina as lm
from lamina.cli.options import Model
from lamina.cli.output import check_destination, tell


def convert(
    model: Model,
    destination: Annotated[
        Path, Argument(metavar="OUT", help="The file to write: .lamina, .onnx, or .zip for DL4J.")
    ],
) -> None:
    """Write a model in another format."""
    check_destination(destination, model)
    lm.load(model).export(destination)
    tell(f"Wrote {destination}.")
