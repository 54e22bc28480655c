"""Reconstruction distributions: what a variational autoencoder's decoder says about the data.

Each reads the decoder's last product, before any activation, and applies its own `activation`.
"""

import math
from collections.abc import Iterator
from typing import Annotated

import numpy as np

from lamina.engine import Array, Context, foreign
from lamina.errors import ConfigError
from lamina.nn.activations import ActivationLike, activate
from lamina.nn.losses import BinaryCrossEntropy, Loss, LossLike, row_losses
from lamina.parts import Part
from lamina.validation import Coerce, Count


class Distribution(Part, family="distribution"):
    """A distribution over rows of data, with parameters that a decoder computes."""

    @property
    def is_probabilistic(self) -> bool:
        """Whether `log_probability` is a true log-probability, and not just a score."""
        return True

    def width(self, features: int) -> int:
        """The number of decoder outputs that describe this many features."""
        return features

    def log_probability(self, x: Array, preactivation: Array, context: Context) -> Array:
        """ln P(x), one value per row."""
        raise self._missing("log_probability(self, x, preactivation, context)")

    def mean(self, preactivation: Array, context: Context) -> Array:
        """The expected data."""
        raise self._missing("mean(self, preactivation, context)")

    def sample(self, preactivation: Array, context: Context) -> Array:
        """Data drawn with `context.random`."""
        raise self._missing("sample(self, preactivation, context)")

    def _missing(self, method: str) -> ConfigError:
        return ConfigError(f"{type(self).__name__} needs a method {method}.")


DistributionLike = Annotated[str | Distribution, Coerce(Distribution.of)]


class Bernoulli(Distribution):
    """For data in [0, 1]: ln P = sum(x ln p + (1 - x) ln(1 - p)), p being the activated output.

    With the sigmoid it is computed from the logits, so a confident mistake costs what it should.
    DL4J counts an infinite logarithm as 0.
    """

    activation: ActivationLike = "sigmoid"

    def log_probability(self, x: Array, preactivation: Array, context: Context) -> Array:
        return -row_losses(BinaryCrossEntropy(), x, preactivation, self.activation, context)

    def mean(self, preactivation: Array, context: Context) -> Array:
        return activate(self.activation, preactivation, context)

    def sample(self, preactivation: Array, context: Context) -> Array:
        p = self.mean(preactivation, context)
        return np.where(context.random.uniform(p.shape) < p, np.ones_like(p), 0)


class Gaussian(Distribution):
    """For real data: ln P = -sum(ln(2 pi) + l + (x - m)^2 / exp(l)) / 2.

    The activated output holds the means m, then the log variances l.
    """

    activation: ActivationLike = "identity"

    def width(self, features: int) -> int:
        return 2 * features

    def log_probability(self, x: Array, preactivation: Array, context: Context) -> Array:
        mean, log_variance = self._halves(preactivation, context)
        z = (x - mean) * np.exp(-0.5 * log_variance)
        return -0.5 * np.sum(math.log(2 * math.pi) + log_variance + z * z, axis=-1)

    def mean(self, preactivation: Array, context: Context) -> Array:
        return self._halves(preactivation, context)[0]

    def sample(self, preactivation: Array, context: Context) -> Array:
        mean, log_variance = self._halves(preactivation, context)
        return mean + np.exp(0.5 * log_variance) * context.random.normal(mean.shape)

    def _halves(self, preactivation: Array, context: Context) -> tuple[Array, Array]:
        output = activate(self.activation, preactivation, context)
        features = output.shape[-1] // 2
        return output[..., :features], output[..., features:]


class Exponential(Distribution):
    """For data of 0 and above: ln P = sum(g - x exp(g)), the activated output g being ln(rate)."""

    activation: ActivationLike = "identity"

    def log_probability(self, x: Array, preactivation: Array, context: Context) -> Array:
        log_rate = activate(self.activation, preactivation, context)
        return np.sum(log_rate - x * np.exp(log_rate), axis=-1)

    def mean(self, preactivation: Array, context: Context) -> Array:
        return np.exp(-activate(self.activation, preactivation, context))

    def sample(self, preactivation: Array, context: Context) -> Array:
        mean = self.mean(preactivation, context)
        return -np.log(context.random.uniform(mean.shape)) * mean


class LossDistribution(Distribution, named="loss"):
    """A loss in the place of -ln P. It gives reconstruction errors, but no probabilities.

    `activation` defaults to the one that suits the loss. A sample is the activated output itself.
    """

    loss: LossLike
    activation: ActivationLike | None = None

    @property
    def is_probabilistic(self) -> bool:
        return False

    def width(self, features: int) -> int:
        if Loss.of(self.loss).label_width(features) != features:
            raise ConfigError(f"LossDistribution needs one output per feature, unlike {self.loss}.")
        return features

    def log_probability(self, x: Array, preactivation: Array, context: Context) -> Array:
        return -row_losses(self.loss, x, preactivation, self._activation(), context)

    def mean(self, preactivation: Array, context: Context) -> Array:
        return activate(self._activation(), preactivation, context)

    def sample(self, preactivation: Array, context: Context) -> Array:
        return self.mean(preactivation, context)

    def _activation(self) -> ActivationLike:
        return self.activation or Loss.of(self.loss).default_activation


class Composite(Distribution):
    """Independent distributions over adjacent columns, as `[(features, distribution), ...]`."""

    parts: tuple[tuple[Count, DistributionLike], ...]

    def check(self) -> None:
        if not self.parts:
            raise ConfigError("Composite needs at least one (features, distribution) pair.")

    @property
    def is_probabilistic(self) -> bool:
        return all(part.is_probabilistic for part, _, _ in self._spans())

    def width(self, features: int) -> int:
        *_, (_, columns, outputs) = self._spans()
        if columns.stop != features:
            raise ConfigError(
                f"Composite's parts cover {columns.stop} features, but the data has {features}. "
                "Make their sizes add up to that."
            )
        return int(outputs.stop)

    def log_probability(self, x: Array, preactivation: Array, context: Context) -> Array:
        first, *others = (
            part.log_probability(x[..., columns], preactivation[..., outputs], context)
            for part, columns, outputs in self._spans()
        )
        return sum(others, first)

    def mean(self, preactivation: Array, context: Context) -> Array:
        means = [part.mean(preactivation[..., at], context) for part, _, at in self._spans()]
        return np.concatenate(means, axis=-1)

    def sample(self, preactivation: Array, context: Context) -> Array:
        samples = [
            foreign.pure(part.sample, preactivation[..., at], context)
            for part, _, at in self._spans()
        ]
        return np.concatenate(samples, axis=-1)

    def _spans(self) -> Iterator[tuple[Distribution, slice, slice]]:
        """Each part, with its columns of the data and of the decoder's output."""
        column = output = 0
        for features, given in self.parts:
            part = Distribution.of(given)
            width = part.width(features)
            yield part, slice(column, column + features), slice(output, output + width)
            column, output = column + features, output + width
