"""Layers that normalise each example by its own statistics, in training and inference alike."""

from dataclasses import KW_ONLY

import numpy as np

from lamina.engine import Array
from lamina.layers.axes import inside_axis, length_of
from lamina.layers.base import Layer, LayerContext, Parameters
from lamina.layers.parameters import Param
from lamina.layers.signal import ExampleShape, select
from lamina.validation import Positive


class LayerNorm(Layer):
    """`gamma * (x - mean) / sqrt(var + eps) + beta`, over the features of each step or pixel.

    Ba, Kiros and Hinton 2016, arXiv:1607.06450. The variance is the population's.

    Attributes:
        bias: Whether there is a `beta`.
    """

    eps: Positive = 1e-5
    _: KW_ONLY
    bias: bool = True

    def parameters(self, shape: ExampleShape) -> dict[str, Param]:
        beta = {"beta": Param(shape[-1:], "zeros", role="gain")} if self.bias else {}
        return {"gamma": Param(shape[-1:], role="gain")} | beta

    def forward(self, p: Parameters, x: Array, context: LayerContext) -> Array:
        y = _unit_power(x - x.mean(axis=-1, keepdims=True), self.eps) * p["gamma"]
        return y + p["beta"] if self.bias else y


class RMSNorm(Layer):
    """`gamma * x / sqrt(mean(x ** 2) + eps)`, over the features of each step or pixel.

    Zhang and Sennrich 2019, arXiv:1910.07467.
    """

    eps: Positive = 1e-6

    def parameters(self, shape: ExampleShape) -> dict[str, Param]:
        return {"gamma": Param(shape[-1:], role="gain")}

    def forward(self, p: Parameters, x: Array, context: LayerContext) -> Array:
        return _unit_power(x, self.eps) * p["gamma"]


def _unit_power(x: Array, eps: float) -> Array:
    return x * (1 / np.sqrt((x * x).mean(axis=-1, keepdims=True) + eps))


class L2Normalize(Layer, named="l2_normalize"):
    """`x / max(norm(x), eps)`, with the Euclidean norm of each example.

    Attributes:
        axes: The axes of users' arrays that the norm covers, the batch being 0. By default, all
            but the batch.
    """

    axes: tuple[int, ...] = ()
    eps: Positive = 1e-8

    def forward(self, p: Parameters, x: Array, context: LayerContext) -> Array:
        shape = context.inputs[0].shape
        axes = {inside_axis(shape, axis) for axis in self.axes or range(1, x.ndim)}
        if shape.series and 1 in axes:
            context.needs_whole_series()
        x = select(context.mask, x)
        return x / np.maximum(length_of(x, tuple(axes), 0), self.eps)
