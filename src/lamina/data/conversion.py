"""Recognising what users pass as data, and turning it into NumPy arrays."""

import os
import re
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lamina.classes import EncodedLabels, number_in
from lamina.errors import DataError

IDX_NAME = re.compile(r".*[-.]idx\d?(-\w+)?(\.gz)?", re.I)


def is_path(value: Any) -> bool:
    """Whether `value` names a file or folder."""
    return isinstance(value, str | os.PathLike)


def is_array_file(path: Path) -> bool:
    """Whether the name is that of an IDX or NumPy file."""
    return path.suffix.lower() in (".npy", ".npz") or bool(IDX_NAME.fullmatch(path.name))


def is_image(value: Any) -> bool:
    """Whether `value` is a file's bytes or a Pillow image, told without importing Pillow."""
    return isinstance(value, bytes | bytearray) or hasattr(type(value), "getbands")


def is_frame(value: Any) -> bool:
    """Whether `value` is a pandas or polars frame, told without importing either."""
    return hasattr(type(value), "columns") and hasattr(type(value), "to_numpy")


def is_ray_dataset(value: Any) -> bool:
    """Whether `value` is one of Ray's datasets, told without importing Ray."""
    return type(value).__module__ == "ray.data.dataset"


def is_sparse(value: Any) -> bool:
    """Whether `value` is a SciPy sparse matrix or array, told without importing SciPy."""
    return hasattr(type(value), "tocsr")


def is_numeric(value: Any) -> bool:
    """Whether `value` is a plain array of real numbers, which needs no conversion."""
    return type(value) in (np.ndarray, EncodedLabels) and value.dtype.kind in "biuf"


def to_array(value: Any, name: str) -> np.ndarray:
    """`value` as an array, without a copy where it has `__array__` or DLPack."""
    # A plain array is asked first, since np.ma is imported on use and is slow to import.
    if type(value) is np.ndarray or type(value) is EncodedLabels:
        return value
    if is_sparse(value):
        return np.asarray(value.toarray())
    if isinstance(value, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(value), np.nan, value.data)
    if isinstance(value, np.memmap):
        return value
    try:
        if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
            return np.from_dlpack(value)
        return np.asarray(value)
    except (ValueError, TypeError, RuntimeError, BufferError) as error:
        reason = _uneven(value, name) or error
        raise DataError(f"{name} cannot be read as an array: {reason}") from error


def _uneven(value: Any, name: str) -> str | None:
    """The first item of nested lists whose length is not that of its siblings."""
    if not isinstance(value, list | tuple):
        return None
    sizes = [
        len(item) if isinstance(item, list | tuple) or np.ndim(item) else None for item in value
    ]
    for index, size in enumerate(sizes):
        if size != sizes[0]:
            found, first = (
                "is one value" if n is None else f"has length {n}" for n in (size, sizes[0])
            )
            return f"{name}[{index}] {found}, but {name}[0] {first}."
    return next(filter(None, (_uneven(one, f"{name}[{i}]") for i, one in enumerate(value))), None)


def is_text(array: np.ndarray) -> bool:
    """Whether `array` holds strings."""
    if array.dtype.kind == "O":
        return any(isinstance(item, str) for item in array.flat)
    return array.dtype.kind in "UST"


def to_numbers(value: Any, name: str) -> np.ndarray:
    """`value` as an array of real numbers."""
    array = to_array(value, name)
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind in "OV" and not is_text(array) and not array.dtype.names:
        try:
            return array.astype(np.float64)
        except (ValueError, TypeError):
            pass
    raise DataError(f"{name} must hold real numbers, not {_described(array)}")


def _described(array: np.ndarray) -> str:
    """What an array holds in place of numbers, and the remedy."""
    if is_text(array):
        place, word = next((one for one in np.ndenumerate(array) if _is_word(one[1])), ((), None))
        found = f"text, such as {str(word)!r:.40} at {list(place)}" if place else "text"
        return f"{found}. lm.data.table reads tables that hold text, and lm.data.text sentences."
    if array.dtype.kind in "Mm":
        return f"{array.dtype} values. Count them in a unit, as with .astype('int64')."
    if array.dtype.kind == "c":
        return "complex ones. Give the real and imaginary parts as separate features."
    if array.dtype.names:
        return (
            f"records with the fields {', '.join(array.dtype.names)}. "
            "numpy.lib.recfunctions.structured_to_unstructured makes them columns."
        )
    for place, item in np.ndenumerate(array):
        if not isinstance(item, Real | None):
            where = f" at {list(place)}" if place else ""
            return f"the {type(item).__name__} {item!r:.60}{where}."
    return f"{array.dtype} values."


def _is_word(item: Any) -> bool:
    return isinstance(item, str) and number_in(item.strip()) is None


def cast(array: np.ndarray, dtype: DTypeLike | None) -> np.ndarray:
    """`array` in `dtype`. What overflows becomes infinite, which the network then reports."""
    if dtype is None or array.dtype == dtype:
        return array
    with np.errstate(over="ignore"):
        return array.astype(dtype)
