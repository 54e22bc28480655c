"""Layers that join several inputs into one."""

import functools
from collections.abc import Callable
from dataclasses import KW_ONLY, replace
from typing import ClassVar

import numpy as np

from lamina.engine import Array
from lamina.errors import ShapeError
from lamina.layers.alignment import closed_up
from lamina.layers.axes import inside_axis, length_of, presence
from lamina.layers.base import Inputs, Layer, LayerContext, Parameters, leading
from lamina.layers.signal import Signal
from lamina.validation import NonNegative


class Joining(Layer, abstract=True):
    """A layer whose output has a step wherever any masked input has one.

    Attributes:
        needs_all_masks: Drops the mask unless every input has one, as DL4J does.
    """

    arity: ClassVar[tuple[int, int | None]] = (1, None)

    _: KW_ONLY
    needs_all_masks: bool = False

    def joined(self, inputs: Inputs, value: Array) -> Signal:
        result = leading(inputs).carrying(value)
        if self.needs_all_masks and any(signal.mask is None for signal in inputs):
            return replace(result, mask=None)
        return result


class Merge(Joining, aliases=("concatenate",)):
    """Its inputs side by side.

    Attributes:
        axis: The axis of users' arrays to join along, the batch being 0. By default the features
            or channels. `Stack` joins along the batch. Along time, later layers see each series
            right after the one before, with no padding between them.

    Example:
        >>> net = lm.Graph({"a": 2, "b": 2}, {"out": (lm.Merge(), "a", "b")}, ["out"])
        >>> net.predict({"a": [[1, 2]], "b": [[3, 4]]}).tolist()
        [[1.0, 2.0, 3.0, 4.0]]
    """

    axis: int | None = None

    def restores(self, inputs: Inputs) -> bool:
        first = inputs[0].shape
        if first.series and inside_axis(first, self.axis) == 1:
            # What is joined in front of a series leaves its padding at the end.
            return any(signal.mask is not None for signal in inputs[:-1])
        return super().restores(inputs)

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        first = inputs[0]
        axis = inside_axis(first.shape, self.axis)
        _require_alike(inputs, lambda at, sizes: at == axis or len(sizes) < 2)
        y = np.concatenate([signal.value for signal in inputs], axis)
        if axis > 1 or not first.shape.series:
            return self.joined(inputs, y)
        context.needs_whole_series()
        masked = any(signal.mask is not None for signal in inputs)
        masks = [presence(signal) for signal in inputs]
        joined = Signal(y, np.concatenate(masks, 1) if masked else None, True, first.channels_first)
        has_gaps = any(signal.mask is not None for signal in inputs[:-1])
        return closed_up(joined, masks) if has_gaps and context.aligns else joined


class Elementwise(Joining, abstract=True):
    """Combines its inputs value by value.

    A size of 1 is broadcast, and a vector applies to every step of a series or pixel of an image.
    """

    def combine(self, values: list[Array]) -> Array:
        raise NotImplementedError

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        rank = max(len(signal.shape) for signal in inputs)
        aligned = tuple(_per_channel(signal, rank) for signal in inputs)
        _require_alike(aligned, lambda at, sizes: len(sizes - {1}) < 2, inputs)
        return self.joined(inputs, self.combine([signal.value for signal in aligned]))


class Add(Elementwise):
    """The sum of its inputs, as in a residual connection.

    Example:
        >>> net = lm.Graph({"a": 2, "b": 2}, {"out": (lm.Add(), "a", "b")}, ["out"])
        >>> net.predict({"a": [[1, 2]], "b": [[3, 4]]}).tolist()
        [[4.0, 6.0]]
    """

    def combine(self, values: list[Array]) -> Array:
        return functools.reduce(np.add, values)


class Subtract(Elementwise):
    """Its first input less its second."""

    arity: ClassVar[tuple[int, int | None]] = (2, 2)

    def combine(self, values: list[Array]) -> Array:
        return values[0] - values[1]


class Multiply(Elementwise):
    """The product of its inputs."""

    def combine(self, values: list[Array]) -> Array:
        return functools.reduce(np.multiply, values)


class Average(Elementwise):
    """The mean of its inputs."""

    def combine(self, values: list[Array]) -> Array:
        return functools.reduce(np.add, values) / len(values)


class Maximum(Elementwise):
    """The largest of its inputs. At a tie the gradient goes to the first."""

    def combine(self, values: list[Array]) -> Array:
        return functools.reduce(lambda a, b: np.where((b > a) | np.isnan(b), b, a), values)


class L2Distance(Layer, named="l2_distance"):
    """The Euclidean distance between its two inputs, as one value per example.

    Attributes:
        eps: The gradient is divided by the distance, or by this if that is smaller.
    """

    arity: ClassVar[tuple[int, int | None]] = (2, 2)

    eps: NonNegative = 1e-8

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        _require_alike(inputs, lambda at, sizes: len(sizes) < 2)
        if inputs[0].shape.series:
            context.needs_whole_series()
        gap = inputs[0].value - inputs[1].value
        distance = length_of(gap, tuple(range(1, gap.ndim)), self.eps)
        return leading(inputs).carrying(distance.reshape(gap.shape[0], 1))


def _per_channel(signal: Signal, rank: int) -> Signal:
    if len(signal.shape) > 1 or signal.shape.series:
        return signal
    batch, width = signal.value.shape
    return replace(signal, value=signal.value.reshape(batch, *[1] * (rank - 1), width))


def _require_alike(
    inputs: Inputs, fit: Callable[[int, set[int]], bool], given: Inputs = ()
) -> None:
    """Raise unless the inputs have one rank, and the fixed sizes along each axis `fit`."""
    shapes = [signal.shape for signal in inputs]
    if len(set(map(len, shapes))) > 1 or not all(
        fit(axis, set(sizes) - {None}) for axis, sizes in enumerate(zip(*shapes, strict=True), 1)
    ):
        listed = " and ".join(str(signal.shape.outside) for signal in given or inputs)
        raise ShapeError(f"its inputs have shapes {listed}, which do not fit. Make them agree.")
