"""Metrics for outputs that choose one class."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from lamina.classes import EncodedLabels, codes_of
from lamina.errors import ConfigError, DataError, ShapeError
from lamina.evaluation.base import as_outputs, presence, require_finite
from lamina.evaluation.curves import Calibration, Curve
from lamina.evaluation.decisions import Decisions
from lamina.evaluation.display import Table

# Exact curves need every score. Past this many, as with a vocabulary at every step, they are
# given up so that evaluation does not run out of memory.
MOST_SCORES_KEPT = 1 << 25
LARGEST_MATRIX_SHOWN = 30
LARGEST_MATRIX_EXPORTED = 1000
_LEAST_PROBABILITY = 1e-15


class _Outcomes(NamedTuple):
    """What is kept of each example."""

    actual: np.ndarray
    predicted: np.ndarray
    rank: np.ndarray
    confidence: np.ndarray


class Classification(Decisions):
    """Accuracy, the confusion matrix and their kin.

    Precision, recall and F1 are macro averages over the classes that occur in the labels or
    predictions. With two classes the areas are those of the `positive` class, and with a single
    output so are precision, recall and F1.

    Args:
        classes: The name of each class. Labels may then be names, or numbers that are names, as
            well as rows shaped like the outputs. Without names they are indices or rows.
        threshold: A single output is the probability of the second class, chosen above this.
        positive: Which of two classes is the positive one. By default, the rarer in the labels.

    Example:
        >>> result = lm.evaluation.Classification(["bad", "good"])
        >>> result = result.add(["good", "good", "bad"], [[0.9], [0.4], [0.2]])
        >>> result.positive, result.recall, result.precision
        ('bad', 1.0, 0.5)
    """

    _positive: float | str | None = None
    _log_losses = math.nan  # Their sum.

    def __init__(
        self,
        classes: Sequence[str] | None = None,
        threshold: float = 0.5,
        positive: float | str | None = None,
    ) -> None:
        super().__init__(classes, threshold)
        self._positive, self._log_losses = positive, 0.0
        self._outcomes: list[_Outcomes] = []
        self._scores: list[np.ndarray] = []

    def add(self, labels: Any, outputs: Any, mask: Any = None) -> Self:
        outputs = as_outputs(outputs)
        present = np.asarray(presence(mask, outputs.shape).any(axis=-1))
        actual = _class_indices(labels, outputs.shape, present, self._names)
        scores = outputs[present]
        require_finite(outputs=scores)
        self._set_width(scores.shape[1])
        rows = np.arange(len(scores))
        if self._width == 1:
            predicted = (scores[:, 0] > self.threshold).astype(np.int64)
            rank, confidence = (predicted != actual).astype(np.int64), scores[:, 0]
            own = np.where(actual, confidence, 1 - confidence)
        else:
            predicted = scores.argmax(axis=1)
            own, confidence = scores[rows, actual, np.newaxis], scores[rows, predicted]
            # A tie goes to the lower index, as it does in the prediction.
            earlier = np.arange(scores.shape[1]) < actual[:, np.newaxis]
            rank = ((scores > own) | ((scores == own) & earlier)).sum(axis=1)
        self._keep([_Outcomes(actual, predicted, rank, confidence)], [scores], len(rows))
        if scores.min(initial=0) < 0 or scores.max(initial=0) > 1:
            self._log_losses = math.nan
        self._log_losses -= float(np.log(np.maximum(own, _LEAST_PROBABILITY, dtype=float)).sum())
        self.count += len(rows)
        return self

    @property
    def accuracy(self) -> float:
        """The share of examples whose class is predicted."""
        return self.top_k(1)

    @property
    def baseline_accuracy(self) -> float:
        return float(self._tallies()[2].max() / self.count)

    @property
    def log_loss(self) -> float:
        """The mean of -ln(the probability of the right class). NaN for other kinds of output."""
        self._require_examples()
        return self._log_losses / self.count

    @property
    def baseline_log_loss(self) -> float:
        """The log loss of always giving each class its share of these labels."""
        shares = self._tallies()[2] / self.count
        return float(shares @ np.log(1 / np.where(shares, shares, 1)))

    @property
    def beats_baseline(self) -> bool:
        return super().beats_baseline or self._is_lower(self.log_loss, self.baseline_log_loss)

    @property
    def verdict(self) -> str | None:
        if not self.beats_baseline:
            return super().verdict
        if self.accuracy <= self.baseline_accuracy:
            return (
                "The accuracy is no better than always giving the commonest class. The "
                "probabilities are better than the classes' shares, so use those."
            )
        if self.log_loss > self.baseline_log_loss:
            return "The probabilities are no better than always giving the classes' shares."
        return None

    @property
    def positive(self) -> str | None:
        """The class that binary metrics are of, which may be set. `None` with more than two."""
        return self.classes[self._positive_index()] if self._class_count() == 2 else None

    @positive.setter
    def positive(self, label: float | str | None) -> None:
        if label is not None and self._width is not None:
            self._index_of(label)
        self._positive = label

    def title_of(self, metric: str) -> str:
        of_one = metric in ("roc_auc", "pr_auc") or (
            self._width == 1 and metric in ("precision", "recall", "f1")
        )
        return f"{metric} of {self.positive}" if of_one and self._class_count() == 2 else metric

    def curve(self, which: float | str | None = None) -> Curve:
        """The ROC and precision-recall curves of one class: by default, the positive one."""
        if which is None:
            return self._curve(self._positive_index() if self._class_count() == 2 else 1)
        return super().curve(which)

    def top_k(self, k: int) -> float:
        """The share of examples whose class is among the `k` highest outputs."""
        if k < 1:
            raise ConfigError(f"top_k needs a k of at least 1, not {k}.")
        return float(np.mean(self._all().rank < k))

    @property
    def confusion_matrix(self) -> np.ndarray:
        """Counts, with the actual class by row and the predicted class by column."""
        seen, size = self._all(), self._class_count()
        cells = seen.actual * size + seen.predicted
        return np.bincount(cells, minlength=size * size).reshape(size, size)

    def calibration(self, bins: int = 10) -> Calibration:
        """How often the predicted class is right, by its probability.

        For a single output: how often the class is 1, by that output.
        """
        if bins < 1:
            raise ConfigError(f"calibration needs at least 1 bin, not {bins}.")
        seen = self._all()
        truth = seen.actual == (1 if self._width == 1 else seen.predicted)
        return Calibration.of(truth, seen.confidence, bins)

    @property
    def calibration_error(self) -> float:
        """The expected calibration error, over ten bins."""
        return self.calibration().error

    def _keep(self, outcomes: list[_Outcomes], scores: list[np.ndarray], count: int) -> None:
        self._outcomes += outcomes
        fits = (self.count + count) * (self._width or 0) <= MOST_SCORES_KEPT
        if fits:
            self._scores += scores
        else:
            self._scores.clear()

    def _absorb(self, other: Self) -> None:
        self._keep(other._outcomes, other._scores, other.count)
        self._log_losses += other._log_losses

    def _all(self) -> _Outcomes:
        self._require_examples()
        if len(self._outcomes) > 1:
            self._outcomes = [_Outcomes(*map(np.concatenate, zip(*self._outcomes, strict=True)))]
        return self._outcomes[0]

    def _class_count(self) -> int:
        return max(2, self._width or len(self._names or ()))

    def _tallies(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        seen, size = self._all(), self._class_count()
        return (
            np.bincount(seen.actual[seen.actual == seen.predicted], minlength=size),
            np.bincount(seen.predicted, minlength=size),
            np.bincount(seen.actual, minlength=size),
        )

    def _positive_index(self) -> int:
        if self._positive is not None:
            return self._index_of(self._positive)
        first, second = np.bincount(self._all().actual, minlength=2)
        return 0 if first < second else 1

    def _averaged(self) -> Sequence[int]:
        _, predicted, actual = self._tallies()
        if self._width == 1:
            return [self._positive_index()]
        return np.flatnonzero(predicted + actual).tolist()

    def _ranked(self) -> Sequence[int]:
        averaged = self._averaged()
        if not self._scores:
            return []
        return [self._positive_index()] if self._class_count() == 2 else averaged

    def _curve(self, index: int) -> Curve:
        self._require_examples()
        if not self._scores:
            raise DataError(
                f"Curves are kept for up to {MOST_SCORES_KEPT:,} outputs. Evaluate a sample."
            )
        if len(self._scores) > 1:
            self._scores = [np.concatenate(self._scores)]
        scores = self._scores[0]
        if self._width == 1:
            # In float32, the complements of small probabilities would all tie at 1.
            own = scores[:, 0] if index else 1 - scores[:, 0].astype(np.float64)
            return Curve.of(self._all().actual == index, own)
        return Curve.of(self._all().actual == index, scores[:, index])

    def _summary(self) -> dict[str, float]:
        top = {"top_5": self.top_k(5)} if self._class_count() > 10 else {}
        losses = {"log_loss": self.log_loss, "baseline_log_loss": self.baseline_log_loss}
        return losses | super()._summary() | top | {"calibration_error": self.calibration_error}

    def _details(self) -> dict[str, Any]:
        small = self._class_count() <= LARGEST_MATRIX_EXPORTED
        matrix = self.confusion_matrix if small else None
        return super()._details() | {"positive": self.positive, "confusion_matrix": matrix}

    def _tables(self) -> list[Table]:
        if self._class_count() > LARGEST_MATRIX_SHOWN:
            return super()._tables()
        names, counts = self.classes, self.confusion_matrix.tolist()
        rows = [(name, *row) for name, row in zip(names, counts, strict=True)]
        title = "Confusion matrix (rows: actual, columns: predicted)"
        return [*super()._tables(), Table(("", *names), rows, title)]


def _class_indices(
    given: Any, shape: tuple[int, ...], present: np.ndarray, names: Sequence[str] | None
) -> np.ndarray:
    """The class of each row that is present, given outputs of `shape`."""
    labels = np.asarray(given)
    text = labels.dtype.kind not in "biuf"
    if text and names is None:
        raise DataError("Labels that are text need the names of the classes: give classes=[...].")
    if labels.shape not in (shape, shape[:-1], (*shape[:-1], 1)):
        raise ShapeError(f"Labels of shape {labels.shape} do not fit outputs of shape {shape}.")
    rows, labels = labels.shape == shape, labels[present]
    if not text:
        require_finite(labels=labels)
    if rows and shape[-1] > 1:
        return np.asarray(labels.argmax(axis=-1))
    if names is not None and not isinstance(given, EncodedLabels):
        labels = codes_of(tuple(map(str, names))).encode(labels.astype(str) if text else labels)
    labels = labels.ravel().astype(np.float64)
    if shape[-1] == 1:
        labels = np.where((labels > 0) & (labels < 1), labels > 0.5, labels)
    size = max(2, shape[-1])
    wrong = (labels < 0) | (labels >= size) | (labels != np.floor(labels))
    if wrong.any():
        raise DataError(f"Expected a class index from 0 to {size - 1}, got {labels[wrong][0]:g}.")
    return labels.astype(np.int64)
