"""What watches, and may stop, a training run."""

import enum
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from lamina.data.schema import Schema
from lamina.errors import ConfigError
from lamina.inspection.footprint import MemoryPlan
from lamina.network.blueprint import Blueprint

Logs: TypeAlias = dict[str, Any]


class Model(Protocol):
    """What Lamina's own listeners use of the `lm.Graph` that they are given."""

    params: Any

    @property
    def iteration(self) -> int: ...

    @property
    def schema(self) -> Schema | None: ...

    def evaluate(self, x: Any, y: Any = None) -> Any: ...

    def loss(self, x: Any, y: Any = None) -> float: ...

    def memory(self, batch_size: int, length: int | None = None) -> MemoryPlan: ...

    def save(self, path: str | os.PathLike[str]) -> None: ...

    @property
    def _blueprint(self) -> Blueprint: ...

    def _check_savable(self) -> None:
        """Raise the `FormatError` that `save` would."""

    def _last_run(self) -> dict[str, Any]:
        """The snapshot of its latest run, or an empty dict."""

    def _holds_unfinished_run(self, path: Path) -> bool:
        """Whether that file is a checkpoint with training left to resume."""


class Stop(enum.Enum):
    STOP = "stop"


STOP = Stop.STOP
"""Returned by a listener to end the run."""


class Listener:
    """Subclass it and override what you need. `net` is the network that is being trained.

    Attributes:
        may_lag: Promises that `on_step` reads only its logs and never stops the run. The JAX
            backend then need not wait for each step before it starts the next.

    Example:
        >>> import lamina as lm
        >>> class StopEarly(lm.Listener):
        ...     def on_step(self, net, logs):
        ...         return lm.STOP if logs["iteration"] == 3 else None
        >>> net = lm.Sequential([lm.Output(2)], input=1)
        >>> _ = net.fit([[0.0], [1.0]], [0, 1], epochs=10, listeners=[StopEarly()])
        >>> net.iteration
        3
    """

    may_lag = False

    def on_start(self, net: Any, logs: Logs) -> None:
        """Before the first step.

        `logs` has what is done already ("iteration", "epoch", "step", "history") and what is to be
        done: "epochs", "steps" (per epoch), "batch_size", the datasets "data" and "validation",
        the name of the "layer" that is being pretrained, the "earlier" layers' history, and the
        path to "resume" from. What does not apply is None or empty.
        """

    def on_step(self, net: Any, logs: Logs) -> Stop | None:
        """After each update. `logs` has "loss", "iteration", "epoch" and "step" (in the epoch).

        All three count from 1. Return `lm.STOP` to end the run.
        """
        return None

    def measure(self, net: Any) -> dict[str, float]:
        """At the end of each epoch: figures of your own, by name, for the logs and the history."""
        return {}

    def on_epoch(self, net: Any, logs: Logs) -> Stop | None:
        """After each epoch. `logs` has "iteration", "epoch" and what the history gets."""
        return None

    def on_end(self, net: Any, logs: Logs) -> None:
        """After the run, however it ended. `logs` has "history", and "error" (or None)."""

    def get_state(self) -> Any:
        """What a checkpoint must keep for this listener: JSON values and arrays."""
        return None

    def set_state(self, state: Any) -> None:
        """Take back that state, after `on_start`, when a run is resumed."""


def watching_steps(listeners: Iterable[Listener]) -> list[Listener]:
    return [one for one in listeners if type(one).on_step is not Listener.on_step]


class Cadence:
    """Tells when the iteration has passed a multiple of `every`. With truncation it jumps."""

    def __init__(self, every: int, iteration: int) -> None:
        self._every, self._passed = every, iteration // every

    def is_due(self, iteration: int) -> bool:
        before, self._passed = self._passed, iteration // self._every
        return self._passed != before


def check_destination(path: Path, subject: str) -> None:
    """Refuse a place where no file can go, before any training is spent on it."""
    if path.is_dir():
        raise ConfigError(f"The {subject}'s path {path} is a folder. Name a file in it.")
    if not path.resolve().parent.is_dir():
        raise ConfigError(f"The {subject}'s folder {path.parent} does not exist. Create it.")
