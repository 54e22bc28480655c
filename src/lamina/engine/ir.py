"""Programs: graphs of primitives that read and write named flat buffers.

Every value has the program's one float dtype. Booleans are 0 and 1, and indices are whole floats.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple, TypeAlias

from lamina.effort import spend
from lamina.engine.dims import Shape

Phase: TypeAlias = Literal["forward", "backward", "update"]

KEY = "key"
"""The one buffer that is not float: uint32 (seed low, seed high, step, first row of the batch)."""


class Scope(NamedTuple):
    """Whose work a node is."""

    layer: str
    phase: Phase


_scope: ContextVar[Scope | None] = ContextVar("scope", default=None)
_serials = itertools.count()


@contextmanager
def scope(layer: str, phase: Phase = "forward") -> Iterator[None]:
    """Attribute the nodes that are emitted inside to `layer` and `phase`."""
    token = _scope.set(Scope(layer, phase))
    try:
        yield
    finally:
        _scope.reset(token)


def current_layer() -> str:
    """The layer that new nodes are attributed to."""
    return (_scope.get() or Scope("", "forward")).layer


class Value:
    """One result of a node."""

    __slots__ = ("index", "node", "shape")

    def __init__(self, node: Node, index: int, shape: Shape) -> None:
        self.node, self.index, self.shape = node, index, shape

    def __repr__(self) -> str:
        return f"%{self.node.serial}.{self.index}{list(self.shape)}"


class Node:
    """One use of a primitive.

    Attributes:
        operands: What the primitive was given, with None for an optional one that is absent.
        inputs: The operands that are present.
        serial: Follows creation, which is a good order to run in.
    """

    __slots__ = ("attrs", "inputs", "op", "operands", "outputs", "scope", "serial")

    def __init__(
        self,
        op: Primitive,
        operands: Iterable[Value | None],
        shapes: Iterable[Shape],
        attrs: Mapping[str, Any],
        within: Scope | None = None,
    ) -> None:
        spend()
        self.op, self.operands, self.attrs = op, tuple(operands), attrs
        self.inputs = tuple(filter(None, self.operands))
        self.outputs = tuple(Value(self, i, tuple(shape)) for i, shape in enumerate(shapes))
        self.scope = within or _scope.get() or Scope("", "forward")
        self.serial = next(_serials)

    def as_operands(self, inputs: Iterable[Value]) -> list[Value | None]:
        """Other inputs, with None wherever this node has it."""
        given = iter(inputs)
        return [x and next(given) for x in self.operands]

    def rebuilt(self, inputs: Iterable[Value], within: Scope | None = None) -> Node:
        """The same operation on other inputs of the same shapes."""
        shapes = (value.shape for value in self.outputs)
        return Node(self.op, self.as_operands(inputs), shapes, self.attrs, within or self.scope)

    def __repr__(self) -> str:
        return f"{list(self.outputs)} = {self.op}{list(self.operands)} {dict(self.attrs) or ''}"


class Backward(NamedTuple):
    """A gradient rule's argument: a node, its results' gradients, and which operands need one."""

    node: Node
    gradients: Sequence[Value | None]
    wanted: Sequence[bool]

    @property
    def gradient(self) -> Value:
        """The gradient of the first result."""
        assert self.gradients[0] is not None
        return self.gradients[0]


ShapeRule: TypeAlias = Callable[..., Shape | list[Shape]]
"""From a primitive's operands and attributes to its result's shape, or to a list of several."""

GradientRule: TypeAlias = Callable[[Backward], Sequence[Value | None]]
"""Gives the gradient of each operand. None stands for zero."""

PRIMITIVES: dict[str, Primitive] = {}
"""Every primitive, by name."""


class Primitive:
    """A kind of operation. Calling it adds a node to the trace, and returns the first result.

    One that is not `differentiable` stops the gradient. Any other needs a `gradient` rule, or else
    a gradient that reaches it raises.
    """

    def __init__(self, name: str, shape: ShapeRule, *, differentiable: bool = True) -> None:
        if PRIMITIVES.setdefault(name, self) is not self:
            raise ValueError(f"There is already a primitive called {name!r}.")
        self.name, self.shape, self.differentiable = name, shape, differentiable
        self.gradient_rule: GradientRule | None = None

    def gradient(self, rule: GradientRule) -> GradientRule:
        """Declare the gradient rule. Use it as a decorator."""
        self.gradient_rule = rule
        return rule

    def emit(self, /, *operands: Value | None, **attrs: Any) -> tuple[Value, ...]:
        """All the results of a new node."""
        shapes = self.shape(*operands, **attrs)
        return Node(self, operands, shapes if isinstance(shapes, list) else [shapes], attrs).outputs

    def __call__(self, /, *operands: Value | None, **attrs: Any) -> Value:
        return self.emit(*operands, **attrs)[0]

    def rule_in(self, interpreter: object) -> Callable[..., Any]:
        """The method of this primitive's name, by which a backend or an exporter computes it."""
        rule: Callable[..., Any] | None = getattr(interpreter, self.name, None)
        if rule is None:
            raise NotImplementedError(f"{type(interpreter).__name__} has no rule for {self}.")
        return rule

    def __repr__(self) -> str:
        return self.name


def given_shape(*_: Value | None, shape: Shape, **__: Any) -> Shape:
    """The shape rule of a primitive that is told its result's shape."""
    return shape


def same_shape(x: Value, *_: Value | None, **__: Any) -> Shape:
    """The shape rule of a primitive whose result is shaped like its first operand."""
    return x.shape


def ancestors(values: Iterable[Value]) -> list[Node]:
    """The nodes that `values` are computed from, in the order of their creation."""
    seen: set[Node] = set()
    pending = [value.node for value in values]
    while pending:
        node = pending.pop()
        if node not in seen:
            seen.add(node)
            pending.extend(value.node for value in node.inputs)
    return sorted(seen, key=lambda node: node.serial)


class Write(NamedTuple):
    """Store `value`, in C order, into `buffer` from element `offset` on."""

    buffer: str
    offset: int
    value: Value


class Program:
    """What to write, and the nodes that it takes; whatever else was traced is pruned.

    All reads see the buffers as they were before any write. If the scalar `guard` is not finite,
    nothing is written and the run stops.
    """

    def __init__(self, writes: Iterable[Write], guard: Value | None = None) -> None:
        self.writes, self.guard = tuple(writes), guard
        self.results = [write.value for write in self.writes] + ([guard] if guard else [])
        self.nodes = ancestors(self.results)

    def remapped(self, new: Mapping[Value, Value]) -> Program:
        """The program that writes the replacements of this one's results."""
        writes = [write._replace(value=new.get(write.value, write.value)) for write in self.writes]
        return Program(writes, self.guard and new.get(self.guard, self.guard))

    def rewritten(self, rule: Callable[[Node, list[Value]], Sequence[Value]]) -> Program:
        """Replace each node's results by `rule(node, its replaced inputs)`, in order."""
        new: dict[Value, Value] = {}
        for node in self.nodes:
            with scope(*node.scope):
                results = rule(node, [new[value] for value in node.inputs])
            new.update(zip(node.outputs, results, strict=False))
        return self.remapped(new)

    def __repr__(self) -> str:
        return "\n".join(map(repr, [*self.nodes, *self.writes, ("guard", self.guard)]))
