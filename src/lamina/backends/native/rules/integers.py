"""Casts, and the elementwise primitives that read or give integers, which join no chain."""

from lamina.backends.native.rules.base import BoundOperation, lowers
from lamina.backends.native.views import View
from lamina.engine.ir import CAST
from lamina.engine.primitives.elementwise import ELEMENTWISE


@lowers(CAST, *ELEMENTWISE)
def on_integers(call: BoundOperation, *operands: View) -> View:
    y, op = call.result(), call.operation.op
    name = op.name if op is not CAST else "to_integer" if call.integer else "to_float"
    inputs = [x if x.size == 1 else call.builder.contiguous(x.broadcast(y.shape)) for x in operands]
    spec = {name: [1], "count": [y.size], "strides": [int(x.size > 1) for x in inputs]}
    call.launch("integers", [y, *inputs], [y], spec)
    return y
