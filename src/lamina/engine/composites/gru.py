"""The recurrence of a GRU with tanh and sigmoid gates."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lamina.engine import Array, ops
from lamina.engine.composites.base import composite
from lamina.engine.composites.steps import as_rows, masked, with_mask
from lamina.engine.dims import Shape
from lamina.engine.ir import Backward, Value
from lamina.engine.primitives.moves import concat, reduce, reshape, slice_axis
from lamina.engine.primitives.products import MATMUL, flipped


def cell(
    z: Array,
    h: Array,
    rw: Array,
    bias: Array,
    activation: Callable[[Array], Array] = np.tanh,
    gate: Callable[[Array], Array] = ops.sigmoid,
) -> tuple[Array, list[Array], Array]:
    """The next h; the reset gate, update gate and candidate; and what the first multiplies."""
    (xr, xu, xn), (hr, hu, hn) = np.split(z, 3, axis=1), np.split(h @ rw, 3, axis=1)
    reset, update, carried = gate(xr + hr), gate(xu + hu), hn + bias
    candidate = activation(xn + reset * carried)
    return candidate + update * (h - candidate), [reset, update, candidate], carried


def _shapes(z: Value, rw: Value, h: Value, *_: Value | None, **__: bool) -> list[Shape]:
    series = (*z.shape[:2], h.shape[1])
    return [series, h.shape, z.shape, series, series]


@composite(saved=3, shape=_shapes)
def gru(
    z: Array,
    rw: Array,
    h: Array,
    mask: Array | None,
    bias: Array,
    *,
    reset: bool,
    reverse: bool = False,
) -> list[Array]:
    """Run over the projected inputs `z` (N, T, 3H), from the state `h`; if `reverse`, from the end.

    `mask` is (N, T). At a masked step the output is 0, and the state carries over, or becomes 0 if
    `reset`. `bias` (H,) is added to the candidate's block of `h @ rw`.

    The results are the outputs and the last h. It saves the activated gates and what the reset gate
    multiplies, which mean nothing at masked steps, and h before each step.
    """

    def step(old: list[Array], now: list[Array]) -> tuple[list[Array], list[Array]]:
        z, *present = now
        h, gates, carried = cell(z, old[0], rw, bias)
        new = masked(present, h, 0 if reset else old[0])
        return [new], [masked(present, h), np.hstack(gates), carried, old[0]]

    last, (y, *saved) = ops.scan(step, [h], with_mask([z], mask), reverse)
    return [y, *last, *saved]


def _gradient_shapes(*operands: Any, **_: bool) -> list[Shape]:
    gates, carried = operands[3:5]
    return [gates.shape, (carried.shape[0], carried.shape[2]), carried.shape]


@composite(shape=_gradient_shapes)
def gru_grad(
    dy: Array | None,
    dh: Array | None,
    rw: Array,
    gates: Array,
    carried: Array,
    previous: Array,
    mask: Array | None,
    *,
    reset: bool,
    reverse: bool = False,
) -> list[Array]:
    """The gradients of z, of h, and of what the reset gate multiplies."""

    def step(later: list[Array], now: list[Array]) -> tuple[list[Array], list[Array]]:
        dy, gates, carried, old_h, *present = now
        reset_gate, update, candidate = np.split(gates, 3, axis=1)
        of_h = later[0] + dy
        of_candidate = of_h * (1 - update) * (1 - candidate**2)
        of_update = of_h * (old_h - candidate) * update * (1 - update)
        of_carried = of_candidate * reset_gate
        of_reset = of_carried * carried * (1 - reset_gate)
        earlier = of_h * update + np.hstack([of_reset, of_update, of_carried]) @ rw.T
        outputs = np.hstack([of_reset, of_update, of_candidate]), of_carried
        first = masked(present, earlier, 0 if reset else later[0])
        return [first], [masked(present, x) for x in outputs]

    series = [np.zeros_like(carried) if dy is None else dy, gates, carried, previous]
    start = ops.full((gates.shape[0], rw.shape[0]), 0) if dh is None else dh
    (first,), (dz, dcarried) = ops.scan(step, [start], with_mask(series, mask), not reverse)
    return [dz, first, dcarried]


@gru.gradient
def _(backward: Backward) -> list[Value | None]:
    """The weights' gradients are left to ordinary primitives, which frozen weights then skip."""
    node = backward.node
    rw, mask, saved = node.inputs[1], node.operands[3], node.outputs[2:]
    dz, dh, dcarried = gru_grad.emit(*backward.gradients[:2], rw, *saved, mask, **node.attrs)
    size, previous = rw.shape[0], as_rows(saved[2])
    blocks = slice_axis(as_rows(dz), 1, 0, 2 * size), as_rows(dcarried)
    of_rw = flipped(concat([MATMUL(flipped(block), previous) for block in blocks], 0))
    return [dz, of_rw, dh, None, reshape(reduce(blocks[1], "sum", (0,)), (size,))]
