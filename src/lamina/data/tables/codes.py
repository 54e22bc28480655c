"""Numbers such as -999 that loggers and surveys write where they have no value."""

from collections import Counter

import numpy as np

CODES = (
    *(-99, -99.9, -99.99, -200, -999, -999.25, -999.9, -999.99, -9999, -9999.9, -99999, -999999),
    *(999, 999.9, 999.99, 9999, 9999.9, 99999, 999999),
)
FEWEST_ROWS = 3
# Prices end in nines too, so a high code must lie this many times the column's range above it.
HIGH_GAP = 4


class MissingCodes:
    """Counts the usual codes in a column, beside the range of its other numbers."""

    def __init__(self) -> None:
        self._counts: Counter[float] = Counter()
        self._low, self._high = np.inf, -np.inf

    def add(self, values: np.ndarray) -> None:
        """Take in a block's numbers."""
        values = values[np.isfinite(values)]
        coded = (values <= -99) | (values >= 999)
        coded[coded] = np.isin(values[coded], CODES)
        self._counts.update(values[coded].tolist())
        self._low = values[~coded].min(initial=self._low)
        self._high = values[~coded].max(initial=self._high)

    def found(self) -> dict[float, int]:
        """Those that recur and stand apart from the other numbers, with their counts."""
        low, high, span = self._low, self._high, self._high - self._low
        below, above = 0 if low >= 0 else low - span, max(high, 0) + HIGH_GAP * span
        return {
            code: count
            for code, count in sorted(self._counts.items())
            if count >= FEWEST_ROWS and span > 0 and not below <= code <= above
        }
