"""A loss that makes embeddings of pairs alike, with the rest of the batch as negatives."""

import numpy as np

from lamina.engine import Array, ops
from lamina.errors import ShapeError
from lamina.nn.losses.joint import MaskAwareLoss, log_sum_exp
from lamina.validation import Positive


class Contrastive(MaskAwareLoss):
    """-ln(sum over the positives of e^s / that over the positives and negatives), s = scale * cos.

    NT-Xent (Chen et al. 2020, arXiv:2002.05709). Each row is an embedding, and its label is
    `[its own id, its partner's id]`, as `lm.data.pairs` gives. Its positives are the rows that it
    is paired with. Its negatives are all others, except its duplicates and those with the same
    partner. A row without a positive has no loss. For classes, give the class as both ids.

    Attributes:
        scale: The inverse of the temperature.
    """

    scale: Positive = 20.0

    def label_width(self, outputs: int) -> int:
        return 2

    def masked(self, y: Array, output: Array, present: Array) -> Array:
        if output.ndim != 2:
            raise ShapeError("it needs one vector for each example. Put a global pool before it.")
        unit = output / np.sqrt(np.maximum(np.sum(output * output, axis=-1, keepdims=True), 1e-12))
        scores, rows = self.scale * (unit @ unit.T), ops.arange(y.shape[0])
        present = present[:, :1]
        own, partner = (np.where(present, ids, 0) for ids in (y[:, :1], y[:, 1:]))
        others = present & present.T & (rows[:, None] != rows)
        positive = ((partner == own.T) | (own == partner.T)) & others
        counted = positive | ((own != own.T) & (partner != partner.T) & others)
        losses = log_sum_exp(scores, counted) - log_sum_exp(scores, positive)
        return np.where(positive.any(axis=-1), losses, 0)
