"""The cross-entropy of a softmax against one class for each row."""

from typing import Any

import numpy as np

from lamina.engine import Array, ops
from lamina.engine.composites.base import composite
from lamina.engine.ir import CAST, Value
from lamina.engine.primitives.elementwise import EQ
from lamina.engine.primitives.sources import IOTA
from lamina.engine.tensor import Tensor


def _shapes(z: Value, classes: Value) -> list[Any]:
    return [classes.shape] * 3


@composite(saved=2, shape=_shapes, integers=(1,))
def cross_entropy(z: Array, classes: Array) -> list[Array]:
    """`-log_softmax(z)` at each row's class, or 0 if there is no such class.

    It saves each row's largest logit, and the total of `exp(z - largest)`.
    """
    chosen = classes[..., None] == ops.arange(z.shape[-1], integer=True)
    largest = z.max(axis=-1)
    total = np.exp(z - largest[..., None]).sum(axis=-1)
    return [-np.where(chosen, ops.log_softmax(z), 0).sum(axis=-1), largest, total]


def classes_behind(y: Array) -> Array | None:
    """The classes that `ops.one_hot` made `y` from, if it did."""
    if not isinstance(y, Tensor):
        return None
    node = y.value.node
    while node.op is CAST:
        node = node.inputs[0].node
    if node.op is not EQ:
        return None
    classes, numbers = node.inputs
    if numbers.node.op is not IOTA or classes.shape != (*y.shape[:-1], 1):
        return None
    return Tensor(classes).reshape(y.shape[:-1]).astype(int)
