"""Metrics for finding the right candidate among many."""

from typing import Any, Self

import numpy as np

from lamina.evaluation.base import Evaluation
from lamina.evaluation.display import Table


class Retrieval(Evaluation):
    """How high each query's right candidate ranks. A candidate that ties with it ranks above it."""

    def __init__(self) -> None:
        super().__init__()
        self._ranks: list[np.ndarray] = []

    def add(self, labels: Any, outputs: Any, mask: Any = None) -> Self:
        """`outputs` scores each candidate for each query, and `labels` flags the right ones."""
        right, scores = (np.asarray(one) for one in (labels, outputs))
        best = np.where(right, scores, -np.inf).max(axis=1, keepdims=True)
        ranks = 1 + ((scores >= best) & (right == 0)).sum(axis=1)
        self._set_width(scores.shape[1])
        self._ranks.append(ranks if mask is None else ranks[np.asarray(mask) != 0])
        self.count += len(self._ranks[-1])
        return self

    def scores(self) -> dict[str, float]:
        self._require_examples()
        ranks = np.concatenate(self._ranks)
        found = {"accuracy": ranks == 1, "top_5_accuracy": ranks <= 5, "mrr": 1 / ranks}
        return {name: float(values.mean()) for name, values in found.items()}

    def _absorb(self, other: Self) -> None:
        self._ranks += other._ranks

    def _details(self) -> dict[str, Any]:
        return {"candidates": self._width}

    def _tables(self) -> list[Table]:
        return []
