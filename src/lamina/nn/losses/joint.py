"""Losses that couple the outputs of a row, or the rows of a batch."""

import math
from typing import Any

import numpy as np

from lamina.engine import Array, ops
from lamina.errors import ConfigError
from lamina.nn.losses.base import Loss
from lamina.validation import Count, Positive, Share


def log_sum_exp(x: Array, chosen: Array | None = None) -> Array:
    """ln(sum(exp(x))) over the chosen entries of the last axis; hugely negative if none is."""
    if chosen is not None:
        x = np.where(chosen, x, -1e30)
    top = ops.stop_gradient(np.max(x, axis=-1, keepdims=True))
    return np.log(np.sum(np.exp(x - top), axis=-1)) + top[..., 0]


class CosineProximity(Loss, aliases=("cosine", "cosine_similarity")):
    """-(y . a) / (|y| |a|), with each norm at least 1e-5. Optax's `cosine_distance` adds 1."""

    def forward(self, y: Array, output: Array) -> Array:
        y_norm, norm = (np.sqrt(np.maximum(np.sum(v * v, axis=-1), 1e-10)) for v in (y, output))
        return -np.sum(y * output, axis=-1) / (y_norm * norm)


class MaskAwareLoss(Loss, abstract=True):
    """A loss for which a missing label differs from one of 0. Subclasses define `masked`."""

    def forward(self, y: Array, output: Array) -> Array:
        return self.masked(y, output, np.ones_like(y) > 0)


class MultiLabel(MaskAwareLoss):
    """The mean of exp(a[q] - a[p]) over all pairs of a label p that is 1 and a label q that is 0.

    Zhang and Zhou 2006, "Multilabel neural networks with applications to functional genomics and
    text categorization". It ranks labels, and is 0 for a row with no such pair.
    """

    def masked(self, y: Array, output: Array, present: Array) -> Array:
        positive, negative = np.logical_and(present, y > 0), np.logical_and(present, y <= 0)
        pairs = _count(positive, y, axis=-1) * _count(negative, y, axis=-1)
        total = np.exp(log_sum_exp(output, negative) + log_sum_exp(-output, positive))
        return total / np.maximum(pairs, 1)


class FMeasure(MaskAwareLoss):
    """1 - F, where F = (1 + beta^2) tp / ((1 + beta^2) tp + beta^2 fn + fp), for two classes.

    Pastor-Pellicer et al. 2013, "F-measure as the error function to train neural networks". The
    counts add up probabilities over the whole batch. As in DL4J, 1 - F is the sum of the rows'
    losses, so their mean falls with the size of the batch. With two outputs the second is the
    positive class.
    """

    default_activation = "sigmoid"

    beta: Positive = 1.0

    def label_width(self, outputs: int) -> int:
        if outputs > 2:
            raise ConfigError(f"FMeasure is for two classes: use 1 or 2 outputs, not {outputs}.")
        return outputs

    def masked(self, y: Array, output: Array, present: Array) -> Array:
        counted = present[..., -1:]
        positive = np.where(counted, y[..., -1:], 0)
        predicted = np.where(counted, output[..., -1:], 0)
        # tp + fn is the number of positives, and tp + fp the number predicted.
        scale = self.beta**2 * np.sum(positive) + np.sum(predicted)
        loss = (scale - (1 + self.beta**2) * np.sum(positive * predicted)) / np.where(
            scale == 0, 1, scale
        )
        return np.where(counted[..., 0], loss / np.maximum(_count(counted, positive), 1), 0)


class MixtureDensity(MaskAwareLoss):
    """The negative log-likelihood of a mixture of isotropic Gaussians.

    Bishop 1994, "Mixture density networks". For labels of width L there are mixtures * (2 + L)
    outputs: a logit for each Gaussian, then each one's ln(sigma), then each one's L means.
    """

    mixtures: Count

    def label_width(self, outputs: int) -> int:
        if outputs % self.mixtures or outputs < 3 * self.mixtures:
            raise ConfigError(
                f"MixtureDensity with {self.mixtures} mixtures needs {self.mixtures} * (2 + the "
                f"width of a label) outputs, such as {3 * self.mixtures}, not {outputs}."
            )
        return outputs // self.mixtures - 2

    def masked(self, y: Array, output: Array, present: Array) -> Array:
        m = self.mixtures
        log_weight, log_sigma = ops.log_softmax(output[..., :m]), output[..., m : 2 * m, None]
        means = np.reshape(output[..., 2 * m :], (*y.shape[:-1], m, y.shape[-1]))
        z = (np.where(present, y, 0)[..., None, :] - means) * np.exp(-log_sigma)
        log_density = -0.5 * z * z - log_sigma - 0.5 * math.log(2 * math.pi)
        known = np.sum(np.where(present[..., None, :], log_density, 0), axis=-1)
        return -log_sum_exp(log_weight + known)


class Quantile(MaskAwareLoss, aliases=("pinball",)):
    """The mean of max(q (y - a), (q - 1) (y - a)), which is least where a is the q-quantile of y.

    Koenker and Bassett 1978, "Regression quantiles". For labels of width L there are L outputs for
    each of the `quantiles` in turn.
    """

    quantiles: tuple[Share, ...] = (0.5,)

    def label_width(self, outputs: int) -> int:
        if not self.quantiles or outputs % len(self.quantiles):
            raise ConfigError(
                f"Quantile needs as many outputs for each of its {len(self.quantiles)} quantiles, "
                f"so not {outputs} in all."
            )
        return outputs // len(self.quantiles)

    def masked(self, y: Array, output: Array, present: Array) -> Array:
        width, y = y.shape[-1], np.where(present, y, 0)
        total: Any = 0
        for at, q in enumerate(self.quantiles):
            error = np.where(present, y - output[..., at * width : (at + 1) * width], 0)
            total = total + np.where(error > 0, q * error, (q - 1) * error)
        return np.sum(total, axis=-1) / output.shape[-1]


def _count(chosen: Array, like: Array, axis: int | None = None) -> Array:
    return np.sum(np.where(chosen, np.ones_like(like), 0), axis=axis)
