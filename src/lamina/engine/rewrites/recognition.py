"""Replace arithmetic that spells out a composite by the composite, before it is differentiated."""

from collections.abc import Sequence

from lamina.engine.ir import FLOAT, OpNode, Program, Value, ancestors, scope
from lamina.engine.primitives.elementwise import ADD, DIV, MUL
from lamina.engine.primitives.markers import STOP_GRADIENT
from lamina.engine.primitives.products import MATMUL
from lamina.engine.rewrites.attention import as_attention
from lamina.engine.rewrites.gates import as_gated
from lamina.engine.rewrites.norms import Norm, as_norm


class Recogniser:
    """Rewrites one trace. Each node is looked at once, and rebuilt only if an input has changed.

    A part that something else reads as well stays for that reader.
    """

    def __init__(self) -> None:
        self._new: dict[Value, Value] = {}
        self._norms: dict[Value, Norm] = {}
        self._seen: set[OpNode] = set()
        self._with_gradient = False

    def for_gradient(self, values: Sequence[Value]) -> list[Value]:
        """What to differentiate in the place of these values."""
        self._with_gradient = True
        self._visit(ancestors(values))
        return [self._new.get(x, x) for x in values]

    def finished(self, program: Program) -> Program:
        self._visit(program.nodes)
        return program.remapped(self._new) if self._new else program

    def _visit(self, nodes: Sequence[OpNode]) -> None:
        new = self._new
        # These have a gradient rule of their own, or need none.
        settled = {node.inputs[0] for node in nodes if node.op is STOP_GRADIENT}
        for old in nodes:
            if old in self._seen:
                continue
            node = old
            if new and not new.keys().isdisjoint(old.inputs):
                node = old.rebuilt(new.get(x, x) for x in old.inputs)
                new.update(zip(old.outputs, node.outputs, strict=True))
            self._seen.update((old, node))
            y = old.outputs[0]
            is_open = y.dtype is FLOAT and y not in settled and node.scope.phase == "forward"
            if is_open and node.op in (MATMUL, ADD, MUL, DIV):
                with scope(*node.scope):
                    if found := self._replacement(node):
                        new[y] = found

    def _replacement(self, node: OpNode) -> Value | None:
        if node.op is MATMUL:
            return as_attention(node, self._with_gradient)
        norm = as_norm(node)
        for x, other in (node.inputs, node.inputs[::-1]):
            if not norm and x in self._norms:
                norm = self._norms[x].followed_by(node, other)
        if norm:
            self._norms[y := norm.value()] = norm
            return y
        return None if node.op is ADD else as_gated(node.outputs[0])
