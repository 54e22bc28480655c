"""Run pointwise convolutions on the smaller image.

One mixes the channels of each pixel, and resampling and pooling mix the pixels of each channel.
All are linear, so they may come in either order.
"""

import functools
from collections import Counter
from collections.abc import Sequence

from lamina.engine.composites.resample import resample
from lamina.engine.ir import OpNode, Program, Value
from lamina.engine.primitives import moves, windows
from lamina.engine.primitives.elementwise import ADD
from lamina.engine.primitives.moves import CONCAT
from lamina.engine.primitives.windows import CONV, POOL


def convolve_smaller_images(program: Program) -> Program:
    """Returns that very program if there is nothing to exchange."""
    if not any(node.op is resample or _pools_pointwise(node) for node in program.nodes):
        return program
    reads = Counter([*program.results, *(x for node in program.nodes for x in node.inputs)])

    def rule(node: OpNode, inputs: list[Value]) -> Sequence[Value]:
        if node.inputs and reads[node.inputs[0]] == 1:
            if _pools_pointwise(node) and _is_pointwise(inputs[0].node):
                x, w = inputs[0].node.inputs
                return [_pointwise(POOL(x, **node.attrs), w)]
            if _is_pointwise(node) and (found := _before_enlarging(*inputs)):
                return [found]
        return node.rebuilt(inputs).outputs

    return program.rewritten(rule)


def _is_pointwise(node: OpNode) -> bool:
    return (
        node.op is CONV
        and node.attrs["groups"] == 1
        and {*node.attrs["kernel"], *node.attrs["stride"]} == {1}
        and all(tuple(sides) == (0, 0) for sides in node.attrs["padding"])
    )


def _pools_pointwise(node: OpNode) -> bool:
    shrinks = node.op is POOL and node.attrs["kind"] == "sum" and max(node.attrs["stride"]) > 1
    return shrinks and _is_pointwise(node.inputs[0].node)


def _pointwise(x: Value, w: Value) -> Value:
    ones = (1,) * (len(w.shape) - 2)
    return windows.conv(x, w, windows.Window(ones, ones, ((0, 0),) * len(ones), ones), 1)


def _enlarges(y: Value) -> bool:
    if y.node.op is not resample or not 0 < (axis := y.node.attrs["axis"]) < len(y.shape) - 1:
        return False
    old, new = y.node.inputs[0].shape[axis], y.shape[axis]
    return isinstance(old, int) and isinstance(new, int) and new > old


def _before_enlarging(x: Value, w: Value) -> Value | None:
    """The convolution of `x`, if some of its channels were enlarged and it makes no more."""
    joins = x.node.op is CONCAT and x.node.attrs["axis"] == len(x.shape) - 1
    parts = x.node.inputs if joins else (x,)
    if not any(_enlarges(part) and int(part.shape[-1]) >= int(w.shape[0]) for part in parts):
        return None
    terms, start = [], 0
    for part in parts:
        terms.append(_early(part, moves.slice_axis(w, 1, start, part.shape[-1])))
        start += int(part.shape[-1])
    return functools.reduce(ADD, terms)


def _early(x: Value, w: Value) -> Value:
    if not _enlarges(x):
        return _pointwise(x, w)
    return resample(_early(x.node.inputs[0], w), *x.node.inputs[1:], **x.node.attrs)
