"""What layers need beyond NumPy: the coarse primitives, on traced tensors.

The first few take NumPy arrays too, so that activations and losses run on either.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lamina.engine import dims
from lamina.engine.ir import FLOAT, INT, Value
from lamina.engine.numpy_api.elementwise import apply
from lamina.engine.primitives import markers, moves, normalization, sources, windows
from lamina.engine.primitives.casts import integers_behind
from lamina.engine.primitives.elementwise import ERF, MUL, SIGMOID, stable_sigmoid
from lamina.engine.primitives.windows import Window as Window
from lamina.engine.scan import scan as _scan
from lamina.engine.tensor import Array, Tensor, tensor, value_of


def sigmoid(x: Array) -> Array:
    return apply(SIGMOID, x) if isinstance(x, Tensor) else stable_sigmoid(x)


def erf(x: Array) -> Array:
    return apply(ERF, x) if isinstance(x, Tensor) else ERF.function(x)


def log_softmax(x: Array) -> Array:
    if isinstance(x, Tensor):
        return Tensor(normalization.SOFTMAX(x.value, log=True))
    shifted = x - x.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def softmax(x: Array) -> Array:
    if isinstance(x, Tensor):
        return Tensor(normalization.SOFTMAX(x.value, log=False))
    return np.exp(log_softmax(x))


def stop_gradient(x: Array) -> Array:
    return Tensor(markers.STOP_GRADIENT(x.value)) if isinstance(x, Tensor) else x


@dims.structural
def custom_gradient(y: Array, x: Array, rule: Callable[[Array, Array], Array]) -> Array:
    """`y`, whose gradient g reaches `x` as `rule(g, x)`, and reaches nothing else."""
    if not isinstance(x, Tensor):
        return y

    def on_values(g: Value, x: Value) -> list[Value]:
        return [moves.broadcast(value_of(rule(Tensor(g), Tensor(x))), x.shape)]

    return Tensor(markers.custom_gradient(value_of(y), [x.value], on_values))


@dims.structural
def with_slope(y: Array, x: Array, slope: Array) -> Array:
    """`y`, an elementwise function of `x` with this slope, which is all that its gradient keeps."""
    if not isinstance(x, Tensor):
        return y
    inputs = [x.value, markers.STOP_GRADIENT(value_of(slope))]
    return Tensor(markers.custom_gradient(value_of(y), inputs, lambda g, _, s: [MUL(g, s), None]))


@dims.structural
def full(shape: Sequence[Any], value: float) -> Array:
    """Like `np.full`, for a shape that may be symbolic."""
    return Tensor(moves.full(tuple(shape), value))


@dims.structural
def pinned(x: Array, shape: Sequence[dims.Size]) -> Array:
    """`x`, with fixed sizes in the place of free ones. Planning refuses any size that differs."""
    start = tuple(wanted - found for wanted, found in zip(shape, x.shape, strict=True))
    return Tensor(moves.slice_(value_of(x), start, [1] * x.ndim, tuple(shape)))


def arange(size: dims.Size, integer: bool = False) -> Array:
    """Like `np.arange`, for a size that may be symbolic. By default it gives floats."""
    return Tensor(sources.iota(size, INT if integer else FLOAT))


def scalar(size: dims.Size | float) -> Array:
    """A size, which may be symbolic, as a number to compute with."""
    return Tensor(sources.constant(size))


def one_hot(indices: Array, size: dims.Size) -> Array:
    # Floats are compared within a fused chain, so they serve wherever they are exact.
    integer = isinstance(size, int) and size > _exact_floats()
    return (indices.astype(int if integer else float)[..., None] == arange(size, integer)) * 1.0


def is_index(x: Array, count: int) -> tuple[Array, str]:
    """Where `x` is a whole number below `count`, and what a message must add to say so."""
    limit = _exact_floats()
    if count > limit and (exact := integers_behind(value_of(x))):
        return (Tensor(exact) >= 0) & (Tensor(exact) < count), ""
    valid = (x >= 0) & (x < min(count, limit)) & (x == np.floor(x))
    return valid, f", as integers from {limit} on" if count > limit else ""


def _exact_floats() -> int:
    """The network's float tells apart the whole numbers below this."""
    return 1 << (np.finfo(scalar(0).dtype).nmant + 1)


@dims.structural
def gather(table: Array, indices: Array) -> Array:
    """`table[indices]`, with the indices clamped to the table."""
    return Tensor(moves.gather(value_of(table), tensor(indices, integer=True).astype(int).value))


@dims.structural
def conv(x: Array, w: Array, window: Window, groups: int = 1) -> Array:
    """Cross-correlate `x` (N, *axes, C) with `w` (O, C / groups, *kernel)."""
    return Tensor(windows.conv(value_of(x), value_of(w), window, groups))


@dims.structural
def conv_transpose(
    x: Array, w: Array, sizes: Sequence[Any], window: Window, groups: int = 1
) -> Array:
    """The transpose of `conv`: `w` is (C, O / groups, *kernel), and the result has `sizes`."""
    return Tensor(windows.conv_input_grad(value_of(x), value_of(w), tuple(sizes), window, groups))


@dims.structural
def pool(x: Array, kind: str, window: Window) -> Array:
    """The "max" or "sum" of each window, leaving padding out."""
    return Tensor(windows.pool(value_of(x), kind, window))


@dims.structural
def batch_norm(x: Array, gamma: Array, beta: Array, eps: float) -> list[Array]:
    """The standardised `x`, and the batch's mean and population variance per channel."""
    return _tensors(normalization.BATCH_NORM.emit(*_values([x, gamma, beta]), eps=eps))


@dims.structural
def scan(
    step: Callable[[list[Array], list[Array]], tuple[Sequence[Array], Sequence[Array]]],
    states: Sequence[Array],
    sequences: Sequence[Array],
    reverse: bool = False,
) -> tuple[list[Array], list[Array]]:
    """Loop `step(states, one step of each sequence) -> (states, outputs)` along axis 1.

    States and outputs have the batch as their first axis.
    """

    def on_values(carried: list[Value], steps: list[Value]) -> tuple[list[Value], list[Value]]:
        new, outputs = step(_tensors(carried), _tensors(steps))
        return _values(new), _values(outputs)

    final, stacked = _scan(on_values, _values(states), _values(sequences), reverse)
    return _tensors(final), _tensors(stacked)


def _values(arrays: Sequence[Array]) -> list[Value]:
    return [value_of(x) for x in arrays]


def _tensors(values: Sequence[Value]) -> list[Array]:
    return [Tensor(value) for value in values]
