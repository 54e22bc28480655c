"""Programs: graphs of primitives that read and write named flat buffers."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple, TypeAlias

from lamina.effort import spend
from lamina.engine.dims import Shape

Phase: TypeAlias = Literal["forward", "backward", "update"]

KEY = "key"
"""The buffer that seeds the draws: uint32 (seed low, seed high, step, first row of the batch)."""


class DType(enum.IntEnum):
    """What a value holds, in the order of promotion.

    A float is the network's, and an integer has 64 bits. Backends store a boolean as the float 0 or
    1, so it may stand wherever a float does, at no cost.
    """

    BOOL, INT, FLOAT = range(3)


BOOL, INT, FLOAT = DType.BOOL, DType.INT, DType.FLOAT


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

    __slots__ = ("dtype", "index", "node", "shape")

    def __init__(self, node: OpNode, index: int, shape: Shape, dtype: DType) -> None:
        self.node, self.index, self.shape, self.dtype = node, index, shape, dtype

    def __repr__(self) -> str:
        return f"%{self.node.serial}.{self.index} {self.dtype.name.lower()}{list(self.shape)}"


class OpNode:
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
        dtype: DType,
        attrs: Mapping[str, Any],
        within: Scope | None = None,
    ) -> None:
        spend()
        self.op, self.operands, self.attrs = op, tuple(operands), attrs
        self.inputs = tuple(filter(None, self.operands))
        self.outputs = tuple(Value(self, i, tuple(shape), dtype) for i, shape in enumerate(shapes))
        self.scope = within or _scope.get() or Scope("", "forward")
        self.serial = next(_serials)

    def as_operands(self, inputs: Iterable[Value]) -> list[Value | None]:
        """Other inputs, with None wherever this node has it."""
        given = iter(inputs)
        return [x and next(given) for x in self.operands]

    def rebuilt(self, inputs: Iterable[Value], within: Scope | None = None) -> OpNode:
        """The same operation on other inputs of the same shapes."""
        shapes, dtype = (value.shape for value in self.outputs), self.outputs[0].dtype
        return OpNode(
            self.op, self.as_operands(inputs), shapes, dtype, self.attrs, within or self.scope
        )

    def __repr__(self) -> str:
        return f"{list(self.outputs)} = {self.op}{list(self.operands)} {dict(self.attrs) or ''}"


class Backward(NamedTuple):
    """A gradient rule's argument: a node, its results' gradients, and which operands need one."""

    node: OpNode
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

    Args:
        differentiable: False stops the gradient. Otherwise it needs a `gradient` rule, or else a
            gradient that reaches it raises.
        dtype: From the operands and attributes to the results' dtype. Without it the results are
            floats, and so are the operands made, except the `integers`.
        integers: The positions of the operands that are made integers, such as indices.
    """

    def __init__(
        self,
        name: str,
        shape: ShapeRule,
        *,
        differentiable: bool = True,
        dtype: Callable[..., DType] | None = None,
        integers: Sequence[int] = (),
    ) -> None:
        if PRIMITIVES.setdefault(name, self) is not self:
            raise ValueError(f"There is already a primitive called {name!r}.")
        self.name, self.shape, self.differentiable = name, shape, differentiable
        self.dtype, self.integers = dtype, integers
        self.gradient_rule: GradientRule | None = None

    def gradient(self, rule: GradientRule) -> GradientRule:
        """Declare the gradient rule. Use it as a decorator."""
        self.gradient_rule = rule
        return rule

    def emit(self, /, *operands: Value | None, **attrs: Any) -> tuple[Value, ...]:
        """All the results of a new node."""
        if not self.dtype:
            operands = tuple(
                CAST(x, dtype=FLOAT if x.dtype is INT else INT)
                if x and (x.dtype is INT) != (i in self.integers)
                else x
                for i, x in enumerate(operands)
            )
        shapes = self.shape(*operands, **attrs)
        listed = shapes if isinstance(shapes, list) else [shapes]
        dtype = self.dtype(*operands, **attrs) if self.dtype else FLOAT
        return OpNode(self, operands, listed, dtype, attrs).outputs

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


def given_dtype(*_: Value | None, dtype: DType, **__: Any) -> DType:
    return dtype


def same_dtype(x: Value, *_: Value | None, **__: Any) -> DType:
    return x.dtype


CAST = Primitive("cast", same_shape, differentiable=False, dtype=given_dtype)
"""To a float or an integer. A float is rounded towards 0 and clamped to ±2^62, and NaN gives 0."""


def ancestors(values: Iterable[Value]) -> list[OpNode]:
    """The nodes that `values` are computed from, in the order of their creation."""
    seen: set[OpNode] = set()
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

    def rewritten(self, rule: Callable[[OpNode, list[Value]], Sequence[Value]]) -> Program:
        """Replace each node's results by `rule(node, its replaced inputs)`, in order."""
        new: dict[Value, Value] = {}
        for node in self.nodes:
            with scope(*node.scope):
                results = rule(node, [new[value] for value in node.inputs])
            new.update(zip(node.outputs, results, strict=False))
        return self.remapped(new)

    def __repr__(self) -> str:
        return "\n".join(map(repr, [*self.nodes, *self.writes, ("guard", self.guard)]))
