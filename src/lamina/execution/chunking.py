"""Cutting data into chunks, so that predicting and scoring need little memory."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from lamina.data.arrays import CONVERTED_AT_ONCE
from lamina.data.batch import Batch
from lamina.data.conversion import is_frame, is_path
from lamina.data.dataset import Dataset
from lamina.data.examples import Examples
from lamina.data.ragged import bucket
from lamina.engine.dims import bind_shape
from lamina.engine.sizes import check_sizes
from lamina.errors import ShapeError
from lamina.execution.batching import dataset_of, is_arrays, needs_encoding, single_batch
from lamina.execution.compiler import compiler_of
from lamina.execution.feed import Feed, as_one_example, feed_of, rows_of
from lamina.execution.tasks import ExampleLosses, Predict, Score, Task
from lamina.network.network import Network

Rows: TypeAlias = range | np.ndarray
"""The places of a chunk's examples in the data."""

# With fewer rows, a product spends its time reading the weights.
_EFFICIENT_ROWS = 64
# Examples per batch of a dataset, which may be far larger than memory.
_READ_AT_ONCE = 128
# Series are grouped by length if they would have more steps than this as one padded batch.
_PADDED_AT_ONCE = 4096
# The number of shapes whose chunk size is kept.
_REMEMBERED = 4096


def feeds(
    network: Network, task: Task, batch: Batch, size: int | None = None, workers: int | None = None
) -> Iterator[tuple[Rows, Feed]]:
    """Each chunk of the data. Series come grouped by length, unless they are for `workers`.

    Args:
        size: The most examples to read at once.
        workers: The number of processes that share the chunks.
    """
    labelled = isinstance(task, Score)

    def feed(one: Batch) -> Feed:
        return feed_of(
            network.blueprint,
            one if labelled else Batch(one.x, mask=one.mask),
            labelled,
            normalize=getattr(task, "normalize", True),
            measured=getattr(task, "detailed", False),
        )

    if network.blueprint.unbatched:
        whole = replace(batch, x=as_one_example(network.blueprint, batch.x))
        parts = _numbered([feed(whole)])
    elif size is None and is_arrays(batch) and not _is_converted_lazily(network, batch.x):
        parts = _numbered([feed(single_batch(network, batch, labelled))])
    elif not isinstance(data := dataset_of(network, batch, labelled), Examples):
        shapes = (given.shape for given in network.blueprint.inputs.values())
        elements = sum(math.prod(filter(None, shape)) for shape in shapes)
        parts = _numbered(
            feed(single_batch(network, one) if labelled and needs_encoding(network, one.y) else one)
            for one in data.batches(size or min(_READ_AT_ONCE, _fitting(network, elements)))
        )
    elif size:
        parts = _numbered(map(feed, data.batches(size)))
    else:
        parts = _of_examples(network, task, data, batch, feed, reorder=workers is None)
    for rows, part in parts:
        for chunk in chunks(network, task, part, workers or 1):
            yield rows[: rows_of(chunk)], chunk
            rows = rows[rows_of(chunk) :]


def chunks(network: Network, task: Task, feed: Feed, workers: int = 1) -> Iterator[Feed]:
    """The feed, cut up if it is large or shared, and no row's result depends on another row."""
    rows, sizes = rows_of(feed), network.derived.setdefault(chunks, {})
    key = task, workers, *((field, array.shape) for field, array in feed.items())
    if (size := sizes.get(key)) is None:
        if len(sizes) > _REMEMBERED:
            sizes.clear()
        size = sizes[key] = _chunk_size(network, task, feed, workers)
    if size >= rows:
        yield feed
        return
    for start in range(0, rows, size):
        yield {field: array[start : start + size] for field, array in feed.items()}


