"""Layers that multiply or shift each value on its own."""

from dataclasses import replace

import numpy as np

from lamina.engine import Array
from lamina.layers.axes import inside_axis
from lamina.layers.base import Layer, LayerContext, Parameters
from lamina.layers.dense import vector_width
from lamina.layers.parameters import Param
from lamina.layers.signal import ExampleShape
from lamina.nn.activations import ActivationLike, activate


class ScaleBy(Layer):
    """`x * factor`."""

    factor: float

    def forward(self, p: Parameters, x: Array, context: LayerContext) -> Array:
        return x * self.factor


class ShiftBy(Layer):
    """`x + offset`."""

    offset: float

    def forward(self, p: Parameters, x: Array, context: LayerContext) -> Array:
        return x + self.offset


class LayerScale(Layer):
    """`x * gamma`, with a learned gain for each channel (Touvron et al. 2021, arXiv:2103.17239)."""

    def parameters(self, shape: ExampleShape) -> dict[str, Param]:
        return {"gamma": Param(shape[-1:], role="gain")}

    def forward(self, p: Parameters, x: Array, context: LayerContext) -> Array:
        return x * p["gamma"]


class ElementwiseMultiplication(Layer):
    """`activation(x * W + b)`, with one weight and one bias per feature. It flattens an image."""

    activation: ActivationLike = "identity"

    def parameters(self, shape: ExampleShape) -> dict[str, Param]:
        width = vector_width(shape)
        return {"W": Param((width,), fans=(width, width)), "b": Param((width,))}

    def forward(self, p: Parameters, x: Array, context: LayerContext) -> Array:
        x = replace(context.inputs[0], value=x).flattened()
        return activate(self.activation, x * p["W"] + p["b"], context)


class PReLU(Layer, named="prelu"):
    """`x`, or `W * x` below 0, with a learned slope for each value of an example.

    He et al. 2015, arXiv:1502.01852. The slopes start at 0, unless this layer has an `init`. `W`
    has the axes of users' arrays.

    Attributes:
        shared_axes: The axes of users' arrays, numbered from 1, along which there is one slope. An
            axis whose size is free is always shared.
    """

    shared_axes: tuple[int, ...] = ()

    def parameters(self, shape: ExampleShape) -> dict[str, Param]:
        shared = {inside_axis(shape, axis) for axis in self.shared_axes}
        sizes = [1 if axis in shared else size or 1 for axis, size in enumerate(shape, 1)]
        return {"W": Param(shape.arranged((1, *sizes))[1:], self.init or "zeros", order="F")}

    def forward(self, p: Parameters, x: Array, context: LayerContext) -> Array:
        shape = context.inputs[0].shape
        slopes = shape.to_inside(p["W"][None])
        if shape.series and slopes.shape[1] > 1:
            context.needs_whole_series()
        return np.where(x < 0, slopes * x, x)
