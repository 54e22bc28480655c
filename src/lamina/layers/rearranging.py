"""Layers that move values without changing them: within examples, or along the batch."""

import functools
import math
from dataclasses import KW_ONLY, replace
from typing import ClassVar, Literal

import numpy as np

from lamina.engine import Array, dims, ops
from lamina.errors import ConfigError, ShapeError
from lamina.layers.axes import from_outside, inside_axis, presence
from lamina.layers.base import Inputs, Layer, LayerContext, Parameters, require_series
from lamina.layers.merging import Joining
from lamina.layers.signal import Signal, select
from lamina.validation import Count, Natural


class Subset(Layer):
    """The features or channels from `start` up to, and without, `stop`.

    Attributes:
        axis: Another axis of users' arrays to cut, the batch being 0.
    """

    start: Natural
    stop: Count
    axis: int | None = None

    def check(self) -> None:
        if self.stop <= self.start:
            raise ConfigError(f"Subset: stop ({self.stop}) must be above start ({self.start}).")

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        (x,) = inputs
        axis = inside_axis(x.shape, self.axis)
        if (size := x.shape[axis - 1]) is not None and size < self.stop:
            raise ShapeError(f"it stops at {self.stop}, but that axis of its input has {size}.")
        part = (slice(None),) * axis + (slice(self.start, self.stop),)
        if axis > 1 or not x.shape.series:
            return x.carrying(x.value[part])
        context.needs_whole_series()
        mask = None if (steps := x.step_mask()) is None else steps[part]
        return Signal(x.value[part], mask, True, x.channels_first)


class Permute(Layer):
    """Each example with its axes in another order.

    Attributes:
        order: For each axis of the output, the axis of the input that it is. Both are numbered from
            1, as in users' arrays.
        channels_first: Whether the output, and what follows, has its channels first. By default,
            as the input does.
    """

    order: tuple[int, ...]
    _: KW_ONLY
    channels_first: bool | None = None

    def check(self) -> None:
        if sorted(self.order) != list(range(1, len(self.order) + 1)):
            raise ConfigError(f"Permute: {self.order} must hold each axis once, counting from 1.")

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        (x,) = inputs
        shape, order = x.shape, (0, *self.order)
        if len(shape) != len(self.order):
            raise ShapeError(f"{self.order} is not a permutation of the axes of {shape.outside}.")
        first = x.channels_first if self.channels_first is None else self.channels_first
        sources = [shape.arranged(tuple(range(len(order))))[axis] for axis in order]
        time_at = 2 if first and len(shape) == 2 else 1
        timed = shape.series and sources[time_at] == 1
        if shape.series and not timed:
            context.needs_whole_series()
        y = from_outside(shape.to_outside(x.value).transpose(order), first, timed)
        return replace(
            y, mask=x.mask if timed or (x.mask is not None and x.mask.ndim == 1) else None
        )


class ReshapeBatch(Layer):
    """The whole batch in another shape, which may have another number of rows.

    A row or step of the output is present if any value in it was.

    Attributes:
        shape: With the batch, in the axis order of the network's arrays. The first size follows
            from the others, unless one of them is -1.
        order: "C" for row-major, or "F" for column-major.
        channels_first: Whether `shape`, and what follows, has its channels first. By default, as
            the input does.
    """

    needs_given_steps = True

    shape: tuple[int, ...]
    order: Literal["C", "F"] = "C"
    _: KW_ONLY
    channels_first: bool | None = None

    def check(self) -> None:
        sizes = self.shape
        if len(sizes) < 2 or sizes.count(-1) > 1 or any(s < 1 and s != -1 for s in sizes):
            raise ConfigError(
                f"ReshapeBatch: {sizes} must hold two or more sizes above 0, or one of them -1."
            )

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        (x,) = inputs
        if x.shape.series:
            context.needs_whole_series()
        first = x.channels_first if self.channels_first is None else self.channels_first
        sizes = self.shape if -1 in self.shape else (-1, *self.shape[1:])

        def reshaped(value: Array) -> Signal:
            value = x.shape.to_outside(value)
            if self._makes_free_sizes_one_row(value.shape):
                rows = value.reshape(value.shape[0], -1)
                value = ops.pinned(rows, (rows.shape[0], math.prod(sizes[1:])))
            return from_outside(value.reshape(sizes, order=self.order), first)

        y = reshaped(x.value)
        if x.mask is None:
            return y
        present = reshaped(select(x.mask, np.ones_like(x.value))).value
        return replace(y, mask=present.max(axis=tuple(range(1 + y.shape.series, present.ndim))))

    def _makes_free_sizes_one_row(self, given: tuple[dims.Size, ...]) -> bool:
        """Where free sizes hide the number of rows, each example must be one."""
        fixed = all(isinstance(size, int) for size in given[1:])
        if fixed or self.order != "C" or -1 in self.shape[1:]:
            return False
        return dims.divide(dims.product(given), math.prod(self.shape[1:])) is None


