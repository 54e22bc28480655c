"""Attention, from two products with a softmax between them."""

from typing import NamedTuple

from lamina.engine import dims
from lamina.engine.composites.attention import attention
from lamina.engine.composites.biased_attention import biased_attention
from lamina.engine.dims import Shape
from lamina.engine.ir import OpNode, Value
from lamina.engine.primitives import moves
from lamina.engine.primitives.elementwise import ADD, EQ, MUL, WHERE
from lamina.engine.primitives.moves import RESHAPE, TRANSPOSE
from lamina.engine.primitives.normalization import SOFTMAX
from lamina.engine.primitives.products import MATMUL
from lamina.engine.rewrites.causality import is_causal
from lamina.engine.rewrites.terms import scalar, scaling

# A score below the first has no weight. Any score plus the second is the second, even in float64.
_NEGLIGIBLE, _ABSORBING = -1e8, -1e30
_LEAST_SCALE = 1e-3  # that leaves a negligible score negligible

# Real code takes a few steps from the product to the softmax. A sum of many branches is not that.
_MOST_STEPS = 8


class _Scores(NamedTuple):
    """`scale * product + bias`, where the bias broadcasts to the product's reshaping to `shape`."""

    product: OpNode
    shape: Shape
    scale: float = 1
    bias: Value | None = None
    is_final: bool = False  # Its hidden scores were made lower, which a further mask could notice.

    def meeting(self, term: Value, shape: Shape) -> "_Scores | None":
        """At a shape that suits both the bias and a term that broadcasts to `shape`."""
        if self.is_final:
            return None
        if not self.bias or _suits(self.bias, self.shape, shape):
            return self._replace(shape=shape)
        return self if _suits(term, shape, self.shape) else None


def as_attention(node: OpNode, with_gradient: bool) -> Value | None:
    """The result of a batched product, if its left factor is the softmax of another's."""
    weights = _without_guard(_unreshaped(node.inputs[0]))
    if weights.node.op is not SOFTMAX or weights.node.attrs["log"]:
        return None
    scores = _scores(weights.node.inputs[0], _MOST_STEPS)
    if not scores or scores.product.outputs[0].shape != node.inputs[0].shape:
        return None
    *leading, queries, keys = scores.shape
    causal = scores.bias is not None and is_causal(scores.bias, queries, keys, _NEGLIGIBLE)
    if scores.bias and with_gradient and not causal:
        return None
    batch, heads = (dims.product(leading[:-1]), leading[-1]) if leading[1:] else (leading[0], 1)

    def split(x: Value, order: tuple[int, ...]) -> Value:
        return moves.transpose(moves.reshape(x, (batch, heads, *x.shape[1:])), order)

    (q, a), (k, b) = map(_unscaled, scores.product.inputs)
    operands = split(q, (0, 2, 1, 3)), split(k, (0, 3, 1, 2)), split(node.inputs[1], (0, 2, 1, 3))
    scale = scores.scale * a * b
    if scores.bias and not causal:
        y = biased_attention(*operands, _by_key(scores.bias, scores.shape), scale=scale)
    else:
        attrs = {"kv_heads": heads, "scale": scale, "causal": causal, "interleaved": False}
        y = attention(*operands, *[None] * 7, **attrs)
    return moves.reshape(moves.transpose(y, (0, 2, 1, 3)), node.outputs[0].shape)


def _unreshaped(x: Value) -> Value:
    return x.node.inputs[0] if x.node.op is RESHAPE else x


def _without_guard(y: Value) -> Value:
    """The x of `where(isnan(x), 0, x)`. The kernel gives zeros for a query that sees nothing."""
    if y.node.op is WHERE:
        condition, zero, x = y.node.inputs
        if scalar(zero) == 0 and condition.node.op is EQ and scalar(condition.node.inputs[1]) == 0:
            test = condition.node.inputs[0].node
            return x if test.op is EQ and test.inputs == (x, x) else y
    return y


def _scores(y: Value, steps: int) -> _Scores | None:
    node = y.node
    if node.op is MATMUL:
        return _Scores(node, y.shape) if len(y.shape) == 3 else None
    if not steps:
        return None

    def before(x: Value) -> _Scores | None:
        fits = x.shape == y.shape or (node.op is RESHAPE and x.shape[-2:] == y.shape[-2:])
        return _scores(x, steps - 1) if fits and len(y.shape) > 2 else None

    if node.op is RESHAPE and (found := before(node.inputs[0])):
        return found if found.bias or len(y.shape) == 3 else found._replace(shape=y.shape)
    if (scaled := scaling(y)) and (found := before(scaled[0])):
        x, by = scaled
        if found.is_final and by < _LEAST_SCALE:
            return None
        return found._replace(scale=found.scale * by, bias=found.bias and MUL(found.bias, by))
    for x, term in (node.inputs, node.inputs[::-1]) if node.op is ADD else ():
        if (found := before(x)) and (found := found.meeting(term, y.shape)):
            return found._replace(bias=ADD(found.bias, term) if found.bias else term)
    for place in (1, 2) if node.op is WHERE else ():
        condition, x = node.inputs[0], node.inputs[place]
        hidden = scalar(node.inputs[3 - place]) or 0
        if hidden > _NEGLIGIBLE:
            continue
        if (found := before(x)) and (found := found.meeting(condition, y.shape)):
            choices = [found.bias or 0, min(hidden, _ABSORBING)]
            bias = WHERE(condition, *choices[:: 1 if place == 1 else -1])
            return found._replace(bias=bias, is_final=hidden > _ABSORBING)
    return None


def _suits(x: Value, shape: Shape, other: Shape) -> bool:
    """Whether `x`, which broadcasts to `shape`, means the same beside the `other` shape."""
    varying = next((len(x.shape) - i for i, size in enumerate(x.shape) if size != 1), 1)
    return len(x.shape) <= len(other) and shape[-varying:] == other[-varying:]


def _unscaled(y: Value) -> tuple[Value, float]:
    """A factor without the numbers that it was multiplied by, even before it was moved."""
    node = y.node
    if scaled := scaling(y):
        x, by = _unscaled(scaled[0])
        return x, by * scaled[1]
    if node.op in (RESHAPE, TRANSPOSE):
        x, by = _unscaled(node.inputs[0])
        return (y if x is node.inputs[0] else node.op(x, **node.attrs)), by
    return y, 1


def _by_key(bias: Value, shape: Shape) -> Value:
    """As `biased_attention` takes it."""
    own = (1,) * (len(shape) - len(bias.shape)) + bias.shape
    split = len(shape) - 3 if len(shape) > 3 else 1
    first = next((axis for axis in range(split) if own[axis] != 1), split)
    full = (*own[:first], *shape[first:split], *own[split:-2], *shape[-2:])
    bias = moves.broadcast(moves.reshape(bias, own), full)
    folded = (dims.product(full[:split]), dims.product(full[split:-2]), *shape[-2:])
    return moves.transpose(moves.reshape(bias, folded), (0, 1, 3, 2))
