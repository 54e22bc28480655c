"""What a forecasting model is given: the recent past of a series, and simple forecasts from it."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from lamina.data.batch import Batch
from lamina.data.examples import Examples
from lamina.data.schema import load_by_schema
from lamina.data.timeseries import reading
from lamina.data.timeseries.panel import Panel, spans
from lamina.recipes.forecasting.smoothing import smooth
from lamina.validation import Count

SMOOTHING, SEASONAL_NAIVE = "smoothing", "seasonal naive"
SIMPLE = (SMOOTHING, SEASONAL_NAIVE, "naive", "drift", "mean")
# The network is told how much of each of this many parts of its window has values.
PARTS = 12
NO_FLOOR = -1e30
# The interval after a single value reaches this share of it to either side.
DOUBT = 0.5
# A spike stands this many times further out from its neighbours than any other value does.
SPIKE = 8
# Windows are cut this many at a time, and `fit` takes the latest of this many from a table.
CHUNK, MOST_WINDOWS = 4096, 20_000


class ForecastSchema(reading.TimeSeriesSchema, named="forecast"):
    """Reads a table as one example for each series, from which a model forecasts.

    Attributes:
        horizon: The steps to forecast.
        seasons: The steps in each cycle. The first is the seasonal naive forecast's.
        lookback: The steps that the networks see.
        context: The steps that the simple forecasts see.
        inputs: The names of the model's inputs.
        nonnegative: Whether no value was below 0 in training, so that no forecast should be.
    """

    _: KW_ONLY
    horizon: Count
    seasons: tuple[Count, ...] = ()
    lookback: Count
    context: Count
    inputs: tuple[str, ...] = ()
    nonnegative: tuple[bool, ...] = ()

    @property
    def season(self) -> int:
        return self.seasons[0] if self.seasons else 1


class Encoder:
    """Makes a model's inputs at any origins of a panel, from the steps before them alone."""

    def __init__(self, schema: ForecastSchema, panel: Panel) -> None:
        self.schema, self.panel, self._filled = schema, panel, panel.filled(schema.season)

    def encode(
        self, series: np.ndarray, origins: np.ndarray, names: Sequence[str]
    ) -> dict[str, np.ndarray]:
        """The inputs with these names, of "units", "history" and `SIMPLE`."""
        parts = [
            self._encode(series[at : at + CHUNK], origins[at : at + CHUNK], names)
            for at in range(0, len(series), CHUNK)
        ]
        return {name: np.concatenate([part[name] for part in parts]) for name in names}

    def _encode(
        self, series: np.ndarray, origins: np.ndarray, names: Sequence[str]
    ) -> dict[str, np.ndarray]:
        schema, simple = self.schema, [name for name in names if name in SIMPLE]
        steps = schema.context if simple else schema.lookback
        past, raw = (one.past(series, origins, steps) for one in (self.panel, self._filled))
        filled = _without_spikes(raw, schema.season)
        recent = filled[:, -schema.lookback :]
        # Less the last value, so that a constant series has a scale of exactly 0.
        last = recent[:, -1:]
        level = last + np.nanmean(recent[:, -schema.season :] - last, axis=1, keepdims=True)
        scale = np.nanmean(np.abs(recent - level), axis=1, keepdims=True)
        # A series with one or two values cannot show how much it varies.
        doubt = np.where(origins < 3, DOUBT / origins, 0)[:, None] * np.abs(level)
        scale = np.maximum(scale, doubt)
        unit = np.where(scale > 0, scale, 1)
        allowed = np.resize(schema.nonnegative or False, len(self.panel))[series]
        floor = np.where(allowed & ~(past[:, -schema.lookback :] < 0).any(axis=1), 0, NO_FLOOR)
        found = {"units": np.c_[level, scale, floor]}
        if "history" in names:
            known = ~np.isnan(past[:, -schema.lookback :])
            parts = np.array_split(known, min(PARTS, schema.lookback), axis=1)
            found["history"] = np.concatenate(
                [
                    np.nan_to_num((recent - level) / unit).clip(-20, 20),
                    np.stack([1 - part.mean(axis=1) for part in parts], axis=1),
                    # Whether it varies little beside its level, as what grows by a factor does.
                    np.tanh(3 * scale / (np.abs(level) + unit * 1e-9)),
                ],
                axis=1,
                dtype=np.float32,
            )
        if simple:
            seasons = [one for one in schema.seasons if 2 * one <= steps]
            smoothed = smooth(past, filled, seasons, schema.horizon)
            smoothed[:, 1:] += (doubt * [-1, 1])[..., None]
            for name in simple:
                # They all borrow the interval of smoothing.
                forecast = smoothed
                if name != SMOOTHING:
                    plain = self._plain(name, raw if name == SEASONAL_NAIVE else filled)
                    forecast = smoothed - smoothed[:, :1] + plain[:, None]
                found[name] = (forecast.reshape(len(series), -1) - level) / unit
        return found

    def _plain(self, name: str, filled: np.ndarray) -> np.ndarray:
        ahead, last, season = np.arange(self.schema.horizon), filled[:, -1:], self.schema.season
        if name == SEASONAL_NAIVE:
            cycle = filled[:, -season:]
            return np.where(np.isnan(cycle), last, cycle)[:, ahead % season]
        if name == "drift":
            absent = np.isnan(filled).sum(axis=1, keepdims=True)
            first = np.take_along_axis(filled, absent, 1)
            slope = (last - first) / np.maximum(filled.shape[1] - absent - 1, 1)
            return np.asarray(last + slope * (ahead + 1))
        value = np.nanmean(filled, axis=1, keepdims=True) if name == "mean" else last
        return np.repeat(value, len(ahead), axis=1)


