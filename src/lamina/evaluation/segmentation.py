"""Metrics for outputs that choose a class for every pixel."""

import numpy as np

from lamina.evaluation.base import ratio
from lamina.evaluation.classification import Classification


class Segmentation(Classification):
    """A `Classification` of pixels, with their intersection over union.

    Example:
        >>> outputs = np.eye(2)[[[[0, 1], [1, 1]]]]
        >>> result = lm.evaluation.Segmentation().add([[[0, 0], [1, 1]]], outputs)
        >>> result.per_class["iou"].round(2).tolist()
        [0.5, 0.67]
    """

    @property
    def per_class(self) -> dict[str, np.ndarray]:
        """`iou`, `precision`, `recall`, `f1` (the Dice coefficient) and `support`, by class."""
        hits, predicted, actual = self._tallies()
        return {"iou": ratio(hits, predicted + actual - hits), **super().per_class}

    @property
    def iou(self) -> float:
        """The pixels labelled and predicted as a class, over those that are either; averaged."""
        return self._average("iou")

    @property
    def baseline_iou(self) -> float:
        """The `iou` of giving every pixel the commonest class."""
        actual = self._tallies()[2]
        if self._width == 1:
            return self.baseline_accuracy * float(actual.argmax() == self._positive_index())
        return self.baseline_accuracy / np.count_nonzero(actual)

    def scores(self) -> dict[str, float]:
        return {"iou": self.iou, **super().scores()}

    def _summary(self) -> dict[str, float]:
        return {"iou": self.iou, "baseline_iou": self.baseline_iou} | super()._summary()
