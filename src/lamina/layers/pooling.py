"""Pooling over windows, in one to three dimensions."""

from dataclasses import KW_ONLY, replace
from math import prod
from typing import Annotated

import numpy as np

from lamina.engine import Array, ops
from lamina.errors import ConfigError
from lamina.layers.base import Inputs, LayerContext, Parameters
from lamina.layers.signal import Signal, select
from lamina.layers.sliding import PerAxis, Placed, Sliding, resized
from lamina.validation import Limit

Exponent = Annotated[float, Limit(ge=1)]


def root(total: Array, p: float) -> Array:
    """`total ** (1 / p)`, with a slope of 0 in place of an infinite one at 0."""
    empty = total == 0
    return np.where(empty, 0, np.where(empty, 1, total) ** (1 / p))


class Pool(Sliding, abstract=True):
    """Reduces each window of each channel to one value. Padding and masked steps take no part."""

    kernel: PerAxis = 2
    stride: PerAxis | None = None

    def check(self) -> None:
        super().check()
        if not isinstance(self.padding, str) and any(
            max(pair) >= extent
            for pair, extent in zip(self.margins("padding"), self.extents, strict=True)
        ):
            raise ConfigError(
                f"{self.title}: with padding={self.padding}, some windows would hold only padding. "
                "Make it smaller than the kernel."
            )

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        placed = self.place(inputs[0], context)
        return replace(resized(inputs[0], self.reduce(placed), placed.mask), filled=self.loose_mask)

    def reduce(self, placed: Placed) -> Array:
        raise NotImplementedError


def _counts(placed: Placed) -> Array:
    """How many elements of each window are data."""
    ones = ops.full((1, *placed.x.shape[1:-1], 1), 1)
    return ops.pool(select(placed.present, ones), "sum", placed.window)


class MaxPool(Pool, abstract=True):
    """The largest value of each window. On a tie, the first gets the gradient."""

    def reduce(self, placed: Placed) -> Array:
        y = ops.pool(select(placed.present, placed.x, -np.inf), "max", placed.window)
        return y if placed.present is None else np.where(_counts(placed) > 0, y, 0)


class SumPool(Pool, abstract=True):
    """The sum of each window."""

    def reduce(self, placed: Placed) -> Array:
        return ops.pool(placed.x, "sum", placed.window)


class AvgPool(Pool, abstract=True):
    """The mean of each window.

    Attributes:
        count_padding: Divides by the whole kernel, as PyTorch and old DL4J models do, and not by
            the number of elements that are data.
    """

    _: KW_ONLY
    count_padding: bool = False

    def reduce(self, placed: Placed) -> Array:
        total = ops.pool(placed.x, "sum", placed.window)
        if self.count_padding or (self.padding in ("valid", 0) and placed.present is None):
            return total / prod(self.kernels)
        return total / np.maximum(_counts(placed), 1)


class PNormPool(Pool, abstract=True):
    """`sum(abs(x) ** p) ** (1 / p)` of each window."""

    _: KW_ONLY
    p: Exponent = 2.0

    def reduce(self, placed: Placed) -> Array:
        return root(ops.pool(abs(placed.x) ** self.p, "sum", placed.window), self.p)


class MaxPool1D(MaxPool):
    """The maximum of each window of a series: `MaxPool1D(kernel=2, stride=None)`.

    Example:
        >>> net = lm.Sequential([lm.MaxPool1D(2)], input=lm.Series(1))
        >>> net.predict(np.array([[[1], [4], [3], [2]]])).tolist()
        [[[4.0], [3.0]]]
    """

    rank = 1


class MaxPool2D(MaxPool):
    """The maximum of each window of an image: `MaxPool2D(kernel=2, stride=None)`.

    Example:
        >>> net = lm.Sequential([lm.MaxPool2D(2)], input=lm.Image(8, 8, 3))
        >>> net.predict(np.ones((1, 8, 8, 3))).shape
        (1, 4, 4, 3)
    """

    rank = 2


class MaxPool3D(MaxPool):
    """The maximum of each window of a volume: `MaxPool3D(kernel=2, stride=None)`."""

    rank = 3


class AvgPool1D(AvgPool):
    """The mean of each window of a series: `AvgPool1D(kernel=2, stride=None)`."""

    rank = 1


class AvgPool2D(AvgPool):
    """The mean of each window of an image: `AvgPool2D(kernel=2, stride=None)`."""

    rank = 2


class AvgPool3D(AvgPool):
    """The mean of each window of a volume: `AvgPool3D(kernel=2, stride=None)`."""

    rank = 3


class SumPool1D(SumPool):
    """The sum of each window of a series: `SumPool1D(kernel=2, stride=None)`."""

    rank = 1


class SumPool2D(SumPool):
    """The sum of each window of an image: `SumPool2D(kernel=2, stride=None)`."""

    rank = 2


class SumPool3D(SumPool):
    """The sum of each window of a volume: `SumPool3D(kernel=2, stride=None)`."""

    rank = 3


class PNormPool1D(PNormPool):
    """The p-norm of each window of a series: `PNormPool1D(kernel=2, stride=None, p=2)`."""

    rank = 1


class PNormPool2D(PNormPool):
    """The p-norm of each window of an image: `PNormPool2D(kernel=2, stride=None, p=2)`."""

    rank = 2


class PNormPool3D(PNormPool):
    """The p-norm of each window of a volume: `PNormPool3D(kernel=2, stride=None, p=2)`."""

    rank = 3
