"""Reverse-mode differentiation, which emits more primitives."""

from collections.abc import Sequence

from lamina.engine.ir import FLOAT, Backward, Value, ancestors, scope
from lamina.engine.primitives.elementwise import ADD
from lamina.engine.primitives.moves import number


def differentiate(
    seeds: Sequence[tuple[Value, Value]], wanted: Sequence[Value]
) -> list[Value | None]:
    """The gradients of `wanted`, given (result, its gradient) pairs. None stands for zero.

    Only nodes that lie between a wanted value and a result are visited, so nothing is emitted
    below the first trainable layer.
    """
    reached, path = set(wanted), []
    for node in ancestors(result for result, _ in seeds):
        if node.op.differentiable and reached.intersection(node.inputs):
            reached.update(y for y in node.outputs if y.dtype is FLOAT)
            path.append(node)

    totals: dict[Value, Value] = {}

    def accumulate(value: Value | None, gradient: Value | None) -> None:
        if value and gradient and value in reached and number(gradient) != 0:
            totals[value] = ADD(totals[value], gradient) if value in totals else gradient

    for result, gradient in seeds:
        with scope(result.node.scope.layer, "backward"):
            accumulate(result, gradient)
    for node in reversed(path):
        gradients = [totals.get(value) for value in node.outputs]
        if any(gradients):
            if node.op.gradient_rule is None:
                raise NotImplementedError(f"{node.scope.layer}: {node.op} has no gradient rule.")
            with scope(node.scope.layer, "backward"):
                needed = [value in reached for value in node.operands]
                found = node.op.gradient_rule(Backward(node, gradients, needed))
                for pair in zip(node.operands, found, strict=True):
                    accumulate(*pair)
    return [totals.get(value) for value in wanted]
