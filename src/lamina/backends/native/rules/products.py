"""Matrix products, with their epilogues."""

import math

from lamina.backends.native.rules import int8
from lamina.backends.native.rules.base import BoundOperation, lowers
from lamina.backends.native.rules.chains import chain_launch
from lamina.backends.native.views import View
from lamina.engine.primitives.products import MATMUL


@lowers(MATMUL)
def matmul(call: BoundOperation, a: View, b: View, *others: View | None) -> list[View | None]:
    """`others` are the epilogue's operands, and then the inputs of the product's chain."""
    builder, attrs = call.builder, call.attrs
    *batch, m, n = call.bound(attrs["shape"])
    shape, sums_rows = [math.prod(batch), m, n, a.shape[-1]], "sums_rows" in attrs
    if sums_rows:
        a, b = builder.contiguous(a.transposed((1, 0))).transposed((1, 0)), builder.contiguous(b)
    spec = {
        "shape": shape,
        "a_strides": (0, *a.strides)[-3:],
        "b_strides": (0, *b.strides)[-3:],
        "out_strides": [m * n, n],
        "masks_depth" if sums_rows else "masks_rows": [int(call.mask is not None)],
        **call.flags("relu"),
        **call.precision(),
    }
    extras, flops = call.contiguous(*others[:3]), 2 * math.prod(shape)
    name, rows = "matmul", {"shape": shape[1:], "a_stride": [a.shape[-1]]}
    if not batch and not sums_rows and (w := int8.for_product(call, rows)):
        name, a, b = "int8_matmul", a if a.strides[1] == 1 else builder.contiguous(a), w.words
        spec |= rows | {"a_stride": a.strides[:1]}
        extras += [w.scales, w.gains]
    extras += [call.mask] if call.mask else []
    y, *results = call.results()
    outputs, reals = [x for x in results if x], {}
    if chain := attrs.get("chain"):
        place = chain.inputs.index(attrs["result"])
        over = [outputs[o] for o, i in chain.attrs["code"].in_place if i == place]
        y = y or next(iter(over), None) or builder.temporary(call.bound(attrs["result"].shape))
        inputs = [x for x in others[3:] if x]
        launch = chain_launch(call, chain, [*inputs[:place], y, *inputs[place:]], outputs)
        spec |= launch.ints | {"chained": [1], "chain_shape": launch.shape}
        extras, reals = [*extras, *launch.streams], launch.reals
        flops += m * n * launch.flops_per_element
    call.launch(name, [a, b, y, *extras], [y, *outputs], spec, reals, flops, [(y, extras[1])])
    return [y, *results]
