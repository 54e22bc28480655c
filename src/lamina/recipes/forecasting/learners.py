"""The networks that learn from the windows of all series at once: a linear one, and deep ones."""

import time
from dataclasses import dataclass

import numpy as np

from lamina.data.timeseries.panel import Panel, spans
from lamina.layers.dense import Dense
from lamina.layers.output import Output
from lamina.model import Sequential
from lamina.nn.losses import Quantile
from lamina.nn.updaters import AdamW
from lamina.recipes.forecasting.inputs import Encoder, ForecastSchema

QUANTILES = (0.5, 0.1, 0.9)
MOST_WINDOWS, MOST_VALUES = 200_000, 25_000_000
BATCH, RATE, DECAY, DROPOUT = 256, 2e-3, 0.1, 0.1
PASSES, FEWEST_UPDATES, MOST_UPDATES = 12, 200, 2000
# The share of the updates that are repeated once the validation stretch has joined the data.
REFRESH = 0.5
RIDGE, RIDGE_VALUES = 0.3, 8_000_000
# A window at the start of a series is drawn this much less often than one at its end.
OLDEST = 0.2


@dataclass(frozen=True, eq=False)
class Pool:
    """Scaled windows, each with its share of the training. `y` is 0 where it is not `known`."""

    x: np.ndarray
    y: np.ndarray
    known: np.ndarray
    shares: np.ndarray

    @classmethod
    def of(cls, schema: ForecastSchema, panel: Panel, random: np.random.Generator) -> "Pool":
        """All windows or a sample, weighted so that training minimises the mean scaled error."""
        lengths = panel.lengths
        series, origins = spans(np.minimum(lengths // 3, schema.lookback // 2).clip(3), lengths)
        shares = OLDEST ** (1 - origins / lengths[series]) / np.sqrt(lengths[series])
        most = min(MOST_WINDOWS, MOST_VALUES // (schema.lookback + 2 * schema.horizon))
        if len(series) > most:
            chosen = np.sort(random.choice(len(series), most, replace=False))
            series, origins, shares = series[chosen], origins[chosen], shares[chosen]
        if not len(series):
            return cls(shares, shares, shares, shares)
        inputs = Encoder(schema, panel).encode(series, origins, ("units", "history"))
        level, scale = inputs["units"][:, :1], inputs["units"][:, 1:2]
        y = (panel.future(series, origins, schema.horizon) - level) / np.where(scale > 0, scale, 1)
        known, changes = ~np.isnan(y), panel.typical_changes(schema.season)[series]
        relative = scale[:, 0] / np.where(changes > 0, changes, np.inf) * known.any(axis=1)
        if relative.any():
            shares *= np.minimum(relative, 4 * np.median(relative[relative > 0]))
        y = np.nan_to_num(y).clip(-1000, 1000).astype(np.float32)
        shares = shares / shares.sum() if relative.any() else np.zeros(0)
        return cls(inputs["history"], y, known.astype(np.float32), shares)

    def __len__(self) -> int:
        return int(np.count_nonzero(self.shares))

    def draw(self, count: int, random: np.random.Generator) -> np.ndarray:
        return random.choice(len(self.shares), count, p=self.shares)


def linear(pool: Pool, random: np.random.Generator) -> Sequential:
    """Ridge regression, reweighted towards the absolute error. Its residuals give the interval."""
    complete = pool.known.mean(axis=1) >= 0.9 * pool.known.mean(axis=1).max()
    rows = (
        np.flatnonzero(complete & (pool.shares > 0))
        if complete @ pool.shares
        else pool.draw(1, random)
    )
    rows = np.sort(random.permutation(rows)[: RIDGE_VALUES // pool.x.shape[1]])
    x, y, known = np.c_[pool.x[rows], np.ones(len(rows))], pool.y[rows], pool.known[rows]
    errors, target = y * known, y
    for _ in range(3):
        sizes = np.abs(errors).sum(axis=1) / known.sum(axis=1)
        weights = pool.shares[rows] / np.maximum(sizes, np.median(sizes) + 1e-6)
        weighted = x * (weights / weights.mean())[:, None]
        penalty = RIDGE * x.shape[1] * np.eye(x.shape[1])
        solution = np.linalg.solve(weighted.T @ x + penalty, weighted.T @ target)
        errors = (y - (fitted := x @ solution)) * known
        target = fitted + errors
    offsets = np.quantile(errors, QUANTILES, axis=0)
    net = Sequential([Dense(3 * y.shape[1])], x.shape[1] - 1)
    net[0].param_table["W"][:] = np.tile(solution[:-1], 3)
    net[0].param_table["b"][:] = (solution[-1] + offsets).ravel()
    return net


class Learner:
    """A deep network in training. `net` holds the running mean of its weights."""

    def __init__(self, pool: Pool, seed: int) -> None:
        width = 256 if len(pool) > 5000 else 128
        self.net = Sequential(
            [
                Dense(width, "relu"),
                Dense(width, "relu", input_dropout=DROPOUT),
                Dense(width, "relu"),
                Output(3 * pool.y.shape[1], loss=Quantile(QUANTILES), init="zero"),
            ],
            pool.x.shape[1],
            updater=AdamW(RATE, weight_decay=DECAY),
            seed=seed,
        )
        self._random = np.random.default_rng(seed)

    def train(self, pool: Pool, share: float, deadline: float) -> None:
        """Make `share` of the updates that suit the pool, or as many as there is time for."""
        updates = int(share * np.clip(PASSES * len(pool) / BATCH, FEWEST_UPDATES, MOST_UPDATES))
        net, mean = self.net, self.net.params.copy()
        for update, rows in enumerate(pool.draw(updates * BATCH, self._random).reshape(-1, BATCH)):
            if time.monotonic() > deadline:
                break
            net.step(pool.x[rows], pool.y[rows], label_mask=pool.known[rows])
            if update % 5 == 4:  # In effect over the last quarter of the updates so far.
                mean += min(1, 25 / (update + 1)) * (net.params - mean)
        net.params = mean
