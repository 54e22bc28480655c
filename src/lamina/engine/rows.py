"""Whether a program treats the examples of a batch apart, so that a batch can be cut up."""

from collections import defaultdict

from lamina.engine.dims import Dim, Shape, Size, bind
from lamina.engine.ir import Node, Program, ancestors
from lamina.engine.primitives.markers import HOST_CALL
from lamina.engine.primitives.moves import CONCAT, GATHER, PAD, SLICE, TRANSPOSE
from lamina.engine.primitives.sources import CONSTANT, IOTA, RANDOM


def row_shapes(program: Program) -> set[Shape]:
    """The shapes of the tensors that have a row per example; none if examples may interact."""
    one, two = (defaultdict(lambda: 1 << 16, batch=rows) for rows in (1, 2))

    def grows(size: Size) -> bool:
        return isinstance(size, Dim) and bind(size, one) != bind(size, two)

    def by_rows(shape: tuple[Size, ...]) -> bool:
        return bool(shape) and grows(shape[0])

    def mixes(node: Node) -> bool:
        shapes = [y.shape for y in node.outputs]
        if node.op in (HOST_CALL, RANDOM) or any(grows(s) for shape in shapes for s in shape[1:]):
            return True
        if node.op in (CONSTANT, IOTA):
            return grows(node.attrs.get("value", 0)) or by_rows(shapes[0])
        if not any(by_rows(x.shape) for x in node.inputs):
            return False
        if node.op in (SLICE, PAD, CONCAT, TRANSPOSE):
            moved = node.attrs.get("step", (1,))[0] != 1 or node.attrs.get("axes", (0,))[0] != 0
            return moved or node.inputs[0].shape[0] != shapes[0][0]
        picks = node.op is GATHER and by_rows(node.inputs[0].shape)
        return picks or not all(map(by_rows, shapes))

    results = [write.value for write in program.writes]
    nodes = ancestors(results)
    if not all(by_rows(y.shape) for y in results) or any(map(mixes, nodes)):
        return set()
    return {y.shape for node in nodes for y in node.outputs if by_rows(y.shape)}
