"""`lamina demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import lamina as lm
from lamina.cli.options import Json
from lamina.cli.output import check_output, show, tell
from lamina.extras import require

EPOCHS, BATCH_SIZE = 15, 32


def demo(
    output: Annotated[
        Path, Option("--output", "-o", metavar="MODEL", help="The model file to write.")
    ] = Path("digits.lamina"),
    as_json: Json = False,
) -> None:
    """Train a small convolutional network on handwritten digits."""
    check_output(output)
    pixels, digits = require("sklearn.datasets", "sklearn").load_digits(return_X_y=True)
    training, held_out = lm.data.from_arrays(pixels.reshape(-1, 8, 8, 1), digits).split(0.2)

    net = lm.Sequential(
        [
            lm.Conv2D(16, kernel=3, padding="same", activation="relu"),
            lm.Conv2D(32, kernel=3, padding="same", activation="relu"),
            lm.MaxPool2D(2),
            lm.Dense(64, activation="relu"),
            lm.Dropout(0.2),
            lm.Output(10),
        ],
        input=lm.Image(8, 8, 1),
        normalizer=lm.Standardize(),
        updater=lm.Adam(lm.CosineSchedule(5e-3, EPOCHS * training.batch_count(BATCH_SIZE))),
        seed=0,
    )
    tell(f"Training {len(net.params):,} parameters on {len(training):,} images of digits.")
    net.fit(training, epochs=EPOCHS, batch_size=BATCH_SIZE)
    result = net.evaluate(held_out)
    net.save(output)
    headline = f"Held-out accuracy: {result.accuracy:.1%} of {result.count} images"
    show(f"{result}\n\n{headline}", {"model": str(output)} | result.to_dict(), as_json)
    tell(f"Wrote {output}.")
