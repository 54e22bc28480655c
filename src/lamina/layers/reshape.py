"""Layers that change only the shape of each example."""

from dataclasses import KW_ONLY, replace

from lamina.engine import dims
from lamina.errors import ConfigError
from lamina.layers.base import Inputs, Layer, LayerContext, Parameters
from lamina.layers.signal import ExampleShape, Signal


class Reshape(Layer):
    """Each example in another shape, in the axis order of the network's arrays.

    Attributes:
        shape: Without the batch. One size may be -1, for what is left.
        channels_first: Whether `shape`, and what follows, has its channels first. By default, as
            the input does.

    Example:
        >>> net = lm.Sequential([lm.Reshape((2, -1))], input=6)
        >>> net.predict(np.ones((5, 6))).shape
        (5, 2, 3)
    """

    shape: int | tuple[int, ...]
    _: KW_ONLY
    channels_first: bool | None = None

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.shape if isinstance(self.shape, tuple) else (self.shape,)

    def check(self) -> None:
        if not self.sizes or self.sizes.count(-1) > 1 or any(s < 1 and s != -1 for s in self.sizes):
            raise ConfigError(f"Reshape: {self.shape} must hold sizes above 0 and at most one -1.")

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        (x,) = inputs
        first = x.channels_first if self.channels_first is None else self.channels_first
        y = x.shape.to_outside(x.value).reshape(x.value.shape[0], *self.sizes)
        y = ExampleShape(y.shape[1:], channels_first=first).to_inside(y)
        result = replace(x.carrying(y), channels_first=first)
        if x.shape.series and not result.series:
            context.needs_whole_series()
        return result


class Flatten(Layer):
    """Each example, time included, as a vector, in the axis order of the network's arrays.

    Example:
        >>> net = lm.Sequential([lm.Flatten()], input=lm.Image(2, 2, 3))
        >>> net.predict(np.ones((5, 2, 2, 3))).shape
        (5, 12)
    """

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        (x,) = inputs
        if x.shape.series:
            context.needs_whole_series()
        batch, *example = x.value.shape
        return x.carrying(x.shape.to_outside(x.value).reshape(batch, dims.product(example)))
