"""Metrics for several sigmoid outputs, any number of which may hold at once."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from lamina.evaluation.base import aligned_rows
from lamina.evaluation.curves import Curve
from lamina.evaluation.decisions import Decisions


class MultiLabel(Decisions):
    """Each output is a yes or no of its own, yes above `threshold`. Averages are macro averages.

    A mask may cover whole rows or single labels.

    Args:
        classes: The name of each output.
        threshold: The output above which the answer is yes.

    Example:
        >>> result = lm.evaluation.MultiLabel().add([[1, 0], [1, 1]], [[0.9, 0.2], [0.8, 0.3]])
        >>> result.accuracy, result.exact_match
        (0.75, 0.5)
    """

    def __init__(self, classes: Sequence[str] | None = None, threshold: float = 0.5) -> None:
        super().__init__(classes, threshold)
        self._seen: list[tuple[np.ndarray, ...]] = []

    def add(self, labels: Any, outputs: Any, mask: Any = None) -> Self:
        labels, scores, present = aligned_rows(labels, outputs, mask)
        self._set_width(scores.shape[1])
        kept = present.any(axis=1)
        self._seen.append((labels[kept] > 0.5, scores[kept], present[kept]))
        self.count += int(kept.sum())
        return self

    @property
    def accuracy(self) -> float:
        """The share of single labels that are right."""
        truth, chosen, present = self._decided()
        return float(np.mean(truth == chosen, where=present))

    @property
    def baseline_accuracy(self) -> float:
        truth, _, present = self._all()
        yes, every = truth.sum(axis=0), present.sum(axis=0)
        return float(np.maximum(yes, every - yes).sum() / every.sum())

    @property
    def exact_match(self) -> float:
        """The share of examples whose labels are all right."""
        truth, chosen, _ = self._decided()
        return float((truth == chosen).all(axis=1).mean())

    @property
    def confusion_matrix(self) -> np.ndarray:
        """For each class, 2 by 2 counts: actual no and yes by row, predicted by column."""
        hits, predicted, actual = self._tallies()
        rejected = self._all()[2].sum(axis=0) - predicted - actual + hits
        return np.stack([rejected, predicted - hits, actual - hits, hits], -1).reshape(-1, 2, 2)

    def _absorb(self, other: Self) -> None:
        self._seen += other._seen

    def _all(self) -> tuple[np.ndarray, ...]:
        self._require_examples()
        if len(self._seen) > 1:
            self._seen = [tuple(map(np.concatenate, zip(*self._seen, strict=True)))]
        return self._seen[0]

    def _decided(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        truth, scores, present = self._all()
        return truth, (scores > self.threshold) & present, present

    def _index_of(self, label: float | str) -> int:
        """An output is a column, so a number that names none of them is its position."""
        names = self.classes
        by_position = str(label) not in names and label in range(len(names))
        return int(label) if by_position else super()._index_of(label)

    def _class_count(self) -> int:
        return self._width or len(self._names or ())

    def _tallies(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        truth, chosen, _ = self._decided()
        return (truth & chosen).sum(axis=0), chosen.sum(axis=0), truth.sum(axis=0)

    def _curve(self, index: int) -> Curve:
        truth, scores, present = (array[:, index] for array in self._all())
        return Curve.of(truth[present], scores[present])

    def _summary(self) -> dict[str, float]:
        return super()._summary() | {"exact_match": self.exact_match}
