"""Primitives with no inputs."""

from typing import Any

import numpy as np

from lamina.engine.dims import Dim, Shape, Size
from lamina.engine.ir import Primitive, Value, given_shape

READ = Primitive("read", given_shape, differentiable=False)
CONSTANT = Primitive("constant", lambda value: (), differentiable=False)
ARRAY = Primitive("array", lambda value: value.shape, differentiable=False)
IOTA = Primitive("iota", given_shape, differentiable=False)
RANDOM = Primitive("random", given_shape, differentiable=False)


def read(buffer: str, offset: int, shape: Shape) -> Value:
    """Consecutive elements of a buffer, in C order."""
    return READ(shape=shape, buffer=buffer, offset=offset)


def constant(value: float | Dim) -> Value:
    """A scalar: a number, or a symbolic size."""
    return CONSTANT(value=value if isinstance(value, Dim) else float(value))


def array(value: np.ndarray[Any, Any]) -> Value:
    """A constant array, which must not change afterwards."""
    return ARRAY(value=value)


def iota(size: Size) -> Value:
    """0, 1, ..., size - 1."""
    return IOTA(shape=(size,))


def random(shape: Shape, site: int, per_row: Size) -> Value:
    """Uniform draws in (0, 1): a hash of the key, `site` and the element's place.

    An element's place is its flat index plus `per_row` for each row of the global batch that comes
    before this batch, so that shards draw what one large batch would.
    """
    return RANDOM(shape=shape, site=site, per_row=per_row)
