"""How far training has come: the counters and the updater's state."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from lamina.backends.base import Backend, zeros
from lamina.network.slots import Slot, leading
from lamina.nn.schedules import Schedule


class Restart(NamedTuple):
    """A new run of a trained network, over which learning rates that have ended are replayed.

    Attributes:
        iteration: Where the run starts. So too `epoch`.
        updates: Its length, if that is known. `epochs` always is.
    """

    iteration: int
    epoch: int
    updates: int | None
    epochs: int

    def applies_to(self, rate: Schedule) -> bool:
        """Whether the rate would otherwise be 0 for at least half of the run."""
        middle = self.iteration + (self.updates or 0) // 2, self.epoch + self.epochs // 2
        return rate.has_ended(*middle)

    def share(self, iteration: int, epoch: int) -> float:
        """How much of the run is done in the middle of that update, or else of its epoch."""
        if self.updates:
            return (iteration - self.iteration + 0.5) / self.updates
        return (epoch - self.epoch + 0.5) / self.epochs


Counters = tuple[int, int, dict[str, int], Restart | None, bool | None]


@dataclass
class Progress:
    """One per network, and one more for each layer that has been pretrained.

    Attributes:
        kept_state: `state`, as plans take it.
        iteration: The number of updates so far.
        epoch: The number of passes over the data so far.
        missed: By key, how many of the updates a parameter had no part in, because it was frozen
            or not there yet, or another layer was trained alone. It is replaced, never changed.
        by_layer: Whether layers are being trained alone, so that their counts keep drifting apart.
        restart: Set for the length of a run that needs it.
        repeats: Whether learning rates that have ended start over. They do for updates outside a
            run, if one had ended before the first of those. Until then it is None.
    """

    kept_state: Any
    start: int = 0
    iteration: int = 0
    epoch: int = 0
    missed: dict[str, int] = field(default_factory=dict)
    by_layer: bool = False
    restart: Restart | None = None
    repeats: bool | None = None

    @property
    def counters(self) -> Counters:
        """All that an update depends on, besides the state."""
        return self.iteration, self.epoch, self.missed, self.restart, self.repeats

    @counters.setter
    def counters(self, counters: Counters) -> None:
        self.iteration, self.epoch, self.missed, self.restart, self.repeats = counters

    def updates_of(self, slot: Slot) -> int:
        """The number of updates that a parameter has had."""
        return self.iteration - self.missed.get(slot.full_key, 0)

    @property
    def state(self) -> Any:
        """`state[k, i]` is the updater's slot k for element `start + i` of the flat vector."""
        return np.asarray(self.kept_state)

    @classmethod
    def fresh(cls, slots: Sequence[Slot], backend: Backend) -> Self:
        """For these consecutive slots, before any update."""
        start, size = slots[0].offset if slots else 0, sum(slot.size for slot in slots)
        firsts = {slot: slot.updater.initial_state() for slot in slots if not slot.is_statistic}
        planes = max(map(len, firsts.values()), default=0)
        progress = cls(zeros(planes * size, backend.settings.dtype).reshape(planes, size), start)
        for slot, first in firsts.items():
            for plane, value in zip(progress.of(slot), first, strict=False):
                if value:
                    plane[:] = value
        cuts = [progress.place(k, slot.offset) for k in range(planes) for slot in leading(slots)]
        progress.kept_state = backend.keep(progress.state, cuts)
        return progress

    def copy_from(self, other: Self) -> None:
        self.state[...], self.iteration, self.epoch = other.state, other.iteration, other.epoch
        self.missed = vars(other).get("missed", {})  # Pickles of version 1 have none.

    def of(self, slot: Slot) -> Any:
        """A view of one parameter's state: (the updater's slots, its size)."""
        planes = 0 if slot.is_statistic else len(slot.updater.initial_state())
        return self.state[:planes, slot.offset - self.start : slot.span.stop - self.start]

    def place(self, plane: int, offset: int) -> int:
        """The index in the flat buffer "state" of that plane, for that offset in the parameters."""
        return int(plane * self.state.shape[1] + offset - self.start)
