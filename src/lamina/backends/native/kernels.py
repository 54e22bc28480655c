"""How each primitive that has a kernel of its own is launched.

The kernels' operands and entries are described in native/kernels/kernels.h and
native/kernels/products/products.h.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lamina.backends.native.builder import Builder
from lamina.backends.native.passes.batch_norms import is_tiling
from lamina.backends.native.passes.operations import Operation
from lamina.backends.native.views import Ints, View
from lamina.engine.dims import Shape
from lamina.engine.primitives.sources import number
from lamina.errors import ShapeError


class Call:
    """One operation that is being lowered, with its sizes bound."""

    def __init__(
        self, builder: Builder, operation: Operation, bound: Callable[[Shape], Ints]
    ) -> None:
        self.builder, self.operation, self.bound = builder, operation, bound
        self.attrs, self.launch = operation.attrs, builder.launch

    @property
    def shape(self) -> Ints:
        """The shape of the one result."""
        (y,) = self.operation.outputs
        assert y
        return self.bound(y.shape)

    @property
    def shapes(self) -> list[Ints]:
        """The shapes of all the node's results, read or not."""
        node = next(y.node for y in self.operation.outputs if y)
        return [self.bound(y.shape) for y in node.outputs]

    def result(self) -> View:
        return self.builder.temporary(self.shape)

    def results(self) -> list[View | None]:
        """A temporary for each result that is read."""
        return [
            self.builder.temporary(self.bound(y.shape), y.node.scope.phase) if y else None
            for y in self.operation.outputs
        ]

    def contiguous(self, *views: View | None) -> list[View | None]:
        return [x and self.builder.contiguous(x) for x in views]

    def flags(self, *names: str) -> dict[str, Sequence[int]]:
        """The attributes of these names, as a kernel's entries. An absent one is false."""
        return {name: [int(self.attrs.get(name, False))] for name in names}

    def precision(self) -> dict[str, Sequence[int]]:
        return {"bfloat16": [int(self.builder.target.precision == "bfloat16")]}


def gather(call: Call, table: View, indices: View) -> View:
    y = call.result()
    _launch_on_table(call, table, indices, y, y)
    return y


def scatter_add(call: Call, updates: View, indices: View) -> View:
    table = call.builder.zeros(call.shape)
    _launch_on_table(call, table, indices, updates, table)
    return table


def _launch_on_table(call: Call, table: View, indices: View, rows: View, output: View) -> None:
    if not table.shape[0] and indices.size:
        raise ShapeError(f"{call.operation.scope.layer}: an empty array cannot be indexed.")
    table = call.builder.reshaped(table, (table.shape[0], math.prod(table.shape[1:])))
    spec = {"shape": [table.shape[0], indices.size, table.shape[1]], "table_strides": table.strides}
    call.launch(call.operation.op, [table, *call.contiguous(indices, rows)], [output], spec)


def reduce(call: Call, x: View) -> View:
    """One pass for each run of neighbouring axes, from the last."""
    x, axes = call.builder.contiguous(x), list(call.attrs["axes"])
    while axes:
        end = (begin := axes.pop()) + 1
        while axes and axes[-1] == begin - 1:
            begin = axes.pop()
        parts = x.shape[:begin], x.shape[begin:end], x.shape[end:]
        y = call.builder.temporary((*parts[0], *[1] * (end - begin), *parts[2]))
        spec = {"shape": list(map(math.prod, parts)), "max": [int(call.attrs["kind"] == "max")]}
        call.launch("reduce", [x, y], [y], spec)
        x = y
    return x


def softmax(call: Call, x: View) -> View:
    x, y = call.builder.contiguous(x), call.result()
    call.launch("softmax", [x, y], [y], _as_rows(x) | call.flags("log"), in_place=[(y, x)])
    return y


def _as_rows(x: View) -> dict[str, Sequence[int]]:
    return {"shape": [math.prod(x.shape[:-1]), x.shape[-1]]}


