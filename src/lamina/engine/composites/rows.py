"""A table's gradient as the rows that were looked up, and the writing of those rows alone."""

import numpy as np

from lamina.engine import Array, ops
from lamina.engine.composites.base import composite
from lamina.engine.dims import Shape
from lamina.engine.ir import same_shape
from lamina.engine.primitives.moves import SCATTER_ADD
from lamina.engine.tensor import Tensor, tensor, value_of


def spread(rows: Array, indices: Array, shape: Shape) -> Array:
    """A table of zeros, with each row added at its index."""
    return Tensor(SCATTER_ADD(value_of(rows), tensor(indices).value, shape=shape))


def is_used(gradient: Array) -> Array:
    """For each row of a gradient, as a column, whether it is not all zero."""
    return np.abs(gradient).max(axis=1, keepdims=True) != 0


@composite(shape=same_shape, integers=(1,))
def merge_rows(rows: Array, indices: Array, *, count: int) -> Array:
    """The first row of each index gets the sum of all that have it, and the others get zeros.

    `rows` is (N, width). The N indices are clamped to a table of `count` rows.
    """
    indices, places = np.clip(indices, 0, count - 1), ops.arange(rows.shape[0])
    earlier = (indices[:, None] == indices) & (places[:, None] > places)
    totals = ops.gather(spread(rows, indices, (count, rows.shape[1])), indices)
    return np.where(earlier.sum(axis=1, keepdims=True) > 0, 0, totals)


@composite(shape=same_shape, integers=(1,))
def set_rows(table: Array, indices: Array, rows: Array, gradient: Array) -> Array:
    """The table with `rows` at `indices`, but only those that the merged `gradient` uses."""
    used = is_used(gradient)
    replaced = spread(used * 1.0, indices, (table.shape[0], 1)) > 0
    return np.where(replaced, spread(np.where(used, rows, 0), indices, table.shape), table)
