"""Whether a bias on attention's scores is the causal mask."""

import numpy as np

from lamina.engine.dims import Size
from lamina.engine.ir import CAST, Value
from lamina.engine.primitives.elementwise import EQ, LE, LT, WHERE
from lamina.engine.primitives.moves import RESHAPE
from lamina.engine.primitives.sources import ARRAY, IOTA
from lamina.engine.rewrites.terms import scalar, scaling


def is_causal(bias: Value, queries: Size, keys: Size, negligible: float) -> bool:
    """Whether it is 0 for each query's own and earlier keys, and `negligible` for later ones."""
    if queries != keys or bias.shape != (1,) * (len(bias.shape) - 2) + (queries, keys):
        return False
    if (scaled := scaling(bias)) and scaled[1] > 0:
        return is_causal(scaled[0], queries, keys, negligible / scaled[1])
    if bias.node.op is ARRAY:
        values = bias.node.attrs["value"]
        return bool(np.where(np.tri(values.shape[-1]), values == 0, values <= negligible).all())
    if bias.node.op is not WHERE:
        return False
    condition, *choices = bias.node.inputs
    if (holds_for_earlier := _triangle(condition)) is None:
        return False
    earlier, later = map(scalar, choices if holds_for_earlier else choices[::-1])
    return earlier == 0 and later is not None and later <= negligible


def _triangle(condition: Value) -> bool | None:
    """True if it holds just up to the diagonal, False if just beyond, and otherwise None."""
    node = condition.node
    if node.op is CAST and node.inputs[0].dtype < condition.dtype:
        return _triangle(node.inputs[0])
    if node.op is RESHAPE and node.inputs[0].shape[-2:] == condition.shape[-2:]:
        return _triangle(node.inputs[0])
    if node.op is EQ and scalar(node.inputs[1]) == 0:
        return None if (inner := _triangle(node.inputs[0])) is None else not inner
    if node.op is ARRAY:
        holds, lower = node.attrs["value"] != 0, np.tri(node.attrs["value"].shape[-1], dtype=bool)
        return True if (holds == lower).all() else False if (holds != lower).all() else None
    if node.op not in (LE, LT):
        return None
    comparison = node.op, *map(_counted_axis, node.inputs)
    return {(LE, -1, -2): True, (LT, -2, -1): False}.get(comparison)  # type: ignore[arg-type]


def _counted_axis(x: Value) -> int | None:
    """The axis, from the end, along which it counts from 0, if it is the same along the others."""
    source = x
    while source.node.op in (RESHAPE, CAST):
        source = source.node.inputs[0]
    axes = [axis - len(x.shape) for axis, size in enumerate(x.shape) if size != 1]
    return axes[0] if source.node.op is IOTA and len(axes) == 1 else None
