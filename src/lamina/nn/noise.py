"""Noise on activations, in training only: dropout and its relatives.

Any layer takes one as `input_dropout`. A rate is the share dropped, where DL4J gives the share
kept, and may be a schedule.
"""

from collections.abc import Callable
from numbers import Real
from typing import Annotated, Any

import numpy as np

from lamina.engine import Array, Context, foreign
from lamina.errors import ConfigError
from lamina.nn.activations import SELU_ALPHA, SELU_SCALE
from lamina.nn.schedules import Fixed, Schedule, ScheduleLike
from lamina.parts import Part
from lamina.validation import Coerce, Positive

__all__ = ["Additive", "Alpha", "Gaussian", "Noise", "Plain", "Spatial"]


class Noise(Part, family="noise"):
    """A random change to activations. Subclasses define `perturb`."""

    def forward(self, x: Array, context: Context) -> Array:
        """`x` with noise in training, and as it is otherwise."""
        return foreign.pure(self.perturb, x, context) if context.training else x

    def perturb(self, x: Array, context: Context) -> Array:
        """`x` with noise drawn from `context.random`."""
        raise ConfigError(f"{type(self).__name__} needs a method perturb(self, x, context).")

    @classmethod
    def adapt(cls, value: Any) -> Any:
        """A number or a schedule is the rate of plain dropout."""
        if isinstance(value, Real | Schedule):
            return Plain(_rate(value))
        raise ConfigError(f"Expected the share to drop or an lm.Noise, got {value!r}.")


def _rate(value: Any) -> Schedule:
    constant = value.constant if isinstance(value, Fixed) else value
    if isinstance(constant, Real) and not 0 <= float(constant) < 1:
        raise ConfigError(f"the share to drop must be at least 0 and below 1, not {constant}.")
    rate: Schedule = Schedule.of(value)
    return rate


NoiseLike = Annotated[float | str | Schedule | Noise, Coerce(Noise.of)]
RateLike = Annotated[float | Schedule | Callable[[int], float], Coerce(_rate)]


def current(schedule: ScheduleLike, context: Context) -> Any:
    """A schedule's value in this step: a plain number if it is fixed, so that it can be folded."""
    schedule = Schedule.of(schedule)
    return schedule.constant if isinstance(schedule, Fixed) else context.scheduled(schedule)


class RatedNoise(Noise, abstract=True):
    """Noise whose strength is a dropout rate. At a fixed rate of 0 it costs nothing."""

    rate: RateLike = 0.5

    def forward(self, x: Array, context: Context) -> Array:
        return x if self.rate == Fixed(0) else super().forward(x, context)


class Plain(RatedNoise, named="dropout"):
    """Zeroes each element with probability `rate`, and divides the rest by 1 - rate.

    Srivastava et al. 2014, "Dropout: a simple way to prevent neural networks from overfitting".
    """

    def perturb(self, x: Array, context: Context) -> Array:
        return _drop(x, context.random.uniform(x.shape), 1 - current(self.rate, context))


class Spatial(RatedNoise, named="spatial_dropout"):
    """Dropout of whole channels: one draw per example and channel, for every position or step.

    Tompson et al. 2015, arXiv:1411.4280.
    """

    def perturb(self, x: Array, context: Context) -> Array:
        draws = context.random.uniform((x.shape[0], *(1,) * (x.ndim - 2), x.shape[-1]))
        return _drop(x, draws, 1 - current(self.rate, context))


class Gaussian(RatedNoise, named="gaussian_dropout"):
    """Multiplies by normal noise with mean 1 and dropout's variance, rate / (1 - rate).

    Srivastava et al. 2014, section 10.
    """

    def perturb(self, x: Array, context: Context) -> Array:
        rate = current(self.rate, context)
        return x * (1 + (rate / (1 - rate)) ** 0.5 * context.random.normal(x.shape))


class Alpha(RatedNoise, named="alpha_dropout"):
    """Dropout that keeps a mean of 0 and a variance of 1, for networks that use SELU.

    A dropped element becomes SELU's floor, f = -scale * alpha. The result is then shifted by
    -rate * f and divided by sqrt((1 - rate) * (1 + rate * f^2)). Klambauer et al. 2017,
    arXiv:1706.02515.
    """

    alpha: Positive = SELU_ALPHA
    scale: Positive = SELU_SCALE

    def perturb(self, x: Array, context: Context) -> Array:
        rate, floor = current(self.rate, context), -self.scale * self.alpha
        dropped = np.where(context.random.uniform(x.shape) < 1 - rate, x, floor)
        return (dropped - rate * floor) * ((1 - rate) * (1 + rate * floor**2)) ** -0.5


class Additive(Noise, named="gaussian_noise"):
    """Adds normal noise with mean 0 and standard deviation `std`."""

    std: ScheduleLike = 0.1

    def perturb(self, x: Array, context: Context) -> Array:
        return x + current(self.std, context) * context.random.normal(x.shape)


def _drop(x: Array, draws: Array, kept: Array) -> Array:
    return np.where(draws < kept, x * (1 / kept), 0)
