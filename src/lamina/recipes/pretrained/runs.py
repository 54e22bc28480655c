"""What runs of fine-tuning share: what trains, how fast, and in what memory and time."""

import math
from typing import NamedTuple

from lamina.data import Examples
from lamina.layers.batch_norm import BatchNorm
from lamina.layers.embedding import Embedding
from lamina.model import Graph
from lamina.nn.schedules import CosineSchedule

MOST_BYTES = 1 << 30
# An example takes about this many times as long to train on as to predict.
TRAINING_COST = 4


def frozen_in_part(net: Graph) -> Graph:
    """With its large table of tokens frozen, and its batch norms, as batches are small."""
    fixed = [view.name for view in net if isinstance(view.layer, Embedding | BatchNorm)]
    return without_notes(net.freeze(fixed))


def without_notes(net: Graph) -> Graph:
    """The same network, which will not name each of the layers that a recipe has frozen."""
    net._network.notified |= {("run", view.name) for view in net}
    return net


def own_rate(net: Graph) -> float:
    """The steady learning rate that a pretrained model came with."""
    return float(net._blueprint.slots[0].updater.schedules()["learning_rate"].value(0, 0))


def longest(examples: Examples) -> int | None:
    """The most tokens in an example, if they are texts."""
    return None if examples.lengths is None else int(examples.lengths.max())


class Run(NamedTuple):
    """So many `epochs` over the first `examples`, with `accumulate` batches to an update."""

    examples: int
    epochs: int
    batch_size: int
    accumulate: int

    @classmethod
    def of(
        cls, net: Graph, examples: int, epochs: int, batch_size: int, length: int | None
    ) -> "Run":
        """With batches cut into parts whose activations fit, at `length` tokens an example."""
        each = net.memory(2, length).total_bytes - net.memory(1, length).total_bytes
        parts = min(batch_size, max(1, math.ceil(each * batch_size / MOST_BYTES)))
        return cls(examples, epochs, math.ceil(batch_size / parts), parts)

    def within(self, seconds: float, per_example: float) -> "Run":
        """Shortened to end in time, given the seconds that predicting an example takes."""
        affordable = max(0.0, seconds) / (TRAINING_COST * per_example)
        if affordable >= self.examples * self.epochs:
            return self
        epochs = max(1, math.ceil(affordable / self.examples))
        return self._replace(examples=int(affordable / epochs), epochs=epochs)

    @property
    def steps(self) -> int:
        """The number of updates."""
        return self.epochs * math.ceil(math.ceil(self.examples / self.batch_size) / self.accumulate)

    def forecast(self, per_example: float) -> str:
        """Tells the user how long it will take."""
        seconds = TRAINING_COST * per_example * self.examples * self.epochs
        return f"Fine-tuning will take about {seconds:,.0f} s. --time-limit can shorten it."

    def schedule(self, peak: float) -> CosineSchedule:
        """A rate that warms up, and has fallen to 0 at the end."""
        return CosineSchedule(peak, self.steps, warmup=self.steps // 10)
