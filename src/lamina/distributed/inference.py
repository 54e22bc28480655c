"""Predicting and evaluating: the workers take pieces of the data in turn."""

import itertools
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from lamina.data.batch import Batch
from lamina.distributed.blocks import Blocks, Rows, with_blocks
from lamina.distributed.job import Job
from lamina.distributed.worker import Replica
from lamina.errors import DataError
from lamina.execution import chunking, scoring
from lamina.execution.checks import counting_from
from lamina.execution.compiler import compiler_of
from lamina.execution.feed import Feed, rows_of
from lamina.execution.outputs import concatenated, named, unwrap_single
from lamina.execution.running import compute
from lamina.execution.tasks import Predict, Score, Task
from lamina.network.network import Network

Outputs = list[tuple[int, dict[str, Any]]]
"""For each chunk, its number of rows and the task's outputs."""

# Pieces per worker that are under way at once: enough to even out their speeds a little.
_AT_ONCE = 4


def predict(job: Job, task: Predict, batch: Batch) -> Any:
    return unwrap_single(
        named(concatenated([outputs for _, outputs in _outputs(job, task, batch, None)]))
    )


def evaluate(job: Job, batch: Batch, batch_size: int | None = None) -> Any:
    return scoring.evaluations(job.network, _outputs(job, Score(detailed=True), batch, batch_size))


def _outputs(
    job: Job, task: Task, batch: Batch, size: int | None
) -> Iterator[tuple[int, dict[str, Any]]]:
    pieces, found = _pieces(job, task, with_blocks(batch, job), size), False
    while wave := list(itertools.islice(pieces, _AT_ONCE * job.pool.size)):
        found = True
        yield from itertools.chain(*job.attempt(partial(_run, job, task, wave, size)))
    if not found:
        raise DataError("The data holds no examples.")


def _pieces(
    job: Job, task: Task, batch: Batch, size: int | None
) -> Iterator[tuple[int, Feed | Rows]]:
    """Each piece, after the number of its first row."""
    if isinstance(blocks := batch.x, Blocks):
        most = max(1, -(-len(blocks) // job.pool.size))
        for low, high in itertools.pairwise(blocks.edges):
            for start in range(low, high, most):
                yield start, blocks.rows(start, min(start + most, high))
        return
    for rows, feed in _feeds(job.network, task, batch, size, job.pool.size):
        # A copy, since a reader may reuse its arrays before the wave is sent.
        yield rows[0] if len(rows) else 0, {field: array.copy() for field, array in feed.items()}


def _feeds(
    network: Network, task: Task, batch: Batch, size: int | None, workers: int = 1
) -> Iterator[tuple[chunking.Rows, Feed]]:
    for rows, feed in chunking.feeds(network, task, batch, size, workers):
        compiler_of(network).traced_for(task, feed)
        if len(rows) or not isinstance(task, Score):
            yield rows, feed


def _run(job: Job, task: Task, wave: list[tuple[int, Any]], size: int | None) -> list[Outputs]:
    ranks = itertools.cycle(range(job.pool.size))
    return job.results([job.call(next(ranks), _compute, task, *piece, size) for piece in wave])


def _compute(
    replica: Replica, task: Task, done: int, piece: Feed | Rows, size: int | None
) -> Outputs:
    network, outputs = replica.network, []
    if isinstance(piece, Rows):
        examples = piece.read(network, isinstance(task, Score))
        feeds: Iterable[Feed] = (feed for _, feed in _feeds(network, task, Batch(examples), size))
    else:
        feeds = [piece]
    for feed in feeds:
        with counting_from(done):
            outputs.append((rows_of(feed), compute(network, task, feed)))
        done += rows_of(feed)
    return outputs
