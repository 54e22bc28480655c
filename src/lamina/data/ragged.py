"""Series of unequal length: padding, masks, and the lengths that batches are padded to."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lamina.data.conversion import to_numbers
from lamina.errors import DataError, ShapeError

SMALLEST_BUCKET = 8


class Ragged:
    """One series per example. With `channels_first`, a series is `(features, time)`."""

    def __init__(
        self,
        series: Sequence[Any],
        name: str,
        dtype: DTypeLike | None = None,
        channels_first: bool = False,
    ) -> None:
        arrays = [to_numbers(one, f"{name}[{index}]") for index, one in enumerate(series)]
        if not arrays:
            raise DataError(f"{name} holds no series.")
        self.time_last = channels_first and arrays[0].ndim == 2
        self.series = [one.T for one in arrays] if self.time_last else arrays
        self.step = self.series[0].shape[1:]
        for index, one in enumerate(self.series):
            if one.ndim == 0 or len(one) == 0:
                raise DataError(f"{name}[{index}] has no steps. Leave that series out.")
            if one.shape[1:] != self.step:
                raise ShapeError(
                    f"{name}[{index}] has steps of shape {one.shape[1:]}, but {name}[0] has steps "
                    f"of shape {self.step}. Series may differ only in their length."
                )
        self.dtype = np.dtype(dtype or np.result_type(*{one.dtype for one in arrays}))
        self.lengths = np.array([len(one) for one in self.series])
        self.longest = int(self.lengths.max())

    def __len__(self) -> int:
        return len(self.series)

    def mapped(self, change: Callable[[np.ndarray], np.ndarray]) -> "Ragged":
        """A copy with `change`, which keeps the shape, applied to each series."""
        changed = copy.copy(self)
        changed.series = [change(one) for one in self.series]
        changed.dtype = changed.series[0].dtype
        return changed

    def padded(self, rows: np.ndarray, length: int) -> np.ndarray:
        """The series at `rows`, with zeros after their ends."""
        batch = np.zeros((len(rows), length, *self.step), self.dtype)
        for slot, row in zip(batch, rows, strict=True):
            slot[: self.lengths[row]] = self.series[row]
        return np.ascontiguousarray(batch.transpose(0, 2, 1)) if self.time_last else batch

    def mask(self, rows: np.ndarray, length: int) -> np.ndarray:
        """`(rows, length)`, 1 where a series has a step."""
        dtype = self.dtype if self.dtype.kind == "f" else np.dtype(np.float32)
        return (np.arange(length) < self.lengths[rows, np.newaxis]).astype(dtype)


def is_ragged(value: Any) -> bool:
    """Whether `value` is a list of examples whose shapes differ."""
    if isinstance(value, np.ndarray):
        if value.dtype != object or value.ndim != 1:
            return False
    elif not isinstance(value, list | tuple):
        return False
    sizes = {
        len(item) if isinstance(item, list | tuple) else getattr(item, "shape", ())
        for item in value
    }
    return len(sizes) > 1


def bucket(length: int) -> int:
    """The next of 8, 12, 16, 24, 32, 48, ...: few plans are built, and under a third is padding."""
    if length <= SMALLEST_BUCKET:
        return SMALLEST_BUCKET
    unit = 1 << ((length - 1).bit_length() - 2)
    return -(-length // unit) * unit


def pad_series(
    series: Sequence[Any], channels_first: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Pad series with zeros to the longest. Returns the batch and its `(batch, time)` mask.

    Args:
        series: Arrays of `(time, features)`, or of `(time,)` for tokens.
        channels_first: Whether they are `(features, time)` instead.

    Example:
        >>> x, mask = lm.data.pad_series([[5, 6, 7], [8]])
        >>> x.tolist(), mask.tolist()
        ([[5, 6, 7], [8, 0, 0]], [[1.0, 1.0, 1.0], [1.0, 0.0, 0.0]])
    """
    ragged = Ragged(series, "series", channels_first=channels_first)
    rows = np.arange(len(ragged))
    return ragged.padded(rows, ragged.longest), ragged.mask(rows, ragged.longest)
