"""For recipes that judge and calibrate a model on held-out examples, and then learn those too."""

import copy

import numpy as np

from lamina.data import Examples
from lamina.engine.ops import log_softmax
from lamina.recipes import duplicates
from lamina.recipes.job import Job

# A tenth is held out; more of few examples, and less of very many.
SHARE, LARGEST_SHARE, FEW, MANY = 0.1, 0.2, 200, 2000
_FACTORS = np.geomspace(0.25, 4, 41)


def split(job: Job) -> tuple[Examples, Examples, bool]:
    """The examples to train on and to judge by, and whether the last fit may learn them all."""
    count = len(job.examples)
    share = min(max(SHARE, min(LARGEST_SHARE, FEW / count)), MANY / count)
    examples, held_out = job.split(share)
    if held_out is None:
        return *duplicates.split(job.examples, share, job.seed), True
    return examples, held_out, job.chooses_validation


def unwatched(job: Job) -> Job:
    """The job, for a fit that its listeners do not see and its checkpoint does not resume."""
    other = copy.copy(job)
    other.settings = job.settings.with_fields(listeners=(), resume=None)
    return other


def labels_of(job: Job, examples: Examples) -> tuple[np.ndarray, np.ndarray]:
    """The class indices or the rows of quantities, and each example's weight."""
    y, weights = np.asarray(examples.labels), given_weights(examples)
    if not job.problem.classifies:
        return y.reshape(len(y), -1).astype(np.float64), weights / weights.mean()
    y = y.reshape(-1).astype(np.int64)
    weights = weights / np.bincount(y)[y] if job.settings.balance else weights
    return y, weights / weights.mean()


def given_weights(examples: Examples) -> np.ndarray:
    """Each example's weight in the data, which by default is 1."""
    store, rows = examples.stores.weight, examples.rows
    if store is None:
        return np.ones(len(examples))
    return np.asarray(store[np.arange(len(examples)) if rows is None else rows], np.float64)


def log_loss(logits: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
    """The weighted sum over the examples."""
    losses = -log_softmax(logits)[np.arange(len(y)), y]
    return float(losses.astype(np.float64) @ weights)


def calibration(
    probabilities: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> tuple[float, float]:
    """The least log loss that a multiple of the logits has, and that multiple.

    It is drawn towards 1, or a few examples that are all right would make the model certain.
    """
    logits = np.log(probabilities.clip(1e-30))
    return min((log_loss(f * logits, y, weights) + np.log(f) ** 2, f) for f in _FACTORS.tolist())
