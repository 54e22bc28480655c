"""Saving a run as it goes, so that it can be resumed."""

import itertools
import logging
import os
import warnings
from pathlib import Path

from lamina.errors import FormatError
from lamina.training.interrupts import Aborted
from lamina.training.listeners.base import Cadence, Listener, Logs, Model, check_destination
from lamina.validation import Count, validate

logger = logging.getLogger("lamina")


class Checkpoint(Listener):
    """Saves the network to `path` after each epoch, and when Ctrl-C or a listener stops the run.

    `fit(..., resume=path)` goes on from there, exactly as the unbroken run would have. If `path`
    holds another, unfinished run, that file is kept under a name like `run.interrupted-1.lamina`.

    Args:
        every: Also saves after this many updates.

    Example:
        >>> net = lm.Sequential([lm.Output(2)], input=2)
        >>> _ = net.fit(np.eye(2), [0, 1], epochs=2, listeners=[lm.Checkpoint("run.lamina")])
        >>> len(net.fit(np.eye(2), [0, 1], epochs=5, resume="run.lamina").loss)
        5
    """

    may_lag = True  # The loop waits for the steps that `every` names.

    def __init__(self, path: str | os.PathLike[str], every: int | None = None) -> None:
        self.path, self.every = Path(path), validate(Count | None, every, "every")
        self._owns_path = False

    def on_start(self, net: Model, logs: Logs) -> None:
        check_destination(self.path, "checkpoint")
        self._cadence = self.every and Cadence(self.every, logs["iteration"])
        self._possible, self._behind = True, False
        resumed = logs["resume"] and self.path.exists() and self.path.samefile(logs["resume"])
        self._owns_path = bool(resumed or (self._owns_path and logs["earlier"]))
        try:
            net._check_savable()
        except FormatError as error:
            self._possible = False
            warnings.warn(f"No checkpoint will be written to {self.path}. {error}", stacklevel=6)

    def on_step(self, net: Model, logs: Logs) -> None:
        self._behind = True
        if self._cadence and self._cadence.is_due(logs["iteration"]):
            self._save(net)

    def on_epoch(self, net: Model, logs: Logs) -> None:
        self._save(net)

    def on_end(self, net: Model, logs: Logs) -> None:
        error = logs["error"]
        interrupted = isinstance(error, KeyboardInterrupt) and not isinstance(error, Aborted)
        if interrupted or (error is None and self._behind):
            self._save(net)

    def _save(self, net: Model) -> None:
        if self._possible:
            if not self._owns_path and net._holds_unfinished_run(self.path):
                self._set_aside()
            net.save(self.path)
        self._owns_path, self._behind = True, False

    def _set_aside(self) -> None:
        path = self.path.resolve()
        names = (path.with_stem(f"{path.stem}.interrupted-{n}") for n in itertools.count(1))
        kept = path.rename(next(name for name in names if not os.path.lexists(name)))
        logger.warning("%s held an unfinished run. To go on with it, resume %s.", self.path, kept)
