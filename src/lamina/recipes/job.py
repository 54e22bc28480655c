"""What a recipe is given, and what it returns."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from lamina.data import Dataset, Examples
from lamina.data.augmentation import Augmented, augment
from lamina.distributed.cluster import Ray
from lamina.model import Graph
from lamina.recipes import duplicates
from lamina.recipes.config import Config
from lamina.recipes.problem import Problem
from lamina.recipes.reading import examples_as, labelled
from lamina.recipes.settings import Settings
from lamina.training.history import History
from lamina.training.listeners.base import STOP, Listener, Logs, Stop

HELD_OUT = 0.2


@dataclass(frozen=True)
class Trained:
    """A recipe's result. Its figure never comes from examples that the measured weights learnt.

    Attributes:
        examples: Those that `net` was trained on.
        held_out: Those that it was not, to measure it on.
        evaluation: Where `net` learnt from every example, what folds or an earlier fit measured.
        method: How that was measured, as the start of a sentence.
    """

    net: Graph
    history: History
    examples: Examples
    held_out: Examples | None = None
    evaluation: Any = None
    method: str = "On examples that were held out before the final fit"

    @property
    def is_held_out(self) -> bool:
        """False only if the user asked for nothing to be held out."""
        return self.held_out is not None or self.evaluation is not None

    @property
    def measured_on(self) -> str:
        """Where the figures of `evaluate` come from."""
        if self.evaluation is not None:
            return self.method
        return f"On the {'held-out' if self.is_held_out else 'training'} examples"

    def evaluate(self) -> Any:
        """The figures to show. Those of unseen examples are also kept in the model's metadata."""
        result = self.evaluation
        if result is None:
            result = self.net.evaluate(self.examples if self.held_out is None else self.held_out)
        if self.is_held_out:
            figures = result.to_dict().items()
            self.net.metadata["validation"] = {k: v for k, v in figures if isinstance(v, float)}
        return result


class Job:
    """One call of `lm.train`: its settings, its data, and the steps that recipes share.

    The data is read on first use. A recipe that reads it in its own way assigns `examples`, and
    perhaps `problem`, before that.

    Args:
        say: Shows the user a line.
    """

    def __init__(self, settings: Settings, say: Callable[[str], None]) -> None:
        self.settings, self.say = settings, say
        self._deadline = time.monotonic() + (settings.time_limit or math.inf)

    @cached_property
    def examples(self) -> Examples:
        """All the labelled examples."""
        return labelled(self.settings)

    @cached_property
    def problem(self) -> Problem:
        """What they ask of a network."""
        return Problem.of(self.examples)

    @cached_property
    def config(self) -> Config:
        """The `--config` file, under the epochs, batch size and seed that were given beside it."""
        path, given = self.settings.config, vars(self.settings)
        config = Config.read(Path(path), self.problem.outputs) if path else Config()
        names = ("epochs", "batch_size", "seed")
        return config.with_fields(**{n: given[n] for n in names if given[n] is not None})

    @property
    def seed(self) -> int:
        """Decides the split and the run."""
        return self.config.seed or 0

    @property
    def seconds_left(self) -> float:
        """Until the time limit; infinite without one."""
        return self._deadline - time.monotonic()

    @property
    def chooses_validation(self) -> bool:
        """Whether the user left it to the recipe, which may then learn from every example."""
        return self.settings.holdout is None and self.settings.validation is None

    def announce(self) -> None:
        """Say what is to be learnt. This is a run's first line."""
        problem, schema = self.problem, self.examples.schema
        targets = (schema and schema.targets) or ()
        labels = " and ".join(map(repr, targets)) or "the labels"
        guessed = self.settings.task is None and len(targets) == 1
        advice = " --task overrules this." if guessed else ""
        if problem.classifies:
            self.say(f"Classification: learning {labels} as {problem.outputs:,} classes.{advice}")
        else:
            kind = "a quantity" if problem.outputs == 1 else "quantities"
            self.say(f"Regression: learning {labels} as {kind}.{advice}")

    def announce_size(self, net: Graph, examples: int) -> None:
        """Say how much is to be trained."""
        self.say(f"Training {len(net.params):,} parameters on {examples:,} examples.")

    def split(self, share: float = HELD_OUT) -> tuple[Examples, Examples | None]:
        """The examples to train on and to measure on. `share` applies if `chooses_validation`."""
        settings, examples = self.settings, self.examples
        if settings.validation is not None:
            options, schema = settings.sheet_options, examples.schema
            options.pop("sheet", None)  # The schema remembers it, and this may be no workbook.
            labels = (settings.label or ()) if schema is None else ()
            shape = self.problem.input.shape
            return examples, examples_as(schema, shape, settings.validation, options, labels)
        share = share if settings.holdout is None else settings.holdout
        return duplicates.split(examples, share, self.seed) if share else (examples, None)

    def varied(self, examples: Examples) -> Dataset:
        """With the flips and shifts that the user asked for."""
        flip, crop = self.settings.flip, self.settings.crop
        return augment(examples, flip=flip, crop=crop) if flip or crop else examples

    def fit(
        self,
        net: Graph,
        data: Dataset,
        epochs: int,
        batch_size: int,
        validation: Dataset | None = None,
        listeners: Iterable[Listener] = (),
        **options: Any,
    ) -> History:
        """`net.fit`, with the user's listeners, time limit, checkpoint, workers and `balance`.

        The recipe's `listeners` run before the user's, and its `options` for `fit` overrule theirs.
        """
        settings = self.settings
        if settings.balance and "class_weight" not in options:
            examples = data.inner if isinstance(data, Augmented) else data
            assert isinstance(examples, Examples)
            options["class_weight"] = examples.class_weights()
        limit = [_TimeLimit(self)] if settings.time_limit else []
        shared: dict[str, Any] = {
            "resume": settings.resume,
            "progress": settings.progress,
            "cluster": Ray(settings.workers) if settings.workers else None,
            "listeners": [*listeners, *limit, *settings.listeners],
        }
        return net.fit(
            data, epochs=epochs, batch_size=batch_size, validation=validation, **shared | options
        )


class _TimeLimit(Listener):
    def __init__(self, job: Job) -> None:
        self._job = job

    def on_step(self, net: Any, logs: Logs) -> Stop | None:
        if self._job.seconds_left > 0:
            return None
        self._job.say(f"Stopping in epoch {logs['epoch']}, at the time limit.")
        return STOP
