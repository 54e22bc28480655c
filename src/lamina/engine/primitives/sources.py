"""Primitives with no inputs."""

from typing import Any

import numpy as np

from lamina.engine.dims import Dim, Shape, Size
from lamina.engine.ir import Value, emit


def read(buffer: str, offset: int, shape: Shape) -> Value:
    """Consecutive elements of a buffer, in C order."""
    return emit("read", [], shape, buffer=buffer, offset=offset)


def constant(value: float | Dim) -> Value:
    """A scalar: a number, or a symbolic size."""
    return emit("constant", [], (), value=value if isinstance(value, Dim) else float(value))


def array(value: np.ndarray[Any, Any]) -> Value:
    """A constant array, which must not change afterwards."""
    return emit("array", [], value.shape, value=value)


def iota(size: Size) -> Value:
    """0, 1, ..., size - 1."""
    return emit("iota", [], (size,))


def random(shape: Shape, site: int, per_row: Size) -> Value:
    """Uniform draws in (0, 1): a hash of the key, `site` and the element's place.

    An element's place is its flat index plus `per_row` for each row of the global batch that comes
    before this batch, so that shards draw what one large batch would.
    """
    return emit("random", [], shape, site=site, per_row=per_row)


def number(value: Value) -> float | None:
    """The number that fills `value`, if that is known while tracing."""
    if value.node.op == "broadcast":
        value = value.node.inputs[0]
    known = value.node.attrs["value"] if value.node.op == "constant" else None
    return known if isinstance(known, float) else None
