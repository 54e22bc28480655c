"""Fold a constant scale and shift per channel into the constant weights of the product before.

That is what batch norm becomes once a network's parameters are fixed.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lamina.backends.native.constants import Weights
from lamina.engine.ir import OpNode, Program, Value
from lamina.engine.primitives import sources
from lamina.engine.primitives.elementwise import ADD, MUL
from lamina.engine.primitives.products import MATMUL
from lamina.engine.primitives.sources import ARRAY
from lamina.engine.primitives.windows import CONV


class _Affine(NamedTuple):
    """`product + shift`, where the product's second operand is an array."""

    product: OpNode
    shift: Any = None

    def shifted(self, by: Any) -> "_Affine":
        return self._replace(shift=by if self.shift is None else self.shift + by)

    def scaled(self, by: Any) -> "_Affine":
        x, w = self.product.inputs
        filters = by.reshape(-1, *[1] * (len(w.shape) - 1)) if self.product.op is CONV else by
        weights = w.node.attrs["value"]
        scaled: Any = weights.scaled(filters) if isinstance(weights, Weights) else weights * filters
        product = self.product.rebuilt([x, sources.array(scaled)])
        return _Affine(product, None if self.shift is None else self.shift * by)

    def value(self) -> Value:
        (y,) = self.product.outputs
        return y if self.shift is None else ADD(y, sources.array(self.shift))


def fold_scales(program: Program) -> Program:
    if not any(map(_has_constant_weights, program.nodes)):
        return program
    reads = Counter([*program.results, *(x for node in program.nodes for x in node.inputs)])
    known: dict[Value, _Affine] = {}

    def rule(node: OpNode, inputs: list[Value]) -> Sequence[Value]:
        y = node.outputs[0]
        if _has_constant_weights(node):
            known[y] = _Affine(node.rebuilt(inputs))
        elif node.op in (ADD, MUL):
            for x, other in (node.inputs, node.inputs[::-1]):
                if x in known and reads[x] == 1 and _is_per_channel(other, x):
                    change = known[x].shifted if node.op is ADD else known[x].scaled
                    with np.errstate(all="ignore"):
                        known[y] = change(np.ravel(other.node.attrs["value"]))
        return [known[y].value()] if y in known else node.rebuilt(inputs).outputs

    return program.rewritten(rule)


def _has_constant_weights(node: OpNode) -> bool:
    return node.op in (MATMUL, CONV) and node.inputs[1].node.op is ARRAY


def _is_per_channel(factor: Value, x: Value) -> bool:
    expected = (1,) * (len(factor.shape) - 1) + x.shape[-1:]
    return factor.node.op is ARRAY and factor.shape == expected and len(expected) <= len(x.shape)
