"""Find the operations that need not compute a batch's padded steps, and give them the mask.

A mask has an element for each step, and a tensor whose leading axes match it has a row for each.
Layers zero their padded rows, so whatever leads up to that, row by row, may leave them out. Their
gradients are zero, so a sum over the rows, as in a weight's gradient, may leave them out too.

An operation with a `mask` reads no padded row, and leaves anything in those of its results. Given
the attribute "sums_rows", it is such a sum, and its result is whole.
"""

from collections import Counter

from lamina.backends.native.passes.operations import Operation
from lamina.engine.composites.attention import attention, cached_attention
from lamina.engine.composites.cross_entropy import cross_entropy
from lamina.engine.composites.gru import gru, gru_grad
from lamina.engine.composites.layer_norm import layer_norm
from lamina.engine.composites.lstm import lstm, lstm_grad
from lamina.engine.dims import product
from lamina.engine.ir import BOOL, Value
from lamina.engine.primitives.elementwise import ADD, DIV, LT, MUL, NEG, SUB, WHERE, ElementwiseOp
from lamina.engine.primitives.moves import BROADCAST, REDUCE, RESHAPE, SLICE, TRANSPOSE, number
from lamina.engine.primitives.normalization import SOFTMAX
from lamina.engine.primitives.products import MATMUL

# Each takes a pass over the program, and a network seldom has more than two.
_MOST_MASKS = 4

# The positions of the operands that have a row for each of the first result's.
_ROW_OPERANDS = {
    SOFTMAX: (0,),
    layer_norm: (0,),
    layer_norm.backward: (0, 3, 4, 5, 6),
    cross_entropy: (0, 1),
    cross_entropy.backward: (0, 1, 2, 3, 4, 5),
}

# The position of each recurrence's mask. It reads no padded row of its first operand.
_RECURRENCES = {lstm: 4, gru: 3, lstm_grad: 7, gru_grad: 6}


def skip_padding(listed: list[Operation], results: list[Value]) -> list[Operation]:
    """The same operations, some of which get a mask."""
    conditions = (each.inputs[0] for each in listed if each.op is WHERE)
    uses = Counter(_source(x) for x in conditions if x and x.shape[2:] == (1,))
    for mask, _ in uses.most_common(_MOST_MASKS):
        if product(mask.shape) != 1:
            _Padding(listed, mask).assign(results)
    return listed


def _source(condition: Value) -> Value:
    """The first value that is set at the same places, in C order."""
    node = condition.node
    if node.op is LT and number(node.inputs[0]) == 0 and node.inputs[1].dtype is BOOL:
        return _source(node.inputs[1])
    return _source(node.inputs[0]) if node.op is RESHAPE else condition


