"""Pooling."""

from collections.abc import Sequence

from lamina.backends.native.passes.batch_norms import is_tiling
from lamina.backends.native.rules.base import BoundOperation, geometry, lowers
from lamina.backends.native.views import View
from lamina.engine.primitives.windows import POOL, POOL_GRAD


@lowers(POOL)
def pool(call: BoundOperation, x: View) -> View:
    y = call.result()
    call.launch("pool", [*call.contiguous(x), y], [y], _pooling(call, x, y))
    return y


@lowers(POOL_GRAD)
def pool_grad(call: BoundOperation, x: View | None, dy: View) -> View:
    dx, inputs, pooled = call.result(), call.contiguous(x, dy), call.operation.inputs[0]
    # With less than a vector of channels, each load would wait for the store beside it.
    replaces = pooled and is_tiling(call.operation, pooled) and dx.shape[-1] >= 16
    in_place = [(dx, inputs[0])] if replaces else []
    call.launch("pool_grad", [*inputs, dx], [dx], _pooling(call, dx, dy), in_place=in_place)
    return dx


def _pooling(call: BoundOperation, x: View, y: View) -> dict[str, Sequence[int]]:
    kind = {"max": [int(call.attrs["kind"] == "max")]}
    return geometry(call, call.attrs, x.shape, y.shape) | call.flags("gate") | kind
