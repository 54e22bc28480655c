"""Losses that are a sum of one term per output: errors of regression, and margins."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import ClassVar

import numpy as np

from lamina.engine import Array
from lamina.errors import ConfigError
from lamina.nn.activations import softplus
from lamina.nn.losses.base import Loss
from lamina.validation import NonNegative, Positive


class SeparableLoss(Loss, abstract=True):
    """The sum of `terms` over the outputs, each times its entry of `weights`."""

    averaged: ClassVar[bool] = False

    _: KW_ONLY
    weights: tuple[NonNegative, ...] | None = None

    def terms(self, y: Array, a: Array) -> Array:
        """The loss of each output."""
        raise NotImplementedError

    def label_width(self, outputs: int) -> int:
        if self.weights is not None and len(self.weights) != outputs:
            raise ConfigError(
                f"{type(self).__name__} has {len(self.weights)} weights for {outputs} outputs. "
                "Give one weight per output."
            )
        return outputs

    def forward(self, y: Array, output: Array) -> Array:
        return self._total(self.terms, y, output, None)

    def masked(self, y: Array, output: Array, present: Array) -> Array:
        return self._total(self.terms, y, np.where(present, output, 0.5), present)

    def _total(
        self, terms_of: Callable[[Array, Array], Array], y: Array, a: Array, present: Array | None
    ) -> Array:
        if present is None:
            terms = terms_of(y, a)
        else:
            # Every loss is finite at the stand-ins: a label of 1 and an output of 0.5.
            terms = np.where(present, terms_of(np.where(present, y, 1), a), 0)
        if self.weights is not None:
            terms = terms * np.array(self.weights)
        total = np.sum(terms, axis=-1)
        return total / y.shape[-1] if self.averaged else total


def floored_log(a: Array) -> Array:
    """ln(a), where an exact 0 counts as 1e-37: it has underflowed, or its label is 0 too."""
    return np.log(np.where(a == 0, 1e-37, a))


class L2(SeparableLoss):
    """sum((a - y)^2). Optax's `l2_loss` is half of this."""

    def terms(self, y: Array, a: Array) -> Array:
        return _square(a - y)


class MSE(SeparableLoss, aliases=("mean_squared_error",)):
    """The mean squared error, sum((a - y)^2) / K."""

    averaged = True

    def terms(self, y: Array, a: Array) -> Array:
        return _square(a - y)


class L1(SeparableLoss):
    """sum(|a - y|). PyTorch's `L1Loss` is `MAE`."""

    def terms(self, y: Array, a: Array) -> Array:
        return np.abs(a - y)


class MAE(SeparableLoss, aliases=("mean_absolute_error",)):
    """The mean absolute error, sum(|a - y|) / K."""

    averaged = True

    def terms(self, y: Array, a: Array) -> Array:
        return np.abs(a - y)


class MAPE(SeparableLoss, aliases=("mean_absolute_percentage_error",)):
    """100 * sum(|(a - y) / y|) / K. No label may be 0; Keras floors them at 1e-7 instead."""

    averaged = True
    relative = True

    def terms(self, y: Array, a: Array) -> Array:
        return 100 * np.abs((a - y) / y)


class AmountLoss(SeparableLoss, abstract=True, version_1={"softplus": False}):
    """A loss that takes the logarithm of the output.

    Attributes:
        softplus: Whether an `Output` with no activation keeps its values positive by softplus.
    """

    relative = True

    _: KW_ONLY
    softplus: bool = True


class MSLE(AmountLoss, aliases=("mean_squared_logarithmic_error",)):
    """sum((ln(1 + a) - ln(1 + y))^2) / K, for outputs and labels above -1."""

    averaged = True

    def terms(self, y: Array, a: Array) -> Array:
        return _square(np.log1p(a) - np.log1p(y))


class Huber(SeparableLoss):
    """The mean of e^2 / 2 for errors e up to `delta`, and of delta * (e - delta / 2) beyond.

    Huber 1964, "Robust estimation of a location parameter". DL4J has no such loss.
    """

    averaged = True

    delta: Positive = 1.0

    def terms(self, y: Array, a: Array) -> Array:
        error = a - y
        inner = np.clip(error, -self.delta, self.delta)
        return inner * (error - inner / 2)


class LogCosh(SeparableLoss):
    """The mean of ln cosh(a - y), which is smooth, and like `Huber` for small and large errors."""

    averaged = True

    def terms(self, y: Array, a: Array) -> Array:
        return a - y + softplus(2 * (y - a)) - math.log(2)


class Poisson(AmountLoss):
    """sum(a - y ln a), for counts. The rate a must be positive, as "softplus" makes it.

    Keras takes the mean over the outputs, and PyTorch by default reads a as ln(rate).
    """

    def terms(self, y: Array, a: Array) -> Array:
        return a - y * floored_log(a)


class Hinge(SeparableLoss):
    """sum(max(0, 1 - y a)), for labels of -1 and 1 (Cortes and Vapnik 1995).

    A label of 0 counts as -1, as in Keras, so that classes work. DL4J learns nothing from it.
    """

    def terms(self, y: Array, a: Array) -> Array:
        return _shortfall(y, a)


class SquaredHinge(SeparableLoss):
    """sum(max(0, 1 - y a)^2), with the labels of `Hinge`."""

    def terms(self, y: Array, a: Array) -> Array:
        return _square(_shortfall(y, a))


class Wasserstein(SeparableLoss):
    """sum(y a) / K: a critic's loss, for labels of -1 and 1 (Arjovsky et al. 2017).

    arXiv:1701.07875.
    """

    averaged = True

    def terms(self, y: Array, a: Array) -> Array:
        return y * a


def _square(x: Array) -> Array:
    return x * x


def _shortfall(y: Array, a: Array) -> Array:
    return np.maximum(1 - np.where(y == 0, -1, y) * a, 0)