def batch_norm(call: Call, x: View, gamma: View, beta: View) -> list[View | None]:
    shape = _pooled_shape(call, x)
    outputs: list[View | None] = [
        call.builder.temporary(s) for s in (shape, gamma.shape, gamma.shape)
    ]
    outputs.append(call.builder.temporary(shape) if "window" in call.attrs else None)
    _launch_batch_norm(call, x, call.contiguous(x, gamma, beta), outputs, 7 * x.size)
    return outputs


def batch_norm_again(call: Call, x: View, gamma: View, beta: View, mean: View, var: View) -> View:
    x, y = call.builder.contiguous(x), call.result()
    spec = _as_rows(x) | call.flags("relu") | {"again": [1]}
    operands = [x, *call.contiguous(gamma, beta), y, mean, var, None]
    reals = {"eps": [call.attrs["eps"]]}
    call.launch("batch_norm", operands, [y], spec, reals, 3 * x.size, in_place=[(y, x)])
    return y


def batch_norm_grad(call: Call, x: View, gamma: View, *others: View | None) -> list[View | None]:
    inputs = call.contiguous(x, gamma, *others)
    dx = call.builder.temporary(x.shape) if call.operation.outputs[0] else None
    outputs = [dx, call.builder.temporary(gamma.shape), call.builder.temporary(gamma.shape)]
    replaced = inputs[0 if "window" in call.attrs else 4]
    _launch_batch_norm(call, x, inputs, outputs, 9 * x.size, [(dx, replaced)])
    return outputs


