"""The two modes of training. In both, a round adds up one vector from each worker."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lamina.network.feed import Feed, rows_of
from lamina.network.network import Network, counting_from
from lamina.network.trainer import trainer_of
from lamina.network.update import joined

# Each object costs Ray about as much time as copying this many bytes does.
_SMALLEST_SHARD = 1 << 18


class Part(NamedTuple):
    """A worker's rows of one batch.

    Attributes:
        start: The place of its first row in the batch.
        batch: The number of rows in the whole batch.
        earlier: The number of rows in the round's earlier batches.
    """

    feed: Feed
    start: int
    batch: int
    earlier: int


class Exchange(ABC):
    """Frozen parameters have no place in the vector."""

    def __init__(self, network: Network) -> None:
        self.network, self.trainer = network, trainer_of(network)

    @abstractmethod
    def stretches(self) -> list[Any]:
        """The views of the network's flat vectors that, end to end, are exchanged."""

    @abstractmethod
    def contribute(self, parts: Sequence[Part], rows: int) -> tuple[float, Any]:
        """A worker's terms of the loss and of the vector, in a round of that many rows."""

    def absorb(self, shards: Sequence[Any], loss: float, iteration: int) -> None:
        """Take the sums. `iteration` is the furthest that a worker has come alone."""
        vector, start = np.concatenate(shards), 0
        for stretch in self.stretches():
            stretch[:] = vector[start : start + len(stretch)]
            start += len(stretch)
        self.network.progress.iteration = iteration

    def packed(self) -> Any:
        return np.concatenate([np.empty(0, self.network.dtype), *self.stretches()])

    def shard_count(self, workers: int) -> int:
        size = sum(stretch.nbytes for stretch in self.stretches())
        return max(1, min(workers, size // _SMALLEST_SHARD))


class GradientExchange(Exchange):
    """The gradients add up to those of the whole batch, and everyone makes the same update."""

    def stretches(self) -> list[Any]:
        places = sorted((slot.place, slot.size) for slot in self.trainer.slots)
        return [self.network.work[start : start + size] for start, size in joined(places)]

    def contribute(self, parts: Sequence[Part], rows: int) -> tuple[float, Any]:
        loss, vectors = 0.0, []
        for part in parts:
            with counting_from(part.start):
                loss += self.trainer.gradients(part.feed, rows, part.earlier + part.start)[0]
            vectors = [added([*vectors, self.packed()])]
        return loss, vectors[0] if vectors else np.zeros_like(self.packed())

    def absorb(self, shards: Sequence[Any], loss: float, iteration: int) -> None:
        with np.errstate(over="ignore"):
            self.network.loss[0] = loss
        super().absorb(shards, loss, iteration)
        self.trainer.commit()


class ParameterExchange(Exchange):
    """Each worker updates alone. Parameters and updater state are then averaged, by its rows."""

    def stretches(self) -> list[Any]:
        vectors = [self.network.params, *self.network.progress.state]
        spans = list(joined([(slot.offset, slot.size) for slot in self.trainer.slots]))
        return [vector[start : start + size] for vector in vectors for start, size in spans]

    def contribute(self, parts: Sequence[Part], rows: int) -> tuple[float, Any]:
        summed, loss = self.network.blueprint.options.reduction == "sum", 0.0
        for part in parts:
            with counting_from(part.start):
                own = math.fsum(self.trainer.steps(part.feed, part.start))
            loss += own * (part.batch if summed else rows_of(part.feed)) / rows
        return loss, self.packed() * (sum(rows_of(part.feed) for part in parts) / rows)


def added(vectors: Sequence[Any]) -> Any:
    """The sum, always in the same order. What is not finite is left for the commit to find."""
    if len(vectors) == 1:
        return vectors[0]
    with np.errstate(all="ignore"):
        total = vectors[0] + vectors[1]
        for vector in vectors[2:]:
            total += vector
    return total
