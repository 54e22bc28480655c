"""The containers that data travels in."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class Batch:
    """One batch. With several inputs or outputs, a field is a dict by name.

    Attributes:
        x: The inputs, batch first.
        y: The labels: class names or indices, or rows shaped like the output.
        mask: `(batch, time)`, 1 where an input step is present.
        label_mask: 1 where a label counts. Defaults to the mask that reaches the output.
        weight: `(batch,)`, each example's weight in the loss.

    Example:
        >>> batches = (lm.Batch(np.ones((8, 4)), np.arange(8) % 3) for _ in range(5))
        >>> net = lm.Sequential([lm.Output(3)], input=4)
        >>> history = net.fit(batches)
        >>> net.iteration
        5
    """

    x: Any
    y: Any = None
    mask: Any = None
    label_mask: Any = None
    weight: Any = None


@dataclass(frozen=True, eq=False)
class Steps:
    """A series given as one array per time step, each with the batch as its first axis."""

    arrays: Sequence[Any]
