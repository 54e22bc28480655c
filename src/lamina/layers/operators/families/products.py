"""Matrix products."""

import numpy as np

from lamina.engine import Array
from lamina.layers.operators.matching import pinned
from lamina.layers.operators.registry import operator


@operator("MatMul")
def matmul(a: Array, b: Array) -> Array:
    return pinned(a, {-1: b.shape[-min(2, b.ndim)]}) @ b


@operator("Gemm")
def gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    y = matmul(a.T if transA else a, b.T if transB else b) * alpha
    return y if c is None else y + c * beta


@operator("Einsum")
def einsum(*operands: Array, equation: str) -> Array:
    return np.einsum(equation, *operands)
