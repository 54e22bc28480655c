"""Checks that wait until a program's symbolic sizes are bound."""

import math
import weakref
from collections.abc import Hashable, Mapping

from lamina.engine.dims import Dim, bind, bind_shape
from lamina.engine.ir import OpNode, Program
from lamina.engine.primitives.moves import SLICE
from lamina.engine.primitives.windows import CONV, CONV_INPUT_GRAD, POOL
from lamina.errors import ShapeError

LARGEST = 1 << 46
"""More values than any machine can hold, and few enough that no sum of offsets overflows."""

# A deep network repeats a few shapes, so one node of each kind is checked.
_distinct: weakref.WeakKeyDictionary[Program, list[OpNode]] = weakref.WeakKeyDictionary()


def check_sizes(program: Program, sizes: Mapping[str, int]) -> None:
    """Refuse an input too short for a window or slice that reads it, or too large to be held."""
    if program not in _distinct:
        firsts = {_signature(node): node for node in reversed(program.nodes)}
        _distinct[program] = sorted(firsts.values(), key=lambda node: node.serial)
    for node in _distinct[program]:
        for value in node.outputs:
            shape = bind_shape(value.shape, sizes)
            if (count := math.prod(filter(None, shape))) > LARGEST:
                raise MemoryError(
                    f"{node.scope.layer} needs an array of shape {shape}, which takes at least "
                    f"{4 * count:,} bytes."
                )
        if node.op in (CONV, POOL, SLICE, CONV_INPUT_GRAD) and not _fits(node, sizes):
            shape = bind_shape(node.inputs[0].shape, sizes)
            if _pins(node):
                raise ShapeError(
                    f"{node.scope.layer}: it has weights for a (channels-last) input of shape "
                    f"{bind_shape(node.outputs[0].shape, sizes)}, but {shape} reaches it. Give the "
                    "network inputs of the size that it was trained on."
                )
            if node.op is SLICE and shape == node.inputs[0].shape != node.outputs[0].shape:
                raise ShapeError(
                    f"{node.scope.layer}: it needs {bind_shape(node.outputs[0].shape, sizes)} of a "
                    f"table of shape {shape}. Give it shorter series or smaller images."
                )
            raise ShapeError(
                f"{node.scope.layer}: an input of shape {shape} is too small for this layer. "
                "Give it longer series or larger images."
            )


def _signature(node: OpNode) -> Hashable:
    """All that the checks look at."""
    shapes = (value.shape for value in (*node.inputs[:1], *node.outputs))
    return node.op, *shapes, *(tuple(node.attrs.get(name, ())) for name in ("start", "step"))


def _pins(node: OpNode) -> bool:
    """Whether this is the slice of `ops.pinned`, which fits only when it takes everything."""
    shapes = node.inputs[0].shape, node.outputs[0].shape
    return node.op is SLICE and all(
        start + found == wanted
        for start, found, wanted in zip(node.attrs["start"], *shapes, strict=True)
    )


def _fits(node: OpNode, sizes: Mapping[str, int]) -> bool:
    source, result = node.inputs[0].shape, node.outputs[0].shape
    if node.op is not SLICE:
        return all(bind(size, sizes) > 0 for size in result[1:-1] if isinstance(size, Dim))
    starts, counts = bind_shape(node.attrs["start"], sizes), bind_shape(result, sizes)
    return all(
        count == 0 or (count > 0 and 0 <= start < size and 0 <= start + (count - 1) * step < size)
        for size, start, step, count in zip(
            bind_shape(source, sizes), starts, node.attrs["step"], counts, strict=True
        )
    )
