"""Groups a chain's nodes into terms, each of which is one step of the elementwise machine."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from lamina.engine.ir import OpNode, Primitive, Value
from lamina.engine.primitives.elementwise import ADD, DIV, ERF, MUL, SQRT
from lamina.engine.primitives.moves import number

_Pattern: TypeAlias = "str | int | Primitive | tuple[_Pattern, ...]"

# The machine's compound steps, largest first: their operands in order, and what they compute.
# An operand with a capital letter must be a scalar. The first three make an Adam update, which
# touches every parameter on every step, fast enough to be limited by memory.
_COMPOUNDS: dict[str, tuple[str, tuple[_Pattern, ...]]] = {
    "average_square": ("xABc", (ADD, (MUL, "A", "x"), (MUL, "B", (MUL, "c", "c")))),
    "average": ("xABc", (ADD, (MUL, "A", "x"), (MUL, "B", "c"))),
    "over_root": ("xABc", (DIV, (MUL, "A", "c"), (ADD, (SQRT, "x"), "B"))),
    "erf_plus_one": ("x", (ADD, 1, (ERF, "x"))),
    "fma": ("abc", (ADD, "c", (MUL, "a", "b"))),
    "square": ("x", (MUL, "x", "x")),
}


class Term(NamedTuple):
    result: Value
    op: str
    operands: tuple[Value, ...]


def terms(nodes: Sequence[OpNode], stored: Sequence[Value]) -> list[Term]:
    """The terms that compute `stored`, in the order of the nodes."""
    reads = Counter([*stored, *(x for node in nodes for x in node.inputs)])
    foldable = {node for node in nodes if reads[node.outputs[0]] == 1}
    found, needed = [], set(stored)
    for node in reversed(nodes):
        if node.outputs[0] in needed:
            found.append(_term(node, foldable))
            needed.update(found[-1].operands)
    return found[::-1]


def _term(node: OpNode, foldable: set[OpNode]) -> Term:
    for op, (names, pattern) in _COMPOUNDS.items():
        for bound in _node_matches(pattern, node, foldable, {}):
            return Term(node.outputs[0], op, tuple(bound[name] for name in names))
    return Term(node.outputs[0], node.op.name, node.inputs)


def _node_matches(
    pattern: tuple[_Pattern, ...], node: OpNode, foldable: set[OpNode], bound: dict[str, Value]
) -> Iterator[dict[str, Value]]:
    """Each way in which the node fits the pattern, as the value of each name."""
    if node.op is not pattern[0]:
        return
    for inputs in (node.inputs, node.inputs[::-1])[: 1 + (node.op in (ADD, MUL))]:
        ways = [bound]
        for part, x in zip(pattern[1:], inputs, strict=True):
            ways = [new for old in ways for new in _matches(part, x, foldable, old)]
        yield from ways


def _matches(
    pattern: _Pattern, x: Value, foldable: set[OpNode], bound: dict[str, Value]
) -> Iterator[dict[str, Value]]:
    if isinstance(pattern, tuple):
        if x.node in foldable:
            yield from _node_matches(pattern, x.node, foldable, bound)
    elif isinstance(pattern, int):
        if number(x) == pattern:
            yield bound
    elif bound.get(name := str(pattern), x) is x and (
        name.islower() or all(n == 1 for n in x.shape)
    ):
        yield bound | {name: x}
