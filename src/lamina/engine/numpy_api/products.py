"""The traced forms of NumPy's products."""

import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from lamina.engine import dims
from lamina.engine.ir import INT
from lamina.engine.primitives import moves, products
from lamina.engine.primitives.sources import iota
from lamina.engine.tensor import Array, Tensor, Untraceable, tensor
from lamina.errors import ShapeError


def _matmul(a: Any, b: Any) -> Array:
    a, b = tensor(a), tensor(b)
    if b.ndim == 1:
        return _matmul(a, b[:, None])[..., 0]
    if b.ndim == 2:
        rows = moves.reshape(a.value, (dims.product(a.shape[:-1]), a.shape[-1]))
        return Tensor(moves.reshape(products.MATMUL(rows, b.value), (*a.shape[:-1], b.shape[1])))
    if a.ndim == 1:
        return _matmul(a[None], b)[..., 0, :]
    batch = moves.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    left, right = (
        moves.reshape(
            moves.broadcast(x.value, batch + x.shape[-2:]), (dims.product(batch), *x.shape[-2:])
        )
        for x in (a, b)
    )
    return Tensor(moves.reshape(products.MATMUL(left, right), (*batch, a.shape[-2], b.shape[-1])))


def _dot(a: Any, b: Any) -> Array:
    a, b = tensor(a), tensor(b)
    if b.ndim > 2:
        raise Untraceable("it calls dot on more than two axes; use @")
    return _matmul(a, b) if a.ndim and b.ndim else a * b


def _einsum(spec: Any, *operands: Any, optimize: Any = False) -> Array:
    """From left to right, each pair as one batched matrix product."""
    if not isinstance(spec, str):
        raise Untraceable("it gives einsum its axes as lists")
    arrays = [tensor(x) for x in operands]
    terms, result = _subscripts(spec.replace(" ", ""), [x.ndim for x in arrays])
    x, own = _diagonals(arrays[0], terms[0])
    for i in range(1, len(arrays)):
        x, own = _contract(
            x, own, *_diagonals(arrays[i], terms[i]), result + "".join(terms[i + 1 :])
        )
    x, own = _summed(x, own, result)
    return x.transpose([own.index(c) for c in result])


def _subscripts(spec: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """A letter for every axis of each operand and of the result, with no "..." left."""
    inputs, arrow, result = spec.partition("->")
    terms = inputs.split(",")
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    spare = "".join(c for c in string.ascii_letters if c not in spec)[: max(hidden)]
    if not arrow:
        result = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    terms = [t.replace("...", spare[len(spare) - n :]) for t, n in zip(terms, hidden, strict=True)]
    if [*map(len, terms)] != list(ranks) or (spare and "..." not in result):
        raise ShapeError(f"einsum's {spec!r} does not fit operands of {list(ranks)} axes.")
    return terms, result.replace("...", spare)


def _diagonals(x: Array, own: str) -> tuple[Array, str]:
    """Where a letter is repeated, take the elements at which those axes agree."""
    for c in sorted(c for c in set(own) if own.count(c) > 1):
        axes = [axis for axis, letter in enumerate(own) if letter == c]
        x = np.moveaxis(x, axes, range(len(axes)))
        x, own = x[(Tensor(iota(x.shape[0], INT)),) * len(axes)], c + own.replace(c, "")
    return x, own


def _summed(x: Array, own: str, needed: str) -> tuple[Array, str]:
    unneeded = tuple(axis for axis, c in enumerate(own) if c not in needed)
    return x.sum(unneeded), "".join(c for c in own if c in needed)


def _contract(a: Array, left: str, b: Array, right: str, needed: str) -> tuple[Array, str]:
    (a, left), (b, right) = _summed(a, left, needed + right), _summed(b, right, needed + left)
    size = dict(zip(left + right, a.shape + b.shape, strict=True))
    shared = [c for c in left if c in right]
    for c in shared:
        (size[c],) = moves.broadcast_shapes((a.shape[left.index(c)],), (size[c],))
    batch, inner = [c for c in shared if c in needed], [c for c in shared if c not in needed]
    rows, columns = [c for c in left if c not in right], [c for c in right if c not in left]

    def grouped(x: Array, own: str, *groups: list[str]) -> Array:
        x = np.broadcast_to(x, [size[c] for c in own])
        x = x.transpose([own.index(c) for group in groups for c in group])
        return x.reshape([dims.product(size[c] for c in group) for group in groups])

    a, b = grouped(a, left, batch, rows, inner), grouped(b, right, batch, inner, columns)
    joined = (a @ b if batch else a @ b.reshape(b.shape[1:])) if inner else a * b
    order = "".join(batch + rows + columns)
    return joined.reshape([size[c] for c in order]), order


Tensor.functions.update({np.matmul: _matmul, np.dot: _dot, np.einsum: _einsum})
