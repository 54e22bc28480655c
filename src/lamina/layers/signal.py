"""What flows from layer to layer: a channels-last tensor, and what is known about it."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from lamina.engine import Array, dims
from lamina.errors import ShapeError


class ExampleShape(tuple[Any, ...]):
    """The channels-last shape of one example, with None for a size that is free.

    Attributes:
        series: Whether the first axis is time. Every shape of two axes is a series.
        channels_first: Whether users' arrays have their channels first, as DL4J's do.
    """

    series: bool
    channels_first: bool

    def __new__(
        cls, sizes: Iterable[Any], series: bool = False, channels_first: bool = False
    ) -> Self:
        shape = super().__new__(cls, (s if isinstance(s, int) else None for s in sizes))
        shape.series, shape.channels_first = series or len(shape) == 2, channels_first
        return shape

    @property
    def step(self) -> "ExampleShape":
        """The shape of one step of a series."""
        return ExampleShape(self[1:], False, self.channels_first)

    @property
    def features(self) -> int:
        """The number of values in an example or, for a series, in one step."""
        sizes = self[self.series :]
        if None in sizes:
            raise ShapeError(
                f"its input {tuple(self)} has a free size, so it cannot be flattened. "
                "Fix the size, or put global pooling before this layer."
            )
        return int(math.prod(sizes))

    @property
    def channel_axis(self) -> int:
        """The axis of a user's batch that holds the channels, or -1 if it is the last."""
        if not self.channels_first or len(self) < 2:
            return -1
        return 2 if self.series and len(self) > 2 else 1

    @property
    def time_axis(self) -> int:
        """The axis of a user's batch of series that holds the steps."""
        return 2 if self.channel_axis == 1 else 1

    @property
    def outside(self) -> tuple[Any, ...]:
        """The shape in the order of users' arrays."""
        return self.arranged((None, *self))[1:]

    def arranged(self, batch: tuple[Any, ...]) -> tuple[Any, ...]:
        """The sizes of a channels-last batch of such examples, in the order of users' arrays."""
        axis = self.channel_axis
        return batch if axis < 0 else (*batch[:axis], batch[-1], *batch[axis:-1])

    def to_inside(self, x: Array) -> Array:
        """A batch in users' order, as channels-last."""
        return np.moveaxis(x, self.channel_axis, -1) if self else x

    def to_outside(self, x: Array) -> Array:
        """A channels-last batch, in users' order."""
        return np.moveaxis(x, -1, self.channel_axis) if self else x


@dataclass(frozen=True)
class Objective:
    """What an output layer is trained towards.

    Attributes:
        rows: From the channels-last labels and their mask (or None), the losses. Their shape starts
            as the labels' does; the network masks, weighs and sums them.
        labels: The shape of the labels, batch included, or None if there are none.
        kind: "classes" and "flags" (independent yes or no) also take class indices as labels.
        bounds: The least and the most that a label may be.
        scores: What metrics judge, if it is not the output: the probabilities behind logits.
    """

    rows: Callable[[Any, Array | None], Array]
    labels: tuple[Any, ...] | None
    kind: Literal["classes", "flags", "values"] = "values"
    bounds: tuple[float, float] = (-math.inf, math.inf)
    scores: Array | None = None


@dataclass(frozen=True, eq=False)
class Shift:
    """Where a batch of series was in its padding, before each row was moved to start at step 0.

    Attributes:
        before: For each row, the masked steps before its series.
        after: Those after it.
        length: The number of steps, padding included.
        places: If gaps were closed too, where each step is now, or -1 for one that was padding.
    """

    before: Array
    after: Array
    length: dims.Size
    places: Array | None = None


IN_PLACE = Shift(np.zeros(0), np.zeros(0), 0)
"""Marks a signal that was moved back, so that it does not inherit its layer's input's shift."""


@dataclass(frozen=True)
class Signal:
    """A layer's input or output.

    Attributes:
        value: The channels-last batch.
        mask: Shaped as the first one or two axes of `value`, and 1 where it is present; or None.
        series: Whether axis 1 is time.
        channels_first: Whether users' arrays have their channels first.
        filled: Whether masked steps hold values, as behind some of DL4J's layers, and not zeros.
        shift: How `lamina.layers.alignment` moved the series that this one is computed from.
        state: A recurrent layer's final state.
        objective: An output layer's loss.
        autoencoder: Behind one, answers `question(layer, p, x, context)` on the input that reached
            it. The answer has a row per example or step, and is 0 where that input is masked.
    """

    value: Array
    mask: Array | None = None
    series: bool = False
    channels_first: bool = False
    state: tuple[Array, ...] = ()
    objective: Objective | None = None
    autoencoder: Callable[[Callable[..., Array]], Array] | None = None
    filled: bool = False
    shift: Shift | None = None

    @property
    def shape(self) -> ExampleShape:
        return ExampleShape(self.value.shape[1:], self.series, self.channels_first)

    def carrying(self, value: Array) -> "Signal":
        """A signal that is computed from this one. If time is left as it was, so is the mask."""
        timed = (
            self.shape.series
            and value.ndim >= min(3, self.value.ndim)
            and value.shape[:2] == self.value.shape[:2]
        )
        per_row = self.mask is not None and self.mask.shape == value.shape[:1]
        return Signal(value, self.mask if timed or per_row else None, timed, self.channels_first)

    def flattened(self) -> Array:
        """Each example, or each step of a series, as a vector in the order of users' arrays."""
        shape, x = self.shape, self.value
        if len(shape) - shape.series == 1:
            return x
        return shape.to_outside(x).reshape(*x.shape[: 1 + shape.series], shape.features)

    @property
    def time_mask(self) -> Array | None:
        """The `(batch, time)` mask of a series, or None if it has none or masks whole rows."""
        return self.mask if self.mask is not None and self.mask.ndim == 2 else None

    def step_mask(self) -> Array | None:
        """The mask of a series as `(batch, time)`, or None."""
        if self.mask is None:
            return None
        return np.broadcast_to(spread(self.mask, 2), self.value.shape[:2])


def spread(mask: Array, ndim: int) -> Array:
    """`mask` with axes of size 1 after it, to broadcast against a tensor of `ndim` axes."""
    return mask.reshape(*mask.shape, *[1] * (ndim - mask.ndim))


def select(mask: Array | None, x: Array, otherwise: Array | float = 0) -> Array:
    """`x` where the mask, which may be None, is set. Whatever is elsewhere, even NaN, is gone."""
    return x if mask is None else np.where(spread(mask, x.ndim), x, otherwise)


def as_rows(x: Array) -> Array:
    """`x` as a matrix, with all axes but the last joined."""
    return x.reshape(dims.product(x.shape[:-1]), x.shape[-1])
