"""Saving a run as it goes, so that it can be resumed."""

import os
import warnings
from pathlib import Path
from typing import Any

from lamina.errors import FormatError
from lamina.training.interrupts import Aborted
from lamina.training.listeners.base import Cadence, Listener, Logs, check_destination
from lamina.validation import Count, validate


class Checkpoint(Listener):
    """Saves the network to `path` after each epoch, and when Ctrl-C or a listener stops the run.

    `fit(..., resume=path)` goes on from there, exactly as the unbroken run would have.

    Args:
        every: Also saves after this many updates.
    """

    may_lag = True  # The loop waits for the steps that `every` names.

    def __init__(self, path: str | os.PathLike[str], every: int | None = None) -> None:
        self.path, self.every = Path(path), validate(Count | None, every, "every")

    def on_start(self, net: Any, logs: Logs) -> None:
        check_destination(self.path, "checkpoint")
        self._cadence = self.every and Cadence(self.every, logs["iteration"])
        self._possible, self._behind = True, False
        try:
            net._check_savable()
        except FormatError as error:
            self._possible = False
            warnings.warn(f"No checkpoint will be written to {self.path}. {error}", stacklevel=6)

    def on_step(self, net: Any, logs: Logs) -> None:
        self._behind = True
        if self._cadence and self._cadence.is_due(logs["iteration"]):
            self._save(net)

    def on_epoch(self, net: Any, logs: Logs) -> None:
        self._save(net)

    def on_end(self, net: Any, logs: Logs) -> None:
        error = logs["error"]
        interrupted = isinstance(error, KeyboardInterrupt) and not isinstance(error, Aborted)
        if interrupted or (error is None and self._behind):
            self._save(net)

    def _save(self, net: Any) -> None:
        if self._possible:
            net.save(self.path)
        self._behind = False