def _pooled_shape(call: Call, x: View) -> Ints:
    if "window" not in call.attrs:
        return x.shape
    sizes = zip(x.shape[1:-1], call.attrs["window"]["kernel"], strict=True)
    return (x.shape[0], *(size // kernel for size, kernel in sizes), x.shape[-1])


def _launch_batch_norm(
    call: Call,
    x: View,
    inputs: list[View | None],
    outputs: list[View | None],
    flops: int,
    in_place: Sequence[tuple[View | None, View | None]] = (),
) -> None:
    spec, reals = _as_rows(x) | call.flags("relu"), {"eps": [call.attrs["eps"]]}
    if window := call.attrs.get("window"):
        spec |= _geometry(call, window, x.shape, _pooled_shape(call, x)) | {"pooled": [1]}
    call.launch(call.operation.op, inputs + outputs, outputs, spec, reals, flops, in_place)


def pool(call: Call, x: View) -> View:
    y = call.result()
    call.launch("pool", [*call.contiguous(x), y], [y], _pooling(call, x, y))
    return y


def pool_grad(call: Call, x: View | None, dy: View) -> View:
    dx, inputs, pooled = call.result(), call.contiguous(x, dy), call.operation.inputs[0]
    # With less than a vector of channels, each load would wait for the store beside it.
    replaces = pooled and is_tiling(call.operation, pooled) and dx.shape[-1] >= 16
    in_place = [(dx, inputs[0])] if replaces else []
    call.launch("pool_grad", [*inputs, dx], [dx], _pooling(call, dx, dy), in_place=in_place)
    return dx


def _pooling(call: Call, x: View, y: View) -> dict[str, Sequence[int]]:
    kind = {"max": [int(call.attrs["kind"] == "max")]}
    return _geometry(call, call.attrs, x.shape, y.shape) | call.flags("gate") | kind


def _geometry(
    call: Call, window: Mapping[str, Any], x_shape: Ints, y_shape: Ints
) -> dict[str, Sequence[int]]:
    return {
        "x_shape": x_shape,
        "y_shape": y_shape,
        "padding": call.bound(tuple(before for before, _ in window["padding"])),
        **{name: window[name] for name in ("kernel", "stride", "dilation")},
    }


def matmul(call: Call, a: View, b: View, *epilogue: View | None) -> View:
    *batch, m, n = call.bound(call.attrs["shape"])
    shape = [math.prod(batch), m, n, a.shape[-1]]
    spec = {
        "shape": shape,
        "a_strides": (0, *a.strides)[-3:],
        "b_strides": (0, *b.strides)[-3:],
        "out_strides": [m * n, n],
    }
    return _launch_product(call, [a, b], epilogue, spec, 2 * math.prod(shape))


def conv(call: Call, a: View, b: View, *epilogue: View | None) -> View:
    """Each of the three convolutions takes two of x, w and y, and gives the third."""
    shape = call.bound(call.attrs["shape"]) if epilogue else call.shape
    x, w, y = {
        "conv": (a.shape, b.shape, shape),
        "conv_input_grad": (shape, b.shape, a.shape),
        "conv_weight_grad": (a.shape, shape, b.shape),
    }[call.operation.op]
    spec = _geometry(call, call.attrs, x, y) | {"groups": [call.attrs["groups"]]}
    flops = 2 * math.prod(y[:-1]) * math.prod(w)
    return _launch_product(call, call.contiguous(a, b), epilogue, spec, flops)


def _launch_product(
    call: Call,
    factors: list[View | None],
    epilogue: Sequence[View | None],
    spec: dict[str, Any],
    flops: int,
) -> View:
    extras, y = call.contiguous(*epilogue), call.result()
    spec |= call.flags("relu") | call.precision()
    in_place = [(y, addend) for addend in extras[1:2]]
    call.launch(call.operation.op, [*factors, y, *extras], [y], spec, None, flops, in_place)
    return y


def lstm(call: Call, z: View, rw: View, h: View, c: View, *optional: View) -> list[View | None]:
    outputs = _lstm_results(call)
    first, *rest = call.contiguous(z, h, c, *_lstm_options(call, optional))
    _launch_lstm(call, [first, rw, *rest], outputs, rw, z.shape, (outputs[3], first))
    return outputs


def lstm_grad(call: Call, *inputs: View) -> list[View | None]:
    rw, c, gates, cells, *optional = inputs[3:]
    given = zip(inputs[:3], call.operation.inputs, strict=False)
    gradients = call.contiguous(*(view if x and number(x) != 0 else None for view, x in given))
    rest = call.contiguous(c, gates, cells, *_lstm_options(call, optional))
    outputs = _lstm_results(call)
    _launch_lstm(call, [*gradients, rw, *rest], outputs, rw, gates.shape, (outputs[0], rest[1]))
    return outputs


def _lstm_results(call: Call) -> list[View | None]:
    """The first result is stored whether or not it is read."""
    first, *others = call.results()
    return [first or call.builder.temporary(call.shapes[0]), *others]


def _lstm_options(call: Call, given: Sequence[View]) -> list[View | None]:
    return [
        given[0] if call.attrs["masked"] else None,
        given[-1] if call.attrs["peepholes"] else None,
    ]


def _launch_lstm(
    call: Call,
    inputs: list[View | None],
    outputs: list[View | None],
    rw: View,
    gates_shape: Ints,
    in_place: tuple[View | None, View | None],
) -> None:
    batch, time, _ = gates_shape
    spec = {"shape": (batch, time, rw.shape[0]), "rw_strides": rw.strides}
    ints, flops = spec | call.flags("reset") | call.precision(), 2 * batch * time * rw.size
    call.launch(call.operation.op, inputs + outputs, outputs, ints, None, flops, [in_place])


RULES: dict[str, Callable[..., Any]] = {
    "gather": gather,
    "scatter_add": scatter_add,
    "reduce": reduce,
    "softmax": softmax,
    "batch_norm": batch_norm,
    "batch_norm_again": batch_norm_again,
    "batch_norm_grad": batch_norm_grad,
    "pool": pool,
    "pool_grad": pool_grad,
    "matmul": matmul,
    "conv": conv,
    "conv_input_grad": conv,
    "conv_weight_grad": conv,
    "lstm": lstm,
    "lstm_grad": lstm_grad,
}
