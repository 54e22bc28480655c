"""Many series of one regular step, side by side in memory."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True, eq=False)
class Panel:
    """Series of any lengths, laid end to end. NaN marks a step without a value.

    A place in it is a series and an origin: the number of that series' steps that are past.
    """

    values: np.ndarray
    lengths: np.ndarray

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> np.ndarray:
        return np.asarray(np.cumsum(self.lengths) - self.lengths)

    def series(self, index: int) -> np.ndarray:
        return self.values[self.starts[index] :][: self.lengths[index]]

    def past(self, series: np.ndarray, origins: np.ndarray, steps: int) -> np.ndarray:
        """`(places, steps)`: the values before each origin, with NaN before a series begins."""
        return self.future(series, origins - steps, steps)

    def future(self, series: np.ndarray, origins: np.ndarray, steps: int) -> np.ndarray:
        """`(places, steps)`: the values from each origin on, with NaN after a series ends."""
        at = origins[:, None] + np.arange(steps)
        inside = (at >= 0) & (at < self.lengths[series, None])
        found = self.values.take(self.starts[series, None] + at, mode="clip")
        return np.where(inside, found, np.nan)

    def cut(self, lengths: np.ndarray) -> "Panel":
        """The first `lengths` steps of each series."""
        series, steps = spans(np.zeros_like(lengths), lengths)
        return Panel(self.values[self.starts[series] + steps], lengths)

    def filled(self, season: int = 1) -> "Panel":
        """With each gap filled from the steps before it alone, so that nothing leaks back.

        The last known value goes on, and moves as the series did a season earlier.
        """
        values = self.values.copy()
        missing = np.isnan(values)
        edges = np.diff(missing, prepend=False, append=False).nonzero()[0].reshape(-1, 2)
        firsts = self.starts[np.searchsorted(self.starts, edges[:, 0], "right") - 1]
        for (start, stop), first in zip(edges.tolist(), firsts.tolist(), strict=True):
            values[start:stop] = values[start - 1]
            if season > 1 and start - season > first:
                earlier = values[start - season : start]
                drift = values[start - 1] - values[start - season - 1]
                values[start:stop] = np.resize(earlier + drift / 2, stop - start)
        return Panel(values, self.lengths)

    def typical_changes(self, season: int) -> np.ndarray:
        """Each series' mean absolute change over a season, by which errors are scaled (MASE).

        Where that is 0 or unknown, it is the change over a step, and failing that 0.
        """
        series, steps = spans(np.zeros_like(self.lengths), self.lengths)
        found = np.zeros(len(self))
        for lag in (season, 1):
            changes = np.abs(self.values - np.roll(self.values, lag))
            known = (steps >= lag) & ~np.isnan(changes)
            counts = np.bincount(series[known], minlength=len(self))
            totals = np.bincount(series[known], changes[known], len(self))
            found = np.where(found > 0, found, totals / np.maximum(counts, 1))
        return found


def spans(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every pair `(i, n)` with `starts[i] <= n < stops[i]`, as two arrays."""
    counts = np.maximum(stops - starts, 0)
    rows = np.repeat(np.arange(len(counts)), counts)
    return rows, np.arange(len(rows)) - (np.cumsum(counts) - counts - starts)[rows]
