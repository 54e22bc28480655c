"""`lamina profile`."""

from typing import Annotated

from typer import Option

from lamina.cli import options
from lamina.cli.output import show
from lamina.inspection.profiling import profile_made_up


def profile(
    model: options.Model,
    batch_size: Annotated[int, Option(min=1, help="The number of examples.")] = 32,
    length: Annotated[
        int, Option(min=1, help="Any size that the model leaves free, such as a series' length.")
    ] = 64,
    predict: Annotated[
        bool, Option("--predict", help="Time a prediction, and not a training step.")
    ] = False,
    dl4j_version: options.Dl4jVersion = None,
    normalizer_file: options.NormalizerFile = None,
    as_json: options.Json = False,
) -> None:
    """Time each layer of a model on a made-up batch."""
    net = options.load(model, dl4j_version, normalizer_file)
    result = profile_made_up(net._network, batch_size, length, not predict)
    show(result, result.to_dict(), as_json)
