"""Predicting: on arrays or raw data, in chunks that keep memory small, and with a snapshot."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lamina.data.batch import Batch
from lamina.data.conversion import is_frame, is_path
from lamina.data.dataset import Dataset
from lamina.data.examples import Examples
from lamina.data.loading import as_dataset
from lamina.engine.rows import widest_row
from lamina.errors import DataError
from lamina.execution.feed import Feed, feed_of, rows_of
from lamina.execution.tasks import Predict, Task
from lamina.network.network import Network, counting_from
from lamina.network.progress import zeros

PREDICT = Predict()
READ_AT_ONCE = 128
"""Examples per batch of a dataset, which may be far larger than memory."""

_SMALLEST_CHUNK = 64


def dataset_of(network: Network, batch: Batch, labels: bool = True) -> Dataset:
    """Whatever users gave as data, read by the network's schema."""
    blueprint = network.blueprint
    first = any(given.shape.channel_axis == 1 for given in blueprint.inputs.values())
    return as_dataset(
        **vars(batch),
        dtype=network.dtype,
        schema=network.schema,
        channels_first=first,
        labels=labels,
        shape=next(iter(blueprint.inputs.values())).shape,
    )


def is_numeric(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.kind in "biuf"


def is_arrays(batch: Batch) -> bool:
    return all(value is None or is_numeric(value) for value in vars(batch).values())


def whole(network: Network, batch: Batch, labels: bool = True) -> Batch:
    """Data that must be taken as one batch, as arrays."""
    if is_arrays(batch):
        return batch
    dataset = dataset_of(network, batch, labels)
    if not isinstance(dataset, Examples):
        raise DataError("This call takes one batch. For a stream of batches use fit or evaluate.")
    return dataset.arrays()


def batches(
    network: Network, batch: Batch, labels: bool, size: int | None = None
) -> Iterator[Batch]:
    """Batches of `size`; by default, what is in memory as one, and what may be large as several."""
    if size is None and is_arrays(batch):
        return iter([batch])
    dataset, x = dataset_of(network, batch, labels), batch.x
    large = isinstance(x, Dataset | np.memmap) or is_path(x) or is_frame(x)
    if size is None and isinstance(dataset, Examples) and not large:
        return iter([dataset.arrays()])
    return dataset.batches(size or READ_AT_ONCE)


def chunks(network: Network, task: Task, feed: Feed, workers: int = 1) -> Iterator[Feed]:
    """The feed, cut up if it is large or shared, and no row's result depends on another row."""
    rows = size = rows_of(feed)
    if rows > _SMALLEST_CHUNK and not getattr(task, "training", False):
        traced, sizes = network.compiler.traced_for(task, feed)
        if widest := widest_row(traced.program, sizes):
            cached = 1 << (network.backend.chunk_elements // widest).bit_length() >> 1
            size = max(_SMALLEST_CHUNK, min(cached, -(-rows // workers)))
    if size >= rows:
        yield feed
        return
    for start in range(0, rows, size):
        yield {field: array[start : start + size] for field, array in feed.items()}


def computed(network: Network, task: Task, batch: Batch) -> dict[str, Any]:
    """The task's outputs for all of the data, one row per example."""
    parts, done = [], 0
    for one in batches(network, batch, labels=False):
        for feed in chunks(network, task, feed_of(network.blueprint, Batch(one.x, mask=one.mask))):
            with counting_from(done):
                parts.append(network.compute(task, feed))
            done += rows_of(feed)
    if not parts:
        raise DataError("The data holds no examples.")
    return end_to_end(parts)


def end_to_end(parts: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The outputs of consecutive chunks, as if they had been one."""
    return {name: _joined([part[name] for part in parts]) for name in parts[0]}


def _joined(arrays: Sequence[Any]) -> Any:
    """End to end. Batches of series may differ in length, and are padded with zeros."""
    if len(arrays) == 1:
        return arrays[0]
    longest = np.max([array.shape[1:] for array in arrays], axis=0)
    joined, start = np.zeros((sum(map(len, arrays)), *longest), arrays[0].dtype), 0
    for array in arrays:
        joined[start:][tuple(map(slice, array.shape))] = array
        start += len(array)
    return joined


def named(outputs: Mapping[str, Any], prefix: str = "y:") -> dict[str, Any]:
    return {k.removeprefix(prefix): v for k, v in outputs.items() if k.startswith(prefix)}


def bare(arrays: dict[str, Any]) -> Any:
    """One array stands alone, and several travel as a dict."""
    return next(iter(arrays.values())) if len(arrays) == 1 else arrays


def predict(network: Network, x: Any, mask: Any = None, task: Predict = PREDICT) -> Any:
    plain = mask is None and task is PREDICT and type(x) is np.ndarray
    if plain and x.flags.aligned and (shortcut := network.shortcuts.get((x.shape, x.dtype))):
        run, buffers, shape = shortcut
        y = np.empty(shape, network.dtype)
        if run(*buffers, np.ascontiguousarray(x, network.dtype), y):
            return y
    result = bare(named(computed(network, task, Batch(x, mask=mask))))
    if plain and is_numeric(x) and isinstance(result, np.ndarray):
        feed = feed_of(network.blueprint, Batch(x))
        call = (
            network.compiler.call(task, feed) if next(chunks(network, task, feed)) is feed else None
        )
        if call and not any(node.op == "random" for node in call.traced.program.nodes):
            buffers = network.buffers(network.key(0), network.progress)
            network.shortcuts.put((x.shape, x.dtype), (call.plan.run, buffers, result.shape))
    return result


class Predictor:
    """`predict` on a snapshot of the parameters, packed for speed. Threads may share it."""

    def __init__(self, network: Network) -> None:
        params = zeros(len(network.params), network.dtype)
        with network.lock:
            params[:] = network.params
        self._network = Network(network.blueprint, params, fixed=True, shared=False)
        self._network.schema = network.schema

    def __call__(self, x: Any, mask: Any = None) -> Any:
        return predict(self._network, x, mask)