def _chunk_size(network: Network, task: Task, feed: Feed, workers: int) -> int:
    if network.blueprint.batch == 1:
        return 1
    if (rows := rows_of(feed)) <= 1 or not (widest := _widest_row(network, task, feed)):
        return rows
    cached = _power_of_two(network.backend.chunk_elements // widest)
    # Training would keep more than this for the gradients and the updater alone.
    affordable = max(_fitting(network, widest), _power_of_two(network.blueprint.size // widest))
    return max(min(_EFFICIENT_ROWS, affordable), min(cached, -(-rows // workers)))


def _widest_row(network: Network, task: Task, feed: Feed) -> int | None:
    """The most elements that one example has in any tensor, or None if examples may interact."""
    compiler = compiler_of(network)
    if getattr(task, "training", False):
        return None
    traced, sizes = compiler.traced_for(task, feed)
    if isinstance(task, Score):
        traced, _ = compiler.traced_for(Predict() if task.detailed else ExampleLosses(), feed)
    sizes["batch"] = 1
    return max((math.prod(bind_shape(s, sizes)) for s in traced.row_shapes), default=None)


def _power_of_two(count: int) -> int:
    """The largest that is at most `count`, or 1."""
    return 1 << max(0, count.bit_length() - 1)


def _fitting(network: Network, elements: int) -> int:
    """How many examples of that size to hold at once."""
    return _power_of_two(2 * network.backend.chunk_elements // max(1, elements))


def _is_converted_lazily(network: Network, x: np.ndarray | None) -> bool:
    return x is not None and x.size > CONVERTED_AT_ONCE and x.dtype != network.dtype


def _numbered(parts: Iterable[Feed]) -> Iterator[tuple[Rows, Feed]]:
    done = 0
    for feed in parts:
        yield range(done, done := done + rows_of(feed)), feed


def _of_examples(
    network: Network,
    task: Task,
    data: Examples,
    given: Batch,
    feed: Callable[[Batch], Feed],
    reorder: bool,
) -> Iterator[tuple[Rows, Feed]]:
    """What is in memory comes as one batch, unless padding or converting would make it large."""
    is_read = isinstance(given.x, Dataset) or is_path(given.x) or is_frame(given.x)
    is_read |= data.is_lazy and not is_arrays(given)
    size, lengths = _READ_AT_ONCE if is_read else None, data.lengths
    if lengths is not None and len(lengths) * lengths.max(initial=0) <= _PADDED_AT_ONCE:
        lengths = None
    if len(data) > 1 and (data.is_lazy or lengths is not None):
        largest = feed(data.subset([0 if lengths is None else lengths.argmax()]).arrays())
        elements = sum(array.size for array in largest.values())
        apart = _widest_row(network, task, largest) is not None
        inputs = [given.shape for given in network.blueprint.inputs.values()]
        free = all(shape[0] is None for shape in inputs if shape.series)
        if apart and reorder and free and lengths is not None:
            return _by_length(network, task, data, lengths, feed, elements)
        if apart or is_read:
            size = min(size or len(data), _fitting(network, elements))
    return _numbered(map(feed, data.batches(size) if size else [data.arrays()]))


def _by_length(
    network: Network,
    task: Task,
    data: Examples,
    lengths: np.ndarray,
    feed: Callable[[Batch], Feed],
    elements: int,
) -> Iterator[tuple[Rows, Feed]]:
    """Series of like length together, from the longest, which has that many `elements`."""
    distinct, places = np.unique(lengths, return_inverse=True)
    buckets = np.array([bucket(int(length)) for length in distinct])[places]
    long_enough = None
    for length in np.unique(buckets)[::-1]:
        group = np.flatnonzero(buckets == length)
        size = _fitting(network, int(elements * length // distinct[-1]))
        for rows in np.split(group, range(size, len(group), size)):
            part = feed(data.subset(rows).arrays())
            if long_enough is None or _is_long_enough(network, task, part):
                long_enough = rows[lengths[rows].argmax()]
            else:
                padded = feed(data.subset([*rows, long_enough]).arrays())
                part = {field: array[:-1] for field, array in padded.items()}
            yield rows, part


def _is_long_enough(network: Network, task: Task, feed: Feed) -> bool:
    """Whether the network's windows fit these series, with no more padding than they have."""
    try:
        traced, sizes = compiler_of(network).traced_for(task, feed)
        check_sizes(traced.program, sizes)
    except ShapeError:
        return False
    return True
