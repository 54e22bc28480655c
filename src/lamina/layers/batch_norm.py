"""Batch normalisation."""

from dataclasses import KW_ONLY

import numpy as np

from lamina.engine import Array, ops
from lamina.layers.base import Layer, LayerContext, Parameters
from lamina.layers.parameters import Param
from lamina.layers.signal import ExampleShape, select
from lamina.nn.activations import ActivationLike, activate
from lamina.validation import NonNegative, Share


class BatchNorm(Layer):
    """`gamma * (x - mean) / sqrt(var + eps) + beta` for each feature or channel.

    Ioffe and Szegedy 2015, arXiv:1502.03167. Training uses the batch's mean and population
    variance, over the steps that are not masked, and moves the stored ones towards them. PyTorch
    stores the unbiased variance, and its `momentum` is `1 - decay`.

    Attributes:
        decay: The share of the stored statistics that each update keeps.
        gamma: Its first value or, if not `learned`, its only one. So too `beta`.
    """

    decay: Share = 0.9
    eps: NonNegative = 1e-5
    _: KW_ONLY
    activation: ActivationLike = "identity"
    learned: bool = True
    gamma: float = 1.0
    beta: float = 0.0

    def parameters(self, shape: ExampleShape) -> dict[str, Param]:
        size = shape[-1:]
        learned = {
            "gamma": Param(size, self.gamma, role="gain"),
            "beta": Param(size, self.beta, role="gain"),
        }
        return (learned if self.learned else {}) | {
            "mean": Param(size, "zeros", role="statistic"),
            "var": Param(size, "ones", role="statistic"),
        }

    def forward(self, p: Parameters, x: Array, context: LayerContext) -> Array:
        gamma = p.get("gamma", ops.full(x.shape[-1:], self.gamma))
        beta = p.get("beta", ops.full(x.shape[-1:], self.beta))
        if not context.training:
            scale = gamma / np.sqrt(p["var"] + self.eps)
            return activate(self.activation, x * scale + (beta - p["mean"] * scale), context)
        if context.mask is None:
            y, mean, var = ops.batch_norm(x, gamma, beta, self.eps)
        else:
            mean = _masked_mean(x, context.mask, p["mean"])
            var = _masked_mean((x - mean) ** 2, context.mask, p["var"])
            y = (x - mean) * (gamma / np.sqrt(var + self.eps)) + beta
        for key, seen in (("mean", mean), ("var", var)):
            context.update(p[key], self.decay * p[key] + (1 - self.decay) * seen)
        return activate(self.activation, y, context)


def _masked_mean(x: Array, mask: Array, stored: Array) -> Array:
    """Each channel's mean over what is present, or `stored` if nothing is."""
    axes = tuple(range(x.ndim - 1))
    count = select(mask, np.ones_like(x[..., :1])).sum(axis=axes)
    return np.where(count > 0, select(mask, x).sum(axis=axes) / np.maximum(count, 1), stored)
