"""From series to a model: train on all but the latest stretch, validate there, then catch up."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lamina.data.timeseries.panel import Panel
from lamina.layers.forecasting import ForecastBlend
from lamina.layers.output import LossLayer
from lamina.model import Graph, Sequential
from lamina.nn.losses import Quantile
from lamina.recipes.forecasting import learners
from lamina.recipes.forecasting.inputs import (
    SEASONAL_NAIVE,
    SIMPLE,
    SMOOTHING,
    Encoder,
    ForecastSchema,
)
from lamina.recipes.forecasting.learners import QUANTILES, Learner, Pool
from lamina.recipes.forecasting.validation import Blend, Trial, Validation, places

LINEAR, DEEP = "linear", "deep"
MEMBERS = 3
# With fewer windows than this, or than would fill this many horizons, nothing is learnt.
FEWEST_WINDOWS, FEWEST_HORIZONS, MANY_WINDOWS = 150, 8, 5000


def train(
    schema: ForecastSchema, panel: Panel, firsts: np.ndarray, seed: int, deadline: float
) -> tuple[Graph, Blend, Validation | None]:
    """The model, its blend, and its figures on the steps of each series from `firsts` on."""
    random, earlier = np.random.default_rng(seed), panel.cut(firsts)
    pool = Pool.of(schema, earlier, random)
    guess, networks = {SMOOTHING: 1.0}, {}
    members: list[Learner] = []
    if len(pool) >= max(FEWEST_WINDOWS, FEWEST_HORIZONS * schema.horizon):
        shares = (0.3, 0.1, 0.6) if len(pool) > MANY_WINDOWS else (0.6, 0.2, 0.2)
        guess = dict(zip((SMOOTHING, LINEAR, DEEP), shares, strict=True))
        guess[SEASONAL_NAIVE] = 0
        networks[LINEAR] = [learners.linear(pool, random)]
        # Short of time, one network that has finished is worth more than three that have not.
        until = _share_of(deadline, 0.5)
        took = 0.0
        while len(members) < MEMBERS and (not members or time.monotonic() + took < until):
            start = time.monotonic()
            members.append(Learner(pool, int(random.integers(1 << 31))))
            members[-1].train(pool, 1, until)
            took = time.monotonic() - start
        networks[DEEP] = [member.net for member in members]

    blend, validation = Blend({SMOOTHING: 1.0}), None
    if trial := _trial(schema, panel, earlier, networks):
        blend = trial.choose(guess)
        held = panel.lengths - firsts
        validation = trial.score(guess, schema.season, int(np.median(held[held > 0])))

    if LINEAR in blend.weights or DEEP in blend.weights:
        del pool
        pool = Pool.of(schema, panel, random)
        networks[LINEAR] = [learners.linear(pool, random)]
        until = _share_of(deadline, 0.7)
        for at, member in enumerate(members if DEEP in blend.weights else ()):
            member.train(pool, learners.REFRESH, _share_of(until, 1 / (len(members) - at)))
    return _assemble(schema, blend, networks), blend, validation


def _share_of(deadline: float, share: float) -> float:
    """When that share of the time that is left will have passed."""
    now = time.monotonic()
    return now + share * (deadline - now)


def _trial(
    schema: ForecastSchema,
    panel: Panel,
    earlier: Panel,
    networks: Mapping[str, Sequence[Sequential]],
) -> Trial | None:
    series, origins = places(panel, earlier.lengths, schema.horizon, schema.context)
    if not len(series):
        return None
    inputs = Encoder(schema, panel).encode(series, origins, ("units", "history", *SIMPLE))
    scaled = {name: inputs[name] for name in SIMPLE} | {
        name: np.mean([net.predict(inputs["history"]) for net in nets], axis=0)
        for name, nets in networks.items()
    }
    level, scale, floors = inputs["units"].T
    forecasts = {
        name: (level[:, None] + scale[:, None] * one).reshape(len(series), 3, -1)
        for name, one in scaled.items()
    }
    # A series that was constant until the stretch is scaled by its changes within that too.
    changes = earlier.typical_changes(schema.season)
    changes = np.where(changes > 0, changes, panel.typical_changes(schema.season))
    actual = panel.future(series, origins, schema.horizon)
    held = float(np.median(1 - earlier.lengths / panel.lengths))
    return Trial(forecasts, actual, series, origins, changes, floors, held)


def _assemble(
    schema: ForecastSchema, blend: Blend, networks: Mapping[str, Sequence[Sequential]]
) -> Graph:
    """One graph of the methods that the blend uses. It is float64, as a series may need."""
    inputs, weights = {"units": 3}, {}
    nodes: dict[str, tuple[Any, ...]] = {}
    for method, weight in blend.weights.items():
        if method in SIMPLE:
            inputs[method], weights[method] = 3 * schema.horizon, weight
            continue
        for number, net in enumerate(networks[method], 1):
            name = f"{method}{number}" if method == DEEP else method
            inputs["history"] = next(iter(net.inputs.values())).shape[0]
            nodes[name], weights[name] = (net, "history"), weight / len(networks[method])
    nodes["blend"] = (ForecastBlend(tuple(weights.values()), blend.widening), "units", *weights)
    nodes["forecast"] = (LossLayer(Quantile(QUANTILES)), "blend")
    model = Graph(inputs, nodes, "forecast", dtype="float64", seed=0)
    model.schema = schema.with_fields(inputs=tuple(inputs))
    return model
