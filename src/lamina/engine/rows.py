"""Whether a program treats the examples of a batch apart, so that a batch can be cut up."""

from collections import defaultdict

from lamina.engine.composites.layer_norm import layer_norm
from lamina.engine.dims import Dim, Shape, Size, bind, divide, product, symbol
from lamina.engine.ir import CAST, OpNode, Program, Value, ancestors
from lamina.engine.primitives.elementwise import ElementwiseOp
from lamina.engine.primitives.markers import HOST_CALL, MARKERS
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

BATCH = symbol("batch")

_KEEPING_ROWS = (TRANSPOSE, BROADCAST, REDUCE, MATMUL, CAST, *MARKERS)
_ONE, _TWO = (defaultdict(lambda: 1 << 16, batch=rows) for rows in (1, 2))


def row_shapes(program: Program) -> set[Shape]:
    """The shapes of the tensors that have a row per example; none if examples may interact."""
    results, tracker = [write.value for write in program.writes], BatchTracker()
    if any(y.shape[:1] != (BATCH,) or not tracker.place(y) for y in results) or tracker.has_mixed:
        return set()
    return {y.shape for node in ancestors(results) for y in node.outputs if _batch_axes(y)}


class BatchTracker:
    """Follows the batch through a program.

    Attributes:
        has_mixed: Whether examples may have interacted on the way to any value asked about.
    """

    def __init__(self) -> None:
        self.has_mixed = False
        self._rounds: dict[OpNode, Size] = {}

    def place(self, value: Value) -> tuple[int, Size] | None:
        """The axis that holds the batch, and how many times it runs through the examples.

        That is more than once where a time-major series has been flattened to rows.
        """
        new, pending = set[OpNode](), [value.node]
        while pending:
            if (node := pending.pop()) not in self._rounds and node not in new:
                new.add(node)
                pending.extend(x.node for x in node.inputs)
        for node in sorted(new, key=lambda node: node.serial):
            rounds = self._followed(node)
            self._rounds[node], self.has_mixed = rounds or 1, self.has_mixed or rounds is None
        axes = _batch_axes(value)
        return (axes[0], self._rounds[value.node]) if axes else None

    def _followed(self, node: OpNode) -> Size | None:
        """How many times the node's results run through the examples, or None if it mixes them."""
        rounds = {self._rounds[x.node] for x in node.inputs if _batch_axes(x)} or {1}
        if len(rounds) > 1 or _mixes(node):
            return None
        (count,) = rounds
        if node.op is not RESHAPE or not _batch_axes(y := node.outputs[0]):
            return count
        if not (axes := _batch_axes(x := node.inputs[0])):
            return None  # It has no elements.
        (before,), (after,) = axes, _batch_axes(y)
        new = divide(product(x.shape[:before]) * count, product(y.shape[:after]))
        return new if new == 1 or (new and divide(y.shape[after], new * BATCH)) else None


def _grows(size: Size) -> bool:
    return isinstance(size, Dim) and bind(size, _ONE) != bind(size, _TWO)


def _batch_axes(value: Value) -> list[int]:
    return [axis for axis, size in enumerate(value.shape) if _grows(size)]


def _mixes(node: OpNode) -> bool:
    results = [_batch_axes(y) for y in node.outputs]
    operands = [axes for x in node.inputs if (axes := _batch_axes(x))]
    if node.op in (HOST_CALL, RANDOM) or any(len(axes) > 1 for axes in operands + results):
        return True
    if node.op in (CONSTANT, IOTA):
        return _grows(node.attrs.get("value", 0)) or bool(results[0])
    if any(map(_grows, node.attrs.get("start", ()))):
        return True
    if not operands:
        return node.op in (SLICE, PAD) and bool(results[0])
    if not all(results):
        return True
    x, y, (after,) = node.inputs[0], node.outputs[0], results[0]
    if node.op in (SLICE, PAD, CONCAT):
        stepped = "step" in node.attrs and node.attrs["step"][after] != 1
        return stepped or x.shape[after] != y.shape[after]
    if node.op in (SOFTMAX, layer_norm) or "axis" in node.attrs:
        return bool(after == node.attrs.get("axis", -1) % len(y.shape))
    if node.op is GATHER:
        return 0 in _batch_axes(x)
    if node.op in (RESHAPE, *_KEEPING_ROWS) or isinstance(node.op, ElementwiseOp):
        return False
    return any(axes != [0] for axes in operands + results)  # Others may work along any axis.
