"""Layers that apply a mask, or find one in the data."""

from dataclasses import replace

from lamina.engine import Array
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


def _without_padding(series: Signal, value: float, context: LayerContext) -> Signal:
    require_series(series.shape)
    x = series.value
    mask = select(series.mask, (x != value).any(axis=tuple(range(2, x.ndim))) * 1.0)
    masked = replace(series, value=select(mask, x), mask=mask)
    return aligned(masked) if context.aligns else masked
