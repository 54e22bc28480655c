"""The ONNX operators for each primitive that inference uses."""

import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lamina.engine.dims import Dim, Shape, Size
from lamina.engine.ir import INT, OpNode, Primitive, Program, Value
from lamina.engine.primitives import moves
from lamina.engine.primitives.elementwise import EQ, LE, LT, MAX, QUOTIENT, WHERE, ElementwiseOp
from lamina.engine.primitives.windows import POOL
from lamina.errors import FormatError
from lamina.formats.onnx.writing.graph import BOOL, FLOAT, INT64, GraphBuilder

_COMPARISONS: dict[Primitive, str] = {LT: "Less", LE: "LessOrEqual", EQ: "Equal"}

Order = tuple[int, ...]


class Held(NamedTuple):
    """How the graph holds a value.

    Lamina's images are channels-last and ONNX's channels-first. A value stays in the order that
    its operator left it in until another needs it otherwise, so convolutions follow one another
    with no transposition between them.

    Attributes:
        data: A tensor's name, or a constant that is not in the graph yet.
        order: The value's axis at each axis of `data`, or None if they are the same.
        boolean: Whether `data` holds booleans in place of 0 and 1.
    """

    data: Any
    order: Order | None = None
    boolean: bool = False


class Translator:
    """Adds a program to a graph. Each primitive is the method of its name."""

    def __init__(self, graph: GraphBuilder, buffers: Mapping[str, Held]) -> None:
        self.graph, self.buffers = graph, buffers
        self.held: dict[Value, Held] = {}

    def results(self, program: Program) -> list[str]:
        for node in program.nodes:
            self.graph.layer = node.scope.layer
            rule = self.elementwise if isinstance(node.op, ElementwiseOp) else node.op.rule_in(self)
            made = rule(node, *node.inputs)
            listed = made if isinstance(made, list) else [made]
            held = (x if isinstance(x, Held) else Held(x) for x in listed)
            self.held.update(zip(node.outputs, held, strict=True))
        return [self.name(x) for x in program.results]

    def name(self, x: Value, order: Order | None = None, boolean: bool = False) -> str:
        """The tensor that holds `x` with its axes in `order`, which may add leading axes."""
        data, rank = self.held[x].data, len(x.shape)
        added = len(order) - rank if order and rank else 0
        held = [*range(added), *(axis + added for axis in self._order(x))]
        axes = [held.index(axis) for axis in (order if order and rank else range(rank))]
        if not isinstance(data, str):
            array = np.expand_dims(data, tuple(range(added))).transpose(axes)
            return self.graph.constant(array, bool if boolean else _numpy_type(x))
        if boolean != self.held[x].boolean:
            data = self.graph.add("Cast", data, to=BOOL if boolean else FLOAT)
        if added:
            data = self.graph.add("Unsqueeze", data, self.graph.sizes(range(added)))
        return data if axes == sorted(axes) else self.graph.add("Transpose", data, perm=axes)

    def _order(self, x: Value) -> Order:
        return self.held[x].order or tuple(range(len(x.shape)))

    def _shared_order(self, node: OpNode) -> Order | None:
        """The order of the first computed input that has all of the result's axes."""
        full = [x for x in node.inputs if len(x.shape) == len(node.outputs[0].shape)]
        held = [self.held[x] for x in full]
        return next((x.order for x in held if x.order and isinstance(x.data, str)), None)

    # Sources

    def read(self, node: OpNode) -> Held:
        return self.buffers[node.attrs["buffer"]]

    def constant(self, node: OpNode) -> Held | str:
        value = node.attrs["value"]
        return self._scalar(value, node.outputs[0]) if isinstance(value, Dim) else Held(value)

    array = constant

    def _scalar(self, size: Size, like: Value) -> str:
        if isinstance(size, int):
            return self.graph.constant(size, _numpy_type(like))
        scalar = self.graph.add("Squeeze", self.graph.sizes([size]))
        return scalar if like.dtype is INT else self.graph.add("Cast", scalar, to=FLOAT)

    def iota(self, node: OpNode) -> Held | str:
        (size,), graph = node.outputs[0].shape, self.graph
        if isinstance(size, int):
            return Held(np.arange(size))
        return graph.add("Range", *(self._scalar(n, node.outputs[0]) for n in (0, size, 1)))

    def random(self, node: OpNode) -> Held:
        raise FormatError(
            f"{node.scope.layer}: it draws random numbers when it predicts, which ONNX could not "
            "repeat. Draw them only if `context.training`."
        )

    def host_call(self, node: OpNode, *inputs: Value) -> Held:
        raise FormatError(
            f"{node.scope.layer}: {node.attrs['label']} runs as Python, because "
            f"{node.attrs['reason']}, so it cannot be exported to ONNX. Write it in plain NumPy."
        )

    # Arithmetic

    def elementwise(self, node: OpNode, *inputs: Value) -> Held:
        op, order = _COMPARISONS.get(node.op, node.op.name.title()), self._shared_order(node)
        if node.op is MAX and inputs[0].dtype is not INT and moves.number(inputs[1]) == 0:
            op, inputs = "Relu", inputs[:1]
        names = [self.name(x, order, node.op is WHERE and i == 0) for i, x in enumerate(inputs)]
        if node.op is QUOTIENT:
            # Div rounds towards zero, so it is given a multiple of the divisor.
            op, names[0] = "Div", self.graph.add("Sub", names[0], self.graph.add("Mod", *names))
        return Held(self.graph.add(op, *names), order, node.op in _COMPARISONS)

    def cast(self, node: OpNode, x: Value) -> Held:
        to = FLOAT if x.dtype is INT else INT64
        return Held(self.graph.add("Cast", self.name(x, self._order(x)), to=to), self.held[x].order)

    def cumsum(self, node: OpNode, x: Value) -> str:
        axis = self.graph.constant(node.attrs["axis"], np.int64)
        return self.graph.add("CumSum", self.name(x), axis, reverse=int(node.attrs["reverse"]))

    def reduce(self, node: OpNode, x: Value) -> Held:
        op, order = f"Reduce{node.attrs['kind'].title()}", self._order(x)
        axes = self.graph.sizes(sorted(map(order.index, node.attrs["axes"])))
        return Held(self.graph.add(op, self.name(x, order), axes), self.held[x].order)

    def softmax(self, node: OpNode, x: Value) -> str:
        return self.graph.add("LogSoftmax" if node.attrs["log"] else "Softmax", self.name(x))

    def matmul(self, node: OpNode, a: Value, b: Value) -> str:
        return self.graph.add("MatMul", self.name(a), self.name(b))

    # Moves

    def reshape(self, node: OpNode, x: Value) -> str:
        shape = node.outputs[0].shape
        if sum(isinstance(size, Dim) for size in shape) == 1 and 0 not in shape:
            sizes = self.graph.sizes(-1 if isinstance(size, Dim) else size for size in shape)
            return self.graph.add("Reshape", self.name(x), sizes)
        return self.graph.add("Reshape", self.name(x), self.graph.sizes(shape), allowzero=1)

    def transpose(self, node: OpNode, x: Value) -> Held:
        moved = moves.inverse(node.attrs["axes"])
        return self.held[x]._replace(order=tuple(moved[axis] for axis in self._order(x)))

    def broadcast(self, node: OpNode, x: Value) -> str:
        return self.graph.add("Expand", self.name(x), self.graph.sizes(node.outputs[0].shape))

    def concat(self, node: OpNode, *parts: Value) -> Held:
        order, axis = self._shared_order(node), node.attrs["axis"]
        names = [self.name(x, order) for x in parts]
        return Held(
            self.graph.add("Concat", *names, axis=order.index(axis) if order else axis), order
        )

    def slice(self, node: OpNode, x: Value) -> Held:
        order, spans = self._order(x), []
        for place, axis in enumerate(order):
            start, step = node.attrs["start"][axis], node.attrs["step"][axis]
            count = node.outputs[0].shape[axis]
            if count != x.shape[axis] or step != 1:
                stop = start + (count - 1) * step + (1 if step > 0 else -1) if count != 0 else start
                # Counted from the end, since a stop of -1 would not mean "before the first".
                spans.append((start, stop if step > 0 else stop - x.shape[axis], place, step))
        bounds = map(self.graph.sizes, zip(*spans, strict=True))
        return Held(self.graph.add("Slice", self.name(x, order), *bounds), self.held[x].order)

    def pad(self, node: OpNode, x: Value) -> Held:
        order, start, shape = self._order(x), node.attrs["start"], node.outputs[0].shape
        margins = [(start[axis], shape[axis] - x.shape[axis] - start[axis]) for axis in order]
        padded = self.graph.add("Pad", self.name(x, order), self.graph.sizes(_pads(margins)))
        return Held(padded, self.held[x].order)

    def _padded(self, name: str, margins: Sequence[tuple[Size, Size]], fill: float) -> str:
        return self.graph.add(
            "Pad", name, self.graph.sizes(_pads(margins)), self.graph.constant(fill)
        )

    def gather(self, node: OpNode, table: Value, indices: Value) -> str:
        bounds = (self._scalar(size, indices) for size in (0, table.shape[0] - 1))
        clamped = self.graph.add("Clip", self.name(indices), *bounds)
        return self.graph.add("Gather", self.name(table), clamped)

    # Windows

    def _windowed(
        self, op: str, node: OpNode, *others: str, fill: float = 0, **attrs: Any
    ) -> tuple[str, Order]:
        x, padding = node.inputs[0], node.attrs["padding"]
        order = _channels_first(x)
        name = self.name(x, order)
        # Attributes cannot hold free sizes, and ONNX Runtime's pooling wants less than the kernel.
        if any(
            isinstance(side, Dim) or (node.op is POOL and side >= k)
            for pair, k in zip(padding, node.attrs["kernel"], strict=True)
            for side in pair
        ):
            name = self._padded(name, [(0, 0), (0, 0), *padding], fill)
        else:
            attrs["pads"] = _pads(padding)
        return self.graph.add(op, name, *others, **_geometry(node), **attrs), order

    def conv(self, node: OpNode, x: Value, w: Value) -> Held:
        return Held(*self._windowed("Conv", node, self.name(w), group=node.attrs["groups"]))

    def pool(self, node: OpNode, x: Value) -> Held:
        if node.attrs["kind"] == "max":
            return Held(*self._windowed("MaxPool", node, fill=-np.inf))
        mean, order = self._windowed("AveragePool", node, count_include_pad=1)
        taps = self.graph.constant(math.prod(node.attrs["kernel"]))
        return Held(self.graph.add("Mul", mean, taps), order)

    def conv_input_grad(self, node: OpNode, x: Value, w: Value) -> Held:
        attrs, order = node.attrs, _channels_first(x)
        before = [operator.index(pair[0]) for pair in attrs["padding"]]
        axes = zip(x.shape[1:-1], attrs["kernel"], attrs["stride"], attrs["dilation"], strict=True)
        reach = [(n - 1) * s + (k - 1) * d + 1 for n, k, s, d in axes]
        after = [
            operator.index(span - cut - size)
            for span, cut, size in zip(reach, before, node.outputs[0].shape[1:-1], strict=True)
        ]
        y = self.graph.add(
            "ConvTranspose",
            self.name(x, order),
            self.name(w),
            group=attrs["groups"],
            pads=before + [max(cut, 0) for cut in after],
            output_padding=[max(-cut, 0) for cut in after],
            **_geometry(node),
        )
        return Held(y, order)

    # Recurrences

    def onnx_recurrence(self, node: OpNode, *inputs: Value) -> list[str]:
        names = [self.name(x) for x in inputs]
        no_lengths = [*names[:4], "", *names[4:]]
        attrs = dict(node.attrs)
        return self.graph.several(attrs.pop("operator"), no_lengths, len(node.outputs), **attrs)

    def scan(self, node: OpNode, *inputs: Value) -> list[str]:
        body, carries, count = node.attrs["body"], node.attrs["carries"], node.attrs["sequences"]
        looped, inner = inputs[: carries + count], GraphBuilder(self.graph)
        arguments = {
            inner.name("Step"): _declared(x.shape if i < carries else x.shape[:1] + x.shape[2:])
            for i, x in enumerate(looped)
        }
        names = [*arguments, *map(self.name, inputs[len(looped) :])]
        buffers = {f"in{i}": Held(name) for i, name in enumerate(names)}
        results = {}
        for name, y in zip(Translator(inner, buffers).results(body), body.results, strict=True):
            inner.output(name, result := inner.name("Result"))
            results[result] = _declared(y.shape)
        stacked, way = len(results) - carries, int(node.attrs["reverse"])
        layout = {
            "scan_input_axes": [1] * count,
            "scan_input_directions": [way] * count,
            "scan_output_axes": [1] * stacked,
            "scan_output_directions": [way] * stacked,
        }
        return self.graph.several(
            "Scan",
            [self.name(x) for x in looped],
            len(results),
            body=inner.proto(arguments, results, {}),
            num_scan_inputs=count,
            **{key: value for key, value in layout.items() if value},
        )


def _numpy_type(x: Value) -> Any:
    return np.int64 if x.dtype is INT else np.float32


def _declared(shape: Shape) -> Sequence[int | None]:
    return [size if isinstance(size, int) else None for size in shape]


def _channels_first(x: Value) -> Order:
    last = len(x.shape) - 1
    return (0, last, *range(1, last))


def _pads(margins: Sequence[tuple[Size, Size]]) -> list[Size]:
    return [pair[side] for side in (0, 1) for pair in margins]


def _geometry(node: OpNode) -> dict[str, Any]:
    attrs = node.attrs
    return {
        "kernel_shape": attrs["kernel"],
        "strides": attrs["stride"],
        "dilations": attrs["dilation"],
    }
