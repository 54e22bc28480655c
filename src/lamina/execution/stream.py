"""Predicting a series piece by piece, as it arrives."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lamina.data.batch import Batch, Steps
from lamina.data.conversion import to_numbers
from lamina.errors import ConfigError, DataError, ShapeError, suggest
from lamina.execution.batching import single_batch
from lamina.execution.feed import Feed, Field, by_name, feed_of, prepared, rows_of
from lamina.execution.outputs import named, unwrap_single
from lamina.execution.running import compute
from lamina.execution.tasks import Predict
from lamina.layers.signal import ExampleShape
from lamina.network.network import Network

_TASK = Predict(streaming=True)


class Stream:
    """Call it on one step, or on a chunk of steps; it carries the recurrent state between calls.

    It reads the network's live parameters. One step, which has no time axis, gives outputs with
    none.

    Attributes:
        state: Each recurrent layer's state by its name, as a tuple of `(batch, units)` arrays: (h,)
            or, for an LSTM, (h, c). It is empty at first, and may be saved, changed and restored.
    """

    def __init__(self, network: Network) -> None:
        blueprint = network.blueprint
        self._series = [name for name in blueprint.inputs if blueprint.shapes[name].series]
        if not self._series:
            raise ConfigError("stream needs a network whose input is an lm.Series or lm.Tokens.")
        self._network = network
        self.state: dict[str, tuple[Any, ...]] = {}
        self._fresh: Any = None

    def __call__(self, x: Any, mask: Any = None) -> Any:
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
        outputs = compute(network, _TASK, feed | self._carried(rows_of(feed)))
        self._keep(named(outputs, "carry:"))
        results = named(outputs)
        for name, y in results.items():
            if single and shapes[name].series and y.shape[shapes[name].time_axis] == 1:
                results[name] = y.squeeze(shapes[name].time_axis)
        return unwrap_single(results)

    def _carried(self, rows: int) -> Feed:
        feed = {} if self._fresh is None else {Field("fresh"): self._fresh}
        for name, parts in self.state.items():
            for i, part in enumerate(parts):
                if len(part) != rows:
                    raise ShapeError(
                        f"The stream holds the state of {len(part)} series, but x has {rows}. "
                        "Call reset() to start others."
                    )
                feed[Field("carry", f"{i}:{name}")] = prepared(part, self._network.dtype, "state")
        return feed

    def _keep(self, carried: Mapping[str, Any]) -> None:
        state: dict[str, tuple[Any, ...]] = {}
        for key, part in carried.items():
            name = key.partition(":")[2]
            state[name] = (*state.get(name, ()), part)
        for name in self.state.keys() - state.keys():
            raise ConfigError(
                f"The stream's state has {name!r}, which is no recurrent layer. "
                + suggest(name, state)
            )
        self.state, self._fresh = state, None

    def reset(self, rows: Any = None) -> None:
        """Start new series: in these rows (indices, or a boolean per row), or else in all."""
        if rows is None or not self.state:
            self.state, self._fresh = {}, None
            return
        count = len(next(iter(self.state.values()))[0])
        fresh = np.zeros(count, self._network.dtype) if self._fresh is None else self._fresh
        try:
            fresh[list(rows) if isinstance(rows, tuple | set) else rows] = 1
        except IndexError:
            raise DataError(
                f"rows cannot be {rows!r:.60}: the stream holds {count} series. Give their "
                "indices, or a boolean for each."
            ) from None
        self._fresh = fresh
        self.state = {
            name: tuple(np.where(fresh[:, None] > 0, 0, part) for part in parts)
            for name, parts in self.state.items()
        }


def _is_one_step(x: Any, shape: ExampleShape) -> bool:
    """Whether it lacks the time axis. A list goes by its first example: series may be uneven."""
    if isinstance(x, list | tuple) and x:
        return to_numbers(x[0], "x").ndim < len(shape)
    return not isinstance(x, Steps) and to_numbers(x, "x").ndim == len(shape)


def _of_one_step(mask: Any) -> Any:
    return None if mask is None else np.reshape(mask, (-1, 1))
