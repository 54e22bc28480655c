"""Pooling over whole axes, which gives inputs of any size an output of one size."""

from dataclasses import KW_ONLY
from typing import Literal

import numpy as np

from lamina.engine import Array, ops
from lamina.errors import ConfigError, ShapeError
from lamina.layers.base import Inputs, Layer, LayerContext, Parameters
from lamina.layers.pooling import Exponent, root
from lamina.layers.signal import Signal, select, spread
from lamina.validation import Natural


class GlobalPool(Layer, abstract=True):
    """Reduces a series, an image or a volume. Masked steps take no part; if all are, it gives 0.

    Attributes:
        axes: The axes of a channels-last example to reduce, counted from 0. By default all but the
            channels.
        keep_axes: Leaves the reduced axes in place, with size 1.
    """

    _: KW_ONLY
    axes: Natural | tuple[Natural, ...] | None = None
    keep_axes: bool = False

    def check(self) -> None:
        if isinstance(self.axes, tuple) and not 0 < len(self.axes) == len(set(self.axes)):
            raise ConfigError(f"{self.title}: axes must name each axis once, not {self.axes}.")

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        source, shape = inputs[0], inputs[0].shape
        if len(shape) < 2:
            raise ShapeError(
                f"it needs a series, an image or a volume, but its input has shape {tuple(shape)}. "
                + ("Put lm.Embedding before it." if shape.series else "Leave the layer out.")
            )
        chosen = range(len(shape) - 1) if self.axes is None else np.atleast_1d(self.axes).tolist()
        if max(chosen) >= len(shape):
            raise ShapeError(f"its input {tuple(shape)} has no axis {max(chosen)}. Count from 0.")
        over_time = shape.series and 0 in chosen
        if over_time:
            context.needs_whole_series()
        axes = tuple(axis + 1 for axis in chosen)
        mask = source.time_mask if over_time else None
        y = self.reduce(source.value, mask, axes)
        if not self.keep_axes:
            y = np.squeeze(y, axes) if len(axes) < len(shape) else y.reshape(y.shape[0], 1)
        series = shape.series and (self.keep_axes or not over_time)
        return Signal(y, source.mask if mask is None else None, series, source.channels_first)

    def reduce(self, x: Array, mask: Array | None, axes: tuple[int, ...]) -> Array:
        """`x` with `axes` reduced to size 1, leaving out the steps that `mask` does."""
        raise NotImplementedError


class GlobalMaxPool(GlobalPool):
    """The largest value of each channel."""

    def reduce(self, x: Array, mask: Array | None, axes: tuple[int, ...]) -> Array:
        largest = select(mask, x, -np.inf).max(axis=axes, keepdims=True)
        return largest if mask is None else select(mask.max(axis=1), largest)


class GlobalSumPool(GlobalPool):
    """The sum of each channel."""

    def reduce(self, x: Array, mask: Array | None, axes: tuple[int, ...]) -> Array:
        return select(mask, x).sum(axis=axes, keepdims=True)


class GlobalAvgPool(GlobalPool):
    """The mean of each channel.

    Example:
        >>> net = lm.Sequential([lm.GlobalAvgPool()], input=lm.Image(None, None, 3))
        >>> net.predict(np.ones((2, 5, 7, 3))).shape
        (2, 3)
    """

    def reduce(self, x: Array, mask: Array | None, axes: tuple[int, ...]) -> Array:
        if mask is None:
            return x.mean(axis=axes, keepdims=True)
        ones = ops.full([size if axis in axes else 1 for axis, size in enumerate(x.shape)], 1)
        total, count = (select(mask, one).sum(axis=axes, keepdims=True) for one in (x, ones))
        return total / np.maximum(count, 1)


class GlobalWeightedPool(GlobalPool):
    """A weighted sum over the steps of a series, as some sentence embeddings are.

    Attributes:
        weighting: "position" is the mean in which step t counts t times, from 1 (Muennighoff 2022,
            arXiv:2202.08904). "root" is the sum over the square root of the number of steps.

    Example:
        >>> net = lm.Sequential([lm.GlobalWeightedPool("root")], input=lm.Series(1))
        >>> net.predict(np.ones((1, 4, 1))).tolist()
        [[2.0]]
    """

    weighting: Literal["position", "root"] = "position"

    def reduce(self, x: Array, mask: Array | None, axes: tuple[int, ...]) -> Array:
        if axes != (1,):
            raise ShapeError("it pools over time alone. Give it a series of vectors, or axes=0.")
        present = select(mask, ops.full(x.shape[:2], 1))
        weights = present if self.weighting == "root" else present * np.cumsum(present, axis=1)
        weights = spread(weights, x.ndim)
        total = np.maximum(weights.sum(axis=1, keepdims=True), 1)
        summed = (select(mask, x) * weights).sum(axis=1, keepdims=True)
        return summed / (np.sqrt(total) if self.weighting == "root" else total)


class GlobalPNormPool(GlobalPool):
    """`sum(abs(x) ** p) ** (1 / p)` of each channel."""

    p: Exponent = 2.0

    def reduce(self, x: Array, mask: Array | None, axes: tuple[int, ...]) -> Array:
        return root((abs(select(mask, x)) ** self.p).sum(axis=axes, keepdims=True), self.p)
