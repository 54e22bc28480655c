"""Saving a run as it goes, so that it can be resumed."""

import os
import warnings
from pathlib import Path
from typing import Any

from lamina.errors import ConfigError, FormatError
from lamina.parts import Count, validate
from lamina.training.listener import Listener, Logs


class Checkpoint(Listener):
    """Saves the network to `path` after each epoch, and when Ctrl-C stops the run.

    `fit(..., resume=path)` goes on from there, exactly as the unbroken run would have.

    Args:
        every: Also saves after this many updates.
    """

    def __init__(self, path: str | os.PathLike[str], every: int | None = None) -> None:
        self.path, self.every = Path(path), validate(Count | None, every, "every")

    def on_start(self, net: Any, logs: Logs) -> None:
        if not self.path.resolve().parent.is_dir():
            raise ConfigError(
                f"The checkpoint's folder {self.path.parent} does not exist. Create it."
            )
        self._possible = True
        try:
            net._check_savable()
        except FormatError as error:
            self._possible = False
            warnings.warn(f"No checkpoint will be written to {self.path}. {error}", stacklevel=4)

    def on_step(self, net: Any, logs: Logs) -> None:
        if self.every and logs["iteration"] % self.every == 0:
            self._save(net)

    def on_epoch(self, net: Any, logs: Logs) -> None:
        self._save(net)

    def on_end(self, net: Any, logs: Logs) -> None:
        if isinstance(logs["error"], KeyboardInterrupt):
            self._save(net)

    def _save(self, net: Any) -> None:
        if self._possible:
            net.save(self.path)
