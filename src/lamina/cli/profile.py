"""`lamina profile`."""

from typing import Annotated

from typer import Option

import lamina as lm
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
    as_json: options.Json = False,
) -> None:
    """Time each layer of a model on a made-up batch."""
    result = profile_made_up(lm.load(model)._network, batch_size, length, not predict)
    show(result, result.to_dict(), as_json)
