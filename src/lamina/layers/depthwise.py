"""Convolutions that filter each channel on its own (Chollet 2016, arXiv:1610.02357)."""

import math
from dataclasses import KW_ONLY

import numpy as np

from lamina.engine import ops
from lamina.layers.base import Inputs, LayerContext, Parameters
from lamina.layers.convolution import Affine, Filtering
from lamina.layers.parameters import Param
from lamina.layers.signal import ExampleShape, Signal
from lamina.layers.sliding import Sliding, resized
from lamina.validation import Count


class ChannelWise(Sliding, abstract=True):
    """A window that gives each channel `multiplier` filters, whose outputs lie side by side."""

    _: KW_ONLY
    multiplier: Count = 1

    def _fans(self, channels: int) -> tuple[float, float]:
        taps = math.prod(self.kernels)
        return channels * taps, self.multiplier * taps / math.prod(self.strides)


class DepthwiseConv(ChannelWise, Affine, abstract=True):
    """Filters each channel on its own. `W` is (*kernel, channels, multiplier)."""

    def parameters(self, shape: ExampleShape) -> dict[str, Param]:
        self.require_rank(shape)
        channels = shape[-1]
        weight = Param(
            (*self.kernels, channels, self.multiplier),
            fans=self._fans(channels),
            axes=tuple(range(self.rank)),
        )
        return self.bias_parameter(channels * self.multiplier) | {"W": weight}

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        x, window, _, mask = self.place(inputs[0], context)
        w = np.moveaxis(p["W"], (-2, -1), (0, 1)).reshape(-1, 1, *self.kernels)
        z = ops.conv(x, w, window, groups=x.shape[-1])
        return resized(inputs[0], self.finish(p, z, context), mask)


class SeparableConv(ChannelWise, Filtering, abstract=True):
    """A depthwise convolution, then a pointwise one, then the bias and the activation.

    `W` is (multiplier, channels, *kernel) and `pW` is (filters, channels * multiplier, 1, ...).
    """

    def parameters(self, shape: ExampleShape) -> dict[str, Param]:
        self.require_rank(shape)
        channels, middle = shape[-1], shape[-1] * self.multiplier
        axes = tuple(range(1, self.rank + 2))
        return self.bias_parameter(self.filters) | {
            "W": Param(
                (self.multiplier, channels, *self.kernels), fans=self._fans(channels), axes=axes[1:]
            ),
            "pW": Param((self.filters, middle, *[1] * self.rank), fans=(middle, middle), axes=axes),
        }

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        x, window, _, mask = self.place(inputs[0], context)
        w = np.swapaxes(p["W"], 0, 1).reshape(-1, 1, *self.kernels)
        z = ops.conv(x, w, window, groups=x.shape[-1]) @ p["pW"].reshape(self.filters, -1).T
        return resized(inputs[0], self.finish(p, z, context), mask)


class DepthwiseConv1D(DepthwiseConv):
    """Filters each channel of a series: `DepthwiseConv1D(kernel=3, multiplier=1)`."""

    rank = 1


class DepthwiseConv2D(DepthwiseConv):
    """Filters each channel of an image: `DepthwiseConv2D(kernel=3, multiplier=1)`."""

    rank = 2


class SeparableConv1D(SeparableConv):
    """Depthwise then pointwise on a series: `SeparableConv1D(filters, kernel=3, multiplier=1)`."""

    rank = 1


class SeparableConv2D(SeparableConv):
    """Depthwise then pointwise on an image: `SeparableConv2D(filters, kernel=3, multiplier=1)`."""

    rank = 2
