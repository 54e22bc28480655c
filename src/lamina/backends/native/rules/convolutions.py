"""Convolutions, with what the passes have joined to them."""

import math
from typing import Any

from lamina.backends.native.passes.separables import SEPARABLE
from lamina.backends.native.rules import int8
from lamina.backends.native.rules.base import BoundOperation, geometry, lowers
from lamina.backends.native.views import Ints, View, dense
from lamina.engine.primitives.windows import CONV, CONV_INPUT_GRAD, CONV_WEIGHT_GRAD


@lowers(CONV, CONV_INPUT_GRAD, CONV_WEIGHT_GRAD)
def conv(call: BoundOperation, *inputs: View | None) -> View:
    """Each of the three convolutions takes two of x, w and y, and gives the third."""
    op, doublings = call.operation.op, call.attrs.get("doublings")
    own = 2 if op is CONV_WEIGHT_GRAD else 5
    b, (a, *epilogue) = inputs[1], call.contiguous(inputs[0], *inputs[2:own])
    assert a and b
    shape = call.bound(call.attrs["shape"])
    first = call.bound(call.attrs["x_shape"]) if doublings else a.shape
    x, w, y = {
        CONV: (first, b.shape, shape),
        CONV_INPUT_GRAD: (shape, b.shape, first),
        CONV_WEIGHT_GRAD: (first, shape, b.shape),
    }[op]
    spec = geometry(call, call.attrs, x, y) | call.flags("relu", "local") | call.precision()
    spec["groups"] = [call.attrs["groups"]]
    spec["constant"] = [int(op is not CONV_WEIGHT_GRAD and b.storage.array is not None)]
    out, flops = call.result(), 2 * math.prod(y[:-1]) * math.prod(w)
    in_place = [(out, addend) for addend in epilogue[1:2]]
    if op is CONV and not doublings and (rounded := int8.for_convolution(call, w, spec)):
        operands = [a, rounded.words, out, *epilogue, rounded.scales, rounded.gains]
        call.launch("int8_conv", operands, [out], spec, None, flops, in_place)
        return out
    b = call.builder.contiguous(b)
    if doublings:
        sources = [a, *(call.builder.contiguous(each) for each in inputs[own:] if each)]
        places = [0, *range(own + 1, own + len(sources))]
        listed = zip(places, (each.shape[-1] for each in sources), doublings, strict=True)
        entry = {"sources": [number for each in listed for number in each]}
        try:
            call.launch(
                op.name,
                [a, b, out, *epilogue, *sources[1:]],
                [out],
                spec | entry,
                None,
                flops,
                in_place,
            )
        except ValueError:  # The method that suits these sizes reads one tensor.
            a = _joined(call, sources, doublings, x)
        else:
            return out
    call.launch(op.name, [a, b, out, *epilogue], [out], spec, None, flops, in_place)
    return out


def _joined(call: BoundOperation, sources: list[View], doublings: Ints, shape: Ints) -> View:
    """The sources side by side, each upsampled as it is copied."""
    x, start = call.builder.temporary(shape), 0
    batch, height, width, channels = shape
    for source, doubled in zip(sources, doublings, strict=True):
        rows, columns, times, own = (
            height >> doubled,
            width >> doubled,
            1 << doubled,
            source.shape[-1],
        )
        target = dense(x.storage, start, (batch, rows, times, columns, times, channels))
        call.builder.copy(
            call.builder.reshaped(source, (batch, rows, 1, columns, 1, own)),
            target._replace(shape=(*target.shape[:-1], own)),
        )
        start += own
    return x


@lowers(SEPARABLE)
def separable(call: BoundOperation, x: View, *others: View | None) -> View:
    y, wide = call.result(), call.attrs["groups"]
    weights, extras = call.contiguous(*others[:3]), call.contiguous(*others[3:])
    inputs, outputs = x.shape[-1] if weights[0] else 0, y.shape[-1] if weights[2] else 0
    spec: dict[str, Any] = geometry(call, call.attrs, (*x.shape[:-1], wide), (*y.shape[:-1], wide))
    spec |= {"groups": [wide], "channels": [inputs, outputs], "swishes": call.attrs["swishes"]}
    reals = {"clips": call.attrs["clips"]}
    if not y.size:
        return y
    for stage, w in enumerate(weights):
        if w:
            spec["packs"] = [stage]
            kernel = call.builder.kernel("separable", spec, reals)
            weights[stage] = w.storage.array.packed(w, kernel, call.builder.target.instruction_set)
    per_output = math.prod(call.attrs["kernel"]) + outputs
    flops = 2 * wide * (math.prod(x.shape[:-1]) * inputs + math.prod(y.shape[:-1]) * per_output)
    call.builder.add("separable", kernel, [*call.contiguous(x), *weights, *extras], [y], flops)
    return y
