"""Dividing the rows of each batch among the workers."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lamina.data.batch import Batch
from lamina.distributed.blocks import Blocks, Rows
from lamina.distributed.job import Job
from lamina.distributed.worker import Replica
from lamina.execution.compiler import compiler_of
from lamina.execution.feed import Feed, feed_of, rows_of
from lamina.execution.updates.trainer import trainer_of
from lamina.training.options import Fit
from lamina.training.preflight import check_data, is_in_memory
from lamina.training.steppers import Workload

# Sending costs Ray far more by the call than by the byte, so several rounds' rows go together.
_CHUNK_BYTES, _CHUNK_ROUNDS = 1 << 22, 16


class WorkerRows(NamedTuple):
    """One worker's rows of a batch: their arrays, or else their numbers in its shard."""

    size: int
    rows: Feed | Any

    def feed(self, replica: Replica) -> Feed:
        if isinstance(self.rows, dict):
            return self.rows
        assert replica.shard is not None
        batch = replace(replica.shard, rows=self.rows).arrays()
        return feed_of(replica.network.blueprint, batch, labelled=True)


Round = list[list[WorkerRows]]
"""For each batch between two exchanges, each worker's rows."""


def chunks(
    job: Job, workload: Workload, batches: Iterator[Batch], done: int, per_round: int
) -> Iterator[list[Round]]:
    """The rest of the epoch's rounds, a few at a time if to read ahead has no effects."""
    data, options = workload.data, workload.options
    divided = (
        _from_shards(job, data, options, done)
        if isinstance(data, Blocks)
        else _sliced(job, batches)
    )
    rounds = iter(lambda: list(itertools.islice(divided, per_round)), [])
    ahead = is_in_memory(data)
    for first in rounds:
        more = 0
        if ahead:
            size = sum(array.nbytes for parts in first for array in parts[0].rows.values())
            more = min(_CHUNK_ROUNDS - 1, _CHUNK_BYTES // size)
        yield [first, *itertools.islice(rounds, more)]


def _shares(rows: int, workers: int) -> list[int]:
    """As even as they can be, with the larger ones first."""
    return [rows // workers + (rank < rows % workers) for rank in range(workers)]


def _spans(sizes: list[int]) -> Iterator[tuple[int, int]]:
    return itertools.pairwise([0, *itertools.accumulate(sizes)])


def _sliced(job: Job, batches: Iterator[Batch]) -> Iterator[list[WorkerRows]]:
    """The very batches that one process would train on, each in consecutive slices."""
    for batch in batches:
        trainer = trainer_of(job.network)
        feed = trainer.feed(batch)
        compiler_of(job.network).traced_for(trainer.task, feed)
        # Copies, since a reader may reuse its arrays before the round is sent.
        yield [
            WorkerRows(
                stop - start, {field: array[start:stop].copy() for field, array in feed.items()}
            )
            for start, stop in _spans(_shares(rows_of(feed), job.pool.size))
        ]


def _from_shards(job: Job, blocks: Blocks, options: Fit, done: int) -> Iterator[list[WorkerRows]]:
    """The rest of the epoch's batches, each made of the next rows of every worker's shard."""
    seed, epoch = job.network.blueprint.seed % 2**63, job.network.progress.epoch
    orders = [
        np.random.default_rng([seed, epoch, rank]).permutation(size)
        if options.shuffle
        else range(size)
        for rank, size in enumerate(_shard_sizes(len(blocks), options.batch_size, job.pool.size))
    ]
    steps = _shares(options.batch_size, job.pool.size)
    for t in range(done, blocks.batch_count(options.batch_size)):
        picks = [order[t * n : (t + 1) * n] for order, n in zip(orders, steps, strict=True)]
        yield [WorkerRows(len(rows), np.asarray(rows)) for rows in picks]


def send_shards(job: Job, blocks: Blocks, batch_size: int) -> None:
    """Have each worker that lacks its shard read it."""
    sizes = _shard_sizes(len(blocks), batch_size, job.pool.size)
    for rank, (start, stop) in enumerate(_spans(sizes)):
        if stop > start:
            job.call_async(rank, _read_shard, blocks.rows(start, stop), start)


def _shard_sizes(rows: int, batch_size: int, workers: int) -> list[int]:
    """Each worker's shares of all the batches, so that the shards run out together."""
    full, last = divmod(rows, batch_size)
    pairs = zip(_shares(batch_size, workers), _shares(last, workers), strict=True)
    return [full * share + rest for share, rest in pairs]


def _read_shard(replica: Replica, rows: Rows, start: int) -> None:
    if replica.shard is None:
        shard = rows.read(replica.network, labelled=True)
        check_data(replica.network, shard, True, f"Counting from row {start} of the dataset: ")
        replica.shard = shard
