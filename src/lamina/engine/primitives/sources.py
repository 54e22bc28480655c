"""Primitives with no inputs."""

from functools import partial
from typing import Any

import numpy as np

from lamina.engine.dims import Dim, Shape, Size
from lamina.engine.ir import (
    BOOL,
    FLOAT,
    INT,
    DType,
    Primitive,
    Value,
    given_dtype,
    given_shape,
)

_source = partial(Primitive, differentiable=False, dtype=given_dtype)
READ, IOTA = _source("read", given_shape), _source("iota", given_shape)
CONSTANT = _source("constant", lambda value, dtype: ())
ARRAY = _source("array", lambda value, dtype: value.shape)
RANDOM = Primitive("random", given_shape, differentiable=False)


def read(buffer: str, offset: int, shape: Shape, dtype: DType = FLOAT) -> Value:
    """Consecutive elements of a buffer, in C order."""
    return READ(shape=shape, buffer=buffer, offset=offset, dtype=dtype)


def constant(value: float | Dim, dtype: DType = FLOAT) -> Value:
    """A scalar: a number, or a symbolic size."""
    if not isinstance(value, Dim):
        value = int(value) if dtype is INT else float(value)
    return CONSTANT(value=value, dtype=dtype)


def array(value: np.ndarray[Any, Any]) -> Value:
    """A constant array, which must not change afterwards."""
    return ARRAY(value=value, dtype={"b": BOOL, "i": INT}.get(value.dtype.kind, FLOAT))


def iota(size: Size, dtype: DType = FLOAT) -> Value:
    """0, 1, ..., size - 1."""
    return IOTA(shape=(size,), dtype=dtype)


def random(shape: Shape, site: int, per_row: Size) -> Value:
    """Uniform draws in (0, 1): a hash of the key, `site` and the element's place.

    An element's place is its flat index plus `per_row` for each row of the global batch that comes
    before this batch, so that shards draw what one large batch would.
    """
    return RANDOM(shape=shape, site=site, per_row=per_row)
