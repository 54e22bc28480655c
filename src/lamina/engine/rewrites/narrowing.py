"""Compute only the step that is read.

A classifier reads one token of its last block, so all that comes after that block's attention is
needed for that token alone.
"""

from typing import NamedTuple

from lamina.engine import dims
from lamina.engine.composites.layer_norm import layer_norm
from lamina.engine.dims import Size
from lamina.engine.ir import OpNode, Program, Value
from lamina.engine.primitives import moves
from lamina.engine.primitives.elementwise import ElementwiseOp
from lamina.engine.primitives.moves import RESHAPE, SLICE
from lamina.engine.primitives.products import MATMUL


class _Step(NamedTuple):
    """Number `place` of the `length` rows that each of `examples` has."""

    examples: Size
    length: Size
    place: Size

    def row_axes(self, x: Value) -> int:
        """How many leading axes of `x` count the rows, or 0 if none do."""
        rows, counts = self.examples * self.length, range(1, len(x.shape))
        return next((n for n in counts if dims.product(x.shape[:n]) == rows), 0)

    def of(self, x: Value) -> Value:
        row = x.shape[self.row_axes(x) :]
        rows = moves.reshape(x, (self.examples, self.length, *row))
        return moves.reshape(moves.slice_axis(rows, 1, self.place, 1), (self.examples, *row))


def narrow_to_steps(program: Program) -> Program:
    """Returns that very program if no product would shrink."""
    if not any(map(_step_taken, program.nodes)):
        return program
    wanted = _wanted_steps(program)
    if not any(step and y.node.op is MATMUL for y, step in wanted.items()):
        return program

    def rule(node: OpNode, inputs: list[Value]) -> tuple[Value, ...]:
        y = node.outputs[0]
        if _step_taken(node) and wanted[node.inputs[0]]:
            return (moves.reshape(inputs[0], y.shape),)
        if not (step := wanted.get(y)):
            return node.rebuilt(inputs).outputs
        for i in _row_operands(node, step):
            inputs[i] = inputs[i] if wanted[node.inputs[i]] else step.of(inputs[i])
        if node.op is RESHAPE:
            return (moves.reshape(inputs[0], (step.examples, *y.shape[step.row_axes(y) :])),)
        return node.op.emit(*node.as_operands(inputs), **node.attrs)

    return program.rewritten(rule)


def _step_taken(node: OpNode) -> _Step | None:
    if node.op is not SLICE or len(node.outputs[0].shape) < 3:
        return None
    (examples, length, *row), start = node.inputs[0].shape, node.attrs["start"]
    takes_one = node.outputs[0].shape == (examples, 1, *row) and set(node.attrs["step"]) == {1}
    step = _Step(examples, length, start[1])
    return step if takes_one and step.row_axes(node.inputs[0]) == 2 else None


def _wanted_steps(program: Program) -> dict[Value, _Step | None]:
    """For each value, the one step of it to compute, or None for all of it."""
    wanted: dict[Value, _Step | None] = dict.fromkeys(program.results)
    for node in reversed(program.nodes):
        y, *others = node.outputs
        step, operands = wanted.get(y), []
        if taken := _step_taken(node):
            step, operands, wanted[y] = taken, [0], None
        elif step and wanted.keys().isdisjoint(others):
            operands = _row_operands(node, step)
        if not operands:
            wanted.update(dict.fromkeys(wanted.keys() & node.outputs))
        for i, x in enumerate(node.inputs):
            own = step if i in operands else None
            wanted[x] = own if wanted.get(x, own) == own else None
    return wanted


def _row_operands(node: OpNode, step: _Step) -> list[int]:
    """The inputs that have a row for each of the result's, if it is computed row by row."""
    y = node.outputs[0]
    if not (axes := step.row_axes(y)):
        return []
    if node.op in (RESHAPE, layer_norm) or (node.op is MATMUL and len(y.shape) == 2):
        return [0] if step.row_axes(node.inputs[0]) else []
    if not isinstance(node.op, ElementwiseOp):
        return []
    found = []
    for i, x in enumerate(node.inputs):
        if len(x.shape) == len(y.shape) and x.shape[:axes] == y.shape[:axes]:
            found.append(i)
        elif len(x.shape) > len(y.shape) - axes:
            return []
    return found
