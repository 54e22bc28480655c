"""Primitives that scale by a statistic, and the gradient of the reductions."""

from lamina.engine.ir import Backward, Primitive, Value, same_shape
from lamina.engine.primitives.elementwise import DIV, EQ, EXP, MUL, SUB, WHERE
from lamina.engine.primitives.moves import REDUCE, broadcast, reduce

SOFTMAX = Primitive("softmax", same_shape)
"""The softmax of the last axis or, given `log`, its logarithm."""

BATCH_NORM = Primitive("batch_norm", lambda x, *_, eps: [x.shape, x.shape[-1:], x.shape[-1:]])
"""(x, gamma, beta) standardised per channel; then x's mean and variance, with no gradient."""

BATCH_NORM_GRAD = Primitive("batch_norm_grad", BATCH_NORM.shape)
"""From (x, gamma, mean, variance, dy) to the gradients of x, gamma and beta."""


@REDUCE.gradient
def _(backward: Backward) -> list[Value]:
    node = backward.node
    if node.attrs["kind"] == "sum":
        return [broadcast(backward.gradient, node.inputs[0].shape)]
    largest = EQ(node.inputs[0], node.outputs[0])
    ties = reduce(largest, "sum", node.attrs["axes"])
    return [WHERE(largest, DIV(backward.gradient, ties), 0)]


@SOFTMAX.gradient
def _(backward: Backward) -> list[Value]:
    g, y = backward.gradient, backward.node.outputs[0]
    last = [len(y.shape) - 1]
    if backward.node.attrs["log"]:
        return [SUB(g, MUL(EXP(y), reduce(g, "sum", last)))]
    return [MUL(y, SUB(g, reduce(MUL(g, y), "sum", last)))]


@BATCH_NORM.gradient
def _(backward: Backward) -> tuple[Value | None, ...]:
    node = backward.node
    if backward.gradients[0] is None:
        return None, None, None
    return BATCH_NORM_GRAD.emit(
        *node.inputs[:2], *node.outputs[1:], backward.gradient, **node.attrs
    )
