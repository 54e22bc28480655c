"""The labels of a table's rows, as the ensemble's stages compare outputs with them."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from lamina.classes import EncodedLabels
from lamina.data import Schema
from lamina.engine.ops import log_softmax, softmax
from lamina.errors import DataError
from lamina.evaluation import Classification, Evaluation, Regression
from lamina.recipes.fitting import stratified_folds


@dataclass(frozen=True)
class Labels:
    """Class indices `(rows,)`, or standardised quantities `(rows, outputs)`, and their weights.

    Attributes:
        scaling: The fields of `Standardize` that the quantities were scaled by.
    """

    values: np.ndarray
    weights: np.ndarray
    outputs: int
    schema: Schema | None = None
    scaling: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls, y: np.ndarray, weights: np.ndarray, classes: int | None, schema: Schema | None
    ) -> "Labels":
        """From indices of this many `classes`, or else from quantities in their own units."""
        weights = weights / weights.mean()
        if classes:
            return cls(y.reshape(len(y)).astype(np.int64), weights, classes, schema)
        y = y.reshape(len(y), -1).astype(np.float64)
        if not np.isfinite(y).all():
            raise DataError("The labels hold NaN or infinity. Drop those examples.")
        mean, varies = np.average(y, axis=0, weights=weights), np.ptp(y, axis=0) > 0
        std = np.where(varies, np.sqrt(np.average((y - mean) ** 2, axis=0, weights=weights)), 1)
        scaling = {"labels": True, "label_mean": mean.tolist(), "label_std": std.tolist()}
        return cls((y - mean) / std, weights, y.shape[1], schema, scaling)

    @property
    def loss_name(self) -> str:
        """The loss that networks learn them by."""
        return "cross_entropy" if self.classifies else "mse"

    @property
    def classifies(self) -> bool:
        """Whether they are classes, whose outputs are logits."""
        return self.values.ndim == 1

    def subset(self, rows: np.ndarray | slice) -> "Labels":
        """Those of some rows."""
        return replace(self, values=self.values[rows], weights=self.weights[rows])

    def dense(self) -> np.ndarray:
        """`(rows, outputs)`, with classes one-hot."""
        if self.classifies:
            return np.asarray(self.values[:, None] == np.arange(self.outputs), float)
        return self.values

    def constant(self) -> np.ndarray:
        """The best outputs that ignore the row. Half a count keeps a logit finite."""
        if not self.classifies:
            return np.asarray(np.average(self.values, axis=0, weights=self.weights))
        counts = np.bincount(self.values, self.weights, self.outputs) + 0.5
        return np.asarray(np.log(counts / counts.sum()))

    def loss(self, z: np.ndarray) -> float:
        """The mean log loss or squared error of the outputs `z`, `(rows, outputs)`."""
        if self.classifies:
            losses = -log_softmax(z)[np.arange(len(z)), self.values]
        else:
            losses = ((z - self.values) ** 2).mean(axis=1)
        return float(np.average(losses, weights=self.weights))

    def evaluation(self, z: np.ndarray) -> Evaluation:
        """All the metrics of those outputs, in the labels' own units."""
        result: Evaluation
        if self.classifies:
            result = Classification(self.schema.classes if self.schema else None)
            result.add(self.values.view(EncodedLabels), softmax(z))
        else:
            std, mean = self.scaling["label_std"], self.scaling["label_mean"]
            result = Regression(self.schema.targets if self.schema else None)
            result.add(self.values * std + mean, z * std + mean)
        result.loss = self.loss(z)
        return result

    def bounds(self, share: float) -> tuple[np.ndarray, np.ndarray]:
        """The quantities' range, widened by this share of it, but not below 0 if no label is."""
        least, most = self.values.min(axis=0), self.values.max(axis=0)
        margin = share * (most - least)
        zero = -np.divide(self.scaling["label_mean"], self.scaling["label_std"])
        return np.maximum(least - margin, np.where(least >= zero, zero, -np.inf)), most + margin

    def folds(self, count: int, random: np.random.Generator) -> np.ndarray:
        """Each row's fold. All folds get their share of each class, or of each size of label."""
        return stratified_folds(
            self.values if self.classifies else self.values[:, 0], count, random
        )
