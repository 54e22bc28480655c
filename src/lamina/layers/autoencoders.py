"""Layers that can be pretrained without labels."""

import itertools
import math
from dataclasses import replace

import numpy as np

from lamina.engine import Array, foreign, ops
from lamina.errors import ConfigError
from lamina.layers.base import Inputs, Layer, LayerContext, Parameters
from lamina.layers.dense import affine, vector_width
from lamina.layers.parameters import Param, affine_parameters
from lamina.layers.signal import ExampleShape, Signal, as_rows, select
from lamina.nn.activations import ActivationLike, activate
from lamina.nn.distributions import Distribution, DistributionLike
from lamina.nn.losses import LossLike, row_losses
from lamina.validation import Count, ShareBelowOne


class Reconstructing(Layer, abstract=True):
    """A layer that outputs a code, and learns it by reconstructing its input."""

    needs_given_steps = True

    def encode(self, p: Parameters, x: Array, context: LayerContext) -> Array:
        raise NotImplementedError

    def generate(self, p: Parameters, code: Array, sample: bool, context: LayerContext) -> Array:
        raise NotImplementedError

    def reconstruction_error(self, p: Parameters, x: Array, context: LayerContext) -> Array:
        raise NotImplementedError

    def pretraining_losses(self, p: Parameters, x: Array, context: LayerContext) -> Array:
        raise NotImplementedError

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        x, mask = inputs[0].flattened(), inputs[0].mask
        code = inputs[0].carrying(self.encode(p, x, context))
        return replace(code, autoencoder=lambda ask: select(mask, ask(self, p, x, context)))


class AutoEncoder(Reconstructing, aliases=("autoencoder",)):
    """A dense layer that pretrains as a denoising autoencoder with tied weights.

    Vincent et al. 2008. The decoder is `activation(h @ W.T + vb)`.

    Attributes:
        corruption: The share of the inputs that pretraining sets to zero.
        loss: Compares the reconstruction with the clean input.

    Example:
        >>> net = lm.Sequential([lm.AutoEncoder(3)], input=8)
        >>> history = net.pretrain(np.eye(8), epochs=2)
        >>> net[0].reconstruction_error(np.eye(8)).shape
        (8,)
    """

    units: Count
    activation: ActivationLike = "sigmoid"
    corruption: ShareBelowOne = 0.3
    loss: LossLike = "mse"

    def parameters(self, shape: ExampleShape) -> dict[str, Param]:
        width = vector_width(shape)
        visible = Param((width,), role="bias", pretrain_only=True)
        return affine_parameters(width, self.units) | {"vb": visible}

    def encode(self, p: Parameters, x: Array, context: LayerContext) -> Array:
        return activate(self.activation, affine(p, x), context)

    def generate(self, p: Parameters, code: Array, sample: bool, context: LayerContext) -> Array:
        if sample:
            raise ConfigError("it has no distribution to sample from. Use lm.VAE for that.")
        return activate(self.activation, code @ p["W"].T + p["vb"], context)

    def reconstruction_error(self, p: Parameters, x: Array, context: LayerContext) -> Array:
        return self._losses(p, x, x, context)

    def pretraining_losses(self, p: Parameters, x: Array, context: LayerContext) -> Array:
        if not (context.training and self.corruption):
            return self._losses(p, x, x, context)
        corrupted = np.where(context.random.uniform(x.shape) < self.corruption, 0, x)
        return self._losses(p, corrupted, x, context)

    def _losses(self, p: Parameters, seen: Array, clean: Array, context: LayerContext) -> Array:
        z = self.encode(p, seen, context) @ p["W"].T + p["vb"]
        return row_losses(self.loss, clean, z, self.activation, context)


