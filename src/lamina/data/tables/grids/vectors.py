"""Arrow columns whose cells are lists of numbers, such as embeddings."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from lamina.data.tables.grids.grid import Expected
from lamina.data.tables.spelling import name_key
from lamina.extras import require

_ELEMENT = re.compile(r"(.*)\[\d+ of (\d+)\]")


def element_names(name: str, length: int) -> list[str]:
    """The columns that a vector becomes. They tell its length, so that a model remembers it."""
    return [f"{name}[{number} of {length}]" for number in range(1, length + 1)]


def vector_of(name: str) -> tuple[str, int] | None:
    """The `name_key` and the length of the vector that a column is an element of, if any."""
    return (name_key(found[1]), int(found[2])) if (found := _ELEMENT.fullmatch(name)) else None


def trained_lengths(expected: Expected) -> dict[str, int]:
    """The length of each vector that a model knows, by `name_key`; 0 for its other columns."""
    names = [*(expected.names if expected.categories else ()), *expected.labels]
    elements = filter(None, map(vector_of, [*expected.names, *expected.labels]))
    return dict.fromkeys(map(name_key, names), 0) | dict(elements)


def is_list(kind: Any) -> bool:
    """Whether an Arrow type is a list of numbers, or of booleans."""
    types = require("pyarrow", "data").types
    if not (types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)):
        return False
    tests = (types.is_floating, types.is_integer, types.is_boolean, types.is_null)
    return any(test(kind.value_type) for test in tests)


def common_length(arrays: Iterable[Any]) -> int:
    """The length of all the lists that are not empty, or 0 if they differ."""
    found: set[int] = set()
    for array in arrays:
        found.update(np.unique(lengths(array)).tolist())
        if len(found - {0}) > 1:
            return 0
    return max(found, default=0)


def lengths(array: Any) -> np.ndarray:
    """The length of each cell's list: 0 for a null, and 1 for a cell of another type."""
    if not is_list(array.type):
        return np.asarray(array.is_valid(), np.int64)
    return np.asarray(require("pyarrow.compute", "data").list_value_length(array).fill_null(0))


def elements(array: Any, length: int) -> np.ndarray:
    """`(length, rows)` of a column's lists, with NaN for those that are null or empty."""
    values, filled = np.full((length, len(array)), np.nan), lengths(array) > 0
    if filled.any():
        flat = require("pyarrow.compute", "data").list_flatten(array)
        values[:, filled] = np.asarray(flat, np.float64).reshape(-1, length).T
    return values
