"""A linear head on fixed features, fitted to convergence: logistic or ridge regression."""

import math
import time
from typing import NamedTuple

import numpy as np

from lamina.engine.ops import log_softmax, softmax
from lamina.recipes.fitting import Objective, minimize, stratified_folds
from lamina.recipes.holdout import log_loss

FOLDS, ENOUGH_TO_COMPARE = 5, 1500
# The precision of the weights' prior, on features of variance about 1. Strongest first.
PENALTIES = tuple(10 ** (power / 2) for power in range(10, -5, -1))
# For what should be all but free, and yet stay finite.
_SLIGHT_PENALTY = 1e-2


class Head(NamedTuple):
    """The outputs, or the logits, are `x @ weights + bias`."""

    weights: np.ndarray
    bias: np.ndarray

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(x @ self.weights + self.bias)


def fit_head(
    x: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    classes: int,
    seed: int,
    seconds: float = math.inf,
    free_first: bool = False,
) -> Head:
    """The head whose penalty does best in cross-validation.

    Args:
        y: Class indices or, if there are 0 `classes`, a row of quantities for each example.
        weights: Each example's.
        seconds: After this time it settles for what it has. The search gets half.
        free_first: Leaves the first feature out of the penalty. The others then stay under the
            strongest one, unless a weaker one does clearly better.
    """
    halfway, deadline = (time.monotonic() + seconds * share for share in (0.5, 1))
    folds = stratified_folds(y if classes else np.zeros(len(x)), FOLDS, np.random.default_rng(seed))
    count = min(FOLDS, len(x), math.ceil(ENOUGH_TO_COMPARE * FOLDS / len(x)))
    held = [folds == fold for fold in range(count)]
    fits = [_LinearModel(x[~rows], y[~rows], weights[~rows], classes, free_first) for rows in held]
    losses: dict[float, np.ndarray] = {}
    for penalty in PENALTIES:
        losses[penalty] = np.concatenate(
            [
                fit.losses(fit.head(penalty, halfway), x[rows], y[rows]) * weights[rows]
                for fit, rows in zip(fits, held, strict=True)
            ]
        )
        best = min(losses, key=lambda one: losses[one].sum())
        if losses[penalty].sum() > 1.005 * losses[best].sum() or time.monotonic() > halfway:
            break
    if free_first and not is_clear(losses[PENALTIES[0]] - losses[best]):
        best = PENALTIES[0]
    return _LinearModel(x, y, weights, classes, free_first).head(best, deadline)


def is_clear(gains: np.ndarray) -> bool:
    """Whether the mean gain exceeds its standard error. A worse model often wins by less."""
    return bool(gains.mean() > gains.std() / np.sqrt(len(gains)))


class _LinearModel:
    """One set of examples, on its principal axes. Each fit starts from the one before."""

    def __init__(
        self, x: np.ndarray, y: np.ndarray, weights: np.ndarray, classes: int, free_first: bool
    ) -> None:
        self._free = free = int(free_first)
        self._y, self._classes, self._weights = y, classes, weights.astype(np.float32)
        self._mean = np.average(x, axis=0, weights=weights).astype(np.float32)
        # Halfway to standardising: a feature that barely varies must not get a huge weight.
        variances = x.var(axis=0)
        scale = np.sqrt((variances + variances[free:].mean()) / 2) + 1e-12
        scale[:free] = np.sqrt(variances[:free]) + 1e-6
        centred = (x - self._mean) / scale
        gram = (centred.T @ (centred * self._weights[:, None])).astype(np.float64)
        # A free feature is an axis of its own. The others are those of what it does not explain.
        own = gram.diagonal()[:free]
        slopes = gram[:free, free:] / (own[:, None] + 1e-12)
        spreads, axes = np.linalg.eigh(gram[free:, free:] - gram[free:, :free] @ slopes)
        # With fewer examples than features, the other axes hold nothing.
        spreads, axes = np.append(own, spreads[-len(x) :].clip(0)), axes[:, -len(x) :]
        axes = np.hstack([np.eye(len(gram), free), np.vstack([-slopes @ axes, axes])])
        axes = axes.astype(np.float32)
        self._axes, self._spreads = axes / scale[:, None], np.append(spreads, weights.sum())
        self._x = np.hstack([centred @ axes, np.ones((len(x), 1), np.float32)])
        self._solution = np.zeros((len(self._spreads), classes or y.shape[1]))

    def head(self, penalty: float, deadline: float) -> Head:
        # The bias is all but free. A class that has no example still gets a finite one.
        penalties = np.full(len(self._spreads), penalty)
        penalties[: self._free] = _SLIGHT_PENALTY
        penalties[-1] = _SLIGHT_PENALTY * bool(self._classes)
        if self._classes:
            curvatures = self._spreads * 0.1 / self._classes + penalties
            self._solution = minimize(
                self._objective(penalties),
                self._solution,
                1 / curvatures[:, None],
                iterations=200,
                remembered=8,
                tolerance=1e-5,
                deadline=deadline,
            )
        else:
            centre = np.average(self._y, axis=0, weights=self._weights)
            moments = self._x.T @ ((self._y - centre) * self._weights[:, None])
            self._solution = moments / (self._spreads + penalties)[:, None]
            self._solution[-1] = centre
        weights = self._axes @ self._solution[:-1]
        return Head(weights, self._solution[-1] - self._mean @ weights)

    def losses(self, head: Head, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        if self._classes:
            return np.asarray(-log_softmax(head(x))[np.arange(len(y)), y], np.float64)
        return np.asarray(((head(x) - y) ** 2 / (self._y.var(axis=0) + 1e-30)).sum(axis=1))

    def _objective(self, penalties: np.ndarray) -> Objective:
        def objective(w: np.ndarray) -> tuple[float, np.ndarray]:
            logits, shrinking = self._x @ w.astype(np.float32), penalties[:, None] * w
            errors = softmax(logits)
            errors[np.arange(len(errors)), self._y] -= 1
            loss = log_loss(logits, self._y, self._weights) + float(np.vdot(w, shrinking)) / 2
            return loss, self._x.T @ (errors * self._weights[:, None]) + shrinking

        return objective
