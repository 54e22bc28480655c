"""Reverse-mode differentiation, which emits more primitives."""

from collections.abc import Sequence

from lamina.engine.ir import RULES, Pull, Value, ancestors, scope
from lamina.engine.primitives.elementwise import add
from lamina.engine.primitives.sources import number


def differentiate(
    seeds: Sequence[tuple[Value, Value]], wanted: Sequence[Value]
) -> list[Value | None]:
    """The gradients of `wanted`, given (result, its gradient) pairs. None stands for zero.

    Only nodes that lie between a wanted value and a result are visited, so nothing is emitted
    below the first trainable layer.
    """
    reached, path = set(wanted), []
    for node in ancestors(result for result, _ in seeds):
        if node.op in RULES and reached.intersection(node.inputs):
            reached.update(node.outputs)
            path.append(node)

    totals: dict[Value, Value] = {}

    def accumulate(value: Value, gradient: Value | None) -> None:
        if gradient is not None and value in reached and number(gradient) != 0:
            totals[value] = add(totals[value], gradient) if value in totals else gradient

    for result, gradient in seeds:
        with scope(result.node.scope.layer, "backward"):
            accumulate(result, gradient)
    for node in reversed(path):
        gradients = [totals.get(value) for value in node.outputs]
        if any(gradients):
            with scope(node.scope.layer, "backward"):
                pull = Pull(node, gradients, [value in reached for value in node.inputs])
                for value, found in zip(node.inputs, RULES[node.op](pull), strict=True):
                    accumulate(value, found)
    return [totals.get(value) for value in wanted]
