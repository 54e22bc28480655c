"""Interpolation along one axis."""

import numpy as np

from lamina.engine import Array, ops
from lamina.engine.composites.base import composite
from lamina.engine.composites.rows import spread
from lamina.engine.dims import Shape
from lamina.engine.ir import Backward, Value
from lamina.engine.tensor import Tensor, value_of


def _shape(x: Value, places: Value, weights: Value, *, axis: int) -> Shape:
    return (*x.shape[:axis], places.shape[0], *x.shape[axis + 1 :])


def _weighted(rows: Array, weights: Array) -> Array:
    return rows * weights.reshape(*weights.shape, *[1] * (rows.ndim - 2))


@composite(shape=_shape, integers=(1,))
def resample(x: Array, places: Array, weights: Array, *, axis: int) -> Array:
    """Element i along the axis is the sum of the elements at `places[i]`, times `weights[i]`.

    Both are (new size, taps), and get no gradient. The places are clamped to the axis.
    """
    rows = ops.gather(np.moveaxis(x, axis, 0), places)
    return np.moveaxis(_weighted(rows, weights).sum(axis=1), 0, axis)


@resample.gradient
def _(backward: Backward) -> list[Value | None]:
    axis, (x, places, weights) = backward.node.attrs["axis"], map(Tensor, backward.node.inputs)
    rows = _weighted(np.moveaxis(Tensor(backward.gradient), axis, 0)[:, None], weights)
    total = spread(rows, places, np.moveaxis(x, axis, 0).shape)
    return [value_of(np.moveaxis(total, 0, axis)), None, None]
