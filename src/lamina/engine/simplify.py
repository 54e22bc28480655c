"""The pass that every program goes through: drop markers, repeats and unused loop outputs.

It drops casts from booleans to floats too, which backends store alike.
"""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from lamina.engine.ir import CAST, INT, OpNode, Program, Value
from lamina.engine.primitives import moves
from lamina.engine.primitives.casts import convert
from lamina.engine.primitives.elementwise import ElementwiseOp
from lamina.engine.primitives.markers import HOST_CALL, MARKERS
from lamina.engine.primitives.moves import RESHAPE, TRANSPOSE
from lamina.engine.scan import SCAN


def simplify(program: Program) -> Program:
    used = {x for node in program.nodes for x in node.inputs}.union(program.results)
    seen: dict[Hashable, Sequence[Value]] = {}

    def rule(node: OpNode, inputs: list[Value]) -> Sequence[Value]:
        if node.op in MARKERS or (
            node.op is CAST and INT not in (inputs[0].dtype, node.attrs["dtype"])
        ):
            return inputs[:1]
        if node.op is SCAN:
            return _simplified_scan(node, inputs, used)
        if node.op is HOST_CALL:
            return node.rebuilt(inputs).outputs
        # The phase is part of the key: sharing across phases would lengthen a value's life.
        key = (*signature(node), *inputs, node.scope.phase if inputs else None)
        if key not in seen:
            seen[key] = _rebuilt(node, inputs)
        return seen[key]

    return program.rewritten(rule)


def signature(node: OpNode) -> tuple[Hashable, ...]:
    """What, apart from its inputs, decides a node's results."""
    attrs = tuple((name, _hashable(value)) for name, value in node.attrs.items())
    absent = tuple(x is None for x in node.operands)
    return node.op, attrs, absent, tuple(value.shape for value in node.outputs)


def _hashable(attribute: Any) -> Hashable:
    if isinstance(attribute, np.ndarray):
        return attribute.tobytes()
    if isinstance(attribute, float):
        return attribute.hex()
    return None if callable(attribute) or isinstance(attribute, Program) else attribute


def _rebuilt(node: OpNode, inputs: list[Value]) -> Sequence[Value]:
    """Go through the constructors that fold, since a removed marker may have opened the way."""
    if isinstance(node.op, ElementwiseOp):
        return [node.op(*inputs)]
    if node.op is CAST:
        return [convert(inputs[0], node.attrs["dtype"])]
    if node.op is RESHAPE:
        return [moves.reshape(inputs[0], node.outputs[0].shape)]
    if node.op is TRANSPOSE:
        return [moves.transpose(inputs[0], node.attrs["axes"])]
    return node.rebuilt(inputs).outputs


def _simplified_scan(node: OpNode, inputs: list[Value], used: set[Value]) -> list[Value]:
    kept = [y.index for y in node.outputs if y.index < node.attrs["carries"] or y in used]
    writes = node.attrs["body"].writes
    body = simplify(Program(writes[i]._replace(buffer=f"out{j}") for j, i in enumerate(kept)))
    results = SCAN.emit(*inputs, **{**node.attrs, "body": body})
    by_index = dict(zip(kept, results, strict=True))
    return [by_index.get(y.index, y) for y in node.outputs]
