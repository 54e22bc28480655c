"""Predicting: on arrays or raw data, in chunks that keep memory small, and with a snapshot."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from lamina.data.batch import Batch
from lamina.engine.primitives.sources import RANDOM
from lamina.engine.rows import widest_row
from lamina.errors import DataError
from lamina.execution.batching import batches, dataset_of, is_numeric  # noqa: F401
from lamina.execution.checks import counting_from
from lamina.execution.compiler import compiler_of
from lamina.execution.feed import Feed, feed_of, rows_of
from lamina.execution.outputs import concatenated, named, unwrap_single
from lamina.execution.running import compute
from lamina.execution.tasks import Predict, Task
from lamina.network.network import Network
from lamina.network.progress import zeros

PREDICT = Predict()
_SMALLEST_CHUNK = 64


def chunks(network: Network, task: Task, feed: Feed, workers: int = 1) -> Iterator[Feed]:
    """The feed, cut up if it is large or shared, and no row's result depends on another row."""
    rows = size = rows_of(feed)
    if rows > _SMALLEST_CHUNK and not getattr(task, "training", False):
        traced, sizes = compiler_of(network).traced_for(task, feed)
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
                parts.append(compute(network, task, feed))
            done += rows_of(feed)
    if not parts:
        raise DataError("The data holds no examples.")
    return concatenated(parts)


def predict(network: Network, x: Any, mask: Any = None, task: Predict = PREDICT) -> Any:
    plain = mask is None and task is PREDICT and type(x) is np.ndarray
    compiler = compiler_of(network)
    if plain and x.flags.aligned and (call := compiler.calls.get((x.shape, x.dtype))):
        (shape,) = call.outputs.values()
        y = np.empty(shape, call.dtype)
        if call.plan.run(*compiler.buffers, np.ascontiguousarray(x, call.dtype), y):
            return y
    result = unwrap_single(named(computed(network, task, Batch(x, mask=mask))))
    if plain and is_numeric(x) and isinstance(result, np.ndarray):
        feed = feed_of(network.blueprint, Batch(x))
        program = compiler.traced_for(task, feed)[0].program
        draws = any(node.op is RANDOM for node in program.nodes)
        if not draws and next(chunks(network, task, feed)) is feed:
            compiler.call(task, feed, alias=(x.shape, x.dtype))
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
