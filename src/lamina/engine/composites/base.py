"""Composites: primitives that are defined in traced NumPy, and the pass that inlines them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from lamina.engine.differentiate import differentiate
from lamina.engine.dims import Shape, structural
from lamina.engine.ir import (
    BOOL,
    FLOAT,
    Backward,
    OpNode,
    Primitive,
    Program,
    ShapeRule,
    Value,
    scope,
)
from lamina.engine.primitives.markers import STOP_GRADIENT
from lamina.engine.primitives.moves import cast, full
from lamina.engine.scan import SCAN
from lamina.engine.simplify import simplify
from lamina.engine.tensor import Array, Tensor, tensor, tracing, value_of


class CompositeOp(Primitive):
    """A primitive that whatever has no kernel for it replaces by its definition.

    Args:
        definition: Takes the operands, as tensors or None, and the attributes, as hashable keyword
            arguments. Returns a tensor or a list of them.
        saved: How many of the last results are there for the gradient's kernel alone.
        shape: The shape rule. By default the definition is traced to find the shapes.
        integers: The positions of the operands that are integers. All else is floats.
    """

    def __init__(
        self,
        name: str,
        definition: Callable[..., Any],
        saved: int,
        shape: ShapeRule | None,
        integers: Sequence[int] = (),
    ) -> None:
        super().__init__(name, shape or self._traced_shapes, integers=integers)
        self.definition, self.saved, self.gradient_rule = definition, saved, self._gradient

    @structural
    def apply(self, /, *operands: Array | None, **attrs: Any) -> list[Array]:
        """The results on tensors, without the saved ones."""
        results = self.emit(*(None if x is None else tensor(x).value for x in operands), **attrs)
        return [Tensor(y) for y in results[: len(results) - self.saved]]

    def expand(self, /, *operands: Value | None, **attrs: Any) -> list[Value]:
        """All the results, traced from the definition."""
        results = self.definition(
            *(x and Tensor(cast(x, FLOAT) if x.dtype is BOOL else x) for x in operands), **attrs
        )
        return [value_of(y) for y in (results if isinstance(results, list | tuple) else [results])]

    @functools.cached_property
    def backward(self) -> CompositeOp:
        """The composite that the gradient is made of, unless another rule is declared.

        It takes this one's operands, all its results, and the gradients of those that are not
        saved (None for zero). It has this one's attributes, and gives a gradient for each operand.
        """
        return CompositeOp(
            f"{self.name}_backward", self._differentiated, 0, _operand_shapes, self.integers
        )

    def _traced_shapes(self, /, *operands: Value | None, **attrs: Any) -> list[Shape]:
        return [y.shape for y in self.expand(*operands, **attrs)]

    def _gradient(self, backward: Backward) -> Sequence[Value]:
        node = backward.node
        gradients = backward.gradients[: len(node.outputs) - self.saved]
        attrs = {**node.attrs, "counts": (len(node.operands), len(node.outputs))}
        return self.backward.emit(*node.operands, *node.outputs, *gradients, **attrs)

    def _differentiated(self, /, *given: Any, counts: tuple[int, int], **attrs: Any) -> list[Array]:
        values = [None if x is None else x.value for x in given]
        # In the scope of the forward results, so that `simplify` finds this work already done.
        with scope(*given[counts[0]].value.node.scope):
            # Aliases, so that an operand that was computed from another gets only its own gradient.
            operands = [x and STOP_GRADIENT(x) for x in values[: counts[0]]]
            results = self.expand(*operands, **attrs)
        seeds = [(y, g) for y, g in zip(results, values[sum(counts) :], strict=False) if g]
        present = [x for x in operands if x]
        found = dict(zip(present, differentiate(seeds, present), strict=True))
        return [Tensor((found[x] or full(x.shape, 0)) if x else full((), 0)) for x in operands]


def _operand_shapes(*given: Value | None, counts: tuple[int, int], **_: Any) -> list[Shape]:
    return [x.shape if x else () for x in given[: counts[0]]]


def composite(
    saved: int = 0, shape: ShapeRule | None = None, integers: Sequence[int] = ()
) -> Callable[[Callable[..., Any]], CompositeOp]:
    """Make a function into the `CompositeOp` of its name, of which it is the definition."""
    return lambda definition: CompositeOp(definition.__name__, definition, saved, shape, integers)


def inline(
    program: Program, dtype: Any, keep: Callable[[OpNode], bool] = lambda _: False
) -> Program:
    """A simplified program, with each composite replaced by its definition unless it is to `keep`.

    `dtype` is the network's float.
    """

    def pending(node: OpNode) -> bool:
        if node.op is SCAN:
            return any(map(pending, node.attrs["body"].nodes))
        return isinstance(node.op, CompositeOp) and not keep(node)

    def rule(node: OpNode, inputs: list[Value]) -> Sequence[Value]:
        if not pending(node):
            return node.rebuilt(inputs).outputs
        if isinstance(node.op, CompositeOp):
            return node.op.expand(*node.as_operands(inputs), **node.attrs)
        return SCAN.emit(*inputs, **{**node.attrs, "body": inline(node.attrs["body"], dtype, keep)})

    while any(map(pending, program.nodes)):
        with tracing(dtype):
            program = simplify(program.rewritten(rule))
    return program
