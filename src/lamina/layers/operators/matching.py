"""Making operands fit each other, where a file leaves free a size that its weights decide."""

from collections.abc import Mapping

from lamina.engine import Array
from lamina.engine.dims import Dim, Size
from lamina.engine.primitives import moves
from lamina.engine.tensor import Tensor, tensor


def pinned(x: Array, sizes: Mapping[int, Size]) -> Array:
    """`x` with these fixed sizes along the axes that are free. Planning refuses any other size."""
    shape = list(x.shape)
    for axis, size in sizes.items():
        if isinstance(shape[axis], Dim) and isinstance(size, int):
            shape[axis] = size
    start = tuple(wanted - found for wanted, found in zip(shape, x.shape, strict=True))
    return Tensor(moves.slice_(tensor(x).value, start, [1] * x.ndim, tuple(shape)))


def matched(a: Array, b: Array) -> tuple[Array, Array]:
    """Two operands that broadcast, with each free size pinned where the other's is fixed."""
    if a.shape == b.shape:
        return a, b
    axes = [i for i in range(-min(a.ndim, b.ndim), 0) if 1 not in (a.shape[i], b.shape[i])]
    if all(a.shape[i] == b.shape[i] for i in axes):
        return a, b
    return pinned(a, {i: b.shape[i] for i in axes}), pinned(b, {i: a.shape[i] for i in axes})


def along(values: Array, axis: int, ndim: int) -> Array:
    """A vector, shaped to broadcast along one axis of a tensor that has `ndim`."""
    return values.reshape(values.size, *[1] * (ndim - 1 - axis % ndim))


def spread_over_batch(x: Array, axis: int, batch: Size) -> Array:
    """`x` for each example, if it is a constant that an export with a batch of 1 left single."""
    if x.shape[axis] != 1:
        return x
    return Tensor(moves.broadcast(tensor(x).value, (*x.shape[:axis], batch, *x.shape[axis + 1 :])))
