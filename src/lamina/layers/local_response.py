"""Local response normalisation."""

import numpy as np

from lamina.engine import Array
from lamina.layers.base import Layer, LayerContext, Parameters
from lamina.validation import Count, NonNegative, Positive


class LocalResponseNorm(Layer):
    """`x * (k + alpha * sum(x ** 2)) ** -beta`, summed over the `size // 2` channels on each side.

    Krizhevsky, Sutskever and Hinton 2012, whose constants are the defaults. PyTorch and ONNX divide
    `alpha` by `size`; the paper, TensorFlow and DL4J do not.
    """

    size: Count = 5
    alpha: NonNegative = 1e-4
    beta: NonNegative = 0.75
    k: Positive = 2.0

    def forward(self, p: Parameters, x: Array, context: LayerContext) -> Array:
        channels = x.shape[-1]
        reach = min(self.size // 2, channels - 1)
        squares = np.pad(x * x, [*[(0, 0)] * (x.ndim - 1), (reach, reach)])
        total = sum(squares[..., start : start + channels] for start in range(2 * reach + 1))
        return x * (self.k + self.alpha * total) ** -self.beta
