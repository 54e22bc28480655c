"""Programs as lists of operations, each of which may do the work of several nodes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from lamina.engine.dims import Shape
from lamina.engine.ir import OpNode, Primitive, Program, Scope, Value, ancestors, given_shape

# What the passes make. No program holds these.
CHAIN, GUARD, WRITE, ZEROS, BATCH_NORM_AGAIN = (
    Primitive(name, given_shape)
    for name in ("chain", "guard", "write", "zeros", "batch_norm_again")
)


@dataclass(eq=False)
class Operation:
    """Like a node, but its results are values of other nodes, and None is an absent operand.

    Attributes:
        mask: The rows that it computes, if not all: see `padding`.
    """

    op: Primitive
    inputs: list[Value | None]
    outputs: list[Value | None]
    attrs: Mapping[str, Any]
    scope: Scope
    mask: Value | None = None


def operations(program: Program) -> list[Operation]:
    """One operation per node. A "guard" comes straight after the nodes that it needs."""
    if program.guard is None:
        return _plain(program.nodes)
    early = ancestors([program.guard])
    done = set(early)
    guard = Operation(GUARD, [program.guard], [], {}, program.guard.node.scope)
    return [*_plain(early), guard, *_plain(node for node in program.nodes if node not in done)]


def _plain(nodes: Iterable[OpNode]) -> list[Operation]:
    return [Operation(n.op, list(n.operands), list(n.outputs), n.attrs, n.scope) for n in nodes]


def trimmed(shape: Shape) -> Shape:
    """Leading axes of size 1 make no difference to a chain."""
    return trimmed(shape[1:]) if shape[:1] == (1,) else shape


def readers(listed: Iterable[Operation]) -> defaultdict[Value | None, list[Operation]]:
    """The operations that read each value, once for each time that they do."""
    found = defaultdict(list)
    for operation in listed:
        for x in operation.inputs:
            found[x].append(operation)
        if operation.mask:
            found[operation.mask].append(operation)
    return found


def pruned(listed: list[Operation], results: Iterable[Value]) -> list[Operation]:
    """Drop the operations that `results` do not need, and blank the outputs that nothing reads."""
    needed: set[Value | None] = set(results)
    kept = []
    for operation in reversed(listed):
        operation.outputs = [y if y in needed else None for y in operation.outputs]
        if any(operation.outputs) or operation.op is GUARD:
            needed.update([*operation.inputs, operation.mask])
            kept.append(operation)
    return kept[::-1]