class _Padding:
    def __init__(self, listed: list[Operation], mask: Value) -> None:
        self.mask, self.rows = mask, product(mask.shape)
        # Only what comes after the mask can use it.
        made = next(i for i, each in enumerate(listed) if mask in each.outputs)
        self.listed = listed[made + 1 :]
        self.zero: set[Value | None] = set()  # in its padded rows, were they computed
        for operation in self.listed:
            self.zero.update(self._zero_results(operation))

    def assign(self, results: list[Value]) -> None:
        needed: set[Value | None] = set(results)  # padded rows and all
        for operation in reversed(self.listed):
            needed.add(operation.mask)  # An earlier mask may itself have padded rows.
            skipped = self._skipped(operation, needed)
            needed.update(x for i, x in enumerate(operation.inputs) if i not in skipped)

    def _skipped(self, operation: Operation, needed: set[Value | None]) -> list[int]:
        """The operands whose padded rows it does not need. It gets the mask if it can use it."""
        op, inputs, y = operation.op, operation.inputs, next(iter(operation.outputs), None)
        if op in (attention, attention.backward, cached_attention):
            queries, keys = (self._is_mask(x) for x in inputs[3:5])
            own = [0] if queries and (keys or inputs[1]) else []
            results = [10, 11, 12] if queries and op is attention.backward else []
            return own + results + ([1, 2] if keys else [])
        if op in _RECURRENCES:
            return [0] if self._is_mask(inputs[_RECURRENCES[op]]) else []
        if y is None:
            return []
        if self._sums_rows(operation, y):
            operation.mask, operation.attrs = self.mask, {**operation.attrs, "sums_rows": True}
            return [0, 1]
        aligned = self._row_operands(operation, y)
        if op is layer_norm.backward:  # Its other results are sums over the rows.
            spared = y not in needed and inputs[6] in self.zero and not operation.mask
        else:
            spared = needed.isdisjoint(filter(None, operation.outputs))
        if not spared:
            return [1] if self._selects(operation, y) and 1 in aligned else []
        if self._selects(operation, y) and inputs[1] and inputs[1].shape == y.shape:
            operation.op, operation.inputs, operation.mask = RESHAPE, [inputs[1]], None
            return [0]
        if op is TRANSPOSE and len(y.shape) == 2 and y.shape[0] != self.rows:
            return [0]  # Only sums over its columns read it.
        if aligned and op not in (RESHAPE, BROADCAST, REDUCE, SLICE):
            operation.mask = operation.mask or self.mask
        return aligned

    def _row_operands(self, operation: Operation, y: Value) -> list[int]:
        """The operands of which each row goes into that row of the result, and no other."""
        op, inputs, axes = operation.op, operation.inputs, self._row_axes(y)
        if op is RESHAPE:
            return [0]
        if not axes:
            return []
        if op is MATMUL:
            return [0] if len(y.shape) == 2 and axes == 1 else []
        if op is REDUCE:
            return [0] if min(operation.attrs["axes"]) >= axes else []
        if op is SLICE:
            assert inputs[0]
            forwards = set(operation.attrs["step"][:axes]) == {1}
            return [0] if forwards and inputs[0].shape[:axes] == y.shape[:axes] else []
        if op in _ROW_OPERANDS:
            assert inputs[0]
            return list(_ROW_OPERANDS[op]) if product(inputs[0].shape[:-1]) == self.rows else []
        if op is BROADCAST or isinstance(op, ElementwiseOp):
            alike = [x if x and len(x.shape) == len(y.shape) else None for x in inputs]
            return [i for i, x in enumerate(alike) if x and x.shape[:axes] == y.shape[:axes]]
        return []

    def _zero_results(self, operation: Operation) -> list[Value | None]:
        op, inputs, y = operation.op, operation.inputs, next(iter(operation.outputs), None)
        if op is attention.backward and all(map(self._is_mask, inputs[3:5])):
            return operation.outputs[:3]
        if op in (lstm_grad, gru_grad) and self._is_mask(inputs[_RECURRENCES[op]]):
            return operation.outputs[::2] if op is gru_grad else operation.outputs[:1]
        if y is None:
            return []
        zero = {i for i in self._row_operands(operation, y) if inputs[i] in self.zero}
        if op is WHERE:
            zero |= {i for i, x in enumerate(inputs) if x and number(x) == 0}
            holds = 2 in zero and (1 in zero or self._selects(operation, y))
        elif op in (ADD, SUB):
            holds = len(zero) == 2
        elif op in (layer_norm.backward, cross_entropy.backward):
            holds = len(inputs) - 1 in zero
        else:
            linear = op in (DIV, NEG, MATMUL, RESHAPE, BROADCAST, REDUCE, SLICE)
            holds = bool(zero) if op is MUL else linear and 0 in zero
        return [y] if holds else []

    def _sums_rows(self, operation: Operation, y: Value) -> bool:
        x = next(iter(operation.inputs), None)
        if not x or operation.mask:
            return False
        if operation.op is REDUCE and operation.attrs["kind"] == "sum" and x in self.zero:
            axes = self._row_axes(x)
            wide = isinstance(width := product(y.shape), int) and width > 1
            return wide and operation.attrs["axes"] == tuple(range(axes))
        if operation.op is MATMUL and x.node.op is TRANSPOSE and len(x.shape) == 2:
            over_rows = x.shape[1] == self.rows and x.shape[0] != self.rows
            return over_rows and not self.zero.isdisjoint([*x.node.inputs, operation.inputs[1]])
        return False

    def _selects(self, operation: Operation, y: Value) -> bool:
        """Whether it is `where(mask, ...)`."""
        return (
            operation.op is WHERE
            and self._is_mask(operation.inputs[0])
            and 0 in self._row_operands(operation, y)
        )

    def _is_mask(self, x: Value | None) -> bool:
        return x is not None and _source(x) is self.mask

    def _row_axes(self, x: Value) -> int:
        """How many leading axes make up the rows, or 0 if none do."""
        counts = range(1, len(x.shape) + 1)
        return next((n for n in counts if product(x.shape[:n]) == self.rows), 0)
