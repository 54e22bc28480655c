"""The matrix product."""

from lamina.engine.dims import Shape
from lamina.engine.ir import (
    Backward,
    Primitive,
    Value,
)
from lamina.engine.primitives.moves import TRANSPOSE, mismatch, transpose


def _product_shape(a: Value, b: Value) -> Shape:
    if a.shape[-1] != b.shape[-2]:
        mismatch(f"shapes {a.shape} and {b.shape} cannot be multiplied.", a.shape[-1], b.shape[-2])
    return (*a.shape[:-1], b.shape[-1])


MATMUL = Primitive("matmul", _product_shape)
"""(M, K) by (K, N), or (B, M, K) by (B, K, N)."""


def flipped(x: Value) -> Value:
    """`x` with its last two axes swapped."""
    return transpose(x, (1, 0) if len(x.shape) == 2 else (0, 2, 1))


def product_like(target: Value, a: Value, b: Value) -> Value:
    """`a @ b`, laid out as `target` is, so that a weight's gradient needs no transposing copy."""
    if target.node.op is TRANSPOSE and target.node.attrs["axes"] in ((1, 0), (0, 2, 1)):
        return flipped(MATMUL(flipped(b), flipped(a)))
    return MATMUL(a, b)


@MATMUL.gradient
def _(backward: Backward) -> list[Value]:
    (a, b), g = backward.node.inputs, backward.gradient
    of_b = product_like(b, flipped(a), g)
    return [product_like(a, g, flipped(b)), of_b]
