"""What loaded models need between their layers: steps that take no place of their own."""

from dataclasses import replace
from typing import Any

from lamina.engine import ops
from lamina.errors import ShapeError
from lamina.layers.base import Inputs, Layer, LayerContext, Parameters, declare, run
from lamina.layers.parameters import Declared
from lamina.layers.signal import ExampleShape, Signal
from lamina.layers.topology import Node, infer
from lamina.layers.wrappers import LayerLike, Wrapper, each
from lamina.validation import Count


class Prepared(Wrapper):
    """A layer whose first input passes `before`, which has no parameters, on its way in.

    The two count as one layer, so that a loaded model keeps its layers' indices and keys.
    """

    before: LayerLike

    def parameters(self, shape: Any) -> dict[str, Declared]:
        first, *others = each(shape)
        return declare(self.inner, [shape_after(self.before, [first]), *others])

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        return run(self.inner, p, (run(self.before, {}, inputs[:1], context), *inputs[1:]), context)

    @property
    def title(self) -> str:
        return str(self.inner.title)


class FixedSize(Layer):
    """Insists on sizes that the network's input leaves free, for a layer that has weights for each.

    Behind a stride, several sizes of the input lead to the same size here, so none can be declared.

    Attributes:
        shape: In the axis order of the network's arrays, with None for a size that stays free.
    """

    shape: tuple[Count | None, ...]

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        (x,) = inputs
        if len(self.shape) != len(x.shape):
            raise ShapeError(f"it takes the shape {self.shape}, not {x.shape.outside}.")
        axes = x.shape.arranged(tuple(range(x.value.ndim)))
        wanted = dict(zip(axes[1:], self.shape, strict=True))
        sizes = [wanted.get(axis) or size for axis, size in enumerate(x.value.shape)]
        mask = None if x.mask is None else ops.pinned(x.mask, sizes[: x.mask.ndim])
        return replace(x.carrying(x.value), value=ops.pinned(x.value, sizes), mask=mask)


def shape_after(layer: Layer, shapes: list[ExampleShape]) -> ExampleShape:
    """The shape of one example of a layer's output, given those of its inputs."""
    inputs = {f"input{index}": shape for index, shape in enumerate(shapes)}
    node = Node("0", 0, layer, tuple(inputs))
    try:
        return infer([node], inputs).shapes[node.name]
    except ValueError as error:
        # The layer's place is not known here. The caller names it.
        error.args = (str(error).removeprefix(f"{node.label}: "),)
        raise
