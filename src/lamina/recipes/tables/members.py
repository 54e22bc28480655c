"""Training the ensemble's networks: each on its own batches, and validated on its own fold."""

import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from lamina.data import Dataset
from lamina.data.batch import Batch
from lamina.errors import ConfigError
from lamina.model import Graph
from lamina.recipes.tables.labels import Labels
from lamina.training.listeners.base import STOP, Listener, Logs, Stop

# The weights are averaged over about two epochs, or fewer where an epoch has many steps.
_AVERAGED_EPOCHS, _AVERAGED_STEPS = 2, 500
# An ensemble gains from members that are a little past their own best epoch.
_EPOCHS_PAST_BEST, _LOSS_PAST_BEST = 2, 1.03
_PATIENCE, _LEAST_GAIN = 6, 5e-4
# Where classes are separable the loss falls for ever, so a gain must also be this share of the
# loss of a constant. A standardised squared error has a floor of its own.
_LEAST_GAIN_OF_CONSTANT, _LEAST_MSE = 1e-3, 1e-6


class MemberBatches(Dataset):
    """Batches `(batch, members, ...)`. Member m leaves out the fold `m % folds`.

    A row is drawn as often as its weight says.
    """

    def __init__(self, x: np.ndarray, labels: Labels, folds: np.ndarray, members: int) -> None:
        self._x, self._weights = x, labels.weights
        self._y = labels.values if labels.classifies else labels.values.astype(np.float32)
        count = int(folds.max()) + 1
        self._rows = [np.flatnonzero(folds != fold) for fold in range(count)] * (members // count)

    def __len__(self) -> int:
        return max(map(len, self._rows))

    def batch_count(self, batch_size: int) -> int:
        return -(-len(self) // batch_size)

    def batches(
        self,
        batch_size: int = 32,
        shuffle: bool = False,
        seed: int = 0,
        epoch: int = 0,
        skip: int = 0,
    ) -> Iterator[Batch]:
        random, count = np.random.default_rng([seed, epoch]), self.batch_count(batch_size)
        size = min(batch_size, len(self))
        drawn = np.empty((count * size, len(self._rows)), np.int32)
        for member, rows in enumerate(self._rows):
            ends = np.cumsum(self._weights[rows])
            marks = (np.arange(len(drawn)) + random.random()) * (ends[-1] / len(drawn))
            drawn[:, member] = random.permutation(rows[np.searchsorted(ends[:-1], marks)])
        for picked in drawn.reshape(count, size, -1)[skip:]:
            yield Batch(self._x.take(picked, 0), self._y.take(picked, 0))


class BestAverage(Listener):
    """Keeps a moving average of the weights, and each group's at the epoch that validated best.

    A group has one member for each fold. The run ends once none has improved for a while.

    Args:
        averaged: A second network like the one in training, without its loss.
        x: The rows to validate on, with their `labels` and `folds`.
        stops: Whether it may end the run for that reason.
        seconds_left: It also ends the run in time to validate once more.

    Attributes:
        best: The weights that are kept.
        out_of_fold: `(groups, rows, outputs)`, from the member that did not see each row.
    """

    def __init__(
        self,
        averaged: Graph,
        x: np.ndarray,
        labels: Labels,
        folds: np.ndarray,
        groups: int,
        stops: bool,
        seconds_left: Callable[[], float],
    ) -> None:
        self._averaged, self._labels, self._stops = averaged, labels, stops
        self._seconds_left = seconds_left
        constant = labels.loss(np.tile(labels.constant(), (len(folds), 1)))
        self._least_gain = _LEAST_GAIN_OF_CONSTANT * constant if labels.classifies else _LEAST_MSE
        count = int(folds.max()) + 1
        longest = int(np.bincount(folds).max())
        held = [np.resize(np.flatnonzero(folds == fold), longest) for fold in range(count)]
        self._held, self._x = np.stack(held, axis=1), x
        # Every parameter has the members first.
        sizes = [view.size // groups for view in averaged.param_table.values()]
        self._group_of = np.repeat(
            np.tile(np.arange(groups, dtype=np.int8), len(sizes)), np.repeat(sizes, groups)
        )
        self.best = averaged.params.copy()
        self.out_of_fold = np.zeros((groups, len(folds), labels.outputs))
        self._losses, self._epochs = np.full(groups, 1e300), np.zeros(groups, np.int64)

    def on_start(self, net: Graph, logs: Logs) -> None:
        steps = logs["steps"]
        self._every = max(1, min(4, steps), steps // 16)
        self._horizon = min(_AVERAGED_EPOCHS * steps, max(_AVERAGED_STEPS, steps / 2))
        self._epoch, self._is_measured = logs["epoch"], bool(logs["epoch"] and not logs["step"])
        self._started = time.monotonic(), logs["iteration"]
        # Validating costs about a third of training on as many rows.
        self._validation_steps = len(self._held) / logs["batch_size"] / 3

    def on_step(self, net: Graph, logs: Logs) -> Stop | None:
        done, self._is_measured = logs["iteration"], False
        if done % self._every == 0:
            share = self._every / min(self._horizon, done + self._every)
            self._averaged.params[:] += share * (net.params - self._averaged.params)
        pace = (time.monotonic() - self._started[0]) / max(20, done - self._started[1])
        return STOP if self._seconds_left() < pace * self._validation_steps else None

    def measure(self, net: Graph) -> dict[str, float]:
        groups, self._is_measured = len(self.out_of_fold), True
        self._epoch += 1
        found = self._averaged.predict(self._x[np.tile(self._held, groups)])
        outputs = np.empty_like(self.out_of_fold)
        outputs[:, self._held] = np.split(found, groups, axis=1)
        for group, loss in enumerate(map(self._labels.loss, outputs)):
            if loss < self._losses[group] * (1 - _LEAST_GAIN) - self._least_gain:
                self._losses[group], self._epochs[group] = loss, self._epoch
            past = self._epoch - self._epochs[group]
            close = self._epochs[group] > _EPOCHS_PAST_BEST and past <= _EPOCHS_PAST_BEST
            if not past or (close and loss < self._losses[group] * _LOSS_PAST_BEST):
                np.copyto(self.best, self._averaged.params, where=self._group_of == group)
                self.out_of_fold[group] = outputs[group]
        scores = self._labels.evaluation(mean := outputs.mean(axis=0)).scores()
        return {"val_loss": self._labels.loss(mean)} | {f"val_{k}": v for k, v in scores.items()}

    def on_epoch(self, net: Graph, logs: Logs) -> Stop | None:
        latest = int(self._epochs.max())
        patience = max(_PATIENCE, math.ceil(latest / 3))
        return STOP if self._stops and self._epoch - latest >= patience else None

    def on_end(self, net: Graph, logs: Logs) -> None:
        if logs["error"] is None and not self._is_measured:
            self.measure(net)

    def get_state(self) -> Any:
        return [self._averaged.params, self.best, self.out_of_fold, self._losses, self._epochs]

    def set_state(self, state: Any) -> None:
        if state[2].shape != self.out_of_fold.shape:
            raise ConfigError("The checkpoint is of a run on other rows. Use the same data.")
        self._averaged.params, self.best, self.out_of_fold, self._losses, self._epochs = map(
            np.array, state
        )
