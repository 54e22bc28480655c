"""The layer that ends a forecasting model."""

from typing import Any, ClassVar

import numpy as np

from lamina.engine import Array
from lamina.errors import ConfigError
from lamina.layers.base import Layer, LayerContext, Parameters
from lamina.validation import NonNegative


class ForecastBlend(Layer):
    """The weighted mean of forecasts with intervals, in the series' own units.

    The first input is `(batch, 3)`: each series' level, its scale, and its least possible value.
    Each other input is `(batch, 3 * horizon)`: a scaled forecast, then its lows, then its highs.
    The output is `(batch, horizon, 3)`: the forecast, the low and the high, which never cross.

    Attributes:
        weights: One for each forecast.
        widening: Multiplies the width of the interval.

    Example:
        >>> nodes = {"blend": (lm.ForecastBlend([0.5, 0.5], widening=2), "units", "a", "b")}
        >>> net = lm.Graph({"units": 3, "a": 3, "b": 3}, nodes, "blend")
        >>> net.predict({"units": [[100, 10, 0]], "a": [[1, 0, 2]], "b": [[3, 2, 4]]}).tolist()
        [[[120.0, 100.0, 140.0]]]
    """

    arity: ClassVar[tuple[int, int | None]] = (2, None)

    weights: tuple[float, ...]
    widening: NonNegative = 1.0

    def forward(self, p: Parameters, x: Any, context: LayerContext) -> Array:
        units, *forecasts = x
        if len(forecasts) != len(self.weights):
            raise ConfigError(f"it has {len(self.weights)} weights for {len(forecasts)} forecasts.")
        first, *others = (w * one for w, one in zip(self.weights, forecasts, strict=True))
        mean = sum(others, first)
        if mean.ndim != 2 or mean.shape[1] % 3 or units.shape[1:] != (3,):
            raise ConfigError("it takes a vector of 3 values, then vectors of 3 * horizon.")
        horizon = mean.shape[1] // 3
        centre, low, high = (mean[:, at * horizon : (at + 1) * horizon] for at in range(3))
        low = centre - self.widening * np.maximum(centre - low, 0)
        high = centre + self.widening * np.maximum(high - centre, 0)
        level, scale, floor = (units[:, at : at + 1] for at in range(3))
        return np.stack([np.maximum(level + scale * v, floor) for v in (centre, low, high)], -1)
