"""Deciding whether labels are classes or a quantity.

Whole numbers can be either: marks from 0 to 18, or 26 letters coded 0 to 25. Of a quantity, rows
with neighbouring labels are alike; of classes, they differ as much as any others.
"""

import itertools
import zlib
from collections.abc import Mapping, Sequence

import numpy as np

from lamina.data.tables.cells import Cells
from lamina.data.tables.survey import Survey

# Up to this many different whole numbers are classes, as digits and ratings are, unless they are
# counts or amounts. It takes a few different ones to tell those.
FEW_CLASSES, FEWEST_AMOUNTS = 10, 5
# More than this many are classes only if hardly a number is skipped.
MOST_UNNUMBERED, MOST_NUMBERED = 20, 1000
# With fewer rows for each, numbers that do not count from 0 or 1 are not taken for codes.
ROWS_PER_CODE = 8
SAMPLED_ROWS, SAMPLED_COLUMNS = 5000, 200
LEVELS = 12


class RowSample:
    """A random sample of a table's rows: a number for each cell, which for a word is its hash."""

    def __init__(self) -> None:
        self._random = np.random.default_rng(0)
        self._priorities = np.zeros(0)
        self.columns: dict[str, np.ndarray] = {}

    def add(self, block: Mapping[str, Cells]) -> None:
        """Take in some rows of a block, and let go of as many earlier ones."""
        held, rows = len(self._priorities), len(next(iter(block.values())))
        priorities = np.concatenate([self._priorities, self._random.random(rows)])
        kept = np.sort(np.argsort(priorities)[:SAMPLED_ROWS])
        self._priorities = priorities[kept]
        earlier, self.columns = self.columns, {}
        for name, cells in itertools.islice(block.items(), SAMPLED_COLUMNS):
            values = cells.numbers.values
            if cells.numbers.unreadable.mean() > 0.5:
                texts, codes = cells.distinct
                values = np.array([zlib.crc32(text.encode(errors="replace")) for text in texts])[
                    codes
                ]
            before = earlier.get(name, np.full(held, np.nan))
            self.columns[name] = np.concatenate([before, values])[kept]


def holds_classes(label: Survey, features: Sequence[Survey], sample: RowSample) -> bool:
    """Whether a column of labels holds classes."""
    numbers = label.numbers
    if label.declared == "category":
        return True
    if label.is_amounts:
        return False
    if not numbers.count:
        return True
    distinct = label.distinct_numbers
    # A few marks that read "absent" are missing labels.
    if label.is_text and not (distinct > FEW_CLASSES and 0 < label.word_share < 0.1):
        return True
    if not numbers.integers or distinct > max(2, numbers.count // 2):
        return False
    if distinct < FEWEST_AMOUNTS:
        return True
    numbered = numbers.low in (0, 1) and numbers.high - numbers.low < 1.1 * distinct
    if distinct > (MOST_NUMBERED if numbered else MOST_UNNUMBERED):
        return False
    labels = sample.columns[label.name]
    labelled = np.isfinite(labels)
    _, classes, sizes = np.unique(labels[labelled], return_inverse=True, return_counts=True)
    if distinct <= FEW_CLASSES:
        if numbers.count < ROWS_PER_CODE * distinct:
            return True
        if numbers.low == 0 and _tails_off(sizes):
            return _differ_by_features(features, sample, labelled, classes, sizes) is True
        spread_out = numbers.high - numbers.low >= 2 * distinct
        return (
            not spread_out
            or _differ_by_features(features, sample, labelled, classes, sizes) is not False
        )
    if not numbered and (numbers.count < ROWS_PER_CODE * distinct or (sizes <= 2).mean() > 0.25):
        return False
    if (verdict := _differ_by_features(features, sample, labelled, classes, sizes)) is not None:
        return verdict
    # The features do not tell. Counts and marks are rare at one end, and classes seldom are.
    balanced = 3 * min(sizes[:2].mean(), sizes[-2:].mean()) > sizes.mean()
    return bool(numbered and balanced and distinct <= 3 * FEW_CLASSES)


def _tails_off(sizes: np.ndarray) -> bool:
    """Whether labels grow ever rarer after the commonest, as counts do, but for chance."""
    tail = sizes[sizes.argmax() :]
    falls = (np.diff(tail) <= 2 * np.sqrt(tail[1:] + tail[:-1])).all()
    return bool(len(tail) > 3 and falls and tail[-1] <= max(2, 0.01 * sizes.sum()))


def _differ_by_features(
    features: Sequence[Survey],
    sample: RowSample,
    labelled: np.ndarray,
    classes: np.ndarray,
    sizes: np.ndarray,
) -> bool | None:
    """`_neighbours_differ` by the columns of numbers, or else by those of text."""
    sampled = [
        (one, sample.columns[one.name][labelled]) for one in features if one.name in sample.columns
    ]
    ranks = [_ranks(values) for one, values in sampled if not one.is_text and one.numbers.count]
    levels = [level for one, values in sampled if one.is_text for level in _one_hot(values)]
    for columns in (ranks, levels):
        if (
            columns
            and (verdict := _neighbours_differ(np.array(columns), classes, sizes)) is not None
        ):
            return verdict
    return None


def _neighbours_differ(x: np.ndarray, classes: np.ndarray, sizes: np.ndarray) -> bool | None:
    """Whether neighbouring labels' mean features differ about as much as any two labels' do.

    This is von Neumann's ratio of the classes' means, less what chance adds to both its terms: near
    1 for classes, and near 0 for a quantity. `x` is `(features, rows)`. Returns `None` where the
    features tell the labels apart too little.
    """
    x = x[x.std(axis=1) > 0]
    rows, count = len(classes), len(sizes)
    if not len(x) or rows <= count:
        return None
    x = (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True)
    means = np.array([np.bincount(classes, feature) for feature in x]) / sizes
    # Features that clearly tell the labels apart are not to be drowned by many that do not.
    clear = (sizes * means**2).sum(axis=1) > count + 4 * np.sqrt(2 * count)
    x, means = (x[clear], means[clear]) if clear.any() else (x, means)
    between = float((sizes * means**2).sum())
    noise = max(0.0, x.size - between) / (rows - count)
    signal = (between - (count - 1) * noise) / (rows - (sizes**2).sum() / rows)
    if signal <= 0:
        return None
    weights = 1 / (1 / sizes[1:] + 1 / sizes[:-1])
    steps = float((weights * np.diff(means) ** 2).sum()) - (count - 1) * noise
    scale = 2 * signal * weights.sum()
    ratio = steps / scale
    # Features are seldom independent, so no more than a few count towards the precision.
    error = noise * np.sqrt(3 * count / min(len(x), 4)) / scale
    if ratio > 0.5 and ratio - 2 * error > 0.3:
        return True
    return False if ratio <= 0.5 and ratio + 2 * error < 0.9 else None


def _ranks(values: np.ndarray) -> np.ndarray:
    """Mid-ranks, so that no outlier decides. Missing values rank in the middle."""
    known = np.sort(values[~np.isnan(values)])
    ranks = np.searchsorted(known, values, "left") + np.searchsorted(known, values, "right")
    return np.where(np.isnan(values), len(known), ranks).astype(np.float64)


def _one_hot(values: np.ndarray) -> list[np.ndarray]:
    levels, counts = np.unique(values, return_counts=True)
    return [(values == level) * 1.0 for level in levels[np.argsort(-counts)[:LEVELS]]]
