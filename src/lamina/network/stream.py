"""Predicting a series piece by piece, as it arrives."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lamina.data.batch import Batch, Steps
from lamina.data.conversion import to_numbers
from lamina.errors import ConfigError, ShapeError
from lamina.network.feed import Field, by_name, feed_of, prepared, rows_of
from lamina.network.inference import bare, named, whole
from lamina.network.inputs import Series, Tokens
from lamina.network.network import Network
from lamina.network.tasks import Predict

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
        free = {
            name: given.with_fields(length=None) if isinstance(given, Series | Tokens) else given
            for name, given in blueprint.inputs.items()
        }
        self._network = network
        if free != blueprint.inputs:
            self._network = network.twin(blueprint.changed(inputs=free))
        self.state: dict[str, tuple[Any, ...]] = {}
        self._fresh: Any = None

    def __call__(self, x: Any, mask: Any = None) -> Any:
        network, blueprint = self._network, self._network.blueprint
        inputs = by_name(x, blueprint.inputs, "x", "input")
        first = inputs[self._series[0]]
        shape = blueprint.shapes[self._series[0]]
        single = not isinstance(first, Steps) and to_numbers(first, "x").ndim == len(shape)
        if single:
            for name in self._series:
                inputs[name] = np.expand_dims(inputs[name], blueprint.shapes[name].time_axis)
            if mask is not None and not isinstance(mask, Mapping):
                mask = np.reshape(mask, (-1, 1))
        feed = feed_of(blueprint, whole(network, Batch(bare(inputs), mask=mask)))
        for name, parts in self.state.items():
            for i, part in enumerate(parts):
                if len(part) != rows_of(feed):
                    raise ShapeError(
                        f"The stream holds the state of {len(part)} series, but x has "
                        f"{rows_of(feed)}. Call reset() to start others."
                    )
                feed[Field("carry", f"{i}:{name}")] = prepared(part, network.dtype, "state")
        if self._fresh is not None:
            feed[Field("fresh")] = self._fresh
        outputs = network.compute(_TASK, feed)
        self.state, self._fresh = {}, None
        for key, part in named(outputs, "carry:").items():
            name = key.partition(":")[2]
            self.state[name] = (*self.state.get(name, ()), part)
        results = named(outputs)
        for name in results if single else ():
            if blueprint.shapes[name].series:
                results[name] = results[name].squeeze(blueprint.shapes[name].time_axis)
        return bare(results)

    def reset(self, rows: Any = None) -> None:
        """Start new series: in these rows (indices, or a boolean per row), or else in all."""
        if rows is None or not self.state:
            self.state, self._fresh = {}, None
            return
        if self._fresh is None:
            self._fresh = np.zeros(len(next(iter(self.state.values()))[0]), self._network.dtype)
        self._fresh[rows] = 1
        fresh = self._fresh[:, None] > 0
        self.state = {n: tuple(np.where(fresh, 0, p) for p in ps) for n, ps in self.state.items()}
