"""Constant folding, for programs whose parameters no longer change."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from lamina.backends.numpy_backend import Evaluator
from lamina.engine.composites.base import CompositeOp
from lamina.engine.dims import Dim
from lamina.engine.ir import OpNode, Program, Value
from lamina.engine.primitives import sources
from lamina.engine.primitives.markers import HOST_CALL
from lamina.engine.primitives.moves import BROADCAST
from lamina.engine.primitives.sources import ARRAY, CONSTANT, RANDOM, READ
from lamina.engine.scan import SCAN

# These would grow a constant, or must happen while the program runs.
_LEFT_ALONE = (BROADCAST, RANDOM, HOST_CALL, SCAN)


def fold_constants(
    program: Program,
    buffers: Mapping[str, Any],
    dtype: Any,
    evaluate: Callable[[OpNode], Sequence[Any]] | None = None,
) -> Program:
    """Turn reads of the flat `buffers` into array constants, and compute what follows from them.

    An array that comes from a transposition is a strided view, not a copy. `evaluate` may stand in
    for `evaluated`, to give arrays of its own kind.
    """
    evaluate = evaluate or partial(evaluated, buffers=buffers, dtype=dtype)

    def known(node: OpNode) -> bool:
        return node.op in (ARRAY, CONSTANT) and not isinstance(node.attrs["value"], Dim)

    def rule(node: OpNode, inputs: list[Value]) -> Sequence[Value]:
        static = all(isinstance(size, int) for y in node.outputs for size in y.shape)
        if node.op is READ:
            foldable = node.attrs["buffer"] in buffers
        else:
            foldable = bool(inputs) and all(known(x.node) for x in inputs)
        left_alone = node.op in _LEFT_ALONE or isinstance(node.op, CompositeOp)
        if not foldable or not static or left_alone or _symbolic(node):
            return node.rebuilt(inputs).outputs
        return [sources.array(y) for y in evaluate(node.rebuilt(inputs))]

    return program.rewritten(rule)


def evaluated(node: OpNode, buffers: Mapping[str, Any], dtype: Any) -> list[Any]:
    """The results of a node whose inputs are constants."""
    evaluator = Evaluator(buffers, {}, dtype)
    return evaluator.evaluate(node, [evaluator.evaluate(x.node, [])[0] for x in node.inputs])


def _symbolic(node: OpNode) -> bool:
    return any(isinstance(size, Dim) for size in node.attrs.get("start", ()))