def _without_spikes(windows: np.ndarray, season: int) -> np.ndarray:
    """With up to two values that stand far out on their own, as typing errors do, levelled off."""
    if windows.shape[1] < 8:
        return windows
    before, values, after = windows[:, :-2], windows[:, 1:-1], windows[:, 2:]
    levelled = np.clip(values, np.minimum(before, after), np.maximum(before, after))
    heights = np.nan_to_num(np.abs(values - levelled))
    spikes = heights > SPIKE * np.partition(heights, -3, axis=1)[:, -3:-2]
    rows = np.flatnonzero(spikes.any(axis=1))
    usual = np.nanmedian(np.abs(np.diff(windows[rows])), axis=1, keepdims=True)
    spikes = spikes[rows] & (heights[rows] > SPIKE * usual) & (usual > 0)
    # Two that are whole seasons apart are part of the season.
    apart = spikes.shape[1] - 1 - spikes[:, ::-1].argmax(axis=1) - spikes.argmax(axis=1)
    spikes &= ((season == 1) | (apart == 0) | (apart % season > 0))[:, None]
    cleaned = windows.copy()
    cleaned[rows, 1:-1] = np.where(spikes, levelled[rows], values[rows])
    return cleaned


def latest(schema: ForecastSchema, panel: Panel) -> dict[str, np.ndarray]:
    """The inputs from which to forecast what follows each series."""
    return Encoder(schema, panel).encode(np.arange(len(panel)), panel.lengths, schema.inputs)


@load_by_schema.register
def _load(schema: ForecastSchema, source: Any, labels: bool) -> Examples:
    panel = reading.read(schema, source).panel
    if not labels:
        return Examples(Batch(latest(schema, panel)), schema)
    firsts = np.maximum(panel.lengths - max(1, MOST_WINDOWS // len(panel)), panel.lengths // 3 + 1)
    series, origins = spans(np.minimum(firsts, panel.lengths - 1).clip(1), panel.lengths)
    y = panel.future(series, origins, schema.horizon)
    x = Encoder(schema, panel).encode(series, origins, schema.inputs)
    return Examples(Batch(x, np.nan_to_num(y)[..., None], label_mask=~np.isnan(y)), schema)
