"""Metrics for finding the right candidate among many."""

from typing import Any, Self

import numpy as np

from lamina.evaluation.base import Evaluation, presence
from lamina.evaluation.display import Table


class Retrieval(Evaluation):
    """How high each query's right candidate ranks. A candidate that ties with it ranks above it."""

    def __init__(self) -> None:
        super().__init__()
        self._ranks: list[np.ndarray] = []
        self._chances: list[np.ndarray] = []

    def add(self, labels: Any, outputs: Any, mask: Any = None) -> Self:
        """`outputs` scores each candidate for each query, and `labels` flags the right ones."""
        right, scores = (np.asarray(one) for one in (labels, outputs))
        best = np.where(right, scores, -np.inf).max(axis=1, keepdims=True)
        ranks = 1 + ((scores >= best) & (right == 0)).sum(axis=1)
        self._set_width(scores.shape[1])
        present = presence(mask, ranks.shape)
        self._ranks.append(ranks[present])
        self._chances.append(right.mean(axis=1)[present])
        self.count += len(self._ranks[-1])
        return self

    def scores(self) -> dict[str, float]:
        self._require_examples()
        ranks = np.concatenate(self._ranks)
        found = {"accuracy": ranks == 1, "top_5": ranks <= 5, "mrr": 1 / ranks}
        return {name: float(values.mean()) for name, values in found.items()}

    @property
    def beats_baseline(self) -> bool:
        return self._is_lower(1 - self.scores()["accuracy"], 1 - self.baseline["accuracy"])

    @property
    def verdict(self) -> str | None:
        return None if self.beats_baseline else "The model is no better than picking at random."

    def _summary(self) -> dict[str, float]:
        return self.scores() | {"baseline_accuracy": float(np.concatenate(self._chances).mean())}

    def _absorb(self, other: Self) -> None:
        self._ranks += other._ranks
        self._chances += other._chances

    def _details(self) -> dict[str, Any]:
        return {"candidates": self._width}

    def _tables(self) -> list[Table]:
        return []
