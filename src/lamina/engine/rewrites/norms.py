"""Layer norm and RMS norm, from their parts."""

from typing import NamedTuple

from lamina.engine.composites.layer_norm import layer_norm
from lamina.engine.ir import OpNode, Value
from lamina.engine.primitives import moves
from lamina.engine.primitives.elementwise import ADD, DIV, MUL, SQRT, SUB
from lamina.engine.primitives.moves import REDUCE
from lamina.engine.rewrites.terms import is_near, scalar, shifting, unscaled


class Norm(NamedTuple):
    """The operands of `layer_norm`, along any one axis."""

    x: Value
    axis: int
    eps: float
    centered: bool
    gamma: Value | None = None
    beta: Value | None = None

    def value(self) -> Value:
        rank, width = len(self.x.shape), self.x.shape[self.axis]
        order = [*(axis for axis in range(rank) if axis != self.axis), self.axis]
        operands = moves.transpose(self.x, order), self.gamma or moves.full((width,), 1), self.beta
        y = layer_norm(*operands, eps=self.eps, centered=self.centered)
        return moves.transpose(y, moves.inverse(order))

    def followed_by(self, node: OpNode, other: Value) -> "Norm | None":
        """With a gain or a bias, if the node gives it one."""
        width, after = self.x.shape[self.axis], len(self.x.shape) - self.axis - 1
        along = (1,) * (len(other.shape) - after - 1) + (width,) + (1,) * after
        if other.shape != along or node.outputs[0].shape != self.x.shape or self.beta:
            return None
        if node.op is MUL and not self.gamma:
            return self._replace(gamma=moves.reshape(other, (width,)))
        return self._replace(beta=moves.reshape(other, (width,))) if node.op is ADD else None


def as_norm(node: OpNode) -> Norm | None:
    """The norm that a node finishes, as `x / sqrt(...)` or as `x * (1 / sqrt(...))`."""
    if node.op is DIV:
        return _divided(*node.inputs)
    for x, inverse in (node.inputs, node.inputs[::-1]) if node.op is MUL else ():
        if inverse.node.op is DIV and scalar(inverse.node.inputs[0]) == 1:
            return _divided(x, inverse.node.inputs[1])
    return None


def _divided(numerator: Value, root: Value) -> Norm | None:
    shifted = root.node.op is SQRT and shifting(root.node.inputs[0])
    if not shifted or not (mean := _mean(shifted[0])):
        return None
    (square, axis), eps = mean, shifted[1]
    if square.node.op is not MUL or square.shape != numerator.shape or not eps > 0:
        return None
    # Each may have subtracted the mean for itself.
    x, *others = {_uncentered(each, axis) for each in (numerator, *square.node.inputs)}
    return None if others else Norm(x[0], axis, eps, x[1])


def _uncentered(y: Value, axis: int) -> tuple[Value, bool]:
    """The x of `y = x - mean(x)` and True, or else y and False."""
    if y.node.op is SUB and _mean(y.node.inputs[1]) == (y.node.inputs[0], axis):
        return y.node.inputs[0], True
    return y, False


def _mean(y: Value) -> tuple[Value, int] | None:
    """What `y` is the mean of, and along which axis: one of fixed size, and not the first."""
    total, share = unscaled(y)
    node = total.node
    if node.op is not REDUCE or node.attrs["kind"] != "sum" or len(node.attrs["axes"]) != 1:
        return None
    (x,), (axis,) = node.inputs, node.attrs["axes"]
    count = x.shape[axis]
    return (x, axis) if axis and isinstance(count, int) and is_near(share * count, 1) else None
