"""Running a language model for the scores of each row's next token."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from lamina.data.batch import Batch
from lamina.data.ragged import bucket
from lamina.errors import ConfigError
from lamina.execution.compiler import compiler_of
from lamina.execution.feed import feed_of
from lamina.execution.outputs import named, unwrap_single
from lamina.execution.running import compute
from lamina.execution.stream import Stream
from lamina.execution.tasks import Predict
from lamina.layers.base import within
from lamina.layers.output import LossLayer
from lamina.network.network import Network

Tokens = Sequence[int]

# A prompt is read in pieces of these lengths. Each takes a plan, and padding costs little.
_PIECES = 16, 48, 256


class Scorer(Protocol):
    def scores(self, new: Sequence[Tokens]) -> np.ndarray:
        """(rows, vocabulary), after each row's `new` tokens. A row with none stays as it is."""

    def reset(self, row: int) -> None:
        """Forget that row's tokens."""


def scorer_for(network: Network, rows: int, context: int | None, logits: bool) -> Scorer:
    """With `logits`, a network that ends in a `LossLayer` gives that layer's input."""
    last = network.blueprint.by_name[network.blueprint.outputs[0]]
    ends_in_loss = any(isinstance(layer, LossLayer) for layer in within(last.layer))
    layers = tuple(last.source_names) if logits and ends_in_loss else ()
    if network.blueprint.shapes[last.name].series:
        try:
            return _Streaming(network, rows, Predict(streaming=True, layers=layers))
        except ConfigError:
            pass  # Some layer needs the whole series.
    return _Repeating(network, rows, context, Predict(layers=layers))


class _Streaming:
    """Each token is read once, into the key-value cache or the recurrent state."""

    def __init__(self, network: Network, rows: int, task: Predict) -> None:
        self._stream = Stream(network, task)
        x, mask = _padded([[0]] * rows, 1)
        feed = feed_of(network.blueprint, Batch(x, mask=mask), piece=True)
        # This raises if the network cannot be streamed, and the stream needs the trace anyway.
        compiler_of(network).traced_for(task, feed)

    def scores(self, new: Sequence[Tokens]) -> np.ndarray:
        longest = max(map(len, new)) - 1
        for start in range(0, longest, _PIECES[-1]):
            size = next((size for size in _PIECES if size >= longest - start), _PIECES[-1])
            self._stream.advance(*_padded([one[:-1][start : start + size] for one in new], size))
        x, mask = _padded([one[-1:] for one in new], 1)
        return np.asarray(self._stream(x[:, 0], mask))

    def reset(self, row: int) -> None:
        self._stream.reset([row])


class _Repeating:
    """For a network that carries no state: it reads all the tokens again for each new one."""

    def __init__(self, network: Network, rows: int, context: int | None, task: Predict) -> None:
        self._network, self._context, self._task = network, context, task
        self._rows: list[list[int]] = [[] for _ in range(rows)]

    def scores(self, new: Sequence[Tokens]) -> np.ndarray:
        for row, tokens in zip(self._rows, new, strict=True):
            row += tokens
        blueprint, lengths = self._network.blueprint, np.array([len(row) for row in self._rows])
        (given,) = blueprint.inputs.values()
        size = given.shape[0] or min(bucket(int(lengths.max())), self._context or 1 << 62)
        x, mask = _padded(self._rows, size)
        feed = feed_of(blueprint, Batch(x, mask=None if mask.all() else mask))
        y = unwrap_single(named(compute(self._network, self._task, feed)))
        y = blueprint.shapes[blueprint.outputs[0]].to_inside(y)
        return np.asarray(y if y.ndim == 2 else y[np.arange(len(y)), lengths - 1])

    def reset(self, row: int) -> None:
        self._rows[row] = []


def _padded(rows: Sequence[Tokens], size: int) -> tuple[np.ndarray, np.ndarray]:
    x, mask = np.zeros((len(rows), size), np.int64), np.zeros((len(rows), size), np.float32)
    for at, row in enumerate(rows):
        x[at, : len(row)], mask[at, : len(row)] = row, 1
    return x, mask
