"""What the definitions of recurrences share."""

from collections.abc import Sequence

import numpy as np

from lamina.engine import Array
from lamina.engine.ir import Value
from lamina.engine.primitives.moves import reshape


def masked(present: Sequence[Array], x: Array, otherwise: Array | float = 0) -> Array:
    """`present` holds one step of the mask, or nothing if there is no mask."""
    return np.where(present[0][:, None], x, otherwise) if present else x


def with_mask(series: list[Array], mask: Array | None) -> list[Array]:
    return series if mask is None else [*series, mask]


def as_rows(series: Value) -> Value:
    """A row for each step of each example."""
    batch, time, width = series.shape
    return reshape(series, (batch * time, width))
