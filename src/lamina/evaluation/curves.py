"""Curves that judge scores over every threshold, for one yes-or-no question."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from lamina.evaluation.base import ratio


@dataclass(frozen=True, eq=False)
class Curve:
    """The exact ROC and precision-recall curves: one point per distinct score, highest first."""

    thresholds: np.ndarray
    true_positives: np.ndarray
    false_positives: np.ndarray

    @classmethod
    def of(cls, truth: np.ndarray, scores: np.ndarray) -> Self:
        """The curve of `scores` against booleans."""
        order = np.argsort(scores)[::-1]
        scores = scores[order]
        last_of_tie = np.flatnonzero(np.diff(scores, append=-np.inf))
        hits = np.cumsum(truth[order])[last_of_tie]
        return cls(scores[last_of_tie], hits, last_of_tie + 1 - hits)

    @property
    def recall(self) -> np.ndarray:
        """The true-positive rate at each threshold."""
        return ratio(self.true_positives, self.true_positives.max(initial=0))

    @property
    def false_positive_rate(self) -> np.ndarray:
        """The share of negatives that reach each threshold."""
        return ratio(self.false_positives, self.false_positives.max(initial=0))

    @property
    def precision(self) -> np.ndarray:
        """The share of positives among the scores that reach each threshold."""
        return ratio(self.true_positives, self.true_positives + self.false_positives)

    @property
    def roc_auc(self) -> float:
        """The area under the ROC curve; NaN without both positives and negatives."""
        if not (self.true_positives.any() and self.false_positives.any()):
            return math.nan
        return float(np.trapezoid(np.r_[0, self.recall], np.r_[0, self.false_positive_rate]))

    @property
    def pr_auc(self) -> float:
        """Average precision: the step-wise area, as straight lines between points flatter it."""
        if not self.true_positives.any():
            return math.nan
        return float(np.diff(self.recall, prepend=0) @ self.precision)


@dataclass(frozen=True, eq=False)
class Calibration:
    """Stated probability against observed frequency, in those equal bins that are not empty."""

    probability: np.ndarray
    frequency: np.ndarray
    count: np.ndarray

    @classmethod
    def of(cls, truth: np.ndarray, probability: np.ndarray, bins: int) -> Self:
        """The calibration of `probability` against booleans."""
        index = np.searchsorted(np.linspace(0, 1, bins + 1)[1:-1], probability)
        count = np.bincount(index)
        used = count > 0
        stated, observed = np.bincount(index, probability), np.bincount(index, truth)
        return cls(stated[used] / count[used], observed[used] / count[used], count[used])

    @property
    def error(self) -> float:
        """The expected calibration error: the mean gap, with bins weighted by their counts."""
        return float(np.average(np.abs(self.probability - self.frequency), weights=self.count))


def mean_defined(areas: Iterable[float]) -> float:
    """The mean of the areas that are not NaN."""
    defined = [area for area in areas if not math.isnan(area)]
    return sum(defined) / len(defined) if defined else math.nan
