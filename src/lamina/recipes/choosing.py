"""The table of recipes, and `lm.train`."""

import importlib
import logging
from pathlib import Path
from typing import Any

from lamina.errors import ConfigError
from lamina.model import Graph
from lamina.recipes.job import Job, Trained
from lamina.recipes.settings import Settings
from lamina.training.listeners.base import check_destination
from lamina.training.report import Report

# Modules of this package, each with `suits(job)` and `train(job)`. The first that suits is used.
# Those that can tell without `job.examples` come first, so that they may read in their own way.
RECIPES = (
    "pretrained",
    "text",
    "segmentation",
    "tables",
    "plain",  # Anything else.
)

logger = logging.getLogger("lamina")


def run(job: Job) -> Trained:
    """Train with the first recipe that suits the job."""
    settings = job.settings
    for name in ("plain",) if settings.plain or settings.config else RECIPES:
        recipe = importlib.import_module(f"lamina.recipes.{name}")
        if recipe.suits(job):
            trained: Trained = recipe.train(job)
            return trained
    raise ConfigError("--pretrained does not apply to this kind of data. Leave it out.")


def train(
    data: Any,
    label: Any = None,
    *,
    output: str | Path | None = None,
    report: str | Path | None = None,
    **options: Any,
) -> Graph:
    """Train the default model for this data, as `lamina train` does.

    Its figures on unseen examples are logged, and kept in `net.metadata["validation"]`.

    Args:
        data: A file, a folder, a pandas or polars frame, or examples from `lm.data`.
        label: The column to predict, or several that hold numbers.
        output: A file to save the model to.
        report: An HTML page to keep up to date.
        **options: The command's, such as `time_limit=60`, `ignore=["id"]` or `header=False`, and
            `listeners` and `progress` as for `fit`.

    Example:
        >>> import pandas as pd
        >>> frame = pd.DataFrame({"size": range(40), "ripe": ["no"] * 20 + ["yes"] * 20})
        >>> net = lm.train(frame, label="ripe", epochs=5)
        >>> net.schema.classes
        ('no', 'yes')
    """
    if output is not None:
        check_destination(Path(output), "output")
    if report is not None:
        options["listeners"] = [*options.get("listeners", ()), Report(report)]
    trained = run(Job(Settings(data, label, **options), logger.info))
    result = trained.evaluate()
    logger.info("%s:\n%s", trained.measured_on, result)
    if output is not None:
        trained.net.save(output)
    return trained.net
