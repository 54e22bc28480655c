"""Losses on how well predicted regions overlap the labelled ones."""

import numpy as np

from lamina.engine import Array, ops
from lamina.nn.activations import Activation, Softmax
from lamina.nn.losses.joint import MaskAwareLoss
from lamina.nn.losses.separable import floored_log
from lamina.validation import NonNegative, Positive


class Dice(MaskAwareLoss):
    """1 - (2 sum(y a) + s) / (sum(y) + sum(a) + s), averaged over the classes.

    Milletari et al. 2016, "V-Net". The sums are over one example's pixels or steps, each of which
    gets the example's loss. So a small region counts as much as a large one.

    Attributes:
        smoothing: The s, which makes the loss of a class that is rightly absent 0.
        cross_entropy: The weight of a cross-entropy to add, whose gradient is steadier early on.
    """

    default_activation = "softmax"

    smoothing: Positive = 1.0
    cross_entropy: NonNegative = 0.0

    def masked(self, y: Array, output: Array, present: Array) -> Array:
        y, output = np.where(present, y, 0), np.where(present, output, 0)
        return self._rows(y, output, floored_log(output))

    def fused(
        self, y: Array, z: Array, activation: Activation, present: Array | None
    ) -> Array | None:
        if type(activation) is not Softmax:
            return None
        log_output = ops.log_softmax(z)
        output = np.exp(log_output)
        if present is not None:
            y, output = np.where(present, y, 0), np.where(present, output, 0)
        return self._rows(y, output, log_output)

    def _rows(self, y: Array, output: Array, log_output: Array) -> Array:
        shared, either = 2 * y * output, y + output
        if places := tuple(range(1, y.ndim - 1)):
            shared, either = (np.sum(one, places, keepdims=True) for one in (shared, either))
        dice = np.mean((shared + self.smoothing) / (either + self.smoothing), axis=-1)
        return 1 - dice - self.cross_entropy * np.sum(y * log_output, axis=-1)
