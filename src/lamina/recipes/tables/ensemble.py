"""From labelled rows to one graph: networks on folds, a linear model, and their blend."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lamina.data import Examples
from lamina.errors import DataError
from lamina.evaluation import Evaluation
from lamina.layers.output import LossLayer
from lamina.layers.tabular import TableEnsemble, TableFeatures
from lamina.model import Graph, Sequential
from lamina.network.inputs import Series
from lamina.nn.schedules import CosineSchedule
from lamina.nn.updaters import AdamW
from lamina.recipes.duplicates import originals
from lamina.recipes.holdout import given_weights
from lamina.recipes.tables.blending import Mixture
from lamina.recipes.tables.labels import Labels
from lamina.recipes.tables.linear import Design, fit_linear
from lamina.recipes.tables.members import BestAverage, MemberBatches
from lamina.recipes.tables.rows import MARGIN, Rows
from lamina.training.history import History

FOLDS, MOST_VALIDATED = 8, 100_000
# Up to this many rows, a second group of networks learns smoother functions.
MANY_ROWS = 20_000
# The multiplications that a run may take, so that its length does not depend on the machine:
# so many for each of the first rows, and fewer for each of the rest.
FIRST_ROWS, WORK_PER_FIRST_ROW, WORK_PER_ROW = 2000, 1e8, 1.5e7
FEWEST_EPOCHS, MOST_EPOCHS = 4, 200
WAVES, MOST_WAVES, LARGEST_DENSE_TABLE, LARGEST_TABLE = 2, 256, 1 << 19, 1 << 25
# An input starts at half its scale if its squared t statistic is this, and never below the floor.
HALF_GATE, GATE_FLOOR, GATE_ROWS = 10, 0.2, 10_000
# Ramps and waves start weaker than the numbers themselves, which favours smooth functions.
ENCODING_GATE = 0.5
# A pass of the linear models may cost this many multiplications, and their fit this share of the
# time limit. An output's loss and a lookup count as many multiplications each.
LINEAR_WORK, FEWEST_LINEAR_ROWS, LINEAR_TIME = 4e8, 2000, 0.25
OUTPUT_WORK, LOOKUP_WORK = 300, 50
# In a later `fit`, what has been learnt moves slowly, and layers that were added learn quickly.
RATE_AFTERWARDS, RATE_OF_NEW_LAYERS = 3e-4, 1e-2


@dataclass(frozen=True)
class Choices:
    """What a user may choose. `None` leaves it to the size of the table."""

    seed: int = 0
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float = 4e-3
    weight_decay: float = 0.05
    activation: Any = "relu"
    dropout: float | None = None
    dtype: str = "float32"


class Fitted(NamedTuple):
    """The model, and how each row was predicted by the parts of it that did not see that row."""

    net: Graph
    history: History
    evaluation: Evaluation


def fit_ensemble(
    examples: Examples,
    classes: int | None,
    choices: Choices,
    fit: Callable[..., History] = Graph.fit,
    seconds_left: Callable[[], float] = lambda: math.inf,
) -> Fitted:
    """Train on examples that are vectors, with one of this many `classes` each, or quantities.

    Args:
        fit: Stands in for `Graph.fit`, to add listeners or workers.
    """
    examples = _with_weight(examples)
    if len(examples) < 2:
        raise DataError("The ensemble needs at least 2 rows to validate itself, got 1 sample.")
    random, rows = np.random.default_rng(choices.seed), Rows.of(examples)
    labels = Labels.of(
        np.asarray(examples.labels), given_weights(examples), classes, examples.schema
    )
    distinct, original = originals(examples)
    folds = labels.subset(distinct).folds(min(FOLDS, len(distinct)), random)[original]
    checked = random.permutation(len(examples))[:MOST_VALIDATED]
    x, known = rows.values[checked], labels.subset(checked)

    linear, linear_outputs = _linear(rows, checked, known, folds[checked], seconds_left)
    groups = 2 if len(examples) <= MANY_ROWS else 1
    members, batches, epochs, size = _members(rows, labels, folds, groups, choices)
    averaged, stops = members.cut(1), choices.epochs is None
    best = BestAverage(averaged, x, known, folds[checked], groups, stops, seconds_left)
    history = fit(members, batches, epochs=epochs, batch_size=size, listeners=[best])

    outputs = np.concatenate([best.out_of_fold, linear_outputs[None]])
    mixture = Mixture.fitted(outputs, known)
    sizes = [int(folds.max()) + 1] * groups + [1]
    slow = AdamW(RATE_AFTERWARDS, weight_decay=choices.weight_decay)
    net = Graph(
        {"input": x.shape[1]},
        {
            "encoded": (members[0].layer, "input"),
            "networks": (members[1].layer.with_fields(updater=slow), "encoded"),
            "bounded": (linear[0].layer, "input"),
            "linear": (linear[1].layer.with_fields(updater=slow), "bounded"),
            "blend": (mixture.layer(sizes, labels.classifies), "networks", "linear"),
            "output": (LossLayer(labels.loss_name), "blend"),
        },
        "output",
        normalizer=rows.normalizer.with_fields(**labels.scaling),
        updater=slow.with_fields(learning_rate=RATE_OF_NEW_LAYERS),
        seed=choices.seed,
        dtype=choices.dtype,
    )
    net["networks"].params, net["linear"].params = best.best, linear.params
    run = members._last_run() | {"finished": True, "listeners": []}  # For `lamina report`.
    net.schema, net._network.run = examples.schema, lambda: run
    net._network.progress.epoch = members.epoch
    blended = mixture.apply(outputs, labels.classifies)
    if not labels.classifies:
        net.param_table["blend_low"][:], net.param_table["blend_high"][:] = labels.bounds(MARGIN)
        blended = blended.clip(*labels.bounds(MARGIN))
    return Fitted(net, history, known.evaluation(blended))


def _with_weight(examples: Examples) -> Examples:
    """The examples whose weight is above 0."""
    if (weights := given_weights(examples)).min() < 0 or not weights.any():
        raise DataError("Each row needs a weight of at least 0, and some a weight above 0.")
    return examples if weights.all() else examples.subset(weights > 0)


def _linear(
    rows: Rows,
    checked: np.ndarray,
    labels: Labels,
    folds: np.ndarray,
    seconds_left: Callable[[], float],
) -> tuple[Sequential, np.ndarray]:
    """The linear model, and its outputs on the `checked` rows, of which it may learn only some."""
    lookups, models = rows.values.shape[1] - len(rows.low), (FOLDS + 1) * labels.outputs
    # With many classes, the terms of a text cost too much, and are left to the networks.
    lookups *= models * LOOKUP_WORK * lookups * FEWEST_LINEAR_ROWS < 4 * LINEAR_WORK
    work = models * (OUTPUT_WORK + len(rows.low) + LOOKUP_WORK * lookups)
    used = slice(max(FEWEST_LINEAR_ROWS, int(LINEAR_WORK / work)))
    numbers, until = rows.numbers(checked[used]), seconds_left() * (1 - LINEAR_TIME)
    scale = np.ones(len(rows.low))
    scale[rows.continuous] = numbers[:, rows.continuous].std(axis=0).clip(1e-3)
    indices, weights, size = rows.lookups(checked[used])
    design = Design(numbers / scale, indices, weights * bool(lookups), size)
    found = fit_linear(design, labels.subset(used), folds[used], lambda: seconds_left() >= until)

    layer = TableEnsemble(1, labels.outputs, categories=rows.categories, texts=rows.texts)
    net = Sequential([rows.bounded(), layer], rows.values.shape[1])
    values = {"W0": found.dense / scale[:, None], "table": found.sparse, "b0": found.bias}
    for key, value in values.items():
        if value.size:
            net.param_table[f"1_{key}"][:] = value
    rest = checked[used.stop :]
    others = [net.predict(rows.values[rest])[:, 0]] if len(rest) else []
    return net, np.concatenate([found.out_of_fold, *others])


def _members(
    rows: Rows, labels: Labels, folds: np.ndarray, groups: int, choices: Choices
) -> tuple[Sequential, MemberBatches, int, int]:
    """The networks to train, their batches, the most epochs and the batch size."""
    count, features = len(folds), rows.encoded()
    members, many = groups * (int(folds.max()) + 1), count > MANY_ROWS
    width = max(128 if many else 64, min(256, 2 * labels.outputs))
    vocabulary = sum(rows.categories) + sum(size for size, _ in rows.texts)
    embedding = int(np.clip(labels.outputs, 16 if many else 8, 32))
    embedding = max(2, min(embedding, LARGEST_TABLE // max(1, members * vocabulary)))
    layer = TableEnsemble(
        members,
        labels.outputs,
        (width, width),
        choices.activation,
        dropout=(0.1 if many else 0.2) if choices.dropout is None else choices.dropout,
        periodic=rows.continuous.tolist() * min(WAVES, MOST_WAVES // max(1, len(rows.continuous))),
        categories=rows.categories,
        texts=rows.texts,
        embedding=embedding,
        sparse=members * vocabulary * embedding > LARGEST_DENSE_TABLE,
    )

    batches = MemberBatches(rows.values, labels, folds, members)
    size = choices.batch_size or (
        256 if many else int(np.clip(count // 12, 16, 64 + 64 * (count > 4000)))
    )
    inputs = rows.values.shape[1] + len(features.ramps) + 2 * len(layer.periodic)
    lookups = (rows.values.shape[1] - len(rows.low)) * layer.embedding
    work = 3 * count * members * (width * (inputs + width + labels.outputs) + 30 * lookups)
    affordable = round((WORK_PER_FIRST_ROW * min(count, FIRST_ROWS) + WORK_PER_ROW * count) / work)
    epochs = choices.epochs or int(np.clip(affordable, FEWEST_EPOCHS, MOST_EPOCHS))
    rate = CosineSchedule(choices.learning_rate, epochs * batches.batch_count(size))
    net = Sequential(
        [features, layer, LossLayer(labels.loss_name, loss_weight=1 / members)],
        Series(rows.values.shape[1], members),
        updater=AdamW(rate, beta2=0.99, weight_decay=choices.weight_decay),
        seed=choices.seed,
    )
    start = net.param_table
    start["1_W2"] *= 0.1
    start["1_b2"][:] = labels.constant()
    if len(rows.low):
        gates = np.ones((members, len(rows.low)))
        gates[: members // groups] = _relevance(features, rows, labels, folds)
        ramps = gates[:, [ramp[0] for ramp in features.ramps]]
        ramps[members // groups :] = 0
        start["1_gate"][:, 0] = np.hstack([gates, ENCODING_GATE * ramps])
        if layer.periodic:
            start["1_wave_gate"][:, 0] = ENCODING_GATE * gates[:, layer.periodic]
            start["1_frequency"][members // groups :] *= 0.4
    return net, batches, epochs, size


def _relevance(
    features: TableFeatures, rows: Rows, labels: Labels, folds: np.ndarray
) -> np.ndarray:
    """For each fold left out and each number, how clearly it or a ramp of it follows the labels."""
    sample = np.arange(0, len(folds), 1 + len(folds) // GATE_ROWS)
    sources = np.array([*range(len(rows.low)), *(ramp[0] for ramp in features.ramps)])
    x = Sequential([features], rows.values.shape[1]).predict(rows.values[sample])[:, : len(sources)]
    y, strength = labels.subset(sample).dense(), np.zeros((int(folds.max()) + 1, len(rows.low)))
    for fold, row in enumerate(strength):
        kept = folds[sample] != fold
        a, b = ((v - v.mean(axis=0)) / (v.std(axis=0) + 1e-6) for v in (x[kept], y[kept]))
        np.maximum.at(row, sources, np.square(a.T @ b / len(a)).max(axis=1) * len(folds))
    gates = np.maximum(GATE_FLOOR, strength / (strength + HALF_GATE))
    return np.asarray(gates / gates.max(axis=1, keepdims=True))
