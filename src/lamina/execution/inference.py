"""Predicting, on arrays or raw data, with the live parameters or with a snapshot."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lamina import backends
from lamina.backends.base import zeros
from lamina.data.batch import Batch
from lamina.data.conversion import is_numeric
from lamina.data.schema import Schema
from lamina.data.tables.grids.records import is_records
from lamina.data.tables.reader import TableSchema
from lamina.data.tables.records import encode_records
from lamina.errors import ConfigError, DataError
from lamina.execution.checks import located_at
from lamina.execution.chunking import feeds
from lamina.execution.compiler import Compiler, compiler_of
from lamina.execution.feed import Feed, converts_by_type, prepared
from lamina.execution.generation import Sampling, generate
from lamina.execution.outputs import concatenated, named, unwrap_single
from lamina.execution.rounding import rounding_of
from lamina.execution.stream import Stream
from lamina.execution.tasks import Predict, Task
from lamina.network.blueprint import Blueprint
from lamina.network.folding import folded_params
from lamina.network.network import Network
from lamina.network.slots import leading
from lamina.network.unscaled import reading_unscaled

PREDICT = Predict()


def computed(network: Network, task: Task, batch: Batch, alias: Any = None) -> dict[str, Any]:
    """The task's outputs for all of the data, one row per example.

    If one run of one plan gave them, and that needs only its arrays, the call gets the `alias`.
    """
    parts, places, rounding = [], [], rounding_of(network)
    for rows, feed in feeds(network, task, batch):
        with located_at(rows):
            outputs, is_exact = rounding.compute(network, task, feed)
        parts.append(outputs)
        places.append(rows)
    if not parts:
        raise DataError("The data holds no examples.")
    alias = None if network.blueprint.output_types else alias
    if alias and is_exact and len(parts) == len(outputs) == 1 and _is_plain(feed, batch):
        compiler = compiler_of(network)
        if not compiler.call(task, feed).traced.draws:
            compiler.call(task, feed, alias=alias)
    return concatenated(parts, places)


def _is_plain(feed: Feed, batch: Batch) -> bool:
    """Whether the feed holds just the batch's arrays, and would hold any others like them."""
    if type(batch.x) is dict:
        fed = [(field.name, x.shape, x.dtype) for field, x in feed.items()]
        return fed == [(name, x.shape, x.dtype) for name, x in batch.x.items()]
    return len(feed) == (1 if batch.mask is None else 2) and converts_by_type(feed, batch.x)


def predict(network: Network, x: Any, mask: Any = None, task: Predict = PREDICT) -> Any:
    alias: Any = None
    if type(x) is list:
        x = _as_array(x)
    if mask is None and task is PREDICT and type(x) is np.ndarray:
        # A tiny network's whole call takes 2 microseconds, so this spares every step that it can.
        compiler, alias = network.derived.get(Compiler) or compiler_of(network), (x.shape, x.dtype)
        if x.flags.aligned and (call := compiler.calls.get(alias)):
            y = np.empty(call.first_shape, call.dtype)
            if (offsets := compiler.offsets) is None:
                if call.run(*compiler.buffers, np.ascontiguousarray(x, call.dtypes[0]), y):
                    return y
            elif call.run(*compiler.buffers, *compiler.plain(call, x), y):
                return sum(offsets.outputs.values(), y)
    elif task is PREDICT and type(x) is np.ndarray and _starts_at_first_step(mask):
        compiler, alias = compiler_of(network), (x.shape, x.dtype, mask.shape, "masked")
        if (call := compiler.calls.get(alias)) and not compiler.offsets:
            y = np.empty(call.first_shape, call.dtype)
            arrays = prepared(x, call.dtypes[0], "x"), prepared(mask, call.dtypes[1], "mask")
            if call.run(*compiler.buffers, *arrays, y):
                return y
    elif mask is None and task is PREDICT and _is_named_inputs(network, x):
        compiler, x = compiler_of(network), {name: x[name] for name in network.blueprint.inputs}
        alias = tuple((name, each.shape, each.dtype) for name, each in x.items())
        if (call := compiler.calls.get(alias)) and not compiler.offsets:
            y = np.empty(call.first_shape, call.dtype)
            if call.run(*compiler.buffers, *map(np.ascontiguousarray, x.values()), y):
                return y
    alias = alias if is_numeric(x) or type(x) is dict else None
    return unwrap_single(named(computed(network, task, Batch(x, mask=mask), alias)))


