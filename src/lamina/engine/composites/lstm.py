"""The recurrence of an LSTM with tanh and sigmoid gates."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lamina.engine import Array, ops
from lamina.engine.composites.base import composite
from lamina.engine.composites.steps import as_rows, masked, with_mask
from lamina.engine.dims import Shape
from lamina.engine.ir import Backward, Value
from lamina.engine.primitives.elementwise import MUL
from lamina.engine.primitives.moves import concat, reduce, reshape, slice_axis
from lamina.engine.primitives.products import flipped, product_like
from lamina.engine.tensor import Tensor, value_of

_FORGET, _OUTPUT, _INPUT = range(3)


def cell(
    z: Array,
    c: Array,
    peepholes: Array | None,
    activation: Callable[[Array], Array] = np.tanh,
    gate: Callable[[Array], Array] = ops.sigmoid,
) -> tuple[Array, Array, list[Array]]:
    """The next h and c, and the activated blocks of `z`: candidate, forget, output and input."""
    candidate, forget, output, input_ = np.split(z, 4, axis=1)
    candidate = activation(candidate)
    forget = gate(_peeping(forget, peepholes, _FORGET, c))
    input_ = gate(_peeping(input_, peepholes, _INPUT, c))
    c = forget * c + input_ * candidate
    output = gate(_peeping(output, peepholes, _OUTPUT, c))
    return output * activation(c), c, [candidate, forget, output, input_]


def _peeping(x: Array, peepholes: Array | None, row: int, seen: Array) -> Array:
    return x if peepholes is None else x + peepholes[row] * seen


def _before(c: Array, cells: Array, reverse: bool) -> Array:
    """c before each step."""
    if reverse:
        return np.concatenate([cells, c[:, None]], axis=1)[:, 1:]
    return np.concatenate([c[:, None], cells], axis=1)[:, :-1]


def _shapes(z: Value, rw: Value, h: Value, *_: Value | None, **__: bool) -> list[Shape]:
    series = (*z.shape[:2], h.shape[1])
    return [series, h.shape, h.shape, z.shape, series, series]


@composite(saved=3, shape=_shapes)
def lstm(
    z: Array,
    rw: Array,
    h: Array,
    c: Array,
    mask: Array | None,
    peepholes: Array | None,
    *,
    reset: bool,
    reverse: bool = False,
) -> list[Array]:
    """Run over the projected inputs `z` (N, T, 4H), from `h` and `c`; if `reverse`, from the end.

    `mask` is (N, T). At a masked step the output is 0, and the state carries over, or becomes 0 if
    `reset`. `peepholes` (3, H) belong to the forget, output and input gates.

    The results are the outputs, the last h and the last c. It saves the activated gates, which mean
    nothing at masked steps, c after each step, and h before each step.
    """

    def step(old: list[Array], now: list[Array]) -> tuple[list[Array], list[Array]]:
        z, *present = now
        h, c, gates = cell(z + old[0] @ rw, old[1], peepholes)
        new = [masked(present, x, 0 if reset else y) for x, y in zip((h, c), old, strict=True)]
        return new, [masked(present, h), np.hstack(gates), new[1], old[0]]

    last, (y, *saved) = ops.scan(step, [h, c], with_mask([z], mask), reverse)
    return [y, *last, *saved]


def _gradient_shapes(*operands: Any, **_: bool) -> list[Shape]:
    c, gates = operands[4:6]
    return [gates.shape, c.shape, c.shape]


@composite(shape=_gradient_shapes)
def lstm_grad(
    dy: Array | None,
    dh: Array | None,
    dc: Array | None,
    rw: Array,
    c: Array,
    gates: Array,
    cells: Array,
    mask: Array | None,
    peepholes: Array | None,
    *,
    reset: bool,
    reverse: bool = False,
) -> list[Array]:
    """The gradients of z, h and c. From the saved gates, a step takes one product and not two."""

    def step(later: list[Array], now: list[Array]) -> tuple[list[Array], list[Array]]:
        dy, gates, old_c, c, *present = now
        candidate, forget, output, input_ = np.split(gates, 4, axis=1)
        of_h, squashed = later[0] + dy, np.tanh(c)
        of_output = of_h * squashed * output * (1 - output)
        of_c = _peeping(later[1] + of_h * output * (1 - squashed**2), peepholes, _OUTPUT, of_output)
        of_forget = of_c * old_c * forget * (1 - forget)
        of_input = of_c * candidate * input_ * (1 - input_)
        of_candidate = of_c * input_ * (1 - candidate**2)
        dz = masked(present, np.hstack([of_candidate, of_forget, of_output, of_input]))
        of_old_c = _peeping(of_c * forget, peepholes, _FORGET, of_forget)
        earlier = dz @ rw.T, _peeping(of_old_c, peepholes, _INPUT, of_input)
        pairs = zip(earlier, later, strict=True)
        return [masked(present, x, 0 if reset else y) for x, y in pairs], [dz]

    dy, dh, dc = (
        np.zeros_like(like) if g is None else g for g, like in ((dy, cells), (dh, c), (dc, c))
    )
    series = [dy, gates, _before(c, cells, reverse), cells]
    first, (dz,) = ops.scan(step, [dh, dc], with_mask(series, mask), not reverse)
    return [dz, *first]


@lstm.gradient
def _(backward: Backward) -> list[Value | None]:
    """The weights' gradients are left to ordinary primitives, which frozen weights then skip."""
    node = backward.node
    (_, rw, _, c), (mask, peepholes) = node.inputs[:4], node.operands[4:]
    gates, cells, previous = node.outputs[3:]
    given = [*backward.gradients[:3], rw, c, gates, cells, mask, peepholes]
    dz, dh, dc = lstm_grad.emit(*given, **node.attrs)
    size, of_rw = rw.shape[0], product_like(rw, flipped(as_rows(previous)), as_rows(dz))
    if peepholes is None:
        return [dz, of_rw, dh, dc, None, None]
    before = value_of(_before(Tensor(c), Tensor(cells), node.attrs.get("reverse", False)))
    sums = [
        reduce(MUL(slice_axis(dz, 2, block * size, size), seen), "sum", (0, 1))
        for block, seen in ((1, before), (2, cells), (3, before))
    ]
    return [dz, of_rw, dh, dc, None, reshape(concat(sums, 0), (3, size))]
