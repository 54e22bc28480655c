"""A task's outputs, in the form that users get them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


def concatenated(parts: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The outputs of consecutive chunks, as if they had been one."""
    return {name: _joined([part[name] for part in parts]) for name in parts[0]}


def _joined(arrays: Sequence[Any]) -> Any:
    """End to end. Batches of series may differ in length, and are padded with zeros."""
    if len(arrays) == 1:
        return arrays[0]
    longest = np.max([array.shape[1:] for array in arrays], axis=0)
    joined, start = np.zeros((sum(map(len, arrays)), *longest), arrays[0].dtype), 0
    for array in arrays:
        joined[start:][tuple(map(slice, array.shape))] = array
        start += len(array)
    return joined


def named(outputs: Mapping[str, Any], prefix: str = "y:") -> dict[str, Any]:
    return {k.removeprefix(prefix): v for k, v in outputs.items() if k.startswith(prefix)}


def unwrap_single(arrays: dict[str, Any]) -> Any:
    """One array stands alone, and several travel as a dict."""
    return next(iter(arrays.values())) if len(arrays) == 1 else arrays
