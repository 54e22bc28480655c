"""The table of lowering rules, and what a rule is given."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from lamina.backends.native.builder import Builder
from lamina.backends.native.passes.operations import Operation
from lamina.backends.native.views import Ints, View
from lamina.engine.dims import Shape
from lamina.engine.ir import INT, OpNode, Primitive


class Rule(NamedTuple):
    lower: Callable[..., Any]
    applies: Callable[[OpNode], bool]


RULES: dict[Primitive, Rule] = {}


def lowers(
    *primitives: Primitive, when: Callable[[OpNode], bool] = lambda _: True
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register the rule that launches these primitives' kernels.

    It takes a `BoundOperation` and a view (or None) for each operand. It returns the view of the
    result or a list of them, in which one that nothing reads may be None. `when` leaves some nodes
    of a composite to its definition.
    """

    def register(lower: Callable[..., Any]) -> Callable[..., Any]:
        RULES.update(dict.fromkeys(primitives, Rule(lower, when)))
        return lower

    return register


def has_kernel(node: OpNode) -> bool:
    return node.op in RULES and RULES[node.op].applies(node)


class BoundOperation:
    """One operation that is being lowered, with its sizes bound."""

    def __init__(
        self,
        builder: Builder,
        operation: Operation,
        bound: Callable[[Shape], Ints],
        mask: View | None,
    ) -> None:
        self.mask = mask and builder.contiguous(mask)
        self.builder, self.operation, self.bound = builder, operation, bound
        self.attrs, self.launch = operation.attrs, builder.launch

    @property
    def shape(self) -> Ints:
        """The shape of the one result."""
        (y,) = self.operation.outputs
        assert y
        return self.bound(y.shape)

    @property
    def shapes(self) -> list[Ints]:
        """The shapes of all the node's results, read or not."""
        node = next(y.node for y in self.operation.outputs if y)
        return [self.bound(y.shape) for y in node.outputs]

    @property
    def integer(self) -> bool:
        """Whether the results are integers."""
        return any(y.dtype is INT for y in self.operation.outputs if y)

    def result(self) -> View:
        return self.builder.temporary(self.shape, integer=self.integer)

    def results(self) -> list[View | None]:
        """A temporary for each result that is read."""
        return [
            self.builder.temporary(self.bound(y.shape), y.node.scope.phase) if y else None
            for y in self.operation.outputs
        ]

    def contiguous(self, *views: View | None) -> list[View | None]:
        return [x and self.builder.contiguous(x) for x in views]

    def flags(self, *names: str) -> dict[str, Sequence[int]]:
        """The attributes of these names, as a kernel's entries. An absent one is false."""
        return {name: [int(self.attrs.get(name, False))] for name in names}

    def precision(self) -> dict[str, Sequence[int]]:
        return {"bfloat16": [int(self.builder.target.precision == "bfloat16")]}


def as_rows(x: View) -> dict[str, Sequence[int]]:
    return {"shape": [math.prod(x.shape[:-1]), x.shape[-1]]}


def geometry(
    call: BoundOperation, window: Mapping[str, Any], x_shape: Ints, y_shape: Ints
) -> dict[str, Sequence[int]]:
    return {
        "x_shape": x_shape,
        "y_shape": y_shape,
        "padding": call.bound(tuple(before for before, _ in window["padding"])),
        **{name: window[name] for name in ("kernel", "stride", "dilation")},
    }
