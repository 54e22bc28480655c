"""Constant folding, for programs whose parameters no longer change."""

from collections.abc import Mapping, Sequence
from typing import Any

from lamina.backends.numpy_backend import Evaluator
from lamina.engine.composites.base import Composite
from lamina.engine.dims import Dim
from lamina.engine.ir import Node, Program, Value
from lamina.engine.primitives import sources
from lamina.engine.primitives.markers import HOST_CALL
from lamina.engine.primitives.moves import BROADCAST
from lamina.engine.primitives.scan import SCAN
from lamina.engine.primitives.sources import ARRAY, CONSTANT, RANDOM, READ

# These would grow a constant, or must happen while the program runs.
_LEFT_ALONE = (BROADCAST, RANDOM, HOST_CALL, SCAN)


def fold_constants(program: Program, buffers: Mapping[str, Any], dtype: Any) -> Program:
    """Turn reads of the flat `buffers` into array constants, and compute what follows from them.

    An array that comes from a transposition is a strided view, not a copy.
    """
    evaluator = Evaluator(buffers, {}, dtype)

    def known(node: Node) -> bool:
        return node.op in (ARRAY, CONSTANT) and not isinstance(node.attrs["value"], Dim)

    def rule(node: Node, inputs: list[Value]) -> Sequence[Value]:
        static = all(isinstance(size, int) for y in node.outputs for size in y.shape)
        if node.op is READ:
            foldable = node.attrs["buffer"] in buffers
        else:
            foldable = bool(inputs) and all(known(x.node) for x in inputs)
        left_alone = node.op in _LEFT_ALONE or isinstance(node.op, Composite)
        if not foldable or not static or left_alone or _symbolic(node):
            return node.rebuilt(inputs).outputs
        arrays = [evaluator.evaluate(x.node, [])[0] for x in inputs]
        return [sources.array(y) for y in evaluator.evaluate(node, arrays)]

    return program.rewritten(rule)


def _symbolic(node: Node) -> bool:
    return any(isinstance(size, Dim) for size in node.attrs.get("start", ()))
