"""Matrix products and convolutions, with their epilogues."""

import math
from collections.abc import Sequence
from typing import Any

from lamina.backends.native.rules.base import BoundOperation, geometry, lowers
from lamina.backends.native.views import View
from lamina.engine.primitives.products import MATMUL
from lamina.engine.primitives.windows import (
    CONV,
    CONV_INPUT_GRAD,
    CONV_WEIGHT_GRAD,
)


@lowers(MATMUL)
def matmul(call: BoundOperation, a: View, b: View, *epilogue: View | None) -> View:
    *batch, m, n = call.bound(call.attrs["shape"])
    shape = [math.prod(batch), m, n, a.shape[-1]]
    spec = {
        "shape": shape,
        "a_strides": (0, *a.strides)[-3:],
        "b_strides": (0, *b.strides)[-3:],
        "out_strides": [m * n, n],
    }
    return _launch(call, [a, b], epilogue, spec, 2 * math.prod(shape))


@lowers(CONV, CONV_INPUT_GRAD, CONV_WEIGHT_GRAD)
def conv(call: BoundOperation, a: View, b: View, *epilogue: View | None) -> View:
    """Each of the three convolutions takes two of x, w and y, and gives the third."""
    shape = call.bound(call.attrs["shape"])
    x, w, y = {
        CONV: (a.shape, b.shape, shape),
        CONV_INPUT_GRAD: (shape, b.shape, a.shape),
        CONV_WEIGHT_GRAD: (a.shape, shape, b.shape),
    }[call.operation.op]
    spec = geometry(call, call.attrs, x, y) | {"groups": [call.attrs["groups"]]}
    is_constant = call.operation.op is not CONV_WEIGHT_GRAD and b.storage.array is not None
    spec["constant"] = [int(is_constant)]
    flops = 2 * math.prod(y[:-1]) * math.prod(w)
    return _launch(call, call.contiguous(a, b), epilogue, spec, flops)


def _launch(
    call: BoundOperation,
    factors: list[View | None],
    epilogue: Sequence[View | None],
    spec: dict[str, Any],
    flops: int,
) -> View:
    extras, y = call.contiguous(*epilogue), call.result()
    spec |= call.flags("relu") | call.precision()
    in_place = [(y, addend) for addend in extras[1:2]]
    call.launch(call.operation.op.name, [*factors, y, *extras], [y], spec, None, flops, in_place)
    return y
