"""The latest stretch of each series: choosing a blend on it, and scoring that honestly."""

import itertools
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from lamina.data.timeseries.panel import Panel, spans
from lamina.evaluation.display import Table
from lamina.recipes.forecasting.inputs import SEASONAL_NAIVE, SIMPLE

COVERAGE = 0.8
MOST_WINDOWS, MOST_VALUES, FEW_WINDOWS = 3000, 600_000, 30
# How many separate stretches of validation count as much as the first guess of the width.
DOUBT = 2
# The least share by which an error must lie below the baseline's to be called better.
MARGIN = 0.02


@dataclass(frozen=True)
class Validation:
    """How the forecast did on the latest stretch of each series, before it had trained on that.

    Attributes:
        mase: The mean absolute error, over each series' mean change in a season.
        mae: The mean absolute error. `rmse` is the root of the mean squared one.
        baseline: The same three for the seasonal naive forecast, which repeats the last season.
        coverage: The share of the values that lay in the 80% interval.
        steps: The length of the stretch, in the typical series.
        forecasts: How many forecasts were made in it, from different series and times.
    """

    mase: float
    mae: float
    rmse: float
    baseline: dict[str, float]
    coverage: float
    season: int
    steps: int
    forecasts: int

    @property
    def is_better(self) -> bool:
        """Whether the scaled error is at least 2% below the baseline's."""
        return self.mase < (1 - MARGIN) * self.baseline["mase"]

    @property
    def baseline_name(self) -> str:
        return "seasonal naive" if self.season > 1 else "naive"

    @property
    def verdict(self) -> str:
        """One sentence on the forecast beside the baseline."""
        repeating = f"repeating the last {f'{self.season} values' if self.season > 1 else 'value'}"
        if not self.is_better:
            return f"The forecast is no better than {repeating}."
        return (
            f"The error is {1 - self.mase / self.baseline['mase']:.0%} below that of {repeating}."
        )

    def table(self) -> Table:
        own = ["forecast", self.mase, self.mae, self.rmse, f"{self.coverage:.0%}"]
        rows: list[list[Any]] = [own, [self.baseline_name, *self.baseline.values(), ""]]
        title = (
            f"Held out of training, the last {self.steps:,} steps ({self.forecasts:,} forecasts):"
        )
        return Table(["", "MASE", "MAE", "RMSE", "in 80% interval"], rows, title)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"is_better": self.is_better}

    def __str__(self) -> str:
        return f"{self.table().text()}\n{self.verdict}"


class Blend(NamedTuple):
    """Each method's weight, and the factor on the width of the interval."""

    weights: dict[str, float]
    widening: float = 1.0


