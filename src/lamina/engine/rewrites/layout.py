"""Put transposes off until they cancel.

Channels-first code wraps each convolution in two transposes. Whatever lies between two
convolutions seldom cares about the order of the axes, so it is done in the order that its operands
have in memory, and a tensor is moved only when an operation needs it in another.
"""

from collections.abc import Sequence
from typing import Any

from lamina.engine.composites.resample import resample
from lamina.engine.ir import CAST, OpNode, Program, Value, scope
from lamina.engine.primitives import moves
from lamina.engine.primitives.elementwise import ElementwiseOp
from lamina.engine.primitives.moves import (
    BROADCAST,
    CONCAT,
    CUMSUM,
    GATHER,
    PAD,
    REDUCE,
    RESHAPE,
    SLICE,
    TRANSPOSE,
)
from lamina.engine.primitives.normalization import SOFTMAX
from lamina.engine.rewrites.strided import Strided
from lamina.engine.simplify import simplify

Order = tuple[int, ...]

_ANY_ORDER = (BROADCAST, CAST, CONCAT, CUMSUM, PAD, REDUCE, SLICE, resample)


def cancel_transposes(program: Program) -> Program:
    """Takes a simplified program, and returns that very one if nothing can cancel."""
    if not _has_transposes_to_cancel(program):
        return program
    layout = _Layout(program)
    for node in program.nodes:
        with scope(*node.scope):
            layout.add(node)
    results = {}
    for y in program.results:
        with scope(*y.node.scope):
            results[y] = layout.tensors[y].value()
    return simplify(program.remapped(results))


def _takes_any_order(node: OpNode) -> bool:
    return node.op in _ANY_ORDER or isinstance(node.op, ElementwiseOp)


def _is_stored(x: Value) -> bool:
    """Whether it is a buffer, a constant or a draw, which no layout of ours has shaped."""
    while x.node.op in (RESHAPE, TRANSPOSE, BROADCAST, CAST):
        x = x.node.inputs[0]
    return not x.node.inputs


def _has_transposes_to_cancel(program: Program) -> bool:
    """Whether a transpose of a computed tensor leads to another, through what takes any order."""
    transposed: set[Value] = set()
    for node in program.nodes:
        follows = not transposed.isdisjoint(node.inputs)
        if node.op is TRANSPOSE and len(node.outputs[0].shape) > 2:
            if follows:
                return True
            if not _is_stored(node.inputs[0]):
                transposed.add(node.outputs[0])
        elif follows and (node.op is RESHAPE or _takes_any_order(node)):
            transposed.add(node.outputs[0])
    return False


def _wanted_orders(program: Program) -> dict[Value, Order]:
    """For each value, the order in which the first operation that cares will need it."""
    wanted = {y: tuple(range(len(y.shape))) for y in program.results}
    for node in reversed(program.nodes):
        y = node.outputs[0]
        for x in node.inputs:
            order = wanted.get(y) if len(x.shape) == len(y.shape) else None
            if node.op is TRANSPOSE:
                wanted[x] = tuple(node.attrs["axes"][axis] for axis in order or range(len(x.shape)))
            elif node.op is RESHAPE and (later := wanted.get(y)) and later != tuple(sorted(later)):
                wanted.pop(x, None)
            elif not _takes_any_order(node):
                wanted[x] = tuple(range(len(x.shape)))
            elif order:
                wanted[x] = order
    return wanted


class _Layout:
    def __init__(self, program: Program) -> None:
        self.tensors: dict[Value, Strided] = {}
        self.wanted = _wanted_orders(program)

    def add(self, node: OpNode) -> None:
        y, inputs = node.outputs[0], [self.tensors[x] for x in node.inputs]
        if found := self._rearranged(node, inputs):
            self.tensors[y] = found
        else:
            results = node.rebuilt(x.value() for x in inputs).outputs
            self.tensors.update(zip(node.outputs, map(Strided.of, results), strict=True))

    def _rearranged(self, node: OpNode, inputs: list[Strided]) -> Strided | None:
        """The node's result, unless it is to be computed as it was written."""
        op, y = node.op, node.outputs[0]
        if (op is not PAD and all(map(_is_stored, node.inputs))) or 0 in y.shape:
            return None
        if op is TRANSPOSE:
            return inputs[0].transposed(node.attrs["axes"])
        if op is RESHAPE:
            found = inputs[0].reshaped(y.shape)
            return None if found and found.is_contiguous else found
        if op is GATHER:
            return _gathered(*inputs)
        if op is resample:
            # It mostly enlarges, so any copy is cheaper before it.
            order = self.wanted.get(y) or inputs[0].order
            tables = (x.value() for x in inputs[1:])
            result = op(_in_order(inputs[0], order), *tables, **_permuted(node, order))
            return Strided.of(result, order)
        if not (op is SOFTMAX or _takes_any_order(node)):
            return None
        order = self._order(node, inputs)
        if order == tuple(sorted(order)) or (op is SOFTMAX and order[-1] != len(order) - 1):
            return None
        operands = [_in_order(x, order) for x in inputs]
        return Strided.of(op(*operands, **_permuted(node, order)), order)

    def _order(self, node: OpNode, inputs: list[Strided]) -> Order:
        """That of the largest operands. If they differ, the one that will be wanted."""
        y = node.outputs[0]
        offers = [
            (sum(size != 1 for size in x.shape), strided.order)
            for x, strided in zip(node.inputs, inputs, strict=True)
            if len(x.shape) == len(y.shape) and not _is_stored(x)
        ]
        wanted = self.wanted.get(y)
        if not offers:
            return wanted or tuple(range(len(y.shape)))
        orders = [order for axes, order in offers if axes == max(offers)[0]]
        return wanted if wanted and (wanted in orders or node.op is CONCAT) else orders[0]


def _in_order(x: Strided, order: Order) -> Value:
    """Transposed by `order`, after gaining the leading axes that broadcasting would give it."""
    if not x.axes:
        return x.value()
    if len(x.axes) < len(order):
        padded = (1,) * (len(order) - len(x.axes)) + x.shape
        x = Strided.of(moves.reshape(x.value(), padded))
    return x.transposed(order).value()


def _permuted(node: OpNode, order: Sequence[int]) -> dict[str, Any]:
    """The attributes for operands that are transposed by `order`."""
    attrs = dict(node.attrs)
    for name in attrs.keys() & {"shape", "start", "step"}:
        attrs[name] = tuple(attrs[name][axis] for axis in order)
    if "axis" in attrs:
        attrs["axis"] = order.index(attrs["axis"])
    if "axes" in attrs:
        attrs["axes"] = tuple(sorted(map(order.index, attrs["axes"])))
    return attrs


def _gathered(table: Strided, indices: Strided) -> Strided:
    """Only the indexed axis must come first. Each row keeps its order."""
    rest, added = [axis for axis in table.order if axis], len(indices.axes)
    rows = GATHER(table.transposed([0, *rest]).value(), indices.value())
    return Strided.of(rows, [*range(added), *(axis - 1 + added for axis in rest)])
