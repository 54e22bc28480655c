"""Matrix products, with their epilogues."""

import math
from collections.abc import Sequence
from typing import Any

from lamina.backends.native.rules.base import BoundOperation, lowers
from lamina.backends.native.views import View
from lamina.engine.primitives.products import MATMUL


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
