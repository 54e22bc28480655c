"""Fully connected layers, and activations as layers."""

from dataclasses import KW_ONLY, replace

import numpy as np

from lamina.engine import Array
from lamina.errors import ShapeError
from lamina.layers.base import Layer, LayerContext, Parameters
from lamina.layers.parameters import Param, affine_parameters
from lamina.layers.signal import ExampleShape, Signal, as_rows
from lamina.nn.activations import ActivationLike, activate
from lamina.validation import Count


def affine(p: Parameters, x: Array, prefix: str = "") -> Array:
    """`x @ W + b` on the last axis, as one matrix product."""
    z = as_rows(x) @ p[f"{prefix}W"]
    if f"{prefix}b" in p:
        z = z + p[f"{prefix}b"]
    return z.reshape(*x.shape[:-1], z.shape[-1])


def standardized(z: Array) -> Array:
    """Each row with mean 0 and variance 1. The tiny floor only keeps a constant row finite."""
    centred = z - z.mean(axis=-1, keepdims=True)
    return centred / np.sqrt(np.maximum((centred * centred).mean(axis=-1, keepdims=True), 1e-20))


def vector_width(shape: ExampleShape) -> int:
    """The width of the input of a layer that takes vectors, or a series of them."""
    if shape.series and len(shape) == 1:
        raise ShapeError("its input is tokens. Put lm.Embedding before it.")
    return shape.features


class Dense(Layer):
    """`activation(x @ W + b)`. It flattens an image, and applies to each step of a series.

    Attributes:
        units: The number of outputs.
        layer_norm: Standardises `x @ W` and multiplies it by a gain `g` before the bias.

    Example:
        >>> net = lm.Sequential([lm.Dense(8, "relu")], input=4)
        >>> net.predict(np.ones((2, 4))).shape
        (2, 8)
    """

    units: Count
    activation: ActivationLike = "identity"
    _: KW_ONLY
    bias: bool = True
    layer_norm: bool = False

    def parameters(self, shape: ExampleShape) -> dict[str, Param]:
        gain = {"g": Param((self.units,), role="gain")} if self.layer_norm else {}
        return affine_parameters(vector_width(shape), self.units, self.bias) | gain

    def forward(self, p: Parameters, x: Array, context: LayerContext) -> Array:
        x = replace(context.inputs[0], value=x).flattened()
        z = standardized(x @ p["W"]) * p["g"] + p.get("b", 0) if self.layer_norm else affine(p, x)
        return activate(self.activation, z, context)

    def transposed(
        self, p: Parameters, x: Signal, source: ExampleShape, context: LayerContext
    ) -> Signal:
        return x.carrying(activate(self.activation, x.flattened() @ p["W"].T, context))


class ActivationLayer(Layer, named="activation"):
    """An activation on its own."""

    activation: ActivationLike

    def forward(self, p: Parameters, x: Array, context: LayerContext) -> Array:
        return activate(self.activation, x, context)
