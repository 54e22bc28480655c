"""The cycles of series, and how far back a model must look to see them."""

import numpy as np

from lamina.data.timeseries.panel import Panel

LONGEST_SEASON, LONGEST_LOOKBACK, MOST_SERIES = 400, 1024, 2000


def find_seasons(panel: Panel) -> tuple[int, ...]:
    """For times that are plain numbers: the lag at which the series repeat, if they clearly do."""
    lags = int(min(LONGEST_SEASON, np.median(panel.lengths) // 2)) + 2
    if lags < 4:
        return ()
    levels, changes, count = np.zeros(lags), np.zeros(lags), 0
    for index in range(0, len(panel), -(-len(panel) // MOST_SERIES)):
        values = panel.series(index)[-20 * LONGEST_SEASON :]
        known = np.flatnonzero(~np.isnan(values))
        if len(known) > 4 and (spread := np.ptp(values[known])):
            values = (values - values[known[0]]) / spread
            line = np.polyval(np.polyfit(known, values[known], 1), np.arange(len(values)))
            levels += len(known) * _autocorrelation(values - line, lags)
            changes += len(known) * _autocorrelation(np.diff(values), lags)
            count += len(known)
    if not count:
        return ()
    levels, changes, chance = levels / count, changes / count, 1 / np.sqrt(count)
    both = levels + changes
    peaks = [
        lag
        for lag in range(2, lags - 1)
        if both[lag - 1] < both[lag] > both[lag + 1]
        and (
            changes[lag] > min(0.08 + 3 * chance, 0.45)
            or (levels[lag] > 0.3 + 2 * chance and levels[:lag].min() < -0.2)
        )
    ]
    if not peaks:
        return ()
    best = max(peaks, key=lambda lag: both[lag])
    first = next(lag for lag in peaks if best % lag == 0 and both[lag] > 0.75 * both[best])
    return (first,) if first == best else (first, best)


def _autocorrelation(values: np.ndarray, lags: int) -> np.ndarray:
    known = ~np.isnan(values)
    values = np.where(known, values - values[known].sum() / max(1, known.sum()), 0)
    if values.std() < 1e-9:
        return np.zeros(lags)
    spectrum = np.fft.rfft(values, len(values) + lags)
    products = np.fft.irfft(np.abs(spectrum) ** 2, len(values) + lags)[:lags]
    return np.asarray(products / products[0])


def reach(lengths: np.ndarray, seasons: tuple[int, ...], horizon: int) -> tuple[int, int]:
    """The steps that the networks look back, and those that the simple forecasts do."""
    typical, season = int(np.quantile(lengths, 0.75)), seasons[0] if seasons else 1
    wanted = max(3 * horizon, 8 * season if season < 10 else 4 * season, 24)
    for longer in seasons[1:]:
        if typical >= 2.5 * longer:
            wanted = max(wanted, 3 * longer if typical > 20 * longer else longer + season)
    lookback = max(min(wanted, LONGEST_LOOKBACK, max(2 * typical // 3, 4)), season)
    return lookback, max(lookback, min(max(12 * season, 144), LONGEST_LOOKBACK), 2 * season)