def _is_named_inputs(network: Network, x: Any) -> bool:
    """Whether it is an array for each input. With a schema, a dict may be a table's columns."""
    return (
        type(x) is dict
        and network.schema is None
        and x.keys() == network.blueprint.inputs.keys()
        and all(type(each) is np.ndarray and each.flags.aligned for each in x.values())
    )


def _as_array(x: list[Any]) -> Any:
    """Nested lists of numbers as the array that they spell. Other lists stay as they are."""
    if not x or type(x[0]) is not list:
        return x
    try:
        array = np.array(x)
    except ValueError:
        return x
    return array if is_numeric(array) else x


def _starts_at_first_step(mask: Any) -> bool:
    """Whether it is a plain mask with no padding before any series, which is fed as it is."""
    return is_numeric(mask) and mask.ndim == 2 and np.count_nonzero(mask[:, :1]) == len(mask)


def _check_precision(network: Network, precision: str | None) -> None:
    if precision not in (None, "float32", "bfloat16", "int8"):
        raise ConfigError(f'precision must be "float32", "bfloat16" or "int8", not {precision!r}.')
    if precision and network.dtype != np.float32:
        raise ConfigError(
            f"precision={precision!r} needs a float32 network, but this one is {network.dtype}."
        )
    if precision == "int8" and (backend := network.blueprint.options.backend) != "native":
        raise ConfigError(
            f'precision="int8" needs the native backend, but this network uses {backend!r}. '
            "Save the network and load it again, which gives it the native one."
        )


class Predictor:
    """`predict` on a snapshot of the parameters, packed for speed. Threads may share it.

    It holds one copy of the weights, whatever shapes it meets, and it can be pickled.

    Example:
        >>> net = lm.Sequential([lm.Dense(8, "relu"), lm.Output(3)], input=4)
        >>> predictor = net.predictor()
        >>> predictor(np.zeros((5, 4))).shape
        (5, 3)
    """

    def __init__(self, network: Network, precision: str | None = None) -> None:
        _check_precision(network, precision)
        with network.lock:
            blueprint, params = folded_params(network.blueprint, network.params)
            self.__setstate__((blueprint, params, network.schema, precision))

    def __call__(self, x: Any, mask: Any = None) -> Any:
        """The outputs for `x`, which is anything that `predict` takes."""
        schema = self._network.schema
        if type(x) is not np.ndarray and type(schema) is TableSchema and is_records(x):
            x = encode_records(schema, x)
        return predict(self._network, x, mask)

    def generate(
        self,
        prompt: Any,
        tokens: int = 256,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: str | Sequence[str] = (),
        stream: bool = False,
    ) -> Any:
        """As the network's `generate`, on the snapshot. Any number of threads may call it."""
        return generate(self._network, prompt, Sampling.among(locals()))

    @property
    def schema(self) -> Schema | None:
        """The network's schema."""
        return self._network.schema

    def stream(self) -> Stream:
        """As the network's `stream`, on the snapshot. Each thread needs a stream of its own."""
        return Stream(self._network)

    def __getstate__(self) -> tuple[Blueprint, np.ndarray, Schema | None, str | None]:
        network = self._network
        return network.blueprint, network.params, network.schema, network.backend.settings.precision

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):  # From version 1, which pickled a whole network.
            old = state["_network"]
            state = old.blueprint, old.params, old.schema, None
        blueprint, params, schema, precision = state
        network = self._network = Network(blueprint, zeros(len(params), params.dtype), shared=False)
        if precision:
            rounded = None if precision == "float32" else precision
            settings = replace(network.backend.settings, precision=rounded)
            network.backend = backends.create(blueprint.options.backend, settings)
        cuts = [slot.offset for slot in leading(blueprint.slots)]
        exact = [slot.offset for slot in reading_unscaled(blueprint)]
        network.kept_params, network.schema = network.backend.snapshot(params, cuts, exact), schema