def training_lengths(lengths: np.ndarray, horizon: int) -> np.ndarray:
    """How many steps of each series come before its validation stretch."""
    held = np.maximum(np.minimum(horizon, lengths // 3), np.minimum(lengths // 5, 30 * horizon))
    # Many series give enough forecasts from one horizon each.
    enough = horizon * max(1, -(-500 // len(lengths)))
    return np.asarray(lengths - np.minimum(held, enough))


def places(panel: Panel, firsts: np.ndarray, horizon: int, context: int) -> tuple[np.ndarray, ...]:
    """The series and origins to validate at: those with a whole horizon ahead, if enough have."""
    lengths = panel.lengths
    series, origins = spans(firsts, np.minimum(np.maximum(lengths - horizon, firsts) + 1, lengths))
    if len(series) < FEW_WINDOWS:
        series, origins = spans(firsts, lengths)
    most = max(min(MOST_WINDOWS, MOST_VALUES // (context + horizon)), FEW_WINDOWS)
    chosen = np.sort(np.random.default_rng(0).permutation(len(series))[:most])
    series, origins = series[chosen], origins[chosen]
    valued = ~np.isnan(panel.future(series, origins, horizon)).all(axis=1)
    return series[valued], origins[valued]


@dataclass(frozen=True, eq=False)
class Trial:
    """What each method forecast at the validation places, in the series' own units.

    Attributes:
        forecasts: By method, `(places, 3, horizon)`.
        actual: `(places, horizon)`, NaN where it is unknown.
        changes: By series, what its errors are scaled by.
        floors: By place, the least value that may be forecast.
        held_share: The share of the typical series that is held out.
    """

    forecasts: Mapping[str, np.ndarray]
    actual: np.ndarray
    series: np.ndarray
    origins: np.ndarray
    changes: np.ndarray
    floors: np.ndarray
    held_share: float

    def choose(self, guess: Mapping[str, float], rows: np.ndarray | slice = slice(None)) -> Blend:
        """The blend that does best at these places, held to `guess` the more, the fewer they are.

        If `guess` is one simple method, so is the result.
        """
        actual = self.actual[rows]
        if not len(actual):
            return Blend({name: weight for name, weight in guess.items() if weight})
        stretches = self._stretches(rows)
        candidates = [{name: 1.0} for name in SIMPLE]
        if len(guess) > 1:
            tenths = itertools.product(range(11), repeat=len(guess))
            mixes = (
                dict(zip(guess, np.array(t) / 10, strict=True)) for t in tenths if sum(t) == 10
            )
            candidates = [*mixes, *candidates[1:]]

        misses = {name: one[rows, 0] - actual for name, one in self.forecasts.items()}
        least = self.floors[rows, None] - actual

        def cost(weights: Mapping[str, float]) -> float:
            miss = sum(w * misses[name] for name, w in weights.items() if w)
            error = self._scaled(np.maximum(miss, least), rows)
            moved = sum((weights.get(n, 0) - guess.get(n, 0)) ** 2 for n in {*guess, *weights})
            return float(np.log(error + 1e-9) + moved * (0.03 + 0.25 / stretches))

        weights = {name: float(w) for name, w in min(candidates, key=cost).items() if w}
        centre, low, high = self._blended(Blend(weights), rows, floored=False)
        with np.errstate(divide="ignore", invalid="ignore"):
            needed = np.abs(actual - centre) / np.where(
                actual < centre, centre - low, high - centre
            )
        needed = needed[np.isfinite(needed)]
        if not len(needed):
            return Blend(weights)
        factor = np.clip(np.quantile(needed, COVERAGE), 0.3, 4)
        # The less of the series came before the stretch, the less it says about the final model.
        trust = stretches / (stretches + DOUBT) * (1 - 2 * self.held_share)
        return Blend(weights, float(factor**trust))

    def score(self, guess: Mapping[str, float], season: int, steps: int) -> Validation:
        """Each half of the places is forecast by the blend that the other half chooses."""
        distinct = np.unique(self.series)
        if len(distinct) >= 10:
            half = np.searchsorted(distinct, self.series) % 2 == 0
        else:
            middles = {one: np.median(self.origins[self.series == one]) for one in distinct}
            half = self.origins <= np.array([middles[one] for one in self.series])
        found = np.empty((3, *self.actual.shape))
        for rows in (half, ~half):
            found[:, rows] = self._blended(self.choose(guess, ~rows), rows)
        known = ~np.isnan(self.actual)
        slack = 1e-9 * np.abs(self.actual)
        inside = (found[1] <= self.actual + slack) & (self.actual - slack <= found[2])
        own, baseline = (
            self._errors(one) for one in (found[0], self.forecasts[SEASONAL_NAIVE][:, 0])
        )
        coverage = float(inside[known].mean())
        return Validation(
            own["mase"], own["mae"], own["rmse"], baseline, coverage, season, steps, len(known)
        )

    def _errors(self, centre: np.ndarray) -> dict[str, float]:
        errors = centre - self.actual
        errors[np.abs(errors) < 1e-9 * np.abs(self.actual)] = 0
        known = np.abs(errors[~np.isnan(errors)])
        return {
            "mase": self._scaled(errors, slice(None)),
            "mae": float(known.mean()),
            "rmse": float(np.hypot.reduce(known) / np.sqrt(len(known))),
        }

    def _scaled(self, errors: np.ndarray, rows: np.ndarray | slice) -> float:
        """The mean over the series of their scaled errors."""
        series, known = self.series[rows], ~np.isnan(errors)
        totals = np.bincount(series, np.where(known, np.abs(errors), 0).sum(axis=1))
        counts = np.bincount(series, known.sum(axis=1)) * self.changes[: len(totals)]
        return float(np.mean(totals[counts > 0] / counts[counts > 0])) if counts.any() else 0.0

    def _stretches(self, rows: np.ndarray | slice) -> float:
        """Roughly how many forecasts these places would be if none overlapped."""
        places = np.bincount(self.series[rows])
        return float((1 + (places[places > 0] - 1) / self.actual.shape[1]).sum())

    def _blended(self, blend: Blend, rows: np.ndarray | slice, floored: bool = True) -> np.ndarray:
        mean = np.sum([w * self.forecasts[name][rows] for name, w in blend.weights.items()], axis=0)
        centre, low, high = mean.transpose(1, 0, 2)
        below, above = (
            blend.widening * np.maximum(one, 0) for one in (centre - low, high - centre)
        )
        found = np.stack([centre, centre - below, centre + above])
        return np.maximum(found, self.floors[rows, None]) if floored else found
