"""Data-parallel updates for the training loop.

A round has three stages, and its vectors travel through the object store:

1. Each worker computes its vector, and cuts it into shards.
2. Worker `i` fetches shard `i` of every vector, and adds them up.
3. The workers and the caller fetch the sums, and each updates its own copy of the network.
"""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from lamina.data.batch import Batch
from lamina.data.dataset import Dataset
from lamina.distributed import dealing, inference
from lamina.distributed.blocks import Blocks, with_blocks
from lamina.distributed.dealing import Hand
from lamina.distributed.exchange import (
    Exchange,
    GradientExchange,
    ParameterExchange,
    Part,
    added,
)
from lamina.distributed.job import Job
from lamina.distributed.worker import Replica
from lamina.errors import ConfigError
from lamina.network.feed import Feed
from lamina.training import fitting
from lamina.training.history import History
from lamina.training.loop import Loop, Workers


def fit(
    job: Job, average_every: int | None, net: Any, batch: Batch, options: fitting.Fit, saved: Any
) -> History:
    if options.batch_size < job.crew.size:
        raise ConfigError(
            f"The workers share each batch, so batch_size={options.batch_size} is too small for "
            f"{job.crew.size} of them. Raise it, or use fewer."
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
    if sharded := isinstance(batch.x, Blocks):
        job.prepare = partial(dealing.send_shards, job, batch.x, options.batch_size)
    workers = _Rounds(
        job,
        ParameterExchange if average_every else GradientExchange,
        average_every or options.accumulate,
        {"average_every": average_every, "shards": job.crew.size if sharded else None},
    )
    return fitting.fit(net, job.network, batch, options, saved, workers)


class _Rounds(Workers):
    def __init__(
        self, job: Job, mode: type[Exchange], batches_per_step: int, settings: dict[str, Any]
    ) -> None:
        self._job, self._mode = job, mode
        self.batches_per_step, self.settings = batches_per_step, settings

    def evaluate(self, data: Dataset) -> Any:
        return inference.evaluate(self._job, Batch(data))

    def updates(self, loop: Loop, batches: Iterator[Batch]) -> Iterator[tuple[float, int, int]]:
        job, network = self._job, self._job.network
        if isinstance(loop.data, Blocks):
            dealt = dealing.drawn(job, loop.data, loop)
        else:
            dealt = dealing.cut(job, batches)
        network.work.fill(0)  # What is not exchanged has no gradient.
        while group := list(itertools.islice(dealt, self.batches_per_step)):
            with network.lock:
                loss, iteration, sums, shards = job.attempt(partial(self._sum, group, loop.extra))
                for rank in range(job.crew.size):
                    job.tell(rank, _absorb, self._mode, loss, iteration, *sums)
                self._mode(network).absorb(shards, loss, iteration)
                job.mirrored()
            yield loss, sum(hand.size for hands in group for hand in hands), len(group)

    def _sum(self, group: Sequence[list[Hand]], extra: Feed) -> tuple[float, int, Any, Any]:
        """The loss, the workers' iteration, and the summed shards as references and as arrays."""
        job, mode = self._job, self._mode
        count, sizes = mode(job.network).shard_count(job.crew.size), _sizes(group)
        calls = [
            job.call(rank, _contribute, mode, rank, hands, sizes, extra, count, count=1 + count)
            for rank, hands in enumerate(zip(*group, strict=True))
        ]
        losses, iterations = zip(*job.results(calls), strict=True)
        sums = [job.call(i, _add, *(call[1 + i] for call in calls)) for i in range(count)]

        return sum(losses), max(iterations), [call[0] for call in sums], job.results(sums)


def _sizes(group: Sequence[list[Hand]]) -> list[list[int]]:
    return [[hand.size for hand in hands] for hands in group]


# These run in the workers.


def _contribute(
    replica: Replica,
    mode: type[Exchange],
    rank: int,
    hands: Sequence[Hand],
    sizes: Sequence[list[int]],
    extra: Feed,
    shards: int,
) -> tuple[Any, ...]:
    """`sizes` has every worker's number of rows, for each batch of the round."""
    parts, rows = [], 0
    for hand, shares in zip(hands, sizes, strict=True):
        if hand.size:
            parts.append(Part(hand.feed(replica) | extra, sum(shares[:rank]), sum(shares), rows))
        rows += sum(shares)
    loss, vector = mode(replica.network).contribute(parts, rows)
    return (loss, replica.network.progress.iteration), *np.array_split(vector, shards)


def _add(_: Replica, *shards: Any) -> Any:
    return added(shards)


def _absorb(
    replica: Replica, mode: type[Exchange], loss: float, iteration: int, *shards: Any
) -> None:
    mode(replica.network).absorb(shards, loss, iteration)
