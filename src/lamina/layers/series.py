"""Layers that make a series from a vector, take a vector from one, or reverse one."""

from dataclasses import KW_ONLY, replace
from typing import Any, ClassVar

import numpy as np

from lamina.engine import Array, ops
from lamina.errors import ShapeError
from lamina.layers.alignment import take_steps
from lamina.layers.base import Inputs, Layer, LayerContext, Parameters, require_series
from lamina.layers.signal import Signal
from lamina.layers.wrappers import last_step
from lamina.validation import Count


class RepeatVector(Layer):
    """A series that has its input at each of `steps` steps."""

    steps: Count

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        (x,) = inputs
        y = Signal(_repeated(x, self.steps), x.mask, True, x.channels_first)
        return replace(y, mask=y.step_mask())


class DuplicateToSeries(Layer):
    """Its first input at each step of its second, a series, whose mask it takes."""

    arity: ClassVar[tuple[int, int | None]] = (2, 2)

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        x, series = inputs
        require_series(series.shape)
        return Signal(_repeated(x, series.value.shape[1]), series.mask, True, series.channels_first)


def _repeated(x: Signal, steps: Any) -> Array:
    if x.shape.series:
        raise ShapeError(f"its input {x.shape.outside} is a series already. Give it a vector.")
    batch, *example = x.value.shape
    return np.broadcast_to(x.value[:, None], (batch, steps, *example))


class LastStep(Layer):
    """The last step of a series that is not masked; zeros if all are.

    With a second input, that one's mask decides. `LastTimeStep` does the same around a layer.
    """

    arity: ClassVar[tuple[int, int | None]] = (1, 2)

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        return last_step(_masked_as_last(inputs))


class FirstStep(Layer):
    """The first step of a series that is not masked, such as a class token; zeros if all are.

    Example:
        >>> net = lm.Sequential([lm.FirstStep()], input=lm.Series(1))
        >>> net.predict(np.array([[[7], [8], [9]]])).tolist()
        [[7.0]]
    """

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        context.needs_whole_series()
        return last_step(_masked_as_last(inputs), backwards=True)


class ReverseTime(Layer):
    """A series backwards. The steps that are present change places, and the mask stays as it is.

    With a second input, that one's mask says which steps are present.

    Attributes:
        ignore_mask: Reverses all steps and still leaves the mask, as DL4J does unless told of it.
    """

    arity: ClassVar[tuple[int, int | None]] = (1, 2)

    _: KW_ONLY
    ignore_mask: bool = False

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        context.needs_whole_series()
        x = _masked_as_last(inputs)
        if x.mask is None or self.ignore_mask:
            return x.carrying(x.value[:, ::-1])
        present, places = (x.step_mask() != 0) * 1.0, ops.arange(x.value.shape[1])
        before, after = present @ (places[:, None] < places), present @ (places[:, None] > places)
        # A step comes from the one that has as many present steps before it as it has after it.
        mirrors = (after[:, :, None] == before[:, None]) * (present * places)[:, None]
        return x.carrying(take_steps(x.value, mirrors.sum(axis=2)))


def _masked_as_last(inputs: Inputs) -> Signal:
    """The first input, a series, with the mask of the last."""
    for signal in inputs:
        require_series(signal.shape)
    mask = inputs[-1].step_mask()
    if mask is not None:
        mask = np.broadcast_to(mask, inputs[0].value.shape[:2])
    return replace(inputs[0], mask=mask)
