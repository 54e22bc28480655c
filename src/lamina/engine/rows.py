"""Whether a program treats the examples of a batch apart, so that a batch can be cut up."""

from collections import defaultdict

from lamina.engine.dims import Dim, Shape, Size, bind, product
from lamina.engine.ir import OpNode, Program, Value, ancestors
from lamina.engine.primitives.elementwise import ElementwiseOp
from lamina.engine.primitives.markers import HOST_CALL
from lamina.engine.primitives.moves import (
    BROADCAST,
    CONCAT,
    GATHER,
    PAD,
    REDUCE,
    RESHAPE,
    SLICE,
    TRANSPOSE,
)
from lamina.engine.primitives.normalization import SOFTMAX
from lamina.engine.primitives.products import MATMUL
from lamina.engine.primitives.sources import CONSTANT, IOTA, RANDOM


def row_shapes(program: Program) -> set[Shape]:
    """The shapes of the tensors that have a row per example; none if examples may interact."""
    one, two = (defaultdict(lambda: 1 << 16, batch=rows) for rows in (1, 2))

    def grows(size: Size) -> bool:
        return isinstance(size, Dim) and bind(size, one) != bind(size, two)

    def batch_axes(value: Value) -> list[int]:
        return [axis for axis, size in enumerate(value.shape) if grows(size)]

    def mixes(node: OpNode) -> bool:
        results = [batch_axes(y) for y in node.outputs]
        if node.op in (HOST_CALL, RANDOM) or any(len(axes) > 1 for axes in results):
            return True
        if node.op in (CONSTANT, IOTA):
            return grows(node.attrs.get("value", 0)) or bool(results[0])
        operands = [axes for x in node.inputs if (axes := batch_axes(x))]
        if not operands:
            return False
        if not all(results):
            return True
        x, y, (before,), (after,) = node.inputs[0], node.outputs[0], operands[0], results[0]
        if node.op is RESHAPE:
            return product(x.shape[:before]) != product(y.shape[:after])
        if node.op in (SLICE, PAD, CONCAT):
            stepped = "step" in node.attrs and node.attrs["step"][after] != 1
            return stepped or x.shape[after] != y.shape[after]
        if node.op is SOFTMAX or "axis" in node.attrs:
            return bool(after == node.attrs.get("axis", -1) % len(y.shape))
        if node.op is GATHER:
            return 0 in batch_axes(x)
        if node.op in (TRANSPOSE, BROADCAST, REDUCE, MATMUL) or isinstance(node.op, ElementwiseOp):
            return False
        return any(axes != [0] for axes in operands + results)  # Others may work along any axis.

    results = [write.value for write in program.writes]
    nodes = ancestors(results)
    if any(batch_axes(y) != [0] for y in results) or any(map(mixes, nodes)):
        return set()
    return {y.shape for node in nodes for y in node.outputs if batch_axes(y)}
