"""Ending a run when it stops improving."""

import math
from typing import Any, Literal

from lamina.errors import ConfigError, suggest
from lamina.training.listeners.base import STOP, Listener, Logs, Model, Stop
from lamina.validation import Natural, NonNegative, validate

_ERRORS = ("loss", "mse", "mae", "rmse", "error")


class EarlyStopping(Listener):
    """Stops after `patience` epochs without improvement, and puts the best weights back.

    Args:
        monitor: A name in the history.
        min_delta: The least change that counts as an improvement.
        mode: Whether lower or higher is better. By default, lower for losses and errors.
        restore: Whether the run ends on the best epoch's weights, even if it was not stopped.

    Attributes:
        best: The best value so far, reached in `best_epoch`.

    Example:
        >>> net = lm.Sequential([lm.Output(2)], input=2)
        >>> x, listeners = np.eye(2), [lm.EarlyStopping(patience=2)]
        >>> history = net.fit(x, [0, 1], epochs=99, validation=(x, [1, 0]), listeners=listeners)
        >>> len(history.val_loss)
        3
    """

    def __init__(
        self,
        monitor: str = "val_loss",
        patience: int = 5,
        min_delta: float = 0.0,
        mode: Literal["min", "max"] | None = None,
        restore: bool = True,
    ) -> None:
        self.monitor, self.restore = validate(str, monitor, "monitor"), restore
        self.patience = validate(Natural, patience, "patience")
        self.min_delta = validate(NonNegative, min_delta, "min_delta")
        mode = validate(Literal["min", "max"] | None, mode, "mode")
        self._sign = 1 if mode == "min" or (mode is None and monitor.endswith(_ERRORS)) else -1
        self._reset()

    def on_start(self, net: Model, logs: Logs) -> None:
        self._reset()

    def _reset(self) -> None:
        self.set_state({"best": self._sign * math.inf, "epoch": 0, "params": None})

    def on_epoch(self, net: Model, logs: Logs) -> Stop | None:
        if self.monitor not in logs:
            unvalidated = self.monitor.startswith("val_") and "val_loss" not in logs
            hint = "Give fit validation data." if unvalidated else suggest(self.monitor, logs)
            raise ConfigError(
                f"EarlyStopping watches {self.monitor!r}, which is not logged. {hint}"
            )
        if self._sign * (self.best - logs[self.monitor]) > self.min_delta:
            params = net.params.copy() if self.restore else None
            self.set_state({"best": logs[self.monitor], "epoch": logs["epoch"], "params": params})
            return None
        return STOP if logs["epoch"] - self.best_epoch >= self.patience else None

    def on_end(self, net: Model, logs: Logs) -> None:
        if self._params is not None and logs["error"] is None:
            net.params = self._params

    def get_state(self) -> Any:
        return {"best": self.best, "epoch": self.best_epoch, "params": self._params}

    def set_state(self, state: Any) -> None:
        self.best, self.best_epoch, self._params = state["best"], state["epoch"], state["params"]
