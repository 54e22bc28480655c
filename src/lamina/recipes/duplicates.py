"""Copies of an example, which must stay on one side of a split or the model is tested on its data.

Exports that overlap, joins and oversampling make them. Rows that are equal by chance, as in a table
of a few categories, are not copies: new rows will equal them too.
"""

import logging
from collections.abc import Iterable
from typing import Any

import numpy as np

from lamina.data import Examples

VALUES_AT_ONCE, EXAMPLES_AT_ONCE, SAMPLED_VALUES = 1 << 20, 256, 1 << 22
# A row is a copy if independent columns would give the table fewer than this many like it.
BY_CHANCE = 0.1
# If more of the equal rows than this share have different labels, they are repeated measurements.
MOST_DISAGREEING = 0.2

logger = logging.getLogger("lamina")


def originals(examples: Examples) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the examples that copy no earlier one, and each example's index in those."""
    everyone = np.arange(len(examples))
    first = examples.subset(slice(1)).arrays().x
    width = sum(one.size for one in _arrays(first))
    size = max(1, min(EXAMPLES_AT_ONCE, VALUES_AT_ONCE // max(1, width)))
    x, y = np.hstack([[_hashes(one.x), _hashes(one.y)] for one in examples.batches(size)])
    _, firsts, groups, counts = np.unique(
        x, return_index=True, return_inverse=True, return_counts=True
    )
    copied = counts > 1
    if copied.any() and isinstance(first, np.ndarray) and first.ndim == 2:
        copied[copied] = _expected(examples, firsts[copied], size, width) < BY_CHANCE
    disagreeing = np.bincount(groups, y != y[firsts[groups]]) > 0
    if len(firsts) < 2 or counts @ (copied & disagreeing) >= MOST_DISAGREEING * (counts @ copied):
        return everyone, everyone
    kept, index = np.unique(np.where(copied[groups], firsts[groups], everyone), return_inverse=True)
    note = "%d of the %d examples repeat another. Each is held out together with its copies."
    logger.info(note, len(index) - len(kept), len(index))
    return kept, index


def split(examples: Examples, share: float, seed: int) -> tuple[Examples, Examples]:
    """As `Examples.split`, with each copy on the side of its original."""
    kept, index = originals(examples)
    distinct = examples.subset(kept)
    held_rows = distinct.split(share, seed)[1].rows
    assert distinct.rows is not None
    assert held_rows is not None
    held = np.isin(distinct.rows, held_rows)[index]
    return examples.subset(~held), examples.subset(held)


def _arrays(field: Any) -> Iterable[np.ndarray]:
    return field.values() if isinstance(field, dict) else [np.asarray(field)]


def _hashes(field: Any) -> np.ndarray:
    """64 bits for each example, to which padding with zeros adds nothing."""
    parts = []
    for at, values in enumerate(_arrays(field)):
        bits = (values.reshape(len(values), -1).astype(np.float64) + 0.0).view(np.uint64)
        factors = np.random.default_rng(at).integers(1 << 64, size=bits.shape[1], dtype=np.uint64)
        parts.append((bits ^ (bits >> np.uint64(32))) @ (factors | np.uint64(1)))
    return np.asarray(np.sum(parts, axis=0))


def _expected(examples: Examples, rows: np.ndarray, size: int, width: int) -> np.ndarray:
    """How many examples would equal each of these `rows`, were the columns independent."""
    sampled = np.random.default_rng(0).permutation(len(examples))[: max(2, SAMPLED_VALUES // width)]
    columns = np.sort(examples.subset(np.sort(sampled)).arrays().x.T)
    found = []
    for batch in examples.subset(rows).batches(size):
        expected = np.full(len(batch.x), float(len(examples)))
        for column, values in zip(columns, batch.x.T, strict=True):
            equal = column.searchsorted(values, "right") - column.searchsorted(values)
            expected *= np.maximum(equal, 1) / len(column)
            if expected.max() < BY_CHANCE:
                break
        found.append(expected)
    return np.concatenate(found)
