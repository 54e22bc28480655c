"""Convolution without weight sharing."""

import itertools
import math
from dataclasses import KW_ONLY

import numpy as np

from lamina.effort import spend
from lamina.engine import Array, dims
from lamina.engine.ops import Window
from lamina.errors import ShapeError
from lamina.layers.base import Inputs, LayerContext, Parameters
from lamina.layers.convolution import Filtering
from lamina.layers.parameters import Param
from lamina.layers.signal import ExampleShape, Signal
from lamina.layers.sliding import Sliding, pad_axes, resized


class LocallyConnected(Sliding, Filtering, abstract=True):
    """Each output position has its own filters, and all share the bias.

    `W` is (positions, channels * kernel elements, filters), with the channel as the slower index.

    Attributes:
        column_major_patches: Visits the input's windows down the columns while filling the output
            along the rows, as DL4J does. It scrambles the image, so it is only for DL4J's weights.
    """

    _: KW_ONLY
    column_major_patches: bool = False

    def parameters(self, shape: ExampleShape) -> dict[str, Param]:
        self.require_rank(shape)
        if None in shape:
            raise ShapeError(
                f"it has weights for each position, but its input {shape.outside} has a free size. "
                "Fix the input's size, or use a convolution."
            )
        positions = int(dims.product(self.window(shape[:-1]).positions(shape[:-1])))
        taps = math.prod(self.kernels)
        fans = (shape[-1] * taps, self.filters * taps / math.prod(self.strides))
        weight = Param((positions, shape[-1] * taps, self.filters), fans=fans, axes=(1,))
        return {"W": weight} | self.bias_parameter(self.filters)

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        x, window, _, mask = self.place(inputs[0], context)
        batch, counts = x.shape[0], window.positions(x.shape[1:-1])
        patches = _patches(x, window)
        if self.column_major_patches:
            patches = np.swapaxes(patches, 1, self.rank)
        by_position = np.swapaxes(patches.reshape(batch, *p["W"].shape[:2]), 0, 1) @ p["W"]
        z = np.swapaxes(by_position, 0, 1).reshape(batch, *counts, self.filters)
        return resized(inputs[0], self.finish(p, z, context), mask)


def _patches(x: Array, window: Window) -> Array:
    """Every window's contents, as (batch, *positions, channels, kernel elements)."""
    spend(math.prod(window.kernel))
    counts, padded = window.positions(x.shape[1:-1]), pad_axes(x, window.padding)
    along = [
        [slice(tap * d, tap * d + (n - 1) * s + 1, s) for tap in range(k)]
        for n, k, s, d in zip(counts, window.kernel, window.stride, window.dilation, strict=True)
    ]
    return np.stack([padded[:, *slices] for slices in itertools.product(*along)], axis=-1)


class LocallyConnected1D(LocallyConnected):
    """Filters of its own for each step: `LocallyConnected1D(filters, kernel=3)`."""

    rank = 1


class LocallyConnected2D(LocallyConnected):
    """Filters of its own for each pixel: `LocallyConnected2D(filters, kernel=3)`."""

    rank = 2
