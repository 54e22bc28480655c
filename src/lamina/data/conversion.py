"""Recognising what users pass as data, and turning it into NumPy arrays."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from lamina.errors import DataError

Array = NDArray[Any]

IDX_NAME = re.compile(r".*[-.]idx\d?(-\w+)?(\.gz)?", re.I)


def is_path(value: Any) -> bool:
    """Whether `value` names a file or folder."""
    return isinstance(value, str | os.PathLike)


def is_array_file(path: Path) -> bool:
    """Whether the name is that of an IDX or NumPy file."""
    return path.suffix.lower() in (".npy", ".npz") or bool(IDX_NAME.fullmatch(path.name))


def is_frame(value: Any) -> bool:
    """Whether `value` is a pandas or polars frame, told without importing either."""
    return hasattr(type(value), "columns") and hasattr(type(value), "to_numpy")


def is_ray_dataset(value: Any) -> bool:
    """Whether `value` is one of Ray's datasets, told without importing Ray."""
    return type(value).__module__ == "ray.data.dataset"


def to_array(value: Any, name: str) -> Array:
    """`value` as an array, without a copy where it has `__array__` or DLPack."""
    # A plain array is asked first, since np.ma is imported on use and is slow to import.
    if type(value) is np.ndarray:
        return value
    if isinstance(value, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(value), np.nan, value.data)
    if isinstance(value, np.memmap):
        return value
    try:
        if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
            return np.from_dlpack(value)
        return np.asarray(value)
    except (ValueError, TypeError, RuntimeError, BufferError) as error:
        raise DataError(f"{name} cannot be read as an array: {error}") from error


def is_text(array: Array) -> bool:
    """Whether `array` holds strings."""
    if array.dtype.kind == "O":
        return any(isinstance(item, str) for item in array.flat)
    return array.dtype.kind in "UST"


def to_numbers(value: Any, name: str) -> Array:
    """`value` as an array of real numbers."""
    array = to_array(value, name)
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind in "OV" and not is_text(array):
        try:
            return array.astype(np.float64)
        except (ValueError, TypeError):
            pass
    found = "text" if is_text(array) else f"{array.dtype} values"
    raise DataError(
        f"{name} must hold real numbers, not {found}. lm.data.table reads tables that hold text."
    )


def cast(array: Array, dtype: DTypeLike | None) -> Array:
    """`array` in `dtype`. What overflows becomes infinite, which the network then reports."""
    if dtype is None or array.dtype == dtype:
        return array
    with np.errstate(over="ignore"):
        return array.astype(dtype)
