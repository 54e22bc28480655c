"""From an image's patches to the series that a vision transformer reads."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lamina.engine import Array, ops
from lamina.errors import ShapeError
from lamina.layers.base import Inputs, Layer, LayerContext, Parameters
from lamina.layers.parameters import Param
from lamina.layers.signal import ExampleShape, Signal
from lamina.validation import Count


class PatchSequence(Layer):
    """A learned class `token` and then an image's pixels row by row, plus a position vector each.

    Dosovitskiy et al. 2020, arXiv:2010.11929. It follows the convolution that makes each patch a
    pixel, and turns (batch, height, width, channels) into (batch, 1 + height * width, channels).

    Attributes:
        grid: The height and width that the position vectors `W` are kept for; by default the
            input's. For another input they are resized, by PyTorch's bicubic interpolation.

    Example:
        >>> layers = [lm.Conv2D(16, 4, stride=4), lm.PatchSequence(), lm.TransformerBlock(2)]
        >>> vit = lm.Sequential([*layers, lm.FirstStep(), lm.Output(10)], input=lm.Image(8, 8, 3))
        >>> vit.activations(np.ones((5, 8, 8, 3)))["1"].shape
        (5, 5, 16)
    """

    grid: tuple[Count, Count] | None = None

    def parameters(self, shape: ExampleShape) -> dict[str, Param]:
        if len(shape) != 3 or shape.series:
            raise ShapeError(f"it needs an image, but its input has shape {shape.outside}.")
        (rows, columns), width = self.grid or shape[:2], shape[2]
        return {
            "token": Param((width,), "zeros"),
            "W": Param((1 + rows * columns, width), fans=(1, width)),
        }

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        (x,) = inputs
        batch, rows, columns, width = x.value.shape
        kept = self.grid or (rows, columns)
        positions = p["W"][1:].reshape(*kept, width)
        if kept != (rows, columns):
            positions = resized_grid(positions, rows, columns, ops.arange)
        patches = (x.value + positions).reshape(batch, rows * columns, width)
        token = np.broadcast_to(p["token"] + p["W"][0], (batch, 1, width))
        return Signal(np.concatenate([token, patches], 1), x.mask, True, x.channels_first)


def resized_grid(grid: Array, rows: Any, columns: Any, arange: Callable[[Any], Array]) -> Array:
    """A (height, width, channels) array, resized. In a trace, `arange` is that of `ops`."""
    height, width, channels = grid.shape
    grid = _bicubic(height, rows, arange) @ grid.reshape(height, width * channels)
    return _bicubic(width, columns, arange) @ grid.reshape(rows, width, channels)


def _bicubic(old: int, new: Any, arange: Callable[[Any], Array]) -> Array:
    """The (new, old) matrix of Keys' cubic with a = -0.75, between the centres of pixels."""
    places, taps = arange(new), arange(old + 4) - 2
    d = abs(((places + 0.5) * old / (places[-1:] + 1) - 0.5)[:, None] - taps)
    near, far = (1.25 * d - 2.25) * d * d + 1, -0.75 * (((d - 5) * d + 8) * d - 4)
    weights = np.where(d <= 1, near, np.where(d < 2, far, 0))
    # Taps beyond the edge read the edge.
    return weights @ ((np.clip(taps, 0, old - 1)[:, None] == arange(old)) * 1.0)
