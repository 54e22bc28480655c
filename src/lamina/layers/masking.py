"""Layers that apply a mask, or find one in the data."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from lamina.engine import Array, ops
from lamina.layers.alignment import aligned, restored
from lamina.layers.base import Inputs, Layer, LayerContext, Parameters, require_series, run
from lamina.layers.signal import Signal, select, spread
from lamina.layers.wrappers import Wrapper


class MaskLayer(Layer, named="mask"):
    """Multiplies by the mask.

    Masked steps are 0 already, so this matters only behind the variants for DL4J's models that
    leave values there.
    """

    def forward(self, p: Parameters, x: Array, context: LayerContext) -> Array:
        return x if context.mask is None else x * spread(context.mask, x.ndim)


class Masking(Layer):
    """Masks the steps whose features, or whose token, all equal `value`, for all later layers.

    Example:
        >>> net = lm.Sequential([lm.Masking(), lm.GlobalAvgPool()], input=lm.Series(1))
        >>> net.predict(np.array([[[0], [2], [4]]])).tolist()
        [[3.0]]
    """

    needs_given_steps = True

    value: float = 0.0

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        return _without_padding(inputs[0], self.value, context)


class MaskZero(Wrapper):
    """As `Masking`, for the layer inside alone: later layers get no mask."""

    needs_given_steps = True

    value: float = 0.0

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        masked = (_without_padding(inputs[0], self.value, context), *inputs[1:])
        return replace(restored(run(self.inner, p, masked, context)), mask=None)


class IgnoreMask(Wrapper):
    """A layer that takes masked steps for data and leaves results there, as Keras's do.

    Attributes:
        present: A step of the output is present if it is in "any" or in "all" of the masked inputs.
            With "always" the mask ends here.
    """

    needs_given_steps = True

    present: Literal["any", "all", "always"] = "any"

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        y = run(self.inner, p, tuple(replace(x, mask=None) for x in inputs), context)
        masks = [x.mask for x in inputs if x.mask is not None]
        if self.present == "always" or not masks:
            return y
        join = np.maximum if self.present == "any" else np.minimum
        return replace(y, mask=functools.reduce(join, masks), filled=True)


class FillMasked(Layer):
    """Repeats the latest present step at each masked one, as Keras's recurrent layers do."""

    needs_given_steps = True

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        (x,) = inputs
        require_series(x.shape)
        if (mask := x.step_mask()) is None:
            return x.carrying(x.value)
        context.needs_whole_series()

        def step(old: Sequence[Array], new: Sequence[Array]) -> tuple[list[Array], list[Array]]:
            latest = select(new[1], new[0], old[0])
            return [latest], [latest]

        _, (y,) = ops.scan(step, [np.zeros_like(x.value[:, 0])], [x.value, mask])
        return replace(x.carrying(y), filled=True)


def _without_padding(series: Signal, value: float, context: LayerContext) -> Signal:
    require_series(series.shape)
    x = series.value
    mask = select(series.mask, (x != value).any(axis=tuple(range(2, x.ndim))) * 1.0)
    masked = replace(series, value=select(mask, x), mask=mask)
    return aligned(masked) if context.aligns else masked
