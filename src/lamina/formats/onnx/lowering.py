"""Rewrites, in primitives, whatever has no ONNX operator of its own."""

from collections.abc import Sequence

import numpy as np

from lamina.engine import Array, ops
from lamina.engine.ir import Node, Program, Value
from lamina.engine.primitives import moves
from lamina.engine.tensor import Tensor, value_of


def lower(program: Program) -> Program:
    return program.rewritten(_rule)


def _rule(node: Node, inputs: list[Value]) -> Sequence[Value]:
    if node.op == "lstm":
        projection = None if node.attrs["masked"] else _projection(inputs[0])
        if projection is None:
            return _looped_lstm(node, inputs)
        return _whole_lstm(node, [*projection, *inputs[1:]])
    if node.op == "pad":
        return [_unstrided_pad(node, inputs[0])]
    if node.op in ("expm1", "log1p"):
        return [value_of(_near_zero(node.op, Tensor(inputs[0])))]
    if node.op == "scan":
        attrs = {**node.attrs, "body": lower(node.attrs["body"])}
        return Node("scan", inputs, [y.shape for y in node.outputs], attrs).outputs
    return node.rebuilt(inputs).outputs


def _near_zero(op: str, x: Array) -> Array:
    """Close to 0, adding 1 would lose the digits, so two terms of the series take over."""
    direct, series = (np.exp(x) - 1, 1 + x / 2) if op == "expm1" else (np.log(1 + x), 1 - x / 2)
    return np.where(abs(x) < 5e-3, x * series, direct)


def _unstrided_pad(node: Node, source: Value) -> Value:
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
            x = Tensor(moves.slice_axis(x.value, axis, 0, (count - 1) * abs(step) + 1))
    return moves.pad(x.value, tuple(starts), [1] * x.ndim, node.outputs[0].shape)


def _projection(z: Value) -> tuple[Value, Value, Value] | None:
    """(x, W, b), if the series `z` is `x @ W + b`. ONNX's LSTM does that product itself."""
    *series, width = z.shape
    rows = z.node.inputs[0] if z.node.op == "reshape" else z
    bias = moves.full((width,), 0)
    if rows.node.op == "add" and rows.node.inputs[1].shape == (width,):
        rows, bias = rows.node.inputs
        rows = rows.node.inputs[0] if rows.node.op == "reshape" else rows
    if rows.node.op != "matmul" or rows.shape[1:] != (width,):
        return None
    x, w = rows.node.inputs
    return moves.reshape(x, (*series, x.shape[1])), w, bias


def _whole_lstm(node: Node, inputs: list[Value]) -> Sequence[Value]:
    """An `onnx_lstm` node, whose operands and results are laid out as ONNX's LSTM has them."""
    x, w, b, rw, h, c, *peepholes = map(Tensor, inputs)
    batch, time, size = node.outputs[0].shape

    def gates(weights: Array) -> Array:
        # ONNX's gates come in the opposite order: input, output, forget, candidate.
        return weights.T.reshape(4, size, -1)[::-1].reshape(1, 4 * size, -1)

    operands = [
        np.swapaxes(x, 0, 1),
        gates(w),
        gates(rw),
        np.concatenate([gates(b)[..., 0], ops.full((1, 4 * size), 0)], axis=1),
        h[None],
        c[None],
        *(p[::-1].reshape(1, -1) for p in peepholes),
    ]
    shapes = [(time, 1, batch, size), (1, batch, size), (1, batch, size)]
    y, *last = Node("onnx_lstm", map(value_of, operands), shapes, {"size": size}).outputs
    series = moves.transpose(moves.reshape(y, (time, batch, size)), (1, 0, 2))
    return [series, *(moves.reshape(state, (batch, size)) for state in last)]


def _looped_lstm(node: Node, inputs: list[Value]) -> Sequence[Value]:
    """ONNX's LSTM takes lengths, which cannot describe every mask, so this one is a scan."""
    z, rw, h, c, *optional = map(Tensor, inputs)
    masks = optional[: node.attrs["masked"]]
    p_forget, p_output, p_input = optional[-1] if node.attrs["peepholes"] else (None,) * 3

    def gate(x: Array, peephole: Array, cell: Array) -> Array:
        return ops.sigmoid(x if peephole is None else x + peephole * cell)

    def step(old: list[Array], now: list[Array]) -> tuple[list[Array], list[Array]]:
        candidate, forget, output, input_ = np.split(now[0] + old[0] @ rw, 4, axis=1)
        kept = gate(forget, p_forget, old[1]) * old[1]
        cell = kept + gate(input_, p_input, old[1]) * np.tanh(candidate)
        new = [gate(output, p_output, cell) * np.tanh(cell), cell]
        if not masks:
            return new, new[:1]
        present, idle = now[1][:, None], [0, 0] if node.attrs["reset"] else old
        states = [np.where(present, a, b) for a, b in zip(new, idle, strict=True)]
        return states, [np.where(present, new[0], 0)]

    last, outputs = ops.scan(step, [h, c], [z, *masks])
    return [value_of(x) for x in (*outputs, *last)]
