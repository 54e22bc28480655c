"""Ridge and logistic regression for all folds at once, with the penalty that validates best."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from lamina.recipes.fitting import minimize
from lamina.recipes.tables.labels import Labels

# The penalty on the summed loss, from the strongest down. The search ends once it has got worse.
PENALTIES = tuple(10 ** np.arange(3, -3.1, -0.5))
_TOLERANCE = 1e-4


class Design:
    """The rows of a linear model: `dense` features, then `size` sparse ones.

    Args:
        indices: `(rows, entries)`, the sparse features that each row has.
        values: Their values, 0 for padding.

    Attributes:
        present: The sparse features that some row has. Only they get weights.
    """

    def __init__(
        self, dense: np.ndarray, indices: np.ndarray, values: np.ndarray, size: int
    ) -> None:
        self.mean = dense.mean(axis=0)
        # On the principal axes, a ridge penalty is the same, and the curvature is nearly diagonal.
        _, singular, self.axes = np.linalg.svd(dense - self.mean, full_matrices=False)
        rotated = (dense - self.mean) @ self.axes.T
        self._dense = np.column_stack([np.ones(len(dense), dense.dtype), rotated])
        rows, entries = np.nonzero(values)
        self.present, self._columns = np.unique(indices[rows, entries], return_inverse=True)
        self._rows, self._values, self._size = rows, values[rows, entries], len(self.present)
        self.size, sparse = size, np.bincount(self._columns, self._values**2, self._size)
        self.curvature = np.concatenate([[len(dense)], singular**2, sparse])

    def times(self, w: np.ndarray) -> np.ndarray:
        """`(models, features)` weights give `(models, rows)` outputs."""
        width = self._dense.shape[1]
        z: np.ndarray = w[:, :width] @ self._dense.T
        for out, one in zip(z, w[:, width:], strict=True) if self._size else ():
            out += np.bincount(self._rows, one[self._columns] * self._values, len(out))
        return z

    def gradient(self, errors: np.ndarray) -> np.ndarray:
        """The transpose of `times`."""
        dense: np.ndarray = errors @ self._dense
        if not self._size:
            return dense
        sparse = [
            np.bincount(self._columns, e[self._rows] * self._values, self._size) for e in errors
        ]
        return np.hstack([dense, sparse])


class LinearFit(NamedTuple):
    """The model of all rows, and each row's outputs under the model that did not see it."""

    dense: np.ndarray
    sparse: np.ndarray
    bias: np.ndarray
    out_of_fold: np.ndarray


def fit_linear(
    design: Design, labels: Labels, folds: np.ndarray, has_time: Callable[[], bool]
) -> LinearFit:
    """`folds` gives each row's. One more model leaves no row out."""
    count, rows, outputs = int(folds.max()) + 2, len(folds), labels.outputs
    shares = (folds != np.arange(count)[:, None]) * labels.weights
    targets, penalised = labels.dense().T, np.arange(len(design.curvature)) > 0

    def outputs_of(w: np.ndarray) -> np.ndarray:
        return design.times(w).reshape(count, outputs, rows)

    def objective(w: np.ndarray, penalty: float) -> tuple[float, np.ndarray]:
        z = outputs_of(w)
        if labels.classifies:
            z -= z.max(axis=1, keepdims=True)
            sums = (exponentials := np.exp(z)).sum(axis=1)
            losses = np.log(sums) - (z * targets).sum(axis=1)
            errors = exponentials / sums[:, None] - targets
        else:
            errors = z - targets
            losses = (errors * errors).sum(axis=1) / 2
        shrinking = penalty * penalised * w
        gradient = design.gradient((errors * shares[:, None]).reshape(-1, rows)) + shrinking
        return float(np.vdot(losses, shares) + np.vdot(shrinking, w) / 2), gradient

    w = np.zeros((count * outputs, len(design.curvature)))
    best, flatness = (math.inf, w, np.zeros((rows, outputs))), 0.2 if labels.classifies else 1.0
    for penalty in PENALTIES:
        scale = 1 / (flatness * design.curvature + penalty * penalised)
        penalised_loss = partial(objective, penalty=penalty)
        w = minimize(penalised_loss, w, scale, iterations=25, remembered=6, tolerance=_TOLERANCE)
        unseen = outputs_of(w)[folds, :, np.arange(rows)]
        loss, before = labels.loss(unseen), best[0]
        if loss < before:
            best = loss, w, unseen
        if (penalty < 100 and loss > before * (1 - _TOLERANCE)) or not has_time():
            break
    w, width = best[1][-outputs:].T, 1 + len(design.axes)
    dense = design.axes.T @ w[1:width]
    sparse = np.zeros((design.size, outputs), np.float32)
    sparse[design.present] = w[width:]
    return LinearFit(dense, sparse, w[0] - design.mean @ dense, best[2])
