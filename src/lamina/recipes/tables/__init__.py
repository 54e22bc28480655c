"""The default model for tables: an ensemble of small networks, blended with a linear model."""

from dataclasses import replace
from typing import Any

import numpy as np

from lamina.data import Dataset, Examples
from lamina.model import Graph
from lamina.recipes.job import Job, Trained
from lamina.recipes.tables.ensemble import Choices, fit_ensemble
from lamina.training.history import History
from lamina.training.report import Report


def suits(job: Job) -> bool:
    """A table does, and so do other examples that are vectors."""
    settings = job.settings
    if settings.pretrained or settings.flip or settings.crop:
        return False
    return len(job.problem.shape) == 1 and job.examples.stores.label_mask is None


def train(job: Job) -> Trained:
    """Train on every row that the user has not held out. The folds measure the result."""
    job.announce()
    examples, held_out = job.split(0)
    problem, config = job.problem, job.config

    def fit(net: Graph, data: Dataset, **options: Any) -> History:
        job.announce_size(net, len(examples))
        return job.fit(net, data, class_weight=None, **options)

    net, history, evaluation = fit_ensemble(
        _balanced(examples) if job.settings.balance else examples,
        problem.outputs if problem.classifies else None,
        Choices(job.seed, config.epochs, config.batch_size),
        fit,
        lambda: job.seconds_left,
    )
    method = "On each example, by the part of the ensemble that did not train on it"
    trained = Trained(net, history, examples, held_out, None if held_out else evaluation, method)
    for report in job.settings.listeners:
        if isinstance(report, Report):
            kind = "validation" if held_out else "out-of-fold"
            report.conclude(net, trained.evaluate(), kind, held_out or examples)
    return trained


def _balanced(examples: Examples) -> Examples:
    """With weights under which every class counts the same."""
    stores = examples.stores
    everything = np.arange(len(stores.x))
    examples.class_weights()  # It refuses labels that are not classes.
    sizes = np.bincount(np.asarray(examples.labels))
    weights = 1 / sizes.take(stores.y[everything], mode="clip").clip(1)
    if stores.weight is not None:
        weights = weights * stores.weight[everything]
    return replace(examples, stores=replace(stores, weight=weights))
