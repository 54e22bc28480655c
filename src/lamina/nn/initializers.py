"""Initialisers: the first values of parameters.

fan_in is the number of inputs that feed one unit, and fan_out the number of units that one input
feeds. Each layer states them for its parameters.
"""

import math
from numbers import Real
from typing import Annotated, Any, Literal, Protocol, TypeAlias

import numpy as np

from lamina.engine import Array
from lamina.errors import ConfigError
from lamina.parts import Part
from lamina.validation import Coerce, Count, NonNegative, Positive, Share

__all__ = [
    "Binomial",
    "Constant",
    "FanInUniform",
    "He",
    "HeUniform",
    "Identity",
    "Initializer",
    "LecunNormal",
    "LecunUniform",
    "LogNormal",
    "Ones",
    "Orthogonal",
    "RandomNormal",
    "RandomUniform",
    "SigmoidUniform",
    "TruncatedNormal",
    "VarianceScaling",
    "Xavier",
    "XavierLegacy",
    "XavierUniform",
    "Zeros",
]

Shape = tuple[int, ...]
Rng: TypeAlias = "np.random.Generator"  # Quoted, since NumPy imports that module on first use.


class Initializer(Part, family="initializer"):
    """A way to fill a parameter. Subclasses define `sample`."""

    def sample(self, shape: Shape, fan_in: float, fan_out: float, rng: Rng) -> Array:
        """A new NumPy array of this shape."""
        raise ConfigError(
            f"{type(self).__name__} needs a method sample(self, shape, fan_in, fan_out, rng)."
        )

    @classmethod
    def adapt(cls, value: Any) -> Any:
        """A number means that constant."""
        return Constant(float(value)) if isinstance(value, Real) else super().adapt(value)


InitializerLike = Annotated[str | float | Initializer, Coerce(Initializer.of)]


class Draws(Protocol):
    """A source of random numbers, such as `context.random`."""

    def uniform(self, shape: Shape, /) -> Array:
        """Numbers between 0 and 1."""

    def normal(self, shape: Shape, /) -> Array:
        """Standard normal numbers."""


class _GeneratorDraws:
    def __init__(self, rng: Rng) -> None:
        self.uniform, self.normal = rng.random, rng.standard_normal


class ElementwiseInitializer(Initializer, abstract=True):
    """A distribution that ignores the layer's size. It can also serve as weight noise."""

    def sample(self, shape: Shape, fan_in: float, fan_out: float, rng: Rng) -> Array:
        return np.asarray(self.draw(shape, _GeneratorDraws(rng)), dtype=float)

    def draw(self, shape: Shape, random: Draws) -> Array:
        """Independent values, by arithmetic that can be traced."""
        raise NotImplementedError


class Constant(ElementwiseInitializer):
    """`value` everywhere."""

    value: float

    def draw(self, shape: Shape, random: Draws) -> Array:
        return np.full(shape, self.value)


class Zeros(ElementwiseInitializer, aliases=("zero",)):
    """0 everywhere."""

    def draw(self, shape: Shape, random: Draws) -> Array:
        return np.zeros(shape)


class Ones(ElementwiseInitializer, aliases=("one",)):
    """1 everywhere."""

    def draw(self, shape: Shape, random: Draws) -> Array:
        return np.ones(shape)


class RandomNormal(ElementwiseInitializer):
    """Normal, with this mean and standard deviation."""

    mean: float = 0.0
    std: NonNegative = 1.0

    def draw(self, shape: Shape, random: Draws) -> Array:
        return self.mean + self.std * random.normal(shape)


class TruncatedNormal(ElementwiseInitializer):
    """Normal, with values more than 2 * std from the mean drawn again.

    `std` is that before truncation; the result's is 0.88 times as large.
    """

    mean: float = 0.0
    std: NonNegative = 1.0

    def draw(self, shape: Shape, random: Draws) -> Array:
        z = random.normal(shape)
        # A traced loop has a fixed length. Five draws in a row miss twice in ten million times.
        for _ in range(4):
            z = np.where(np.abs(z) > 2, random.normal(shape), z)
        return self.mean + self.std * np.clip(z, -2, 2)


class LogNormal(ElementwiseInitializer):
    """exp(z), where z is normal with this mean and standard deviation."""

    mean: float = 0.0
    std: NonNegative = 1.0

    def draw(self, shape: Shape, random: Draws) -> Array:
        return np.exp(self.mean + self.std * random.normal(shape))


class RandomUniform(ElementwiseInitializer):
    """Uniform between `lower` and `upper`."""

    lower: float = -1.0
    upper: float = 1.0

    def check(self) -> None:
        if self.lower > self.upper:
            raise ConfigError(
                f"RandomUniform: lower ({self.lower}) cannot exceed upper ({self.upper})."
            )

    def draw(self, shape: Shape, random: Draws) -> Array:
        return self.lower + (self.upper - self.lower) * random.uniform(shape)


class Binomial(ElementwiseInitializer):
    """The number of successes in `trials` attempts, each with this probability."""

    trials: Count = 1
    probability: Share = 0.5

    def draw(self, shape: Shape, random: Draws) -> Array:
        hits = (random.uniform(shape) < self.probability for _ in range(self.trials))
        return sum((np.where(hit, 1.0, 0.0) for hit in hits), np.zeros(()))


class Scaled(Initializer, abstract=True):
    """A distribution around 0 whose width follows from the layer's size."""

    def sample(self, shape: Shape, fan_in: float, fan_out: float, rng: Rng) -> Array:
        return self.scaled(fan_in, fan_out).sample(shape, fan_in, fan_out, rng)

    def scaled(self, fan_in: float, fan_out: float) -> ElementwiseInitializer:
        """The distribution for a layer of this size."""
        raise NotImplementedError


