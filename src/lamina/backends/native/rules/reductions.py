"""Reductions and running sums."""

import math

from lamina.backends.native.rules.base import BoundOperation, lowers
from lamina.backends.native.views import View
from lamina.engine.primitives.moves import CUMSUM, REDUCE


@lowers(REDUCE)
def reduce(call: BoundOperation, x: View) -> View:
    """One pass for each run of neighbouring axes, from the last."""
    x, axes = call.builder.contiguous(x), list(call.attrs["axes"])
    while axes:
        end = (begin := axes.pop()) + 1
        while axes and axes[-1] == begin - 1:
            begin = axes.pop()
        parts = x.shape[:begin], x.shape[begin:end], x.shape[end:]
        y = call.builder.temporary(
            (*parts[0], *[1] * (end - begin), *parts[2]), integer=call.integer
        )
        spec = {"shape": list(map(math.prod, parts)), "max": [int(call.attrs["kind"] == "max")]}
        call.launch("reduce_integers" if call.integer else "reduce", [x, y, call.mask], [y], spec)
        x = y
    return x


@lowers(CUMSUM)
def cumsum(call: BoundOperation, x: View) -> View:
    x, y, axis = call.builder.contiguous(x), call.result(), call.attrs["axis"]
    shape = [math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])]
    spec = call.flags("reverse") | {"shape": shape, "integer": [int(call.integer)]}
    call.launch("cumsum", [x, y], [y], spec)
    return y
