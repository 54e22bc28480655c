"""Precision, recall and curves, for evaluations whose outputs decide on classes."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from lamina.classes import codes_of
from lamina.errors import ConfigError, suggest
from lamina.evaluation.base import Evaluation, names_for, ratio
from lamina.evaluation.curves import Curve, mean_defined
from lamina.evaluation.display import Table

MOST_CLASSES_SHOWN = 100


class Decisions(Evaluation):
    """Metrics that treat each class as a yes-or-no question, and average over the classes."""

    def __init__(self, classes: Sequence[str] | None = None, threshold: float = 0.5) -> None:
        super().__init__()
        self._names = classes
        self.threshold = threshold

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of the classes."""
        return names_for(self._names, self._class_count())

    @property
    @abstractmethod
    def accuracy(self) -> float:
        """The share of decisions that are right."""

    @property
    @abstractmethod
    def baseline_accuracy(self) -> float:
        """The accuracy of always giving the commonest answer, which a model has to beat."""

    @property
    def beats_baseline(self) -> bool:
        return self.accuracy > self.baseline_accuracy

    @property
    def verdict(self) -> str | None:
        if self.beats_baseline:
            return None
        return "The model is no better than always giving the commonest answer."

    @property
    def per_class(self) -> dict[str, np.ndarray]:
        """`precision`, `recall`, `f1` and `support`, by class. What is undefined counts as 0."""
        hits, predicted, actual = self._tallies()
        return {
            "precision": ratio(hits, predicted),
            "recall": ratio(hits, actual),
            "f1": ratio(2 * hits, predicted + actual),
            "support": actual,
        }

    @property
    def precision(self) -> float:
        """The share of predictions of a class that are right, averaged over the classes."""
        return self._average("precision")

    @property
    def recall(self) -> float:
        """The share of a class's examples that are found, averaged over the classes."""
        return self._average("recall")

    @property
    def f1(self) -> float:
        """The harmonic mean of a class's precision and recall, averaged over the classes."""
        return self._average("f1")

    @property
    def roc_auc(self) -> float:
        """The area under the ROC curve of each class against the rest, averaged."""
        return mean_defined(self._curve(index).roc_auc for index in self._ranked())

    @property
    def pr_auc(self) -> float:
        """The area under the precision-recall curve (average precision), averaged likewise."""
        return mean_defined(self._curve(index).pr_auc for index in self._ranked())

    def curve(self, which: float | str = 1) -> Curve:
        """The ROC and precision-recall curves of one class, given as a label would give it."""
        self._require_examples()
        return self._curve(self._index_of(which))

    def scores(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in ("accuracy", "precision", "recall", "f1")}

    @abstractmethod
    def _class_count(self) -> int: ...

    @abstractmethod
    def _tallies(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """By class: right predictions, all predictions, and examples."""

    @abstractmethod
    def _curve(self, index: int) -> Curve: ...

    def _index_of(self, label: float | str) -> int:
        index = codes_of(self.classes).index_of(label)
        if index is None:
            raise ConfigError(f"There is no class {label!r}. {suggest(str(label), self.classes)}")
        return index

    def _averaged(self) -> Sequence[int]:
        """The classes that precision, recall and F1 are averaged over."""
        return range(self._class_count())

    def _ranked(self) -> Sequence[int]:
        """The classes that the areas are averaged over."""
        self._require_examples()
        return self._averaged()

    def _average(self, metric: str) -> float:
        values = self.per_class[metric][np.array(self._averaged(), np.int64)]
        return float(values.mean()) if len(values) else math.nan

    def _summary(self) -> dict[str, float]:
        return self.scores() | {
            "baseline_accuracy": self.baseline_accuracy,
            "roc_auc": self.roc_auc,
            "pr_auc": self.pr_auc,
        }

    def _details(self) -> dict[str, Any]:
        return {"classes": self.classes, "per_class": self.per_class}

    def _tables(self) -> list[Table]:
        if self._class_count() > MOST_CLASSES_SHOWN:
            return []
        metrics = self.per_class
        rows = zip(self.classes, *(values.tolist() for values in metrics.values()), strict=True)
        return [Table(("class", *metrics), list(rows))]
