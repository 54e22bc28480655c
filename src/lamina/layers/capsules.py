"""Capsules with routing by agreement (Sabour, Frosst and Hinton 2017, arXiv:1710.09829).

Users' arrays of capsules are (batch, capsules, dimensions), wherever their channels are.
"""

import math
from dataclasses import KW_ONLY, replace
from typing import ClassVar, Literal

import numpy as np

from lamina.engine import Array, dims, ops
from lamina.errors import ShapeError
from lamina.layers.axes import from_outside, length_of
from lamina.layers.base import Inputs, Layer, LayerContext, Parameters
from lamina.layers.parameters import Param
from lamina.layers.signal import ExampleShape, Signal
from lamina.layers.sliding import Sliding
from lamina.nn.activations import ActivationLike, activate
from lamina.validation import Count


class _CapsuleSize(Layer, abstract=True):
    """Puts these two options before those of the window."""

    channels: Count
    dimensions: Count


class PrimaryCapsules(Sliding, _CapsuleSize):
    """A convolution whose output is cut into capsules, each squashed to a length below 1.

    Attributes:
        channels: The number of capsules at each pixel.
        dimensions: The size of a capsule.
        grouping: A capsule holds neighbouring "channels" of one pixel or, as in DL4J, neighbouring
            "pixels" of one channel.
    """

    rank: ClassVar[int] = 2

    _: KW_ONLY
    activation: ActivationLike = "identity"
    bias: bool = True
    grouping: Literal["channels", "pixels"] = "channels"

    def parameters(self, shape: ExampleShape) -> dict[str, Param]:
        self.require_rank(shape)
        inputs, outputs, taps = shape[-1], self.channels * self.dimensions, math.prod(self.kernels)
        fans = (inputs * taps, outputs * taps / math.prod(self.strides))
        weight = Param((*self.kernels, inputs, outputs), fans=fans)
        return {"weight": weight} | ({"bias": Param((outputs,))} if self.bias else {})

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        x, window, _, _ = self.place(inputs[0], context)
        z = ops.conv(x, p["weight"].transpose(3, 2, 0, 1), window) + p.get("bias", 0)
        z = activate(self.activation, z, context)
        count = dims.product(z.shape[1:3]) * self.channels
        if self.grouping == "pixels":
            z = np.moveaxis(z, -1, 1)
        return _giving(inputs[0], _squash(z.reshape(z.shape[0], count, self.dimensions)))


class CapsuleLayer(Layer, named="capsule"):
    """Capsules that each sum the predictions of those before, weighed by how well they agree.

    Attributes:
        capsules: The number of capsules.
        dimensions: The size of each.
        routings: The number of rounds of weighing. The gradient flows through all of them.
    """

    capsules: Count
    dimensions: Count
    routings: Count = 3
    _: KW_ONLY
    bias: bool = False

    def parameters(self, shape: ExampleShape) -> dict[str, Param]:
        count, size = _require_capsules(shape)
        outputs = self.capsules * self.dimensions
        fans = (shape.features * (shape[0] or 1), outputs)
        weight = Param((1, count, outputs, size, 1), fans=fans, axes=(1, 3))
        bias = Param((1, 1, self.capsules, self.dimensions, 1))
        return {"weight": weight} | ({"bias": bias} if self.bias else {})

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        x = _capsules(inputs[0], context)
        batch, count, _ = x.shape
        votes = np.einsum("nie,ike->nik", x, p["weight"][0, ..., 0])
        votes = votes.reshape(batch, count, self.capsules, self.dimensions)
        bias = p["bias"][0, ..., 0] if self.bias else 0

        def routed(agreement: Array) -> Array:
            return _squash((ops.softmax(agreement)[..., None] * votes).sum(axis=1) + bias)

        agreement = ops.full(votes.shape[:3], 0)
        for _ in range(self.routings - 1):
            agreement = agreement + (votes * routed(agreement)[:, None]).sum(axis=-1)
        return _giving(inputs[0], routed(agreement))


class CapsuleStrength(Layer):
    """The length of each capsule, which says how likely its entity is to be present."""

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        return _giving(inputs[0], length_of(_capsules(inputs[0], context), (2,), 0)[..., 0])


def _squash(s: Array) -> Array:
    power = (s * s).sum(axis=-1, keepdims=True)
    return s * (power / ((1 + power) * np.sqrt(power + 1e-5)))


def _require_capsules(shape: ExampleShape) -> tuple[int, ...]:
    if len(shape) != 2:
        raise ShapeError(
            f"it needs (capsules, dimensions), but its input has shape {shape.outside}. "
            "Put lm.PrimaryCapsules before it."
        )
    return shape.outside


def _capsules(source: Signal, context: LayerContext) -> Array:
    _require_capsules(source.shape)
    context.needs_whole_series()
    return source.shape.to_outside(source.value)


def _giving(source: Signal, y: Array) -> Signal:
    """The output, in the order of users' arrays, as a signal. Only a mask of rows outlives it."""
    mask = source.mask if source.mask is not None and source.mask.ndim == 1 else None
    return replace(from_outside(y, source.channels_first), mask=mask)