class Xavier(Scaled, aliases=("xavier_normal", "glorot", "glorot_normal")):
    """Normal with variance 2 / (fan_in + fan_out). Keras and JAX truncate it; this does not.

    Glorot and Bengio 2010, "Understanding the difficulty of training deep feedforward neural
    networks".
    """

    def scaled(self, fan_in: float, fan_out: float) -> ElementwiseInitializer:
        return _normal(2 / (fan_in + fan_out))


class XavierUniform(Scaled, aliases=("glorot_uniform",)):
    """Uniform within sqrt(6 / (fan_in + fan_out)) of 0 (Glorot and Bengio 2010)."""

    def scaled(self, fan_in: float, fan_out: float) -> ElementwiseInitializer:
        return _uniform(2 / (fan_in + fan_out))


class SigmoidUniform(Scaled):
    """`XavierUniform` made four times as wide, to suit the sigmoid's slope of 1/4."""

    def scaled(self, fan_in: float, fan_out: float) -> ElementwiseInitializer:
        return _uniform(32 / (fan_in + fan_out))


class He(Scaled, aliases=("he_normal", "kaiming_normal", "relu")):
    """Normal with variance 2 / fan_in, for ReLU (He et al. 2015, arXiv:1502.01852)."""

    def scaled(self, fan_in: float, fan_out: float) -> ElementwiseInitializer:
        return _normal(2 / fan_in)


class HeUniform(Scaled, aliases=("kaiming_uniform", "relu_uniform")):
    """Uniform within sqrt(6 / fan_in) of 0 (He et al. 2015)."""

    def scaled(self, fan_in: float, fan_out: float) -> ElementwiseInitializer:
        return _uniform(2 / fan_in)


class LecunNormal(Scaled, aliases=("normal", "xavier_fan_in")):
    """Normal with variance 1 / fan_in, for SELU (LeCun et al. 1998, "Efficient backprop")."""

    def scaled(self, fan_in: float, fan_out: float) -> ElementwiseInitializer:
        return _normal(1 / fan_in)


class LecunUniform(Scaled):
    """Uniform within sqrt(3 / fan_in) of 0 (LeCun et al. 1998). DL4J has 3 / sqrt(fan_in)."""

    def scaled(self, fan_in: float, fan_out: float) -> ElementwiseInitializer:
        return _uniform(1 / fan_in)


class FanInUniform(Scaled, aliases=("uniform",)):
    """Uniform within 1 / sqrt(fan_in) of 0: DL4J's UNIFORM, and PyTorch's default."""

    def scaled(self, fan_in: float, fan_out: float) -> ElementwiseInitializer:
        return _uniform(1 / (3 * fan_in))


class VarianceScaling(Scaled):
    """Variance scale / fan, where `mode` chooses fan_in, fan_out or their mean.

    The truncated normal has that variance before truncation, as in DL4J; Keras and JAX widen it to
    make up for the loss. The uniform reaches sqrt(3 * scale / fan), where DL4J's reaches
    3 * scale / sqrt(fan).
    """

    scale: Positive = 1.0
    mode: Literal["fan_in", "fan_out", "fan_avg"] = "fan_in"
    distribution: Literal["truncated_normal", "uniform"] = "truncated_normal"

    def scaled(self, fan_in: float, fan_out: float) -> ElementwiseInitializer:
        fan = {"fan_in": fan_in, "fan_out": fan_out, "fan_avg": (fan_in + fan_out) / 2}[self.mode]
        if self.distribution == "uniform":
            return _uniform(self.scale / fan)
        return TruncatedNormal(std=math.sqrt(self.scale / fan))


class XavierLegacy(Initializer):
    """Normal with variance 1 / (the sum of the first two sizes): Xavier in early DL4J."""

    def sample(self, shape: Shape, fan_in: float, fan_out: float, rng: Rng) -> Array:
        return rng.normal(0, 1 / math.sqrt(sum(shape[:2])), shape)


class Orthogonal(Initializer):
    """`gain` times a random matrix with orthonormal rows or columns, whichever are fewer.

    Saxe et al. 2014, arXiv:1312.6120. The axes after the first count as one.
    """

    gain: float = 1.0

    def sample(self, shape: Shape, fan_in: float, fan_out: float, rng: Rng) -> Array:
        rows, columns = math.prod(shape[:1]), math.prod(shape[1:])
        q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
        q = q * np.sign(np.diag(r))  # QR's choice of signs would bias the draw.
        return self.gain * (q if rows >= columns else q.T).reshape(shape)


class Identity(Initializer):
    """`scale` times the weights that copy a layer's input: a unit matrix, at a kernel's centre."""

    scale: float = 1.0

    def sample(self, shape: Shape, fan_in: float, fan_out: float, rng: Rng) -> Array:
        if len(shape) < 2 or shape[0] != shape[1] or any(size % 2 == 0 for size in shape[2:]):
            raise ConfigError(
                f"The identity initializer cannot fill the shape {shape}. It needs as many outputs "
                "as inputs and, in a convolution, a kernel of odd size."
            )
        centre = np.zeros(shape[2:])
        centre[tuple(size // 2 for size in shape[2:])] = self.scale
        return np.multiply.outer(np.eye(shape[0]), centre)


def _normal(variance: float) -> ElementwiseInitializer:
    return RandomNormal(std=math.sqrt(variance))


def _uniform(variance: float) -> ElementwiseInitializer:
    limit = math.sqrt(3 * variance)
    return RandomUniform(-limit, limit)
