"""Conversions between dtypes."""

from lamina.engine.ir import BOOL, CAST, INT, DType, Value
from lamina.engine.primitives.elementwise import EQ, WHERE
from lamina.engine.primitives.markers import STOP_GRADIENT
from lamina.engine.primitives.moves import BROADCAST, RESHAPE, SLICE, TRANSPOSE, cast, number
from lamina.engine.primitives.sources import constant


def convert(x: Value, dtype: DType) -> Value:
    """`x` in that dtype. Integers that were made floats come back exact, however large."""
    if dtype is BOOL:
        return x if x.dtype is BOOL else EQ(EQ(x, 0), 0)
    return (dtype is INT and integers_behind(x)) or cast(x, dtype)


def integers_behind(x: Value) -> Value | None:
    """`x` as integers, if it is integers that have only been made floats, moved and masked.

    That lets every layer take its input as floats, and an embedding still see the exact tokens.
    """
    node = x.node
    if x.dtype is INT:
        return x
    if node.op in (CAST, STOP_GRADIENT):
        return integers_behind(node.inputs[0])
    if node.op in (RESHAPE, TRANSPOSE, SLICE, BROADCAST):
        source = integers_behind(node.inputs[0])
        return source and node.op(source, **node.attrs)
    if node.op is WHERE and number(node.inputs[2]) == 0 and not node.inputs[2].shape:
        source = integers_behind(node.inputs[1])
        return source and WHERE(node.inputs[0], source, constant(0, INT))
    return None
