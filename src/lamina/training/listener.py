"""What watches, and may stop, a training run."""

import enum
from typing import Any, TypeAlias

Logs: TypeAlias = dict[str, Any]


class Stop(enum.Enum):
    STOP = "stop"


STOP = Stop.STOP
"""Returned by a listener to end the run."""


class Listener:
    """Subclass it and override what you need. `net` is the network that is being trained."""

    def on_start(self, net: Any, logs: Logs) -> None:
        """Before the first step. `logs` has "epoch", "epochs", "step" and "steps" (per epoch)."""

    def on_step(self, net: Any, logs: Logs) -> Stop | None:
        """After each update. `logs` has "loss", "iteration", "epoch" and "step" (in the epoch).

        All three count from 1. Return `lm.STOP` to end the run.
        """
        return None

    def on_epoch(self, net: Any, logs: Logs) -> Stop | None:
        """After each epoch. `logs` has "iteration", "epoch" and what the history gets."""
        return None

    def on_end(self, net: Any, logs: Logs) -> None:
        """After the run, however it ended. `logs` has "history" and "error", the exception or None."""

    def get_state(self) -> Any:
        """What a checkpoint must keep for this listener: JSON values and arrays."""
        return None

    def set_state(self, state: Any) -> None:
        """Take back that state, after `on_start`, when a run is resumed."""
