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


def positions(shape: Sequence[Any], mask: Array | None, memory: Memory | None) -> Positions:
    """For a series whose shape starts with (batch, time), and whose `mask` may be None.

    With a `memory` only present steps count, so that rows may advance at their own pace.
    """
    batch, time = shape[:2]
    steps = ops.arange(time)[None]
    if memory is None:
        return Positions(steps)
    (before,), keep = memory.recall([ops.full((batch, 1), 0)])
    if mask is None:
        keep([before + ops.scalar(time)])
        return Positions(before + steps, before)
    counts = before + np.cumsum(mask * 1.0, axis=1)
    keep([counts[:, -1:]])
    return Positions(counts - mask, before)
