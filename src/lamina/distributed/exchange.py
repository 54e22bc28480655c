"""The two modes of training. In both, a round adds up one vector from each worker."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lamina.execution.checks import counting_from
from lamina.execution.feed import Feed, rows_of
from lamina.execution.updates.trainer import trainer_of
from lamina.execution.updates.update import joined
from lamina.network.network import Network

# Each object costs Ray more time than moving this many bytes does.
_SMALLEST_SHARD = 1 << 18
# To fetch a few vectors, of this many bytes in all, is quicker than to wait for their sum.
_FEW, _UNSHARDED_BYTES = 4, 1 << 22


class BatchShard(NamedTuple):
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


class Outcome(NamedTuple):
    """What a round gives besides its arrays.

    Attributes:
        iteration: The furthest that a worker has come alone.
    """

    loss: float
    iteration: int
    sharded: bool


class Exchange(ABC):
    """Frozen parameters have no place in the vector."""

    def __init__(self, network: Network) -> None:
        self.network, self.trainer = network, trainer_of(network)

    @abstractmethod
    def views(self) -> list[Any]:
        """The views of the network's flat vectors that, end to end, are exchanged."""

    @abstractmethod
    def contribute(self, parts: Sequence[BatchShard], rows: int) -> tuple[float, Any]:
        """A worker's terms of the loss and of the vector, in a round of that many rows."""

    def apply(self, outcome: Outcome, arrays: Sequence[Any]) -> None:
        """Take the sum of the vectors, from its shards or from the vectors themselves."""
        vector, start = np.concatenate(arrays) if outcome.sharded else added(arrays), 0
        for view in self.views():
            view[:] = vector[start : start + len(view)]
            start += len(view)
        self.trainer.count(outcome.iteration - self.network.progress.iteration)

    def packed(self) -> Any:
        return np.concatenate([np.empty(0, self.network.dtype), *self.views()])

    def shard_count(self, workers: int) -> int:
        """The number of workers that add up a shard, or 0 if everyone adds up the whole."""
        size = sum(view.nbytes for view in self.views())
        if workers <= _FEW and workers * size <= _UNSHARDED_BYTES:
            return 0
        return max(1, min(workers, size // _SMALLEST_SHARD))


class GradientExchange(Exchange):
    """The gradients add up to those of the whole batch, and everyone makes the same update."""

    def views(self) -> list[Any]:
        places = sorted((slot.place, slot.size) for slot in self.trainer.slots)
        return [self.network.work[start : start + size] for start, size in joined(places)]

    def contribute(self, parts: Sequence[BatchShard], rows: int) -> tuple[float, Any]:
        loss, total = 0.0, None
        for part in parts:
            with counting_from(part.start):
                loss += self.trainer.gradients(part.feed, rows, part.earlier + part.start)[0]
            total = self.packed() if total is None else added([total, self.packed()])
        return loss, np.zeros_like(self.packed()) if total is None else total

    def apply(self, outcome: Outcome, arrays: Sequence[Any]) -> None:
        with np.errstate(over="ignore"):
            self.network.loss[0] = outcome.loss
        super().apply(outcome, arrays)
        self.trainer.commit()


class ParameterExchange(Exchange):
    """Each worker updates alone. Parameters and updater state are then averaged, by its rows."""

    def views(self) -> list[Any]:
        vectors = [self.network.params, *self.network.progress.state]
        spans = list(joined([(slot.offset, slot.size) for slot in self.trainer.slots]))
        return [vector[start : start + size] for vector in vectors for start, size in spans]

    def contribute(self, parts: Sequence[BatchShard], rows: int) -> tuple[float, Any]:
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
