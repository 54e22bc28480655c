"""Layers that normalise each example by its own statistics, in training and inference alike."""

from dataclasses import KW_ONLY

import numpy as np

from lamina.engine import Array
from lamina.engine.composites.layer_norm import layer_norm
from lamina.errors import ShapeError
from lamina.layers.axes import inside_axis, length_of
from lamina.layers.base import Layer, LayerContext, Parameters
from lamina.layers.parameters import Param
from lamina.layers.signal import ExampleShape, select
from lamina.validation import Count, Positive


class LayerNorm(Layer):
    """`gamma * (x - mean) / sqrt(var + eps) + beta`, over the features of each step or pixel.

    Ba, Kiros and Hinton 2016, arXiv:1607.06450. The variance is the population's.

    Attributes:
        bias: Whether there is a `beta`.

    Example:
        >>> net = lm.Sequential([lm.LayerNorm()], input=2)
        >>> net.predict(np.array([[1, 5]])).round(3).tolist()
        [[-1.0, 1.0]]
    """

    eps: Positive = 1e-5
    _: KW_ONLY
    bias: bool = True

    def parameters(self, shape: ExampleShape) -> dict[str, Param]:
        beta = {"beta": Param(shape[-1:], "zeros", role="gain")} if self.bias else {}
        return {"gamma": Param(shape[-1:], role="gain")} | beta

    def forward(self, p: Parameters, x: Array, context: LayerContext) -> Array:
        beta = p["beta"] if self.bias else None
        return layer_norm.apply(x, p["gamma"], beta, eps=self.eps, centered=True)[0]


class RMSNorm(Layer):
    """`gamma * x / sqrt(mean(x ** 2) + eps)`, over the features of each step or pixel.

    Zhang and Sennrich 2019, arXiv:1910.07467.

    Example:
        >>> net = lm.Sequential([lm.RMSNorm()], input=4)
        >>> net.predict(np.array([[0, 0, 0, 6]])).round(3).tolist()
        [[0.0, 0.0, 0.0, 2.0]]
    """

    eps: Positive = 1e-6

    def parameters(self, shape: ExampleShape) -> dict[str, Param]:
        return {"gamma": Param(shape[-1:], role="gain")}

    def forward(self, p: Parameters, x: Array, context: LayerContext) -> Array:
        return layer_norm.apply(x, p["gamma"], None, eps=self.eps, centered=False)[0]


class GroupNorm(Layer):
    """`gamma * (x - mean) / sqrt(var + eps) + beta`, over each group of an example's channels.

    Wu and He 2018, arXiv:1803.08494. The statistics cover all pixels, or all unmasked steps.

    Attributes:
        groups: It must divide the number of channels. None gives each its own: instance norm.
    """

    groups: Count | None = 32
    eps: Positive = 1e-5

    def parameters(self, shape: ExampleShape) -> dict[str, Param]:
        if self.groups and shape[-1] % self.groups:
            raise ShapeError(f"its {shape[-1]} channels cannot form {self.groups} equal groups.")
        return {
            "gamma": Param(shape[-1:], role="gain"),
            "beta": Param(shape[-1:], "zeros", role="gain"),
        }

    def forward(self, p: Parameters, x: Array, context: LayerContext) -> Array:
        if context.inputs[0].shape.series:
            context.needs_whole_series()
        channels, places = x.shape[-1], tuple(range(1, x.ndim - 1))
        groups, present = self.groups or channels, select(context.mask, np.ones_like(x[..., :1]))

        def mean(values: Array) -> Array:
            """For each channel, that of its group."""
            means = np.sum(select(context.mask, values), places, keepdims=True)
            means = means / np.maximum(np.sum(present, places, keepdims=True), 1)
            grouped = means.reshape(x.shape[0], groups, channels // groups)
            spread = np.broadcast_to(grouped.mean(-1, keepdims=True), grouped.shape)
            return spread.reshape(means.shape)

        centered = x - mean(x)
        return centered * (p["gamma"] / np.sqrt(mean(centered * centered) + self.eps)) + p["beta"]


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
