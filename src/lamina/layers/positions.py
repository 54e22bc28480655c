"""Where each step lies in its series, which may have begun before the present piece."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lamina.engine import Array, ops
from lamina.layers.base import Memory


class Positions(NamedTuple):
    """`steps` is (batch or 1, time). `before` is (batch, 1), or None if there is no memory."""

    steps: Array
    before: Array | None = None


def positions(
    shape: Sequence[Any], mask: Array | None, memory: Memory | None, aligns: bool
) -> Positions:
    """For a series whose shape starts with (batch, time), and whose `mask` may be None.

    Only present steps count, so that rows may advance at their own pace. But in a whole series of
    a network that does not align them, a step's position is its place in the batch.
    """
    batch, time = shape[:2]
    if mask is None or (memory is None and not aligns):
        steps, count = ops.arange(time)[None], ops.scalar(time)
    else:
        counts = np.cumsum(mask * 1.0, axis=1)
        steps, count = counts - mask, counts[:, -1:]
    if memory is None:
        return Positions(steps)
    (before,), keep = memory.recall([ops.full((batch, 1), 0)])
    keep([before + count])
    return Positions(before + steps, before)
