"""Layers that vary each image at random in training, as those of imported Keras models do."""

import math
from dataclasses import KW_ONLY
from typing import Any, Literal

import numpy as np

from lamina.engine import Array, dims, ops
from lamina.errors import ShapeError
from lamina.layers.base import Layer, LayerContext, Parameters

Bounds = tuple[float, float]
"""Each image draws a number evenly between these."""


class Augmenting(Layer, abstract=True):
    """A layer that leaves images as they are, except in training."""

    def varied(self, x: Array, context: LayerContext) -> Array:
        raise NotImplementedError

    def forward(self, p: Parameters, x: Array, context: LayerContext) -> Array:
        if x.ndim != 4:
            raise ShapeError("it takes images, with a height, a width and channels.")
        return self.varied(x, context) if context.training else x


def _drawn(bounds: Bounds, x: Array, context: LayerContext) -> Array:
    low, high = bounds
    return low + (high - low) * context.random.uniform((x.shape[0], 1, 1, 1))


class RandomFlip(Augmenting):
    """Mirrors half of the images along each of the chosen directions."""

    horizontal: bool = True
    vertical: bool = False

    def varied(self, x: Array, context: LayerContext) -> Array:
        for axis in [1] * self.vertical + [2] * self.horizontal:
            x = np.where(_drawn((0, 1), x, context) < 0.5, np.flip(x, axis), x)
        return x


class RandomLight(Augmenting):
    """Scales each channel about its mean by `contrast`, adds `brightness`, and clips."""

    contrast: Bounds = (1, 1)
    brightness: Bounds = (0, 0)
    limits: Bounds = (0, 255)

    def varied(self, x: Array, context: LayerContext) -> Array:
        mean = x.mean(axis=(1, 2), keepdims=True)
        x = mean + (x - mean) * _drawn(self.contrast, x, context)
        return np.clip(x + _drawn(self.brightness, x, context), *self.limits)


class RandomAffine(Augmenting):
    """Turns, zooms and shifts each image about its centre.

    Attributes:
        turns: Counter-clockwise, where 1 is a full circle.
        zoom: How much more of the image is shown, so that 1 halves what is in it.
        zoom_across: The same for the width, if that is drawn apart from the height.
        down: The shift, as a share of the height. So too `right`, of the width.
        linear: Whether pixels are interpolated. Otherwise the nearest is taken.
        fill: What lies beyond the edges. With "constant" it is `fill_value`.
    """

    _: KW_ONLY
    turns: Bounds = (0, 0)
    zoom: Bounds = (0, 0)
    zoom_across: Bounds | None = None
    down: Bounds = (0, 0)
    right: Bounds = (0, 0)
    linear: bool = True
    fill: Literal["reflect", "wrap", "nearest", "constant"] = "reflect"
    fill_value: float = 0.0

    def varied(self, x: Array, context: LayerContext) -> Array:
        batch, height, width, channels = x.shape
        rows, columns = self._sources(x, context)
        pixels = x.reshape(batch * height * width, channels)
        first_row = ops.arange(batch, integer=True)[:, None, None, None] * height
        y: Any = 0
        for row, row_share in self._neighbours(rows, height):
            for column, column_share in self._neighbours(columns, width):
                found = ops.gather(pixels, ((first_row + row) * width + column)[..., 0])
                y = y + row_share * column_share * (found - self.fill_value)
        return y + self.fill_value

    def _sources(self, x: Array, context: LayerContext) -> tuple[Array, Array]:
        """For each pixel of the result, the row and the column that it shows."""
        height, width = (ops.scalar(size) for size in x.shape[1:3])
        angle = 2 * math.pi * _drawn(self.turns, x, context)
        zoom = 1 + _drawn(self.zoom, x, context)
        across = 1 + _drawn(self.zoom_across, x, context) if self.zoom_across else zoom
        rows = ops.arange(x.shape[1])[:, None, None] - height * _drawn(self.down, x, context)
        columns = ops.arange(x.shape[2])[:, None] - width * _drawn(self.right, x, context)
        rows, columns = zoom * (rows - (height - 1) / 2), across * (columns - (width - 1) / 2)
        return (
            np.cos(angle) * rows + np.sin(angle) * columns + (height - 1) / 2,
            np.cos(angle) * columns - np.sin(angle) * rows + (width - 1) / 2,
        )

    def _neighbours(self, place: Array, size: dims.Size) -> list[tuple[Array, Array]]:
        """The indices around each place along an axis, each with its share of the result."""
        below, count = np.floor(place if self.linear else place + 0.5), ops.scalar(size)
        around = [(below, 1 - (place - below)), (below + 1, place - below)]
        found: list[tuple[Array, Any]] = []
        for index, share in around if self.linear else [(below, 1.0)]:
            if self.fill == "constant":
                share = share * ((index >= 0) & (index < count))
            elif self.fill != "nearest":
                period = count * (2 if self.fill == "reflect" else 1)
                index = index - period * np.floor((index + 0.5) / period)
                index = np.where(index < count, index, period - 1 - index)
            found.append((np.clip(index, 0, count - 1).astype(int), share))
        return found
