"""The matrix product."""

from lamina.engine.ir import Pull, Value, emit, gradient_of
from lamina.engine.primitives.moves import mismatch, transpose


def matmul(a: Value, b: Value) -> Value:
    """(M, K) by (K, N), or (B, M, K) by (B, K, N)."""
    if a.shape[-1] != b.shape[-2]:
        mismatch(f"shapes {a.shape} and {b.shape} cannot be multiplied.", a.shape[-1], b.shape[-2])
    return emit("matmul", [a, b], (*a.shape[:-1], b.shape[-1]))


def flipped(x: Value) -> Value:
    """`x` with its last two axes swapped."""
    return transpose(x, (1, 0) if len(x.shape) == 2 else (0, 2, 1))


def product_like(target: Value, a: Value, b: Value) -> Value:
    """`a @ b`, laid out as `target` is, so that a weight's gradient needs no transposing copy."""
    if target.node.op == "transpose" and target.node.attrs["axes"] in ((1, 0), (0, 2, 1)):
        return flipped(matmul(flipped(b), flipped(a)))
    return matmul(a, b)


@gradient_of("matmul")
def _(pull: Pull) -> list[Value]:
    (a, b), g = pull.node.inputs, pull.gradient
    of_b = product_like(b, flipped(a), g)
    return [product_like(a, g, flipped(b)), of_b]
