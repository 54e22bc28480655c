"""Data-parallel updates for the training loop.

A round has three stages, and its vectors travel through the object store:

1. Each worker computes its vector, and cuts it into shards.
2. Worker `i` fetches shard `i` of every vector, and adds them up.
3. The workers and the caller fetch the sums, and each updates its own copy of the network.

A few small vectors skip the second stage: everyone fetches them all.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lamina.data.batch import Batch
from lamina.data.dataset import Dataset
from lamina.distributed import inference, sharding
from lamina.distributed.blocks import Blocks, with_blocks
from lamina.distributed.exchange import (
    BatchShard,
    Exchange,
    GradientExchange,
    Outcome,
    ParameterExchange,
    added,
)
from lamina.distributed.job import Job
from lamina.distributed.sharding import Round, WorkerRows
from lamina.distributed.worker import Replica
from lamina.errors import ConfigError
from lamina.execution.feed import Feed
from lamina.training import fitting
from lamina.training.history import History
from lamina.training.interrupts import Interrupts
from lamina.training.listeners.base import Model
from lamina.training.options import Fit
from lamina.training.steppers import Stepper, StepResults, Workload


def fit(
    job: Job, average_every: int | None, net: Model, batch: Batch, options: Fit, saved: Any
) -> History:
    if options.batch_size < job.pool.size:
        raise ConfigError(
            f"The workers share each batch, so batch_size={options.batch_size} is too small for "
            f"{job.pool.size} of them. Raise it, or use fewer."
        )
    if average_every and options.accumulate > 1:
        raise ConfigError("With average_every, accumulate must be 1. Raise batch_size instead.")
    if not average_every and job.network.blueprint.options.truncate:
        raise ConfigError(
            "Truncation updates after each piece of a series, so the workers cannot average the "
            "gradients of a batch. Average their parameters: lm.Ray(..., average_every=1)."
        )
    batch = with_blocks(batch, job)
    options = options.with_fields(validation=with_blocks(Batch(options.validation), job).x)
    stepper_for = partial(_ClusterStepper, job, average_every)
    return fitting.fit(net, job.network, batch, options, saved, stepper_for)


class _ClusterStepper(Stepper):
    def __init__(self, job: Job, average_every: int | None, workload: Workload) -> None:
        super().__init__(workload)
        self._job, self.workers = job, job.pool.size
        self._mode = ParameterExchange if average_every else GradientExchange
        self._blocks = workload.data if isinstance(workload.data, Blocks) else None
        self._chunk_sent = False
        self.batches_per_step = average_every or self.batches_per_step
        self.settings = {"average_every": average_every, "shards": self._blocks and job.pool.size}
        job.trains, job.on_mirror = True, self._supply

    def _supply(self) -> None:
        self._chunk_sent = False
        if self._blocks:
            sharding.send_shards(self._job, self._blocks, self.workload.options.batch_size)

    def evaluate(self, data: Dataset) -> Any:
        return inference.evaluate(self._job, Batch(data))

    def steps(self, batches: Iterator[Batch], done: int, interrupts: Interrupts) -> StepResults:
        self._job.network.work.fill(0)  # What is not exchanged has no gradient.
        for chunk in sharding.chunks(
            self._job, self.workload, batches, done, self.batches_per_step
        ):
            self._chunk_sent = False
            for index, divided in enumerate(chunk):
                loss = self._round(chunk, index, self.workload.extra)
                yield loss, sum(part.size for parts in divided for part in parts), len(divided)

    def _round(self, chunk: list[Round], index: int, extra: Feed) -> float:
        job = self._job
        with job.network.lock:
            outcome, references, arrays = job.attempt(partial(self._sum, chunk, index, extra))
            for rank in range(job.pool.size):
                job.call_async(rank, _apply, self._mode, outcome, *references)
            self._mode(job.network).apply(outcome, arrays)
            job.mirrored()
        return outcome.loss

    def _sum(self, chunk: list[Round], index: int, extra: Feed) -> tuple[Outcome, Any, Any]:
        """The first two stages. They give what is to be applied, as references and as arrays."""
        job, calls = self._job, []
        shards = self._mode(job.network).shard_count(job.pool.size)
        sizes = [[part.size for part in parts] for parts in chunk[index]]
        order = _RoundPlan(self._mode, index, sizes, extra, max(shards, 1))
        for rank in range(job.pool.size):
            own = None if self._chunk_sent else [[parts[rank] for parts in one] for one in chunk]
            calls.append(job.call(rank, _contribute, order, rank, own, count=1 + order.cuts))
        self._chunk_sent = True
        losses, iterations = zip(*job.results(calls), strict=True)
        calls = [call[1:] for call in calls]
        if shards:
            calls = [job.call(i, _add, *terms) for i, terms in enumerate(zip(*calls, strict=True))]
        outcome = Outcome(sum(losses), max(iterations), shards > 0)
        return outcome, [call[0] for call in calls], job.results(calls)


class _RoundPlan(NamedTuple):
    """What every worker is told of a round.

    Attributes:
        place: The round's place in the chunk.
        sizes: For each of its batches, each worker's number of rows.
        cuts: The number of pieces to cut the vector into.
    """

    mode: type[Exchange]
    place: int
    sizes: list[list[int]]
    extra: Feed
    cuts: int


# These run in the workers.


def _contribute(
    replica: Replica, order: _RoundPlan, rank: int, chunk: list[list[WorkerRows]] | None
) -> tuple[Any, ...]:
    replica.chunk, parts, rows = chunk or replica.chunk, [], 0
    for own, shares in zip(replica.chunk[order.place], order.sizes, strict=True):
        if own.size:
            feed = own.feed(replica) | order.extra
            parts.append(BatchShard(feed, sum(shares[:rank]), sum(shares), rows))
        rows += sum(shares)
    loss, vector = order.mode(replica.network).contribute(parts, rows)
    return (loss, replica.network.progress.iteration), *np.array_split(vector, order.cuts)


def _add(_: Replica, *shards: Any) -> Any:
    return added(shards)


def _apply(replica: Replica, mode: type[Exchange], outcome: Outcome, *arrays: Any) -> None:
    mode(replica.network).apply(outcome, arrays)
