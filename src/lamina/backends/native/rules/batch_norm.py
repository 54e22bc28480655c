"""Batch norm, with the ReLU and the pool that the passes may have given it."""

import math
from collections.abc import Sequence

from lamina.backends.native.passes.operations import BATCH_NORM_AGAIN
from lamina.backends.native.rules.base import BoundOperation, as_rows, geometry, lowers
from lamina.backends.native.views import Ints, View
from lamina.engine.primitives.normalization import BATCH_NORM, BATCH_NORM_GRAD


@lowers(BATCH_NORM)
def batch_norm(call: BoundOperation, x: View, gamma: View, beta: View) -> list[View | None]:
    shape = _pooled_shape(call, x)
    outputs: list[View | None] = [
        call.builder.temporary(s) for s in (shape, gamma.shape, gamma.shape)
    ]
    outputs.append(call.builder.temporary(shape) if "window" in call.attrs else None)
    _launch_batch_norm(call, x, call.contiguous(x, gamma, beta), outputs, 7 * x.size)
    return outputs


@lowers(BATCH_NORM_AGAIN)
def batch_norm_again(
    call: BoundOperation, x: View, gamma: View, beta: View, mean: View, var: View
) -> View:
    x, y = call.builder.contiguous(x), call.result()
    spec = as_rows(x) | call.flags("relu") | {"again": [1]}
    operands = [x, *call.contiguous(gamma, beta), y, mean, var, None]
    call.launch("batch_norm", operands, [y], spec, _reals(call), 3 * x.size, in_place=[(y, x)])
    return y


@lowers(BATCH_NORM_GRAD)
def batch_norm_grad(
    call: BoundOperation, x: View, gamma: View, *others: View | None
) -> list[View | None]:
    inputs = call.contiguous(x, gamma, *others)
    dx = call.builder.temporary(x.shape) if call.operation.outputs[0] else None
    outputs = [dx, call.builder.temporary(gamma.shape), call.builder.temporary(gamma.shape)]
    replaced = inputs[0 if "window" in call.attrs else 4]
    _launch_batch_norm(call, x, inputs, outputs, 9 * x.size, [(dx, replaced)])
    return outputs


def _reals(call: BoundOperation) -> dict[str, list[float]]:
    return {"eps": [call.attrs["eps"]], "cap": [call.attrs.get("cap", math.inf)]}


def _pooled_shape(call: BoundOperation, x: View) -> Ints:
    if "window" not in call.attrs:
        return x.shape
    sizes = zip(x.shape[1:-1], call.attrs["window"]["kernel"], strict=True)
    return (x.shape[0], *(size // kernel for size, kernel in sizes), x.shape[-1])


def _launch_batch_norm(
    call: BoundOperation,
    x: View,
    inputs: list[View | None],
    outputs: list[View | None],
    flops: int,
    in_place: Sequence[tuple[View | None, View | None]] = (),
) -> None:
    spec, reals = as_rows(x) | call.flags("relu"), _reals(call)
    if window := call.attrs.get("window"):
        spec |= geometry(call, window, x.shape, _pooled_shape(call, x)) | {"pooled": [1]}
    call.launch(call.operation.op.name, inputs + outputs, outputs, spec, reals, flops, in_place)
