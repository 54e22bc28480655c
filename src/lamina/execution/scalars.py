"""The numbers that change from step to step without a new trace."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from lamina.engine import Array
from lamina.engine.primitives import sources
from lamina.engine.tensor import Tensor
from lamina.errors import ConfigError
from lamina.nn.schedules import Fixed, Schedule

COUNT, DIVISOR = 0, 1
"""The places of the update's number, counted from 1, and of what the summed loss is divided by."""


class Scalars:
    """The buffer "scalars": those two, then the value of each schedule in use."""

    def __init__(self, dtype: Any) -> None:
        self.array = np.ones(2, dtype)
        self.varying: dict[int, Schedule] = {}
        self._places: dict[Hashable, int] = {}

    def read(self, place: int) -> Array:
        return Tensor(sources.read("scalars", place, ()))

    def scheduled(self, schedule: Schedule, key: Hashable = None) -> Array:
        """A scalar that follows `schedule`, or whichever is later given with the same `key`."""
        return self.read(self.bind(schedule, key))

    def bind(self, schedule: Schedule, key: Hashable = None) -> int:
        place = self._places.setdefault(schedule if key is None else key, len(self.array))
        if place == len(self.array):
            self.array = np.append(self.array, self.array[:1])
        self.varying.pop(place, None)
        if isinstance(schedule, Fixed):
            self.array[place] = schedule.constant
        else:
            self.varying[place] = schedule
        return place

    def advance(self, iteration: int, epoch: int) -> None:
        for place, schedule in self.varying.items():
            value = schedule.value(iteration, epoch)
            if not abs(value) < 1e38:
                raise ConfigError(f"The schedule {schedule} gave {value} at iteration {iteration}.")
            self.array[place] = value
