"""What traced code knows besides its input."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lamina.engine import dims
from lamina.engine.primitives import sources
from lamina.engine.tensor import Array, Tensor


@dataclass
class Random:
    """Draws that depend only on the seed, the step, the place in the code and the example.

    Attributes:
        site: The number of the next draw.
        batch: The batch size, or 0 if the draws are the same for every shard, as weight noise is.
    """

    site: int = 0
    batch: dims.Size = 0

    @dims.structural
    def uniform(self, shape: Sequence[Any]) -> Array:
        """Uniform between 0 and 1, both excluded."""
        sizes = dims.restore(shape)
        return Tensor(sources.random(sizes, *self.reserve(sizes)))

    def reserve(self, shape: dims.Shape) -> tuple[int, dims.Size]:
        """The site and the elements per row of the next draw, for a composite that makes it."""
        self.site += 1
        return self.site % 2**32, dims.divide(dims.product(shape), self.batch) or 0

    def normal(self, shape: Sequence[Any]) -> Array:
        """Standard normal, by the Box-Muller transform."""
        radius = np.sqrt(-2 * np.log(self.uniform(shape)))
        return radius * np.cos(2 * math.pi * self.uniform(shape))


def _first_value(schedule: Any) -> Array:
    return schedule.value(0, 0)


@dataclass(frozen=True)
class Context:
    """The last argument of a layer's `forward`, and optionally of an activation's.

    Attributes:
        training: Whether this is a training pass.
        mask: `(batch, time)`, 1 where a step is present, or None.
        random: The source of random numbers.
        scheduled: Turns a schedule into the scalar that holds its value while the program runs.
    """

    training: bool = False
    mask: Array | None = None
    random: Random = field(default_factory=Random)
    scheduled: Callable[[Any], Array] = _first_value
