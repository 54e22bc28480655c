"""Convolution and its transpose, in one to three dimensions."""

import math
from dataclasses import KW_ONLY, replace
from typing import Any

import numpy as np

from lamina.engine import Array, ops
from lamina.errors import ConfigError, ShapeError
from lamina.layers.base import Inputs, Layer, LayerContext, Parameters
from lamina.layers.parameters import Param
from lamina.layers.signal import ExampleShape, Signal, select
from lamina.layers.sliding import Sliding, resized, resized_mask
from lamina.nn.activations import ActivationLike, activate
from lamina.validation import Count


class Affine(Layer, abstract=True):
    """A layer that ends with a bias `b` for each channel, and an activation."""

    _: KW_ONLY
    activation: ActivationLike = "identity"
    bias: bool = True

    def bias_parameter(self, channels: int) -> dict[str, Param]:
        return {"b": Param((channels,))} if self.bias else {}

    def finish(self, p: Parameters, z: Array, context: LayerContext) -> Array:
        return activate(self.activation, z + p["b"] if "b" in p else z, context)


class Filtering(Affine, abstract=True):
    """An affine layer whose first option, `filters`, is its number of output channels."""

    filters: Count


class Convolving(Sliding, Filtering, abstract=True):
    """What a convolution and its transpose share. Each is the other's `transposed`.

    Attributes:
        groups: Splits the input and output channels into this many independent convolutions.
        kernel_first: Stores `W` with the kernel's axes first and the two channel axes swapped after
            them, as DL4J does for 1D convolution (after 1.0.0-beta6) and 3D transposed convolution.
    """

    _: KW_ONLY
    groups: Count = 1
    kernel_first: bool = False

    def check(self) -> None:
        super().check()
        if self.filters % self.groups:
            raise ConfigError(
                f"{self.title}: its {self.filters} filters do not split into {self.groups} groups."
            )

    def _parameters(self, shape: ExampleShape, outputs_first: bool) -> dict[str, Param]:
        self.require_rank(shape)
        inputs, outputs, taps = shape[-1], self.filters, math.prod(self.kernels)
        if inputs % self.groups:
            raise ShapeError(f"its {inputs} input channels do not split into {self.groups} groups.")
        first, second = (outputs, inputs) if outputs_first else (inputs, outputs)
        sizes = (first, second // self.groups, *self.kernels)
        order = self._stored_order()
        weight = Param(
            tuple(sizes[axis] for axis in order),
            fans=(
                inputs / self.groups * taps,
                outputs / self.groups * taps / math.prod(self.strides),
            ),
            axes=tuple(i for i, axis in enumerate(order) if axis != (0 if outputs_first else 1)),
        )
        return self.bias_parameter(outputs) | {"W": weight}

    def _stored_order(self) -> tuple[int, ...]:
        kernel = range(2, 2 + self.rank)
        return (*kernel, 1, 0) if self.kernel_first else (0, 1, *kernel)

    def _weight(self, p: Parameters) -> Array:
        return np.moveaxis(p["W"], range(self.rank + 2), self._stored_order())

    def _gather(self, p: Parameters, source: Signal, context: LayerContext) -> Signal:
        """Each output sums a window of inputs."""
        x, window, _, mask = self.place(source, context)
        z = ops.conv(x, self._weight(p), window, self.groups)
        return replace(resized(source, self.finish(p, z, context), mask), filled=self.loose_mask)

    def _scatter(
        self, p: Parameters, source: Signal, wanted: tuple[Any, ...], context: LayerContext
    ) -> Signal:
        """Each input adds to a window of outputs, whose sizes are `wanted` where it gives them."""
        self.check_input(source, context)
        x, w, mask = source.value, self._weight(p), source.time_mask
        counts, same = x.shape[1:-1], self.padding in ("same", "causal")
        sizes = tuple(
            size or (n * s if same else (n - 1) * s + 1 + lost)
            for size, n, s, lost in zip(wanted, counts, self.strides, self.shrinkage, strict=True)
        )
        if any(isinstance(size, int) and size < 1 for size in sizes):
            raise ShapeError(f"its padding leaves nothing of an input of {counts}. Use less.")
        window = self.window(sizes)
        if self.padding == "causal":
            window = window._replace(padding=((0, self.extents[0] - 1),))
        if w.shape[0] != x.shape[-1] or window.positions(sizes) != counts:
            raise ShapeError(
                f"run backwards, it needs an input like its own output, with sizes "
                f"{window.positions(sizes)} and {w.shape[0]} channels, not {source.shape.outside}."
            )
        z = ops.conv_transpose(select(mask, x), w, sizes, window, self.groups)
        if mask is not None:
            stride = self.strides[0]
            mask = resized_mask(np.repeat(mask, stride, axis=1), counts[0] * stride - sizes[0])
        return resized(source, self.finish(p, z, context), source.mask if mask is None else mask)


class Conv(Convolving, abstract=True):
    """Cross-correlation with `W` (filters, channels / groups, *kernel), then `b` and activation."""

    def parameters(self, shape: ExampleShape) -> dict[str, Param]:
        return self._parameters(shape, outputs_first=True)

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        return self._gather(p, inputs[0], context)

    def transposed(
        self, p: Parameters, x: Signal, source: ExampleShape, context: LayerContext
    ) -> Signal:
        return self._scatter({"W": p["W"]}, x, source[:-1], context)


class ConvTranspose(Convolving, abstract=True):
    """The transpose of a convolution, which enlarges. `W` is (channels, filters / groups, *kernel).

    An axis grows to `stride * (size - 1) + kernel`, less the padding, which here is cropped off.
    With "same" or "causal" it grows to `stride * size`.
    """

    def parameters(self, shape: ExampleShape) -> dict[str, Param]:
        return self._parameters(shape, outputs_first=False)

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        return self._scatter(p, inputs[0], (None,) * self.rank, context)

    def transposed(
        self, p: Parameters, x: Signal, source: ExampleShape, context: LayerContext
    ) -> Signal:
        return self._gather({"W": p["W"]}, x, context)


class Conv1D(Conv):
    """Convolution along a series: `Conv1D(filters, kernel=3, stride=1, padding="valid")`.

    Example:
        >>> net = lm.Sequential([lm.Conv1D(8, 3, padding="causal")], input=lm.Series(2))
        >>> net.predict(np.ones((1, 10, 2))).shape
        (1, 10, 8)
    """

    rank = 1


class Conv2D(Conv):
    """Convolution over an image: `Conv2D(filters, kernel=3, stride=1, padding="valid")`.

    Example:
        >>> net = lm.Sequential([lm.Conv2D(8, 3, stride=2)], input=lm.Image(9, 9, 3))
        >>> net.predict(np.ones((1, 9, 9, 3))).shape
        (1, 4, 4, 8)
    """

    rank = 2


class Conv3D(Conv):
    """Convolution through a volume: `Conv3D(filters, kernel=3, stride=1, padding="valid")`."""

    rank = 3


class ConvTranspose1D(ConvTranspose):
    """Transposed convolution along a series, with the options of `Conv1D`."""

    rank = 1


class ConvTranspose2D(ConvTranspose):
    """Transposed convolution over an image, with the options of `Conv2D`.

    Example:
        >>> net = lm.Sequential([lm.ConvTranspose2D(8, 2, stride=2)], input=lm.Image(4, 4, 3))
        >>> net.predict(np.ones((1, 4, 4, 3))).shape
        (1, 8, 8, 8)
    """

    rank = 2


class ConvTranspose3D(ConvTranspose):
    """Transposed convolution through a volume, with the options of `Conv3D`."""

    rank = 3
