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
    stores the unbiased variance, and its `momentum` is `1 - decay`. One value per
    channel has no variance, so such a batch uses the stored statistics and leaves them alone.

    Attributes:
        decay: The share of the stored statistics that each update keeps.
        gamma: Its first value or, if not `learned`, its only one. So too `beta`.
        unbiased: Stores the unbiased variance, as PyTorch does, and Keras 2 for images.
        fixed_statistics: Training too uses the stored statistics, and leaves them alone.

    Example:
        >>> block = [lm.Dense(8, bias=False), lm.BatchNorm(activation="relu")]
        >>> list(lm.Sequential([*block, lm.Output(3)], input=4)[1].param_table)
        ['gamma', 'beta', 'mean', 'var']
    """

    decay: Share = 0.9
    eps: NonNegative = 1e-5
    _: KW_ONLY
    activation: ActivationLike = "identity"
    learned: bool = True
    gamma: float = 1.0
    beta: float = 0.0
    unbiased: bool = False
    fixed_statistics: bool = False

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
        ones = [isinstance(size, int) and size == 1 for size in x.shape[:-1]]
        measures = context.training and not self.fixed_statistics
        if not measures or all(ones):
            if measures:
                context.needs_larger_batch()
            scale = gamma / np.sqrt(p["var"] + self.eps)
            return activate(self.activation, x * scale + (beta - p["mean"] * scale), context)
        # One example of a free size may turn out to be one value, too.
        may_be_one = ones[0] and not all(isinstance(size, int) for size in x.shape)
        if context.mask is None and not may_be_one:
            y, mean, var = ops.batch_norm(x, gamma, beta, self.eps)
        else:
            mean = _masked_mean(x, context.mask, p["mean"])
            var = _masked_mean((x - mean) ** 2, context.mask, p["var"])
            y = (x - mean) * (gamma / np.sqrt(var + self.eps)) + beta
        if self.unbiased:
            count = select(context.mask, np.ones_like(x[..., :1])).sum()
            var = var * (count / np.maximum(count - 1, 1))
        for key, seen in (("mean", mean), ("var", var)):
            context.update(p[key], self.decay * p[key] + (1 - self.decay) * seen)
        return activate(self.activation, y, context)


def _masked_mean(x: Array, mask: Array | None, stored: Array) -> Array:
    """Each channel's mean over what is present, or `stored` if that is less than two values."""
    axes = tuple(range(x.ndim - 1))
    count = select(mask, np.ones_like(x[..., :1])).sum(axis=axes)
    return np.where(count > 1, select(mask, x).sum(axis=axes) / np.maximum(count, 1), stored)
