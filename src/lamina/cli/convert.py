"""`lamina convert`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lamina.cli import options
from lamina.cli.output import check_output, tell


def convert(
    model: options.Model,
    destination: Annotated[
        Path, Argument(metavar="OUT", help="The file to write: .lamina, .onnx, or .zip for DL4J.")
    ],
    updater: Annotated[
        str | None,
        Option(metavar="NAME", help="Another updater, such as adam where DL4J lacks the model's."),
    ] = None,
    dl4j_version: options.Dl4jVersion = None,
    normalizer_file: options.NormalizerFile = None,
) -> None:
    """Write a model in another format."""
    check_output(destination, model, normalizer_file)
    options.load(model, dl4j_version, normalizer_file, updater=updater).export(destination)
    tell(f"Wrote {destination}.")
