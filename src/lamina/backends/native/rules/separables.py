"""A depthwise convolution that was joined with its neighbours."""

import math
from typing import Any

from lamina import _native
from lamina.backends.native.passes.separables import SEPARABLE
from lamina.backends.native.rules.base import BoundOperation, geometry, lowers
from lamina.backends.native.views import View


@lowers(SEPARABLE)
def separable(call: BoundOperation, x: View, *others: View | None) -> View:
    y, wide = call.result(), call.attrs["groups"]
    weights, extras = call.contiguous(*others[:3]), call.contiguous(*others[3:])
    inputs, outputs = x.shape[-1] if weights[0] else 0, y.shape[-1] if weights[2] else 0
    spec: dict[str, Any] = geometry(call, call.attrs, (*x.shape[:-1], wide), (*y.shape[:-1], wide))
    spec |= {"groups": [wide], "channels": [inputs, outputs]}
    reals = {"clips": call.attrs["clips"]}
    if not y.size:
        return y
    dtype, instruction_set, threads, _ = call.builder.target
    for stage, w in enumerate(weights):
        if w:
            spec["packs"] = [stage]
            kernel = _native.kernel(
                instruction_set, "separable", dtype.itemsize, threads, spec, reals
            )
            weights[stage] = w.storage.array.packed(w, kernel, instruction_set)
    per_output = math.prod(call.attrs["kernel"]) + outputs
    flops = 2 * wide * (math.prod(x.shape[:-1]) * inputs + math.prod(y.shape[:-1]) * per_output)
    call.builder.add("separable", kernel, [*call.contiguous(x), *weights, *extras], [y], flops)
    return y
