"""Exponential smoothing, averaged over its forms by how well each has predicted a series so far.

The forms are those of Holt and Winters, with Gardner and McKenzie's damped trend and the half drift
of the Theta method, on the values and on their logarithms. A grid of constants takes the place of
an optimiser, so all forms of many series advance together, one step at a time. Akaike weights
average them, which forecasts better than the single best does.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

ALPHAS = (0.02, 0.1, 0.25, 0.45, 0.7, 1.0)
# The share of the series' own slope to keep, beta over alpha, the damping, and the parameters used.
TRENDS = ((0, 0, 0, 0), (0.5, 0, 0, 0), (1, 0, 0, 1), (0.5, 0.15, 0.9, 1.5), (0.5, 0.6, 0.85, 2))
GAMMAS = (0.0, 0.15, 0.4)
# Below 1, it keeps more forms in the average than their likelihoods alone would.
SHARPNESS = 0.3
# Under both a normal and a Laplace law, 80% of the errors lie within 1.6 mean absolute errors.
WIDTH = 1.6
# The series that advance together, and their forecasts' steps, of which each form keeps a copy.
CHUNK, CHUNK_STEPS = 256, 12_000


class _Fits(NamedTuple):
    """Akaike's criterion `(series, forms)`, and forecasts `(series, forms, horizon)`."""

    criterion: np.ndarray
    centre: np.ndarray
    low: np.ndarray
    high: np.ndarray


