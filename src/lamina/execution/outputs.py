"""A task's outputs, in the form that users get them."""

import contextlib
import math
import mmap
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


def concatenated(
    parts: list[dict[str, np.ndarray]], rows: Sequence[range | np.ndarray] | None = None
) -> dict[str, Any]:
    """The outputs of chunks, as if they had been one. It empties the `parts`, to save memory.

    Each chunk goes to its `rows`, or else after the one before.
    """
    if len(parts) == 1:
        return parts[0]
    return {name: _joined([part.pop(name) for part in parts], rows) for name in list(parts[0])}


def _joined(arrays: list[np.ndarray], rows: Sequence[range | np.ndarray] | None) -> np.ndarray:
    """Batches of series may differ in length, and are padded with zeros."""
    end = sum(map(len, arrays))
    shape = end, *np.max([array.shape[1:] for array in arrays], axis=0).tolist()
    padding = math.prod(shape) - sum(array.size for array in arrays)
    joined = (_sparse_zeros if padding > 1 << 22 else np.zeros)(shape, arrays[0].dtype)
    while arrays:
        array = arrays.pop()
        where = rows[len(arrays)] if rows else range(end - len(array), end)
        first = slice(where.start, where.stop) if isinstance(where, range) else where
        joined[(first, *map(slice, array.shape[1:]))] = array
        end -= len(array)
    return joined


def _sparse_zeros(shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
    """Zeros that take no memory where they are not written. On Linux, NumPy's have 2 MB pages."""
    if sys.platform != "linux":
        return np.zeros(shape, dtype)
    pages = mmap.mmap(-1, math.prod(shape) * dtype.itemsize, flags=mmap.MAP_PRIVATE)
    if hasattr(mmap, "MADV_NOHUGEPAGE"):
        with contextlib.suppress(OSError):  # A kernel that has no huge pages refuses the advice.
            pages.madvise(mmap.MADV_NOHUGEPAGE)
    return np.ndarray(shape, dtype, pages)


def named(outputs: Mapping[str, Any], prefix: str = "y:") -> dict[str, Any]:
    return {k.removeprefix(prefix): v for k, v in outputs.items() if k.startswith(prefix)}


def unwrap_single(arrays: dict[str, Any]) -> Any:
    """One array stands alone, and several travel as a dict."""
    return next(iter(arrays.values())) if len(arrays) == 1 else arrays
