"""Primitives that scale by a statistic, and the gradient of the reductions."""

from lamina.engine.ir import Node, Pull, Value, emit, gradient_of
from lamina.engine.primitives.elementwise import apply, div, mul, sub, where
from lamina.engine.primitives.moves import broadcast, reduce


@gradient_of("reduce")
def _(pull: Pull) -> list[Value]:
    node = pull.node
    if node.attrs["kind"] == "sum":
        return [broadcast(pull.gradient, node.inputs[0].shape)]
    largest = apply("eq", node.inputs[0], node.outputs[0])
    ties = reduce(largest, "sum", node.attrs["axes"])
    return [where(largest, div(pull.gradient, ties), 0)]


def softmax(x: Value, log: bool) -> Value:
    """The softmax of the last axis, or its logarithm."""
    return emit("softmax", [x], x.shape, log=log)


@gradient_of("softmax")
def _(pull: Pull) -> list[Value]:
    g, y = pull.gradient, pull.node.outputs[0]
    last = [len(y.shape) - 1]
    if pull.node.attrs["log"]:
        return [sub(g, mul(apply("exp", y), reduce(g, "sum", last)))]
    return [mul(y, sub(g, reduce(mul(g, y), "sum", last)))]


def batch_norm(x: Value, gamma: Value, beta: Value, eps: float) -> tuple[Value, ...]:
    """`x` standardised per channel; then its mean and population variance, with no gradient."""
    channels = x.shape[-1:]
    return Node("batch_norm", [x, gamma, beta], [x.shape, channels, channels], {"eps": eps}).outputs


@gradient_of("batch_norm")
def _(pull: Pull) -> tuple[Value | None, ...]:
    node = pull.node
    if pull.gradients[0] is None:
        return None, None, None
    inputs = [*node.inputs[:2], *node.outputs[1:], pull.gradient]
    return Node("batch_norm_grad", inputs, [x.shape for x in node.inputs], node.attrs).outputs
