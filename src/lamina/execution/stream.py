"""Predicting a series piece by piece, as it arrives."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from lamina.data.batch import Batch, Steps
from lamina.data.conversion import to_numbers
from lamina.engine.dims import bind_shape
from lamina.errors import ConfigError, DataError, ShapeError, suggest
from lamina.execution.batching import single_batch
from lamina.execution.compiler import compiler_of
from lamina.execution.feed import Feed, Field, by_name, feed_of, prepared, rows_of
from lamina.execution.outputs import named, unwrap_single
from lamina.execution.running import compute
from lamina.execution.tasks import Predict, Task
from lamina.execution.trace import Trace
from lamina.layers.signal import ExampleShape
from lamina.network.network import Network

_TASK = Predict(streaming=True)


@dataclass(frozen=True)
class _Advance(Task):
    """The state after a piece, without the work that only its outputs need."""

    def build(self, trace: Trace) -> None:
        trace.streaming = True
        trace.forward(False, remember=True)


# A cache starts with room for this many steps, and doubles. Each size takes a plan.
_LEAST_CAPACITY = 256

State: TypeAlias = dict[str, tuple[Any, ...]]


class Stream:
    """Call it on one step, or on a chunk of steps; it carries the layers' state between calls.

    It reads the network's live parameters. One step, which has no time axis, gives outputs with
    none. A masked step leaves its row's state as it is.

    Example:
        >>> layers = [lm.Embedding(50, 16), lm.TransformerBlock(2, causal=True), lm.Output(50)]
        >>> stream = lm.Sequential(layers, input=lm.Tokens()).stream()
        >>> stream([[3, 1, 4]]).shape, stream([1]).shape
        ((1, 3, 50), (1, 50))
    """

    def __init__(self, network: Network, task: Predict = _TASK) -> None:
        blueprint = network.blueprint
        self._series = [name for name in blueprint.inputs if blueprint.shapes[name].series]
        if not self._series:
            raise ConfigError("stream needs a network whose input is an lm.Series or lm.Tokens.")
        self._network, self._task = network, task
        self._state: State = {}
        self._fresh: Any = None
        # Caches are written in place, unless the user may hold them.
        self._shared = False
        # The last feed's shapes, and those of the caches that would hold it alone.
        self._feed_shapes: list[tuple[Field, tuple[int, ...]]] = []
        self._cache_shapes: dict[str, tuple[int, ...]] = {}
        # The state as fields, which serve unchecked for so many more feeds of those shapes.
        self._ready: Feed = {}
        self._calls_left: float = 0

    @property
    def state(self) -> State:
        """Each layer's state by name. It is empty at first, and may be saved, changed and restored.

        A recurrent layer has `(batch, units)` arrays: (h,) or, for an LSTM, (h, c). Attention has
        its steps so far `(batch, 1)`, then keys and values `(batch, kv_heads, room, head_size)`.
        """
        self._shared = True
        return self._state

    @state.setter
    def state(self, state: State) -> None:
        self._state, self._shared = state, True

    def __call__(self, x: Any, mask: Any = None) -> Any:
        return self._run(self._task, x, mask)

    def advance(self, x: Any, mask: Any = None) -> None:
        """Take in steps whose outputs are not wanted, such as a prompt. It is less work."""
        self._run(_Advance(), x, mask)

    def _run(self, task: Task, x: Any, mask: Any) -> Any:
        network, shapes = self._network, self._network.blueprint.shapes
        if isinstance(x, Batch):
            x, mask = x.x, x.mask if mask is None else mask
        inputs = by_name(x, network.blueprint.inputs, "x", "input")
        single = [name for name in self._series if _is_one_step(inputs[name], shapes[name])]
        for name in single:
            inputs[name] = np.expand_dims(to_numbers(inputs[name], "x"), shapes[name].time_axis)
        if isinstance(mask, Mapping):
            mask = {
                name: _of_one_step(one) if name in single else one for name, one in mask.items()
            }
        elif single:
            mask = _of_one_step(mask)
        feed = feed_of(
            network.blueprint,
            single_batch(network, Batch(unwrap_single(inputs), mask=mask)),
            piece=True,
        )
        carried = self._carried(feed)
        caches = {field.buffer: x for field, x in carried.items() if field.role == "cache"}
        outputs = compute(network, task, feed | carried, into=caches)
        self._keep(outputs)
        results = named(outputs)
        for name, y in results.items():
            if single and shapes[name].series and y.shape[shapes[name].time_axis] == 1:
                results[name] = y.squeeze(shapes[name].time_axis)
        return unwrap_single(results)

    def _carried(self, feed: Feed) -> Feed:
        """The fields of the state, with caches that have room for this feed."""
        if (shapes := [(field, x.shape) for field, x in feed.items()]) != self._feed_shapes:
            traced, sizes = compiler_of(self._network).traced_for(self._task, feed)
            caches = named(traced.outputs, "cache:")
            self._cache_shapes = {key: bind_shape(shape, sizes) for key, shape in caches.items()}
            self._feed_shapes = shapes
        elif self._ready and self._calls_left and not self._shared:
            self._calls_left -= 1
            return self._ready
        self._ready, self._calls_left = {}, math.inf
        carried = {} if self._fresh is None else {Field("fresh"): self._fresh}
        rows, wanted = rows_of(feed), self._cache_shapes
        # Each cache, with the most steps that a row has in it, which the part before it counts.
        held: dict[str, tuple[Any, int]] = {}
        for name, parts in self._state.items():
            for i, part in enumerate(parts):
                if len(part) != rows:
                    raise ShapeError(
                        f"The stream holds the state of {len(part)} series, but x has {rows}. "
                        "Call reset() to start others."
                    )
                if (key := f"{i}:{name}") not in wanted:
                    carried[Field("carry", key)] = prepared(part, self._network.dtype, "state")
                elif before := held.get(f"{i - 1}:{name}"):
                    held[key] = part, before[1]
                else:
                    held[key] = part, int(np.max(parts[i - 1], initial=0))
        return carried | self._with_room(held) if wanted else carried

    def _with_room(self, held: Mapping[str, tuple[Any, int]]) -> Feed:
        wanted = self._cache_shapes
        needed = max(shape[2] + held.get(key, (None, 0))[1] for key, shape in wanted.items())
        capacity = max(_LEAST_CAPACITY, 1 << (needed - 1).bit_length())
        self._calls_left = (capacity - needed) // max(shape[2] for shape in wanted.values())
        caches = {}
        for key, (rows, heads, _, size) in wanted.items():
            cache, used = held.get(key, (None, 0))
            if cache is None or self._shared or cache.shape[2] != capacity:
                old, cache = cache, np.zeros((rows, heads, capacity, size), self._network.dtype)
                if used:
                    _copy_steps(old, cache, used, key.partition(":")[2])
            caches[Field("cache", key)] = cache
        return caches

    def _keep(self, outputs: Mapping[str, Any]) -> None:
        state: State = {}
        ready: Feed = {}
        for key, part in outputs.items():
            if key.startswith(("carry:", "cache:")):
                role, _, place = key.partition(":")
                name, ready[Field(role, place)] = place.partition(":")[2], part
                state[name] = (*state.get(name, ()), part)
        # In the order that `_carried` gives, or the same work would be traced and planned twice.
        ready = dict(sorted(ready.items(), key=lambda item: item[0].role == "cache"))
        for name in self._state.keys() - state.keys():
            raise ConfigError(
                f"The stream's state has {name!r}, which is not a recurrent layer. "
                + suggest(name, state)
            )
        self._state, self._ready, self._fresh, self._shared = state, ready, None, False

    def reset(self, rows: Any = None) -> None:
        """Start new series: in these rows (indices, or a boolean per row), or else in all."""
        self._ready = {}
        if rows is None or not self._state:
            self._state, self._fresh = {}, None
            return
        count = len(next(iter(self._state.values()))[0])
        fresh = np.zeros(count, self._network.dtype) if self._fresh is None else self._fresh
        try:
            fresh[list(rows) if isinstance(rows, tuple | set) else rows] = 1
        except IndexError:
            raise DataError(
                f"rows cannot be {rows!r:.60}: the stream holds {count} series. Give their "
                "indices, or a boolean for each."
            ) from None
        self._fresh = fresh
        # A cache is emptied by zeroing its count of steps.
        self._state = {
            name: tuple(x if np.ndim(x) > 2 else np.where(fresh[:, None] > 0, 0, x) for x in parts)
            for name, parts in self._state.items()
        }


def _copy_steps(old: Any, new: np.ndarray, steps: int, layer: str) -> None:
    old, start = np.asarray(old), new[:, :, :steps]
    if old.ndim != 4 or old[:, :, :steps].shape != start.shape:
        raise ShapeError(
            f"The stream's state for {layer!r} counts {steps} steps, so it needs a cache of at "
            f"least shape {start.shape}, not {old.shape}."
        )
    start[...] = old[:, :, :steps]


def _is_one_step(x: Any, shape: ExampleShape) -> bool:
    """Whether it lacks the time axis. A list goes by its first example: series may be uneven."""
    if isinstance(x, list | tuple) and x:
        return to_numbers(x[0], "x").ndim < len(shape)
    return not isinstance(x, Steps) and to_numbers(x, "x").ndim == len(shape)


def _of_one_step(mask: Any) -> Any:
    return None if mask is None else np.reshape(mask, (-1, 1))
