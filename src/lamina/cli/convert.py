"""`lamina convert`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import lamina as lm
from lamina.cli.options import Model, given
from lamina.cli.output import check_output, tell


def convert(
    model: Model,
    destination: Annotated[
        Path, Argument(metavar="OUT", help="The file to write: .lamina, .onnx, or .zip for DL4J.")
    ],
    updater: Annotated[
        str | None,
        Option(metavar="NAME", help="Another updater, such as adam where DL4J lacks the model's."),
    ] = None,
) -> None:
    """Write a model in another format."""
    check_output(destination, model)
    lm.load(model, **given(updater=updater)).export(destination)
    tell(f"Wrote {destination}.")
