"""Rewrites, in primitives, whatever has no ONNX operator of its own."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lamina.engine import Array, ops
from lamina.engine.composites.base import inline
from lamina.engine.composites.gru import gru
from lamina.engine.composites.lstm import lstm
from lamina.engine.dims import Shape
from lamina.engine.ir import OpNode, Primitive, Program, Value
from lamina.engine.primitives import moves
from lamina.engine.primitives.elementwise import ADD, EXPM1, LOG1P
from lamina.engine.primitives.moves import PAD, RESHAPE
from lamina.engine.primitives.products import MATMUL
from lamina.engine.scan import SCAN
from lamina.engine.tensor import Tensor, tensor, value_of


def _recurrence_shapes(
    x: Value, *_: Value, operator: str, hidden_size: int, **__: Any
) -> list[Shape]:
    time, batch = x.shape[:2]
    return [(time, 1, batch, hidden_size)] + [(1, batch, hidden_size)] * (1 + (operator == "LSTM"))


ONNX_RECURRENCE = Primitive("onnx_recurrence", _recurrence_shapes)
_MASK_OPERAND: dict[Primitive, int] = {lstm: 4, gru: 3}


def lower(program: Program) -> Program:
    return inline(program, np.float32, _has_operator).rewritten(_rule)


def _has_operator(node: OpNode) -> bool:
    """ONNX's LSTM and GRU take lengths, which cannot describe every mask."""
    unmasked = node.op in _MASK_OPERAND and not node.operands[_MASK_OPERAND[node.op]]
    return unmasked and _projection(node.inputs[0]) is not None


def _rule(node: OpNode, inputs: list[Value]) -> Sequence[Value]:
    if node.op in _MASK_OPERAND:
        return _recurrence_operator(node, [*(_projection(inputs[0]) or ()), *inputs[1:]])
    if node.op is PAD:
        return [_unstrided_pad(node, inputs[0])]
    if node.op in (EXPM1, LOG1P):
        return [value_of(_near_zero(node.op, Tensor(inputs[0])))]
    if node.op is SCAN:
        return SCAN.emit(*inputs, **{**node.attrs, "body": lower(node.attrs["body"])})
    return node.rebuilt(inputs).outputs


def _near_zero(op: Primitive, x: Array) -> Array:
    """Close to 0, adding 1 would lose the digits, so two terms of the series take over."""
    direct, series = (np.exp(x) - 1, 1 + x / 2) if op is EXPM1 else (np.log(1 + x), 1 - x / 2)
    return np.where(abs(x) < 5e-3, x * series, direct)


def _unstrided_pad(node: OpNode, source: Value) -> Value:
    """Spread the elements out first, so that only the edges are left to pad."""
    x: Array = Tensor(source)
    starts = list(node.attrs["start"])
    for axis, step in enumerate(node.attrs["step"]):
        before, count, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        if step < 0:
            x, starts[axis] = np.flip(x, axis), starts[axis] + (count - 1) * step
        if abs(step) > 1:
            gaps = [(0, abs(step) - 1 if a == axis + 1 else 0) for a in range(x.ndim + 1)]
            x = np.pad(np.expand_dims(x, axis + 1), gaps).reshape(
                *before, count * abs(step), *after
            )
            x = Tensor(moves.slice_axis(tensor(x).value, axis, 0, (count - 1) * abs(step) + 1))
    return moves.pad(tensor(x).value, tuple(starts), [1] * x.ndim, node.outputs[0].shape)


def _projection(z: Value) -> tuple[Value, Value, Value] | None:
    """(x, W, b), if the series `z` is `x @ W + b`. ONNX's operators do that product."""
    *series, width = z.shape
    rows = z.node.inputs[0] if z.node.op is RESHAPE else z
    bias = moves.full((width,), 0)
    if rows.node.op is ADD and rows.node.inputs[1].shape == (width,):
        rows, bias = rows.node.inputs
        rows = rows.node.inputs[0] if rows.node.op is RESHAPE else rows
    if rows.node.op is not MATMUL or rows.shape[1:] != (width,):
        return None
    x, w = rows.node.inputs
    return moves.reshape(x, (*series, x.shape[1])), w, bias


def _recurrence_operator(node: OpNode, inputs: list[Value]) -> Sequence[Value]:
    """An `onnx_recurrence` node, whose operands and results are laid out as ONNX has them."""
    x, w, b, rw, h, *rest = map(Tensor, inputs)
    batch, time, size = node.outputs[0].shape
    # ONNX's gates are input, output, forget and candidate; or update, reset and candidate.
    order = (3, 2, 1, 0) if node.op is lstm else (1, 0, 2)

    def gates(weights: Array) -> Array:
        blocks = np.split(weights.T.reshape(len(order) * size, -1), len(order))
        return np.concatenate([blocks[i] for i in order])[None]

    attrs: dict[str, Any] = {"operator": node.op.name.upper(), "hidden_size": size}
    if node.attrs.get("reverse"):
        attrs["direction"] = "reverse"
    if node.op is lstm:
        recurrent_bias = [ops.full((1, 4 * size), 0)]
        optional = [rest[0][None], *(peepholes[::-1].reshape(1, -1) for peepholes in rest[1:])]
    else:
        recurrent_bias, optional = [ops.full((1, 2 * size), 0), rest[0][None]], []
        attrs["linear_before_reset"] = 1
    biases = np.concatenate([gates(b)[..., 0], *recurrent_bias], axis=1)
    operands = [np.swapaxes(x, 0, 1), gates(w), gates(rw), biases, h[None], *optional]
    y, *last = ONNX_RECURRENCE.emit(*map(value_of, operands), **attrs)
    series = moves.transpose(moves.reshape(y, (time, batch, size)), (1, 0, 2))
    return [series, *(moves.reshape(state, (batch, size)) for state in last)]
