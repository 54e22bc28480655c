"""A table's rows as the ensemble takes them: where each kind of feature lies, and its scale."""

from dataclasses import dataclass

import numpy as np

from lamina.data import Examples, Schema
from lamina.data.normalizers import Standardize
from lamina.data.tables.columns import FreeText, IndexedCategory
from lamina.data.tables.reader import TableSchema
from lamina.data.tables.spool import Spool
from lamina.layers.tabular import TableFeatures

SAMPLE, READ_AT_ONCE = 50_000, 4096
SOFT_LIMIT = 3.0
# A number may pass the range of the training rows by this share of it.
MARGIN = 0.25
# The ramps of one number, and of all. A wide table's numbers get fewer each.
RAMPS, MOST_RAMPS = 8, 512
_TAIL, _QUARTILES_PER_DEVIATION, _LARGEST = 0.005, 1.35, 1e30


@dataclass(frozen=True)
class Rows:
    """Standardised rows in float32.

    Attributes:
        values: `(rows, features)`: the numbers, then the indices, then the terms of texts.
        normalizer: What made them of the table's features.
        low: The bounds of the numbers, with `high`.
        continuous: The numbers that have more than two values.
        categories: As for `TableEnsemble`, like `texts`.
    """

    values: np.ndarray
    normalizer: Standardize
    low: np.ndarray
    high: np.ndarray
    continuous: np.ndarray
    categories: tuple[int, ...]
    texts: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, examples: Examples) -> "Rows":
        """Each number is centred on its median and scaled by its quartiles, where they differ."""
        categories, texts = _lookups(examples.schema)
        lookups = len(categories) + 2 * sum(pairs for _, pairs in texts)
        sample = examples.subset(_sample(len(examples))).arrays().x
        numbers = np.asarray(sample[:, : sample.shape[1] - lookups], np.float64)
        low, high = _bounds(numbers)
        numbers = numbers.clip(low, high)
        least, first, median, third, most = np.quantile(numbers, np.linspace(0, 1, 5), axis=0)
        continuous = ((numbers > least) & (numbers < most)).any(axis=0)
        span = np.where(most > least, most - least, 1)
        deviation = ((numbers - median) / span).std(axis=0) * span
        spread = np.maximum((third - first) / _QUARTILES_PER_DEVIATION, deviation / 2)
        centre = np.where(continuous | (most == least), median, numbers.mean(axis=0))
        scale = np.where(continuous, spread, span)
        mean, std = np.pad(centre, (0, lookups)), np.pad(scale, (0, lookups), constant_values=1)
        spool = Spool()
        for batch in examples.batches(READ_AT_ONCE):
            spool.append(((batch.x - mean) / std).clip(-_LARGEST, _LARGEST).astype(np.float32))
        return cls(
            np.asarray(spool.mapped()),
            Standardize(mean=mean.tolist(), std=std.tolist()),
            (low - centre) / scale,
            (high - centre) / scale,
            np.flatnonzero(continuous),
            categories,
            texts,
        )

    def numbers(self, rows: np.ndarray) -> np.ndarray:
        """The bounded numbers of some rows, in float64."""
        return np.asarray(self.values[rows, : len(self.low)].clip(self.low, self.high))

    def lookups(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
        """Their categories and terms as indices into one table, with weights; and its size."""
        ids, pairs = np.split(self.values[rows, len(self.low) :], [len(self.categories)], axis=1)
        sizes = np.array([*self.categories, *(size for size, _ in self.texts)], np.int64)
        counts = [1] * len(self.categories) + [count for _, count in self.texts]
        indices = np.hstack([ids, pairs[:, ::2]]).astype(np.int64)
        starts = np.repeat(np.cumsum(sizes) - sizes, np.array(counts, np.int64))
        return indices + starts, np.hstack([np.ones_like(ids), pairs[:, 1::2]]), int(sizes.sum())

    def bounded(self) -> TableFeatures:
        """The layer that only bounds the numbers."""
        return TableFeatures(self.low.tolist(), self.high.tolist())

    def encoded(self) -> TableFeatures:
        """The layer that also squashes them, and adds ramps between their quantiles."""
        count, ramps = min(RAMPS, MOST_RAMPS // max(1, len(self.continuous))), []
        sample = self.numbers(_sample(len(self.values)))
        for at in self.continuous.tolist() if count > 1 else ():
            column = sample[:, at, None]
            knots = np.unique(np.quantile(column, np.linspace(0, 1, count + 1)).round(5))
            centres = ((column - knots[:-1]) / np.diff(knots)).clip(0, 1).mean(axis=0)
            ramps += [
                (at, *map(float, one)) for one in zip(knots, knots[1:], centres, strict=False)
            ]
        return self.bounded().with_fields(soft=SOFT_LIMIT, ramps=ramps)


def _lookups(schema: Schema | None) -> tuple[tuple[int, ...], tuple[tuple[int, int], ...]]:
    columns = schema.columns if isinstance(schema, TableSchema) else ()
    return (
        tuple(len(one.values) + 1 for one in columns if isinstance(one, IndexedCategory)),
        tuple((len(one.terms), one.pairs) for one in columns if isinstance(one, FreeText)),
    )


def _sample(rows: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(rows)[:SAMPLE])


def _bounds(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A little beyond each column's range, but short of values that lie far from all the rest."""
    shares = [0, _TAIL, 1 - _TAIL, 1]
    least, low, high, most = np.quantile(numbers, shares, axis=0, method="nearest")
    margin = MARGIN * (most - least)
    reach = np.where(high > low, high - low, np.inf)
    return np.maximum(least - margin, low - reach), np.minimum(most + margin, high + reach)
