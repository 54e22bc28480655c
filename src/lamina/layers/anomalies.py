"""The layer of an anomaly model."""

from dataclasses import replace

import numpy as np

from lamina.engine import Array
from lamina.errors import ConfigError, ShapeError
from lamina.layers.autoencoders import VAE, Reconstructing
from lamina.layers.base import LayerContext, Parameters
from lamina.layers.dense import vector_width
from lamina.layers.parameters import Param, affine_parameters
from lamina.layers.signal import ExampleShape
from lamina.nn.activations import activate
from lamina.validation import Count, Natural, NonNegative, Positive, ShareBelowOne


class AnomalyScores(Reconstructing):
    """A variational autoencoder whose output is how unusual each feature of its input is.

    The input holds standardised numbers, then `flags` features that are 0 or 1, then for each of
    all those a 1 if it is known. A number scores 2.5 ln(1 + z^2 / 4), z being its distance from the
    reconstruction in the decoder's deviations. That is Student's t, under which the outliers among
    the training rows teach little. A flag that is set scores -ln p, and an unknown feature the
    statistic `absence`. `pretrain` minimises the negative evidence lower bound, with some features
    hidden from the encoder, so that it learns each one from the others.

    Attributes:
        latent: The width of the code.
        hidden: The widths of the encoder's layers. The decoder mirrors them.
        hiding: The share of the features that are hidden in training.
        alone: The weight of a second score that looks at each feature alone: x^2 / 2 for a number,
            and the statistic `rarity` for a flag. It finds a cluster that the decoder has learnt.
        least_deviation: Added to the decoder's deviations.

    Example:
        >>> net = lm.Sequential([lm.AnomalyScores(2)], input=6)
        >>> rows = np.c_[np.random.default_rng(0).normal(size=(64, 3)), np.ones((64, 3))]
        >>> history = net.pretrain(rows, epochs=5)
        >>> int(net.predict([[0, 9, 0, 1, 1, 1]]).argmax())
        1
    """

    latent: Count
    hidden: tuple[Count, ...] = (64,)
    flags: Natural = 0
    hiding: ShareBelowOne = 0.2
    alone: NonNegative = 1.0
    least_deviation: Positive = 0.05

    @property
    def _vae(self) -> VAE:
        return VAE(self.latent, self.hidden, self.hidden[::-1], "silu")

    def parameters(self, shape: ExampleShape) -> dict[str, Param]:
        features, odd = divmod(vector_width(shape), 2)
        if odd or self.flags > features:
            raise ShapeError(
                f"its input needs two values for each feature, {self.flags} flags among them, but "
                f"has {2 * features + odd}."
            )
        last = (self.latent, *self.hidden[::-1])[-1]
        found = self._vae.parameters(shape) | affine_parameters(last, features, prefix="pXZ")
        found = {key: replace(one, pretrain_only=False) for key, one in found.items()}
        found["pZXLogStd2W"] = replace(found["pZXLogStd2W"], init="zero")
        found["log_deviation"] = Param((features,), role="bias")
        return found | {key: Param((features,), role="statistic") for key in ("rarity", "absence")}

    def encode(self, p: Parameters, x: Array, context: LayerContext) -> Array:
        values, known = _halves(x)
        code = self._posterior(p, values, known, context)[0]
        numbers, flags = self._surprises(p, values, code, context)
        alone = self._by_kind(0.5 * values * values, values * p["rarity"])
        scores = self._by_kind(numbers, values * flags) + self.alone * alone
        return known * scores + (1 - known) * p["absence"]

    def generate(self, p: Parameters, code: Array, sample: bool, context: LayerContext) -> Array:
        raise ConfigError("its output is scores, and no code to decode. Use lm.VAE for that.")

    def reconstruction_error(self, p: Parameters, x: Array, context: LayerContext) -> Array:
        return np.sum(self.encode(p, x, context), axis=-1)

    def pretraining_losses(self, p: Parameters, x: Array, context: LayerContext) -> Array:
        values, known = _halves(x)
        shown = np.where(context.random.uniform(known.shape) < self.hiding, 0, known)
        mean, log_variance = self._posterior(p, values, shown, context)
        code = mean + np.exp(0.5 * log_variance) * context.random.normal(mean.shape)
        numbers, flags = self._surprises(p, values, code, context)
        numbers = numbers + np.log(self._deviation(p))
        divergence = 0.5 * np.sum(mean * mean + np.expm1(log_variance) - log_variance, axis=-1)
        return divergence + np.sum(known * self._by_kind(numbers, flags), axis=-1)

    def _posterior(
        self, p: Parameters, values: Array, known: Array, context: LayerContext
    ) -> list[Array]:
        seen = np.concatenate([np.clip(values, -4, 4) * known, 1 - known], axis=-1)
        mean, log_variance = self._vae.posterior(p, seen, context)
        return [mean, np.minimum(log_variance, 4)]

    def _surprises(
        self, p: Parameters, values: Array, code: Array, context: LayerContext
    ) -> tuple[Array, Array]:
        """What each feature costs as a number, and as a flag."""
        decoded = self._vae.decode(p, code, context)
        z, logit = (values - decoded) / self._deviation(p), decoded - p["rarity"]
        return 2.5 * np.log1p(z * z / 4), activate("softplus", logit, context) - values * logit

    def _deviation(self, p: Parameters) -> Array:
        return np.exp(p["log_deviation"]) + self.least_deviation

    def _by_kind(self, numbers: Array, flags: Array) -> Array:
        first = numbers.shape[-1] - self.flags
        if not (first and self.flags):
            return numbers if first else flags
        return np.concatenate([numbers[..., :first], flags[..., first:]], axis=-1)


def _halves(x: Array) -> tuple[Array, Array]:
    half = x.shape[-1] // 2
    return x[..., :half], x[..., half:]
