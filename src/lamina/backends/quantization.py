"""Weights as 8-bit integers: the one rule by which predictors and files round them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

LARGEST = 127

# The mean rounding error that is tolerated, over the mean weight. Normal weights have about 0.01.
_MOST_ERROR = 0.05
_MOST_DOUBLINGS = 40
# An input is common to the channels if its weights' mean is this many times their deviation.
_COMMON_RATIO = 25
# And if that mean is so many steps of rounding. Smaller weights are served by a gain.
_COMMON_STEPS = 16
_MOST_COMMON, _SAMPLED_CHANNELS = 4, 64
# To suit the common inputs, a scale may grow by this factor. It is chosen among so many.
_MOST_GROWTH, _CANDIDATES = 1.5, 32


class Quantized(NamedTuple):
    """A matrix with a row for each output channel, as `values * scales[:, None] * gains`.

    Attributes:
        values: int8, from -127 to 127.
        scales: Each channel's largest magnitude over 127, or a little more: see `_fitted`.
        gains: A power of two for each input. It is under 1 where all the weights of an input are
            small, as for a feature in large units, which would otherwise be rounded away.
    """

    values: np.ndarray
    scales: np.ndarray
    gains: np.ndarray

    def restored(self) -> np.ndarray:
        """In float32. Quantizing that again changes nothing, or with common inputs little."""
        matrix: np.ndarray = self.values * self.gains
        matrix *= self.scales[:, None]
        return matrix


def quantize(matrix: np.ndarray) -> Quantized | None:
    """Round a float32 matrix of (channels, inputs), or give None if that would lose too much."""
    scales = np.maximum(matrix.max(axis=1), -matrix.min(axis=1)) / np.float32(LARGEST)
    if not np.isfinite(scales).all():
        return None
    scales[scales < np.finfo(np.float32).tiny] = 0
    if len(common := _common_inputs(matrix, scales)):
        scales = _fitted(scales, matrix[:, common])
    divisors = np.where(scales, scales, np.float32(np.inf))[:, None]
    peaks = np.full(matrix.shape[1], 2.0**-_MOST_DOUBLINGS, np.float32)
    for rows in _blocks(matrix):
        steps = matrix[rows] / divisors[rows]
        np.maximum(peaks, np.abs(steps, out=steps).max(axis=0), out=peaks)
    # The most doublings after which an input's largest weight still rounds to 127 or less.
    doublings = np.clip(-np.frexp(peaks / (LARGEST + 0.5))[1], 0, _MOST_DOUBLINGS)
    doublings[common] = 0
    boosts = np.ldexp(np.float32(1), doublings)
    values, error, total = np.empty(matrix.shape, np.int8), 0.0, 0.0
    for rows in _blocks(matrix):
        steps = matrix[rows] / divisors[rows]
        steps *= boosts
        sample = steps[::8]
        error, total = error + np.abs(sample - np.rint(sample)).sum(), total + np.abs(sample).sum()
        values[rows] = np.rint(steps, out=steps)
    return Quantized(values, scales, 1 / boosts) if error <= _MOST_ERROR * total else None


def _common_inputs(matrix: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """The few inputs, if any, that have nearly the same weight in every channel."""
    if not (stride := len(matrix) // _SAMPLED_CHANNELS):
        return np.empty(0, np.intp)
    sample = matrix[::stride].astype(np.float64)
    least = np.maximum(_COMMON_RATIO * sample.std(axis=0), _COMMON_STEPS * scales.mean(dtype=float))
    common = np.flatnonzero(np.abs(sample.mean(axis=0)) > least)
    return common if len(common) <= _MOST_COMMON else common[:0]


def _fitted(least: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Scales of `least` or more, of which these (channels, inputs) weights are nearly multiples.

    A softmax ignores what all its logits share, so training lets common inputs grow huge: in GPT-2,
    to hundreds of times the others. Their weights' rounding would then decide between tokens.
    """
    weights = np.abs(weights, dtype=np.float64)
    anchor, scales, best = weights.max(axis=1), least.copy(), np.full(len(least), np.inf)
    with np.errstate(all="ignore"):  # A channel of zeros has no candidate.
        most = np.floor(anchor / least * ((LARGEST + 0.25) / LARGEST))
        for fewer in range(_CANDIDATES):
            tried = anchor / (most - fewer)
            steps = weights / tried[:, None]
            errors = np.square(steps - np.rint(steps)).sum(axis=1)
            better = (errors < best - 1e-9) & (tried > 0) & (tried <= _MOST_GROWTH * least)
            best[better], scales[better] = errors[better], tried[better]
    return scales


def _blocks(matrix: np.ndarray) -> Iterator[slice]:
    """Runs of rows that stay in the cache."""
    count = max(64, 2**16 // matrix.shape[1])
    return (slice(start, start + count) for start in range(0, len(matrix), count))