def smooth(
    past: np.ndarray, filled: np.ndarray, seasons: Sequence[int], horizon: int
) -> np.ndarray:
    """`(series, 3, horizon)`: the forecast, and the low and high end of its 80% interval.

    Args:
        past: `(series, steps)`, with NaN in gaps and before a series begins.
        filled: The same with the gaps filled.
        seasons: The lengths of the cycles to try.
    """
    lengths = np.count_nonzero(~np.isnan(filled), axis=1)
    order, result = np.argsort(lengths, kind="stable"), np.empty((len(past), 3, horizon))
    size = max(1, min(CHUNK, CHUNK_STEPS // horizon))
    for start in range(0, len(order), size):
        rows = order[start : start + size]
        steps = slice(-lengths[rows[-1]], None)
        fits = _all_fits(~np.isnan(past[rows, steps]), filled[rows, steps], seasons, horizon)
        criterion, centre, low, high = (np.concatenate(one, 1) for one in zip(*fits, strict=True))
        weights = np.exp(-0.5 * SHARPNESS * (criterion - criterion.min(axis=1, keepdims=True)))
        weights /= weights.sum(axis=1, keepdims=True)
        mean = np.einsum("sf,sfh->sh", weights, centre)
        # The forms' disagreement widens the interval.
        spread = WIDTH * np.einsum("sf,sfh->sh", weights, np.abs(centre - mean[:, None]))
        below = np.hypot(np.einsum("sf,sfh->sh", weights, centre - low), spread)
        above = np.hypot(np.einsum("sf,sfh->sh", weights, high - centre), spread)
        result[rows] = np.stack([mean, mean - below, mean + above], axis=1)
    return result


def _all_fits(
    known: np.ndarray, x: np.ndarray, seasons: Sequence[int], horizon: int
) -> Iterator[_Fits]:
    lengths = np.count_nonzero(~np.isnan(x), axis=1)
    lowest, highest = (f(x, axis=1)[:, None, None] for f in (np.nanmin, np.nanmax))
    positive = lowest[:, 0] > 0
    logs = np.log(np.where(positive, x, x * 0 + 1))
    ceiling = np.log(np.where(lowest > 0, highest + 5 * (highest - lowest), 1))
    for season in (1, *(one for one in seasons if one > 1 and lengths.max() >= 2 * one)):
        too_short = np.where((season > 1) & (lengths < 2 * season), np.inf, 0)[:, None]
        plain = _fit(known, x, season, horizon)
        yield plain._replace(criterion=plain.criterion + too_short)
        if positive.any():
            criterion, *forecasts = _fit(known, logs, season, horizon)
            jacobian = 2 * np.where(known, logs, 0).sum(axis=1, keepdims=True)
            yield _Fits(
                np.where(positive, criterion + jacobian + too_short + 2, np.inf),
                *(np.exp(np.minimum(one, ceiling)) for one in forecasts),
            )


def _fit(known: np.ndarray, x: np.ndarray, season: int, horizon: int) -> _Fits:
    """Run every additive form with one length of season."""
    forms = [
        (alpha, *trend, gamma)
        for alpha, trend, gamma in product(ALPHAS, TRENDS, GAMMAS if season > 1 else (0.0,))
    ]
    alpha, share, beta, phi, used, gamma = np.array(forms, np.float32).T
    beta, gamma = alpha * beta, gamma * (1 - alpha / 2)
    middle = np.nanmean(x, axis=1, keepdims=True)
    unit = np.nanmean(np.abs(x - middle), axis=1, keepdims=True)
    z = (x - middle) / np.where(unit > 0, unit, 1)
    times = np.arange(-x.shape[1], 0)
    age = np.cumsum(~np.isnan(z), axis=1) - 1

    overall, early, seasonal_parameters = _indices(z, age, season)
    adjusted = z - overall[:, times % season]
    slope = _slope(adjusted)
    drift = (slope * share).astype(np.float32)
    cycle = np.where(gamma > 0, early.T[..., None], overall.T[..., None]).astype(np.float32)
    cycle = np.ascontiguousarray(cycle)
    # The first level is smoothed backwards from the first values.
    start = np.zeros_like(drift)
    for one in ALPHAS:
        weights = np.where(age >= 0, (1 - 0.9 * one) ** np.maximum(age, 0), 0)
        weights /= weights.sum(axis=1, keepdims=True)
        value = np.nansum(weights * adjusted, axis=1, keepdims=True)
        start = np.where(
            alpha == np.float32(one), value - drift * (weights @ times)[:, None], start
        )

    level, trend, total = start.astype(np.float32), np.zeros_like(drift), np.zeros_like(drift)
    values, present = (np.nan_to_num(a.T[..., None]).astype(np.float32) for a in (z, known))
    for time, value, is_present in zip(times.tolist(), values, present, strict=True):
        trend *= phi
        level += trend
        error = (value - time * drift - level - cycle[time % season]) * is_present
        level += alpha * error
        trend += beta * error
        if season > 1:
            cycle[time % season] += gamma * error
        total += np.abs(error)

    ahead = np.arange(horizon)
    damped = np.cumsum(phi[:, None] ** (ahead + 1), axis=1)
    centre = level[..., None] + trend[..., None] * damped + drift[..., None] * ahead
    centre += np.moveaxis(cycle[ahead % season], 0, -1)
    # How much of an error is still felt 1, 2, ... steps later (Hyndman et al. 2008, chapter 6).
    echo = alpha[:, None] + beta[:, None] * damped + gamma[:, None] * ((ahead + 1) % season == 0)
    count = known.sum(axis=1, keepdims=True)
    growth = np.sqrt(1 + np.cumsum(echo**2, axis=1) - echo**2)
    parameters = 1 + used + seasonal_parameters + (gamma > 0)
    error = total / np.maximum(count - parameters, np.maximum(count / 3, 1))
    width = WIDTH * error[..., None] * growth
    fit = np.maximum(total / np.maximum(count, 1), 1e-5) * np.where(unit > 0, unit, 1)
    small_sample = count / np.maximum(count - parameters - 1, np.maximum(count / 4, 0.5))
    middle, unit = middle[..., None], unit[..., None]
    centre = middle + unit * centre
    criterion = 2 * count * np.log(fit) + 2 * parameters * small_sample
    return _Fits(criterion, centre, centre - unit * width, centre + unit * width)


def _slope(z: np.ndarray) -> np.ndarray:
    """`(series, 1)`: that of the least-squares line."""
    times = np.where(np.isnan(z), np.nan, np.arange(z.shape[1]))
    times -= np.nanmean(times, axis=1, keepdims=True)
    spread = np.maximum(np.nansum(times**2, axis=1), 1e-9)
    return np.asarray(np.nansum(times * z, axis=1) / spread)[:, None]


def _indices(z: np.ndarray, age: np.ndarray, season: int) -> tuple[np.ndarray, ...]:
    """The seasonal indices of all the cycles and of the first few, and the parameters they use.

    They come from a classical decomposition, and shrink towards 0 as far as noise explains them.
    """
    count, steps = z.shape
    if season == 1:
        return np.zeros((count, 1)), np.zeros((count, 1)), np.zeros((count, 1))
    sums = np.pad(np.nancumsum(z, axis=1), ((0, 0), (1, 0)))
    means = (sums[:, season:] - sums[:, :-season]) / season
    # Each step takes the mean of the cycle around it. At the ends, the nearest one goes on.
    first = np.minimum(np.count_nonzero(age < 0, axis=1), steps - season)[:, None]
    slope = (means[:, -1:] - np.take_along_axis(means, first, 1)) / np.maximum(
        steps - season - first, 1
    )
    wanted = np.arange(steps) - (season - 1) / 2
    trend = np.zeros_like(z)
    for rounded in (np.floor(wanted), np.ceil(wanted)):
        at = np.clip(rounded.astype(np.int64), first, steps - season)
        trend += (np.take_along_axis(means, at, 1) + slope * (wanted - at)) / 2

    def by_cycle(values: np.ndarray) -> np.ndarray:
        padded = np.pad(np.where(age < 0, 0, values), ((0, 0), (-steps % season, 0)))
        return padded.reshape(count, -1, season)

    deviations, present = by_cycle(z - trend), by_cycle(np.ones_like(z))
    overall, early = (
        (weights * deviations).sum(axis=1) / np.maximum(weights.sum(axis=1), 1e-30)
        for weights in (present, by_cycle(0.6 ** (age / season)))
    )
    observed = present.sum(axis=(1, 2))
    noise = (present * (deviations - overall[:, None]) ** 2).sum(axis=(1, 2))
    noise *= season / observed / np.maximum(observed - season, 1)
    kept = np.clip(1 - noise / np.maximum(overall.var(axis=1), 1e-30), 0, 1)[:, None]
    overall, early = (kept * (one - one.mean(axis=1, keepdims=True)) for one in (overall, early))
    return overall, early, kept * (season - 1)
