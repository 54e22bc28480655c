"""Dropout and its relatives as layers, which act in training only."""

from lamina.engine import Array, Context
from lamina.layers.base import Layer, Parameters
from lamina.nn.activations import SELU_ALPHA, SELU_SCALE
from lamina.nn.noise import Additive, Alpha, Gaussian, Noise, Plain, RateLike, Spatial
from lamina.nn.schedules import ScheduleLike
from lamina.validation import Positive


class NoiseLayer(Layer, abstract=True):
    """A layer that only applies one kind of noise."""

    def noise(self) -> Noise:
        """The same effect, in the form that `input_dropout` takes."""
        raise NotImplementedError

    def forward(self, p: Parameters, x: Array, context: Context) -> Array:
        return self.noise().forward(x, context)


class Dropout(NoiseLayer):
    """Zeroes the share `rate` of the elements, and scales the rest up to keep the mean.

    Example:
        >>> net = lm.Sequential([lm.Dropout(0.5)], input=2)
        >>> net.predict(np.array([[1, 2]])).tolist()
        [[1.0, 2.0]]
    """

    rate: RateLike = 0.5

    def noise(self) -> Noise:
        return Plain(self.rate)


class SpatialDropout(NoiseLayer):
    """Dropout of whole channels of an image, volume or series."""

    rate: RateLike = 0.5

    def noise(self) -> Noise:
        return Spatial(self.rate)


class GaussianDropout(NoiseLayer):
    """Multiplies by normal noise with mean 1 and the variance of dropout at this rate."""

    rate: RateLike = 0.5

    def noise(self) -> Noise:
        return Gaussian(self.rate)


class AlphaDropout(NoiseLayer):
    """Dropout that keeps a mean of 0 and a variance of 1, after a SELU with these constants."""

    rate: RateLike = 0.5
    alpha: Positive = SELU_ALPHA
    scale: Positive = SELU_SCALE

    def noise(self) -> Noise:
        return Alpha(self.rate, self.alpha, self.scale)


class GaussianNoise(NoiseLayer):
    """Adds normal noise with mean 0 and standard deviation `std`."""

    std: ScheduleLike = 0.1

    def noise(self) -> Noise:
        return Additive(self.std)
