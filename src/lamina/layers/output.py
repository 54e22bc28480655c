"""Layers that end a network and give it a loss."""

import math
from dataclasses import KW_ONLY, replace
from typing import Any

import numpy as np

from lamina.engine import Array, dims, ops
from lamina.errors import ConfigError
from lamina.layers.base import Inputs, Layer, LayerContext, Parameters
from lamina.layers.dense import affine, vector_width
from lamina.layers.parameters import Param, affine_parameters
from lamina.layers.signal import ExampleShape, Objective, Signal
from lamina.nn.activations import Activation, ActivationLike, Sigmoid, Softmax, activate
from lamina.nn.losses import Loss, LossLike, row_losses
from lamina.nn.losses.entropy import BinaryCrossEntropy, LogLoss, ProbabilityLoss
from lamina.nn.losses.separable import AmountLoss
from lamina.validation import Count


def head(activation: Any, loss: Any, units: Any) -> tuple[Activation, Loss]:
    """An output's activation and loss. Whichever is left out follows from the other."""
    if loss is None:
        if activation is None:
            loss = "binary_cross_entropy" if units == 1 else "cross_entropy"
        else:
            suited: dict[type, str] = {Softmax: "cross_entropy", Sigmoid: "binary_cross_entropy"}
            loss = suited.get(type(activation), "mse")
    loss = Loss.of(loss)
    if _reads_logits(loss):
        return Activation.of(activation), loss
    if activation is None and units == 1 and loss.default_activation == "softmax":
        raise ConfigError(
            "a softmax over one output is always 1. For two classes use 2 outputs, or "
            "loss='binary_cross_entropy'."
        )
    return Activation.of(activation or loss.default_activation), loss


def _reads_logits(loss: Loss) -> bool:
    return isinstance(loss, ProbabilityLoss) and loss.from_logits


def dense_activation(activation: Any, loss: Any) -> Any:
    """A dense output's activation, as `head` takes it.

    `LossLayer` gets no softplus, since the layer before it may have an activation of its own.
    """
    positive = activation is None and isinstance(loss, AmountLoss) and loss.softplus
    return "softplus" if positive else activation


def scored(
    source: Signal,
    z: Array,
    activation: Any,
    loss: Any,
    weight: float,
    context: LayerContext,
    average: bool = False,
) -> Signal:
    """The activated `z`, with the loss that compares it with labels."""
    activation, loss = head(activation, loss, z.shape[-1])
    output, probabilities = activate(activation, z, context), None
    if _reads_logits(loss):
        z, activation = output, Activation.of(loss.default_activation)
        probabilities = activate(activation, z, context)

    def rows(y: Array, present: Array | None) -> Array:
        losses = weight * row_losses(loss, y, z, activation, context, present)
        return losses / _rows_per_example(losses, present) if average else losses

    objective = Objective(
        rows, (*z.shape[:-1], loss.label_width(z.shape[-1])), scores=probabilities
    )
    if isinstance(loss, LogLoss):
        objective = replace(objective, kind="classes", bounds=(0, math.inf))
    elif isinstance(activation, Softmax):
        objective = replace(objective, kind="classes")
    elif isinstance(loss, BinaryCrossEntropy):
        objective = replace(objective, kind="flags", bounds=(0, 1))
    return replace(source.carrying(output), objective=objective)


def _rows_per_example(losses: Array, present: Array | None) -> Array:
    """How many of an example's steps or pixels count, in the mean over the batch."""
    if present is None:
        return ops.scalar(dims.product(losses.shape[1:]))
    counted = present.max(axis=-1) if present.ndim > losses.ndim else present
    return np.maximum(((counted != 0) * 1.0).sum(), 1) / ops.scalar(losses.shape[0])


class Output(Layer):
    """A dense layer with a loss. On a series it gives an output, and a loss, at each step.

    Attributes:
        units: The number of outputs.
        activation: By default softmax, sigmoid, softplus or identity, as suits the loss.
        loss: By default cross-entropy (binary for one output or a sigmoid), or the mean squared
            error after any other activation.
        loss_weight: Multiplies the loss, to balance several outputs.
        zero_masked: Whether the output is 0 at masked steps. DL4J computes it there too.
        average: Takes the mean of the losses of a batch's steps or pixels, as Keras and PyTorch do.
            By default those of each example are added up.

    Example:
        >>> net = lm.Sequential([lm.Output(3)], input=4)
        >>> net.predict(np.ones((2, 4))).shape
        (2, 3)
    """

    needs_given_steps = True

    units: Count
    activation: ActivationLike | None = None
    loss: LossLike | None = None
    loss_weight: float = 1.0
    _: KW_ONLY
    bias: bool = True
    zero_masked: bool = True
    average: bool = False

    def parameters(self, shape: ExampleShape) -> dict[str, Param]:
        return affine_parameters(vector_width(shape), self.units, self.bias)

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        z = affine(p, inputs[0].flattened())
        activation = dense_activation(self.activation, self.loss)
        y = scored(inputs[0], z, activation, self.loss, self.loss_weight, context, self.average)
        return replace(y, filled=not self.zero_masked)


class LossLayer(Layer, named="loss"):
    """A loss with no parameters: over the channels of each example, step, pixel or voxel.

    Its options are those of `Output`.
    """

    needs_given_steps = True

    loss: LossLike | None = None
    activation: ActivationLike | None = None
    loss_weight: float = 1.0
    _: KW_ONLY
    average: bool = False

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        x = inputs[0]
        return scored(
            x, x.value, self.activation, self.loss, self.loss_weight, context, self.average
        )
