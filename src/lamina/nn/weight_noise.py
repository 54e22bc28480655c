"""Noise on parameters. One draw serves the whole batch, and the stored values never change."""

from dataclasses import KW_ONLY
from numbers import Real
from typing import Annotated, Any

import numpy as np

from lamina.engine import Array, Context, foreign
from lamina.errors import ConfigError
from lamina.nn.initializers import ElementwiseInitializer, Initializer, RandomNormal
from lamina.nn.noise import RateLike, current
from lamina.parts import Part
from lamina.validation import Coerce


class WeightNoise(Part, family="weight noise"):
    """A random change to a layer's weights in training. Subclasses define `perturb`.

    `biases` extends it to the biases. DL4J then leaves it on for them at inference too, which
    `biases_at_inference` selects.
    """

    _: KW_ONLY
    biases: bool = False
    biases_at_inference: bool = False

    def forward(self, w: Array, context: Context, bias: bool = False) -> Array:
        """The parameter as this pass uses it. `bias` says whether it is one."""
        active = context.training or (bias and self.biases_at_inference)
        return foreign.pure(self.perturb, w, context) if active else w

    def perturb(self, w: Array, context: Context) -> Array:
        """`w` with noise drawn from `context.random`."""
        raise ConfigError(f"{type(self).__name__} needs a method perturb(self, w, context).")

    @classmethod
    def adapt(cls, value: Any) -> Any:
        """A number is the standard deviation of added normal noise."""
        if isinstance(value, Real):
            return AdditiveWeightNoise(RandomNormal(std=float(value)))
        return super().adapt(value)


WeightNoiseLike = Annotated[str | float | WeightNoise, Coerce(WeightNoise.of)]


class DropConnect(WeightNoise):
    """Zeroes each weight with probability `rate`, and divides the rest by 1 - rate.

    Wan et al. 2013, "Regularization of neural networks using DropConnect". DL4J does not divide,
    so that its activations are larger at inference than in training; `rescale=False` selects that.
    """

    rate: RateLike = 0.5
    rescale: bool = True

    def perturb(self, w: Array, context: Context) -> Array:
        kept = 1 - current(self.rate, context)
        scaled = w * (1 / kept) if self.rescale else w
        return np.where(context.random.uniform(w.shape) < kept, scaled, 0)


def _elementwise(value: Any) -> ElementwiseInitializer:
    distribution = None if isinstance(value, Real) else Initializer.of(value)
    if not isinstance(distribution, ElementwiseInitializer):
        raise ConfigError(
            f"{value!r} cannot serve as noise. Give a distribution that does not depend on the "
            "layer's size, such as lm.initializers.RandomNormal(0, 0.1)."
        )
    return distribution


class AdditiveWeightNoise(WeightNoise, named="additive"):
    """w + noise, with the noise drawn from `distribution`."""

    distribution: Annotated[ElementwiseInitializer, Coerce(_elementwise)]

    def perturb(self, w: Array, context: Context) -> Array:
        return w + self.distribution.draw(w.shape, context.random)


class MultiplicativeWeightNoise(WeightNoise, named="multiplicative"):
    """w * noise, with the noise drawn from `distribution`, which should have a mean of 1."""

    distribution: Annotated[ElementwiseInitializer, Coerce(_elementwise)]

    def perturb(self, w: Array, context: Context) -> Array:
        return w * self.distribution.draw(w.shape, context.random)
