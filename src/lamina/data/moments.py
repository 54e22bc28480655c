"""Statistics of each feature, gathered batch by batch."""

from typing import Any

import numpy as np

from lamina.errors import DataError, ShapeError


class Moments:
    """The count, mean, spread and extremes of each feature, over examples, steps and pixels."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.count: Any = 0
        self.mean: Any = 0.0
        self.squares: Any = 0.0
        self.low: Any = np.inf
        self.high: Any = -np.inf

    @property
    def center(self) -> np.ndarray:
        """The mean: exactly the value of a constant, whatever the rounding."""
        return np.asarray(np.where(self.low < self.high, self.mean, self.low))

    @property
    def std(self) -> np.ndarray:
        """The population standard deviation: exactly 0 for a constant, whatever the rounding."""
        spread = np.sqrt(self.squares / np.maximum(self.count, 1))
        return np.where(self.low < self.high, spread, 0.0)

    def add(self, values: np.ndarray, mask: np.ndarray | None, channels_first: bool) -> None:
        """Take in a batch. Values that `mask` marks absent are not looked at."""
        rows, present = self._rows(values, mask, channels_first)
        if np.shape(self.count) not in ((), rows.shape[1:]):
            raise ShapeError(
                f"{self.name} has {rows.shape[1]} features in one batch "
                f"and {len(self.count)} in another."
            )
        rows = np.where(present, rows, 0.0)
        if not np.isfinite(rows).all():
            feature = np.flatnonzero(~np.isfinite(rows).all(axis=0))[0]
            raise DataError(
                f"{self.name} holds NaN or infinity in feature {feature}, so the normalizer cannot "
                "be fitted. Fill in or drop those examples."
            )
        count = present.sum(axis=0)
        mean = rows.sum(axis=0) / np.maximum(count, 1)
        # Chan's pairwise update, which keeps its precision where the mean dwarfs the spread.
        shift, share = mean - self.mean, count / np.maximum(self.count + count, 1)
        squares = np.square(rows - mean).sum(axis=0, where=present)
        self.squares = self.squares + squares + shift**2 * self.count * share
        self.mean = self.mean + shift * share
        self.count = self.count + count
        self.low = np.minimum(self.low, rows.min(axis=0, where=present, initial=np.inf))
        self.high = np.maximum(self.high, rows.max(axis=0, where=present, initial=-np.inf))

    def _rows(
        self, values: np.ndarray, mask: np.ndarray | None, channels_first: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """`values`, and whether each is present, as `(rows, features)`."""
        per_value = mask is not None and mask.shape == values.shape
        if values.ndim == 1:
            values = values[:, np.newaxis]
        elif channels_first:
            values = np.moveaxis(values, 1, -1)
            mask = np.moveaxis(mask, 1, -1) if mask is not None and per_value else mask
        present = np.ones((), bool) if mask is None else mask != 0
        present = present.reshape(present.shape + (1,) * (values.ndim - present.ndim))
        try:
            present = np.broadcast_to(present, values.shape)
        except ValueError:
            raise ShapeError(
                f"The mask does not fit {self.name}, of shape {values.shape}."
            ) from None
        shape = (-1, values.shape[-1])
        return values.reshape(shape).astype(np.float64), present.reshape(shape)
