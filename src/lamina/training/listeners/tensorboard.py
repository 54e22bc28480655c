"""Event files for TensorBoard."""

import os
import time
from pathlib import Path

import numpy as np

from lamina.extras import require
from lamina.training.listeners.base import Cadence, Listener, Logs, Model
from lamina.validation import Count, validate

_BINS = 40


class TensorBoard(Listener):
    """Logs a run to `folder`, for `tensorboard --logdir`. It needs the `tensorboard` extra.

    Every value's step is the number of updates so far. Events past that number, as a killed run
    leaves them, are hidden. Each layer that is pretrained gets a folder of its own inside.

    Args:
        every: The number of updates that each point of "step/loss" is the mean of.
        histograms: Whether to log the spread of every trained parameter after each epoch.
    """

    may_lag = True

    def __init__(
        self, folder: str | os.PathLike[str], every: int = 50, histograms: bool = True
    ) -> None:
        require("tensorboardX", "tensorboard")
        self.folder, self.histograms = Path(folder), histograms
        self.every = validate(Count, every, "every")

    def on_start(self, net: Model, logs: Logs) -> None:
        layer = logs["layer"]
        index = layer and net._blueprint.by_name[layer].index
        self._writer = require("tensorboardX", "tensorboard").SummaryWriter(
            str(self.folder if layer is None else self.folder / f"pretrain-{index}"),
            purge_step=logs["iteration"] + 1,
            # The library names a file by the second, and would overwrite one of the same second.
            filename_suffix=f".{time.time_ns()}",
        )
        self._cadence, self._losses = Cadence(self.every, logs["iteration"]), list[float]()

    def on_step(self, net: Model, logs: Logs) -> None:
        self._losses.append(logs["loss"])
        if self._cadence.is_due(logs["iteration"]):
            self._writer.add_scalar("step/loss", np.mean(self._losses), logs["iteration"])
            self._losses.clear()

    def on_epoch(self, net: Model, logs: Logs) -> None:
        step = logs["iteration"]
        for name, value in logs.items():
            if name not in ("epoch", "iteration"):
                self._writer.add_scalar(f"epoch/{name}", value, step)
        for slot in net._blueprint.slots if self.histograms else ():
            if not slot.param.frozen:
                values = net.params[slot.span]
                self._writer.add_histogram(f"parameters/{slot.full_key}", values, step, _BINS)
        self._writer.flush()

    def on_end(self, net: Model, logs: Logs) -> None:
        self._writer.close()
        del self._writer