class Stack(Joining):
    """Its inputs as one batch, one after another, so that the same layers see them all.

    Series are padded at the end to the longest, and the padding is masked. `Unstack` parts them.
    """

    needs_given_steps = True

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        first, series = inputs[0], inputs[0].shape.series
        if len({(s.shape.series, s.shape[s.shape.series :]) for s in inputs}) > 1:
            listed = " and ".join(str(signal.shape.outside) for signal in inputs)
            raise ShapeError(f"its inputs have shapes {listed}. Only their lengths may differ.")
        lengths = [signal.value.shape[1] for signal in inputs]
        longest = functools.reduce(lambda a, b: a + dims.at_least_zero(b - a), lengths)

        def stacked(arrays: list[Array]) -> Array:
            return np.concatenate([_lengthened(x, longest) if series else x for x in arrays])

        masked = [signal.mask is not None for signal in inputs]
        needed = all(masked) if self.needs_all_masks else any(masked) or len(set(lengths)) > 1
        mask = stacked([presence(signal) for signal in inputs]) if needed else None
        return Signal(stacked([s.value for s in inputs]), mask, series, first.channels_first)


def _lengthened(x: Array, length: dims.Size) -> Array:
    return np.pad(x, [(0, 0), (0, length - x.shape[1]), *[(0, 0)] * (x.ndim - 2)])


class Unstack(Layer):
    """Part `index`, from 0, of a batch that is cut into `count` equal parts."""

    needs_given_steps = True

    index: Natural
    count: Count

    def check(self) -> None:
        if self.index >= self.count:
            raise ConfigError(f"Unstack: index ({self.index}) must be below count ({self.count}).")

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        (x,) = inputs
        mask = None if x.mask is None else np.split(x.mask, self.count)[self.index]
        return Signal(np.split(x.value, self.count)[self.index], mask, x.series, x.channels_first)


class FoldTime(Layer):
    """Each step of a series as a row of its own: step t of example n is row `t * batch + n`.

    This is DL4J's order. `TimeDistributed` is the simpler way to apply layers to each step.
    """

    needs_given_steps = True

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        (x,) = inputs
        require_series(x.shape)
        batch, time, *step = x.value.shape
        y = x.value.swapaxes(0, 1).reshape(time * batch, *step or [1])
        mask = None if (steps := x.step_mask()) is None else steps.T.reshape(time * batch)
        return Signal(y, mask, False, x.channels_first)


class UnfoldTime(Layer):
    """Undoes `FoldTime`. Its second input is the series that was folded, for its size and mask."""

    needs_given_steps = True
    arity: ClassVar[tuple[int, int | None]] = (2, 2)

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        rows, series = inputs
        require_series(series.shape)
        batch, time = series.value.shape[:2]
        y = rows.value.reshape(time, batch, *rows.value.shape[1:]).swapaxes(0, 1)
        return Signal(y, series.mask, True, series.channels_first)


class PoolHelper(Layer):
    """Drops the first row and column of each image, as GoogLeNet's weights from Caffe need."""

    def forward(self, p: Parameters, x: Array, context: LayerContext) -> Array:
        shape = context.inputs[0].shape
        if len(shape) != 3 or shape.series:
            raise ShapeError(f"it needs an image, but its input has shape {shape.outside}.")
        return x[:, 1:, 1:]
