"""What the recipes' linear models share: folds to choose a penalty by, and the minimiser."""

import itertools
import math
import time
from collections.abc import Callable

import numpy as np

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""Gives the loss and its gradient."""

_MOST_HALVINGS = 20


def stratified_folds(keys: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Each example's fold. All folds get their share of each key, or of each size of key."""
    order, folds = random.permutation(len(keys)), np.empty(len(keys), np.int64)
    folds[order[np.argsort(keys[order], kind="stable")]] = np.arange(len(keys)) % count
    return folds


def minimize(
    objective: Objective,
    w: np.ndarray,
    scale: np.ndarray,
    *,
    iterations: int,
    remembered: int,
    tolerance: float,
    deadline: float = math.inf,
) -> np.ndarray:
    """L-BFGS (Nocedal and Wright 2006, algorithm 7.4) from `w`.

    Args:
        scale: An estimate of the inverse of each weight's curvature.
        tolerance: It ends when a step promises less than this share of the loss.
        deadline: Or at this `time.monotonic()`.
    """
    loss, gradient = objective(w)
    pairs: list[tuple[np.ndarray, np.ndarray, float]] = []
    size = 1.0
    for _ in range(iterations):
        step, shares = -gradient, []
        for s, y, sy in reversed(pairs):
            shares.append(np.vdot(s, step) / sy)
            step -= shares[-1] * y
        step *= size * scale
        for s, y, sy in pairs:
            step += (shares.pop() - np.vdot(y, step) / sy) * s
        if (gain := -float(np.vdot(gradient, step))) <= tolerance * loss:
            break
        for halvings in itertools.count():
            new_loss, new_gradient = objective(w + step)
            if new_loss <= loss - 1e-4 * gain:
                break
            if halvings == _MOST_HALVINGS:
                return w  # Rounding hides what is left to gain.
            step, gain = step / 2, gain / 2
        if (sy := float(np.vdot(step, change := new_gradient - gradient))) > 0:
            pairs = [*pairs, (step, change, sy)][-remembered:]
            size = sy / float(np.vdot(change, scale * change))
        w, loss, gradient = w + step, new_loss, new_gradient
        if time.monotonic() > deadline:
            break
    return w
