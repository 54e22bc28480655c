"""Fuse elementwise operations into chains, each of which is one pass over memory."""

from dataclasses import dataclass, field

from lamina.backends.native.passes.batch_norms import shorten_batch_norms
from lamina.backends.native.passes.causality import keep_causal
from lamina.backends.native.passes.chained_products import chain_products
from lamina.backends.native.passes.conv_sources import read_sources
from lamina.backends.native.passes.epilogues import attach_epilogues
from lamina.backends.native.passes.operations import (
    CHAIN,
    Operation,
    operations,
    pruned,
    readers,
    trimmed,
)
from lamina.backends.native.passes.padding import skip_padding
from lamina.backends.native.passes.scales import fold_scales
from lamina.backends.native.passes.separables import join_separables
from lamina.engine.dims import Shape
from lamina.engine.ir import FLOAT, INT, OpNode, Program, Value
from lamina.engine.primitives.elementwise import MUL, ElementwiseOp
from lamina.engine.primitives.moves import REDUCE, RESHAPE
from lamina.engine.primitives.products import MATMUL
from lamina.engine.primitives.sources import CONSTANT, RANDOM, READ


def fuse(program: Program) -> tuple[list[Operation], Program]:
    """The operations that compute a program, and the program whose values they are.

    A "chain" has the attributes "nodes" and "shape". Its nodes are elementwise, all of that shape,
    or sums of all the elements of one that is. Its scalar constants and random draws are among
    its nodes, and not among its inputs.
    """
    program = fold_scales(program)
    listed = skip_padding(keep_causal(operations(program)), program.results)
    listed = join_separables(listed, program.results)
    listed = pruned(attach_epilogues(listed, program.results), program.results)
    listed = pruned(read_sources(listed, program.results), program.results)
    listed = pruned(shorten_batch_norms(listed, program.results), program.results)
    chains = _Chains(listed)
    for operation in listed:
        chains.add(operation)
    return chain_products(pruned(chains.done, program.results), program.results), program


@dataclass(eq=False)
class _Chain:
    shape: Shape
    nodes: list[OpNode] = field(default_factory=list)
    unread: int = 0  # reads of its values that are still to come


class _Chains:
    """A chain stays open, and may grow, until something outside it needs one of its values.

    Since nothing depends on an open chain, any two may merge without making a cycle.
    """

    def __init__(self, listed: list[Operation]) -> None:
        self.readers = readers(listed)
        self.open: dict[Value | None, _Chain] = {}
        self.scalars: Value | None = None  # the newest scalar, whose chain all scalars join
        self.siblings: dict[Value, Value] = {}  # the newest elementwise reader of a product
        self.done: list[Operation] = []
        self.masks = {y: operation.mask for operation in listed for y in operation.outputs}

    def add(self, operation: Operation) -> None:
        y, inputs = next(iter(operation.outputs), None), operation.inputs
        self._close(operation.mask)
        if y and any(x and x.dtype is INT for x in (y, *inputs)):
            y = None  # The machine computes with floats alone.
        if y and (operation.op is RANDOM or (operation.op is MUL and _is_remade(y))):
            self._finish(_Chain(trimmed(y.shape), [y.node]))
        elif y and isinstance(operation.op, ElementwiseOp):
            self._extend(y.node, trimmed(y.shape))
        elif y and operation.op is REDUCE and _is_total(y.node) and self._at_hand(inputs[0]):
            self._extend(y.node, trimmed(y.node.inputs[0].shape))
        else:
            for x in inputs:
                self._close(x)
            self.done.append(operation)

    def _at_hand(self, x: Value | None) -> bool:
        return x in self.open or bool(x and _is_remade(x))

    def _extend(self, node: OpNode, shape: Shape) -> None:
        for x in node.inputs:
            if x in self.open and (self.open[x].shape != shape or _is_total(x.node)):
                self._close(x)
        chain = _Chain(shape)
        # A product runs only one chain, so all that reads it had better be one.
        products = [x for x in node.inputs if _is_product(x) and trimmed(x.shape) == shape]
        siblings = [self.siblings.get(x) for x in products]
        self.siblings |= dict.fromkeys(products, node.outputs[0])
        for member in (*node.inputs, *siblings, None if shape else self.scalars):
            if member in self.open:
                chain = self._merged(chain, self.open[member])
        (y,) = node.outputs
        chain.nodes.append(node)
        chain.unread += len(self.readers[y]) - sum(x in self.open for x in node.inputs)
        self.open[y] = chain
        if not shape:
            self.scalars = y
        if not chain.unread:
            self._close(y)

    def _merged(self, a: _Chain, b: _Chain) -> _Chain:
        small, large = sorted((a, b), key=lambda chain: len(chain.nodes))
        if small is not large:
            large.nodes += small.nodes
            large.unread += small.unread
            self.open.update((node.outputs[0], large) for node in small.nodes)
        return large

    def _close(self, value: Value | None) -> None:
        if chain := self.open.get(value):
            for node in chain.nodes:
                del self.open[node.outputs[0]]
            self._finish(chain)

    def _finish(self, chain: _Chain) -> None:
        outputs = [node.outputs[0] for node in chain.nodes]
        own, nodes = set(outputs), set(chain.nodes)
        inputs: dict[Value | None, None] = {}
        for x in (x for node in chain.nodes for x in node.inputs if x not in own):
            if x.node.op is CONSTANT or (_is_remade(x) and trimmed(x.shape) == chain.shape):
                nodes.add(x.node)
                inputs |= dict.fromkeys(x.node.inputs)
            else:
                inputs[x] = None
        ordered = sorted(nodes, key=lambda node: node.serial)
        attrs = {"nodes": ordered, "shape": chain.shape}
        mask, *others = {self.masks[y] for y in outputs}
        scope, mask = ordered[-1].scope, None if others else mask
        self.done.append(Operation(CHAIN, [*inputs], [*outputs], attrs, scope, mask))


def _is_remade(x: Value) -> bool:
    """Whether each chain that reads `x` should compute it again, which beats storing it.

    That goes for a random draw, and for the square of a buffer: a guard and an update share one.
    """
    node = x.node
    if node.op is MUL:
        return (
            x.dtype is FLOAT and node.inputs[0] is node.inputs[1] and node.inputs[0].node.op is READ
        )
    return node.op is RANDOM


def _is_product(x: Value) -> bool:
    return _is_product(x.node.inputs[0]) if x.node.op is RESHAPE else x.node.op is MATMUL


def _is_total(node: OpNode) -> bool:
    return node.op is REDUCE and node.attrs["kind"] == "sum" and not trimmed(node.outputs[0].shape)
