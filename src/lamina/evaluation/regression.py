"""Metrics for outputs that are quantities."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from lamina.evaluation.base import Evaluation, aligned_rows, names_for, ratio
from lamina.evaluation.display import Table

MOST_COLUMNS_SHOWN = 50


class _Sums(NamedTuple):
    """By column. `means` and `spreads` have a row for the labels and one for the outputs."""

    size: np.ndarray
    absolute_error: np.ndarray
    squared_error: np.ndarray
    means: np.ndarray
    spreads: np.ndarray
    co_spread: np.ndarray

    def plus(self, other: "_Sums") -> "_Sums":
        """Chan's pairwise update, which keeps its precision where the mean dwarfs the spread."""
        share, shift = ratio(other.size, self.size + other.size), other.means - self.means
        return _Sums(
            self.size + other.size,
            self.absolute_error + other.absolute_error,
            self.squared_error + other.squared_error,
            self.means + shift * share,
            self.spreads + other.spreads + shift**2 * self.size * share,
            self.co_spread + other.co_spread + shift[0] * shift[1] * self.size * share,
        )


class Regression(Evaluation):
    """Errors and explained variance, in constant memory. Each is the mean over the columns.

    A mask may cover whole rows or single labels.

    Args:
        columns: The name of each output.

    Example:
        >>> lm.evaluation.Regression().add(labels=[1.0, 3.0], outputs=[[2.0], [3.0]]).mae
        0.5
    """

    def __init__(self, columns: Sequence[str] | None = None) -> None:
        super().__init__()
        self._names = columns
        self._sums = _Sums(*np.zeros((6, 1)))

    def add(self, labels: Any, outputs: Any, mask: Any = None) -> Self:
        labels, outputs, present = aligned_rows(labels, outputs, mask)
        self._set_width(outputs.shape[1])
        both, count, error = np.stack([labels, outputs]), present.sum(axis=0), outputs - labels
        means = ratio(both.sum(axis=1), count)
        centred = np.where(present, both - means[:, np.newaxis], 0)
        batch = _Sums(
            count,
            np.abs(error).sum(axis=0),
            np.square(error).sum(axis=0),
            means,
            np.square(centred).sum(axis=1),
            (centred[0] * centred[1]).sum(axis=0),
        )
        self._sums = self._sums.plus(batch)
        self.count += int(present.any(axis=1).sum())
        return self

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the outputs."""
        return names_for(self._names, self._width or len(self._names or ()))

    @property
    def per_column(self) -> dict[str, np.ndarray]:
        """`mse`, `rmse`, `mae`, `r2` and `correlation`, by column."""
        self._require_examples()
        sums = self._sums
        mse = ratio(sums.squared_error, sums.size)
        # A spread below this is the rounding error of a constant's mean.
        varies = sums.spreads > sums.size * np.square(1e-14 * sums.means)
        spreads = np.where(varies, sums.spreads, 0)
        return {
            "mse": mse,
            "rmse": np.sqrt(mse),
            "mae": ratio(sums.absolute_error, sums.size),
            "r2": np.where(varies[0], 1 - ratio(sums.squared_error, spreads[0]), mse == 0),
            "correlation": np.where(
                varies.all(axis=0), ratio(sums.co_spread, np.sqrt(spreads.prod(axis=0))), np.nan
            ),
        }

    @property
    def mse(self) -> float:
        """The mean squared error."""
        return self._average("mse")

    @property
    def rmse(self) -> float:
        """The root of each column's mean squared error."""
        return self._average("rmse")

    @property
    def mae(self) -> float:
        """The mean absolute error."""
        return self._average("mae")

    @property
    def r2(self) -> float:
        """The share of the labels' variance that is explained. For a constant: 1 if hit, else 0."""
        return self._average("r2")

    @property
    def correlation(self) -> float:
        """Pearson's correlation of outputs and labels; NaN where either is constant."""
        return self._average("correlation")

    @property
    def beats_baseline(self) -> bool:
        return self._is_lower(1 - self.r2, 1)

    @property
    def verdict(self) -> str | None:
        return None if self.beats_baseline else "The model is no better than predicting the mean."

    def scores(self) -> dict[str, float]:
        return {name: self._average(name) for name in ("mse", "rmse", "mae", "r2")}

    def _average(self, metric: str) -> float:
        return float(self.per_column[metric].mean(where=self._sums.size > 0))

    def _absorb(self, other: Self) -> None:
        self._sums = self._sums.plus(other._sums)

    def _summary(self) -> dict[str, float]:
        scores, counted = self.scores(), self._sums.size > 0
        variances = ratio(self._sums.spreads[0], self._sums.size)[counted]
        return scores | {
            "correlation": self.correlation,
            "baseline_mse": float(variances.mean()),
            "baseline_rmse": float(np.sqrt(variances).mean()),
            "baseline_r2": 0.0,
        }

    def _details(self) -> dict[str, Any]:
        return {"columns": self.columns, "per_column": self.per_column}

    def _tables(self) -> list[Table]:
        if not 1 < len(self.columns) <= MOST_COLUMNS_SHOWN:
            return []
        metrics = self.per_column
        rows = zip(self.columns, *(values.tolist() for values in metrics.values()), strict=True)
        return [Table(("column", *metrics), list(rows))]
