"""Working along the axes of a signal. Users number them as in their arrays, the batch being 0."""

import numpy as np

from lamina.engine import Array, ops
from lamina.errors import ConfigError
from lamina.layers.signal import ExampleShape, Signal


def inside_axis(shape: ExampleShape, axis: int | None) -> int:
    """The axis of a channels-last batch that users call `axis`. None means the channels."""
    rank = len(shape)
    if axis is None:
        return rank
    if not 0 < abs(axis) <= rank:
        raise ConfigError(
            f"its input {shape.outside} has no axis {axis}. Choose from 1 to {rank}; "
            "axis 0 is the batch."
        )
    return int(shape.arranged(tuple(range(rank + 1)))[axis])


def from_outside(x: Array, channels_first: bool, series: bool = False) -> Signal:
    """A signal, with no mask, for a batch that is in the order of users' arrays."""
    shape = ExampleShape(x.shape[1:], series, channels_first)
    return Signal(shape.to_inside(x), None, shape.series, channels_first)


def presence(signal: Signal) -> Array:
    """The mask, as `(batch, time)` for a series, or ones if there is none."""
    if signal.mask is None:
        return ops.full(signal.value.shape[: 1 + signal.shape.series], 1)
    steps = signal.step_mask() if signal.shape.series else None
    return signal.mask if steps is None else steps


def length_of(x: Array, axes: tuple[int, ...], eps: float) -> Array:
    """The Euclidean norm over `axes`, which stay. Its gradient is `x / max(norm, eps)`, or 0."""
    squares = (x * x).sum(axis=axes, keepdims=True)

    def rule(g: Array, squares: Array) -> Array:
        divisor = 2 * np.maximum(np.sqrt(squares), eps)
        return np.where(divisor > 0, g / divisor, 0)

    return ops.custom_gradient(np.sqrt(squares), squares, rule)
