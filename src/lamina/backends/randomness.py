"""The hash behind the primitive `random`, in operators that NumPy's and JAX's arrays share."""

from typing import Any

import numpy as np


def uniform(key: Any, site: int, per_row: int, places: Any) -> Any:
    """A draw in (0, 1) for each of the uint32 `places` of this batch."""
    low, high, step, row = key.reshape(4, 1)
    first = _mix(_mix(_mix(low + np.uint32(0x9E3779B9)) ^ step) ^ np.uint32(site))
    second = _mix(first ^ _mix(high + np.uint32(0x85EBCA6B)))
    start = row * np.uint32(per_row % 2**32)
    bits = _mix(_mix(places + start + first) ^ second)
    # 23 bits and a half are exact in float32, so both dtypes draw the same numbers.
    return ((bits >> 9).astype(np.float32) + 0.5) / 2**23


def _mix(x: Any) -> Any:
    """A bijection of 32-bit words that spreads every bit (Wellons's lowbias32 constants)."""
    x = (x ^ (x >> 16)) * np.uint32(0x7FEB352D)
    x = (x ^ (x >> 15)) * np.uint32(0x846CA68B)
    return x ^ (x >> 16)
