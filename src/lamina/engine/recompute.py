"""Trade time for memory: keep few activations, and recompute the rest in the backward pass."""

import math

from lamina.engine.ir import OpNode, Program, Scope, Value
from lamina.engine.primitives.markers import HOST_CALL


def recompute(program: Program) -> Program:
    """Cut the layers into about √n segments, and keep only what crosses from one to another."""
    forward = [node for node in program.nodes if node.scope.phase == "forward" and node.inputs]
    layers = list(dict.fromkeys(node.scope.layer for node in forward))
    length = math.isqrt(len(layers)) + 1
    segment = {layer: index // length for index, layer in enumerate(layers)}
    droppable = {y for node in forward if node.op is not HOST_CALL for y in node.outputs}
    droppable -= {
        x
        for node in forward
        for x in node.inputs
        if segment.get(x.node.scope.layer) != segment[node.scope.layer]
    }
    current: dict[Value, Value] = {}
    again: dict[Value, Value] = {}

    def redo(wanted: Value) -> Value:
        pending, nodes = [wanted], set()
        while pending:
            x = pending.pop()
            if x in droppable and x not in again and x.node not in nodes:
                nodes.add(x.node)
                pending.extend(x.node.inputs)
        for node in sorted(nodes, key=lambda node: node.serial):
            inputs = [again.get(x) or current[x] for x in node.inputs]
            copy = node.rebuilt(inputs, Scope(node.scope.layer, "backward"))
            again.update(zip(node.outputs, copy.outputs, strict=True))
        return again.get(wanted) or current[wanted]

    def rule(node: OpNode, inputs: list[Value]) -> tuple[Value, ...]:
        if node.scope.phase == "backward":
            inputs = [redo(x) for x in node.inputs]
        results = node.rebuilt(inputs).outputs
        current.update(zip(node.outputs, results, strict=True))
        return results

    return program.rewritten(rule)