class VAE(Reconstructing):
    """A variational autoencoder (Kingma and Welling 2013, arXiv:1312.6114).

    Its output is the mean of the latent code. Pretraining minimises the negative evidence lower
    bound, with a standard normal prior.

    Attributes:
        latent: The width of the code.
        encoder: The widths of the encoder's hidden layers. So too `decoder`.
        latent_activation: Applies to the code's mean and to its log variance.
        distribution: What the decoder says about the data.
        samples: The number of codes drawn for each example in pretraining.

    Example:
        >>> net = lm.Sequential([lm.VAE(2, encoder=(16,), decoder=(16,))], input=8)
        >>> history = net.pretrain(np.eye(8), epochs=2)
        >>> net[0].encode(np.eye(8)).shape, net[0].generate(np.zeros((1, 2))).shape
        ((8, 2), (1, 8))
    """

    latent: Count
    encoder: tuple[Count, ...] = (256, 256)
    decoder: tuple[Count, ...] = (256, 256)
    activation: ActivationLike = "relu"
    latent_activation: ActivationLike = "identity"
    distribution: DistributionLike = "bernoulli"
    samples: Count = 1

    def parameters(self, shape: ExampleShape) -> dict[str, Param]:
        down, up = (vector_width(shape), *self.encoder), (self.latent, *self.decoder)
        described = Distribution.of(self.distribution).width(down[0])
        stages = [
            *((f"e{i}", *widths, False) for i, widths in enumerate(itertools.pairwise(down))),
            ("pZXMean", down[-1], self.latent, False),
            ("pZXLogStd2", down[-1], self.latent, True),
            *((f"d{i}", *widths, True) for i, widths in enumerate(itertools.pairwise(up))),
            ("pXZ", up[-1], described, True),
        ]
        return {
            key: param
            for prefix, inputs, outputs, pretrain_only in stages
            for key, param in affine_parameters(
                inputs, outputs, True, prefix, pretrain_only
            ).items()
        }

    def posterior(self, p: Parameters, x: Array, context: LayerContext) -> list[Array]:
        """The mean and the log variance of the code."""
        for i in range(len(self.encoder)):
            x = activate(self.activation, affine(p, x, f"e{i}"), context)
        heads = ("pZXMean", "pZXLogStd2")
        return [activate(self.latent_activation, affine(p, x, head), context) for head in heads]

    def decode(self, p: Parameters, code: Array, context: LayerContext) -> Array:
        """The distribution's parameters, before its activation."""
        for i in range(len(self.decoder)):
            code = activate(self.activation, affine(p, code, f"d{i}"), context)
        return affine(p, code, "pXZ")

    def encode(self, p: Parameters, x: Array, context: LayerContext) -> Array:
        return self.posterior(p, x, context)[0]

    def generate(self, p: Parameters, code: Array, sample: bool, context: LayerContext) -> Array:
        distribution, z = Distribution.of(self.distribution), self.decode(p, code, context)
        return foreign.pure(distribution.sample if sample else distribution.mean, z, context)

    def reconstruction_error(self, p: Parameters, x: Array, context: LayerContext) -> Array:
        """At the mean code: the distribution's loss if it is one, else the mean squared error."""
        distribution = Distribution.of(self.distribution)
        z = self.decode(p, self.encode(p, x, context), context)
        if not distribution.is_probabilistic:
            return -distribution.log_probability(x, z, context)
        return np.mean((x - distribution.mean(z, context)) ** 2, axis=-1)

    def pretraining_losses(self, p: Parameters, x: Array, context: LayerContext) -> Array:
        mean, log_variance = self.posterior(p, x, context)
        noise = context.random.normal((*mean.shape[:-1], self.samples, self.latent))
        _, likelihoods = self._drawn(p, x, mean, log_variance, noise, context)
        divergence = 0.5 * np.sum(mean * mean + np.expm1(log_variance) - log_variance, axis=-1)
        return divergence - likelihoods.mean(axis=-1)

    def log_probability(
        self, p: Parameters, x: Array, noise: Array, weighted: bool, context: LayerContext
    ) -> Array:
        """From `noise` (samples, latent): log p(x) by importance sampling, if `weighted`.

        Otherwise it is DL4J's figure, the mean of log p(x | z).
        """
        if not Distribution.of(self.distribution).is_probabilistic:
            raise ConfigError("a loss gives no probability. Use reconstruction_error.")
        mean, log_variance = self.posterior(p, x, context)
        code, likelihoods = self._drawn(p, x, mean, log_variance, noise, context)
        if not weighted:
            return likelihoods.mean(axis=-1)
        # log p(z) - log q(z | x), whose constants cancel.
        ratio = 0.5 * np.sum(noise * noise + log_variance[..., None, :] - code * code, axis=-1)
        weights = likelihoods + ratio
        top = ops.stop_gradient(weights.max(axis=-1))
        return top + np.log(np.exp(weights - top[..., None]).sum(axis=-1)) - math.log(len(noise))

    def _drawn(
        self,
        p: Parameters,
        x: Array,
        mean: Array,
        log_variance: Array,
        noise: Array,
        context: LayerContext,
    ) -> tuple[Array, Array]:
        """Codes (..., samples, latent), and log p(x | code) for each."""
        code = mean[..., None, :] + np.exp(0.5 * log_variance)[..., None, :] * noise
        target = np.broadcast_to(x[..., None, :], (*code.shape[:-1], x.shape[-1]))
        z = self.decode(p, as_rows(code), context)
        likelihoods = Distribution.of(self.distribution).log_probability(
            as_rows(target), z, context
        )
        return code, likelihoods.reshape(code.shape[:-1])
