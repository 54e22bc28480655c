"""Output layers whose loss is more than a comparison of the output with a label."""

from dataclasses import KW_ONLY, replace
from typing import Annotated

import numpy as np

from lamina.engine import Array, ops
from lamina.layers.base import Inputs, Layer, LayerContext, Parameters
from lamina.layers.dense import affine, vector_width
from lamina.layers.output import scored
from lamina.layers.parameters import Param, affine_parameters
from lamina.layers.signal import ExampleShape, Objective, Signal, as_rows, select
from lamina.nn.activations import ActivationLike, activate
from lamina.nn.losses import LossLike
from lamina.validation import Count, Limit, NonNegative, Share


class CenterLossOutput(Layer):
    """An `Output` that also draws its input towards a centre for each class.

    Wen et al. 2016, doi:10.1007/978-3-319-46478-7_31. Each row's loss gains
    `center_weight / 2 * |x - centre| ** 2`. The centres, `cL`, are statistics: in each step that of
    a class with n rows moves by `alpha * sum(x - centre) / (1 + n)`.

    Attributes:
        alpha_per_example: Divides that move by the batch size as well, as DL4J does.
    """

    needs_given_steps = True

    units: Count
    activation: ActivationLike | None = None
    loss: LossLike | None = None
    loss_weight: float = 1.0
    _: KW_ONLY
    alpha: Share = 0.05
    center_weight: NonNegative = 2e-4
    alpha_per_example: bool = False

    def parameters(self, shape: ExampleShape) -> dict[str, Param]:
        width = vector_width(shape)
        centres = Param((self.units, width), role="statistic")
        return affine_parameters(width, self.units) | {"cL": centres}

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        x = inputs[0].flattened()
        y = scored(inputs[0], affine(p, x), self.activation, self.loss, self.loss_weight, context)
        plain = y.objective
        assert plain is not None

        def rows(labels: Array, present: Array | None) -> Array:
            classes = select(present, labels)
            if classes.shape[-1] != self.units:
                classes = select(present, ops.one_hot(classes[..., 0], self.units))
            offset = x - classes @ p["cL"]
            if context.training:
                context.update(p["cL"], p["cL"] + self._moves(classes, offset))
            center_loss = self.loss_weight * self.center_weight / 2 * (offset * offset).sum(axis=-1)
            return plain.rows(labels, present) + center_loss

        return replace(y, objective=replace(plain, rows=rows))

    def _moves(self, classes: Array, offset: Array) -> Array:
        members = as_rows(classes).T
        moves = self.alpha * (members @ as_rows(offset)) / (1 + members.sum(axis=1, keepdims=True))
        return moves / ops.scalar(classes.shape[0]) if self.alpha_per_example else moves


class OneClassOutput(Layer):
    """Learns from normal examples alone, with no labels, to give anomalies a score below `r`.

    Chalapathy, Menon and Chawla 2018, arXiv:1802.06360. The score is `activation(x @ v) @ w`, and
    the loss `(|w| ** 2 + |v| ** 2) / 2 + max(0, r - score) / nu - r`. Its gradient takes the
    parameter `r` to the score that the share `nu` of the examples fall below.

    Attributes:
        hidden: The number of columns of `v`.
        nu: The share of the training examples that may count as anomalies.
        initial_r: The first value of `r`.
        squeeze: Gives the scores with no axis of size 1 after them, as DL4J does.
    """

    needs_given_steps = True

    hidden: Count
    activation: ActivationLike = "identity"
    nu: Annotated[float, Limit(gt=0, le=1)] = 0.04
    _: KW_ONLY
    initial_r: float = 0.1
    squeeze: bool = False

    def parameters(self, shape: ExampleShape) -> dict[str, Param]:
        return {
            "w": Param((self.hidden,), fans=(self.hidden, 1)),
            "v": Param((vector_width(shape), self.hidden), order="F"),
            "r": Param((1,), self.initial_r, role="gain"),
        }

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        (x,) = inputs
        w, v, r = p["w"], p["v"], p["r"]
        scores = activate(self.activation, x.flattened() @ v, context) @ w

        def rows(labels: None, present: Array | None) -> Array:
            return ((w * w).sum() + (v * v).sum()) / 2 + np.maximum(r - scores, 0) / self.nu - r

        y = scores if self.squeeze else scores[..., None]
        return Signal(y, x.mask, x.shape.series, x.channels_first, objective=Objective(rows, None))
