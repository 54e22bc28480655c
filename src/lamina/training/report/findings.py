"""What a report says, gathered from a network and its data."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lamina.data.batch import Batch
from lamina.data.dataset import Dataset
from lamina.data.examples import Examples
from lamina.errors import LaminaError
from lamina.evaluation import Evaluation
from lamina.execution.feed import feed_of, sizes_of
from lamina.inspection import footprint
from lamina.training.history import History
from lamina.training.listeners.base import Model
from lamina.training.report.importance import importance
from lamina.training.report.recorder import Recorder

_ASSUMED_LENGTH = 128


@dataclass
class Findings:
    """What a page shows.

    Attributes:
        epoch_ends: The iteration at the start of the run, then at the end of each epoch.
        steps: The updates in an epoch, if that is known.
        evaluations: By output name, which is "" for the only one.
        evaluated_on: The kind of data that they are of.
        importance: By column of a table, the rise in the loss when it is shuffled.
        shuffled_in: The kind of data that this is of, where it is another.
        memory: The plan, and in words the batch that it is for.
    """

    net: Model
    history: History
    recorder: Recorder
    epoch_ends: list[int]
    steps: int | None = None
    evaluations: dict[str, Evaluation] = field(default_factory=dict)
    evaluated_on: str = ""
    importance: dict[str, float] = field(default_factory=dict)
    shuffled_in: str = ""
    memory: tuple[footprint.MemoryPlan, str] | None = None

    def evaluate(self, batch: Batch, kind: str, final: bool = True) -> None:
        """The columns' importance takes many passes, and so waits for the `final` weights."""
        result = self.net.evaluate(batch.x, batch.y)
        by_output = result if isinstance(result, dict) else {"": result}
        self.evaluations = {name: one for name, one in by_output.items() if one.count}
        self.evaluated_on = kind
        self.importance = importance(self.net, batch) if final else {}

    def plan_memory(self, batch_size: int, data: Dataset | None = None) -> None:
        """Free sizes are those of the data's first batch, where reading that disturbs nothing."""
        blueprint, length = self.net._blueprint, None
        if any(None in given.shape for given in blueprint.inputs.values()):
            length = _ASSUMED_LENGTH
            if isinstance(data, Examples):
                sizes = sizes_of(blueprint, feed_of(blueprint, next(data.batches(batch_size))))
                length = max(size for name, size in sizes.items() if name != "batch")
        try:
            plan = self.net.memory(batch_size, length)
        except LaminaError:
            return  # One length need not fit all of a network's free sizes.
        self.memory = plan, f"a batch of {batch_size}" + (f", length {length}" if length else "")

    def epochs_at(self, iterations: Any) -> Any:
        """How many epochs the run had done at each of these iterations, with fractions."""
        ends = self.epoch_ends
        unfinished = max(self.steps or 1, iterations.max(initial=0) - ends[-1])
        return np.interp(iterations, [*ends, ends[-1] + unfinished], range(len(ends) + 1))

    def get_state(self) -> dict[str, Any]:
        return {"recorder": self.recorder.get_state(), "ends": list(self.epoch_ends)}

    def set_state(self, state: dict[str, Any]) -> None:
        self.recorder.set_state(state["recorder"])
        self.epoch_ends = list(state["ends"])
