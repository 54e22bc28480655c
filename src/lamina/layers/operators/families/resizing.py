"""Resizing, one axis after another."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lamina.effort import spend
from lamina.engine import Array, ops
from lamina.engine.composites.resample import resample
from lamina.engine.dims import Dim, Size, SizeDependent
from lamina.engine.primitives import moves
from lamina.engine.tensor import Tensor, tensor
from lamina.errors import ConfigError, ShapeError
from lamina.layers.operators.constants import numbers
from lamina.layers.operators.matching import along
from lamina.layers.operators.registry import operator

_LONGEST_AXIS = 1 << 16


class _Axis(NamedTuple):
    """An axis's sizes. `scale` is None where it is just their ratio."""

    old: Size
    new: Size
    scale: float | None
    region: tuple[float, float] = (0.0, 1.0)

    @property
    def is_free(self) -> bool:
        return isinstance(self.old, Dim) or isinstance(self.new, Dim)

    def sources(self, mode: str) -> Any:
        """Where each new element lies among the old. For fixed sizes, as exact NumPy numbers."""
        old, new = (ops.scalar(n) if self.is_free else np.float64(n) for n in self[:2])
        places = ops.arange(self.new) if self.is_free else np.arange(float(self.new))
        exact = new if self.scale is None else old * self.scale
        centered = (places + 0.5) * old / exact - 0.5
        if mode == "half_pixel":
            return centered
        if mode == "half_pixel_symmetric":
            return centered + old / 2 * (1 - new / exact)
        if mode == "pytorch_half_pixel":
            return np.where(new > 1, centered, 0)
        if mode == "tf_half_pixel_for_nn":
            return centered + 0.5
        if mode == "asymmetric":
            return places * old / exact
        if mode not in ("align_corners", "tf_crop_and_resize"):
            raise ConfigError(f"its coordinate transformation {mode!r} is not supported.")
        start, end = self.region
        spread = start * (old - 1) + places * (end - start) * (old - 1) / np.maximum(new - 1, 1)
        middle = 0 if mode == "align_corners" else (start + end) * (old - 1) / 2
        return np.where(new > 1, spread, middle)


def _scaled(size: Size, scale: float) -> Size:
    if isinstance(size, int):
        return math.floor(np.float32(size) * np.float32(scale))
    numerator, denominator = scale.as_integer_ratio()
    if denominator > 1024:
        raise SizeDependent
    return size * numerator // denominator


def _axes(old: list[Size], scales: Any, sizes: Any, policy: str) -> list[_Axis]:
    if sizes is None or sizes.size == 0:
        pairs = zip(old, numbers(scales, "scales"), strict=True)
        return [_Axis(size, _scaled(size, scale), scale) for size, scale in pairs]
    new = numbers(sizes, "sizes")
    if policy == "stretch":
        return [_Axis(a, b, None) for a, b in zip(old, new, strict=True)]
    scale = (min if policy == "not_larger" else max)(b / a for a, b in zip(old, new, strict=True))
    return [_Axis(size, math.floor(scale * int(size) + 0.5), scale) for size in old]


def _taken(x: Array, axis: int, places: Any) -> Array:
    """The places are clamped to the axis."""
    rows = moves.gather(tensor(np.moveaxis(x, axis, 0)).value, tensor(places).value)
    return np.moveaxis(Tensor(rows), 0, axis)


def _nearest(x: Array, axis: int, sizes: _Axis, transformation: str, rounding: str) -> Array:
    times = sizes.new // sizes.old if not sizes.is_free else sizes.scale or 0
    if times >= 1 and times == int(times) and sizes.old * int(times) == sizes.new:
        sample = _Axis(2, 2 * int(times), None) if sizes.is_free else sizes
        places = _rounded(sample.sources(transformation), rounding).clip(0, int(sample.old) - 1)
        regular = transformation in ("asymmetric", "half_pixel") or not sizes.is_free
        if regular and np.array_equal(places, np.arange(len(places)) // times):
            return np.repeat(x, int(times), axis)
    if sizes.is_free:
        raise SizeDependent  # A rounding error in a traced coordinate would pick another element.
    return _taken(x, axis, _rounded(sizes.sources(transformation), rounding))


def _rounded(places: np.ndarray, rounding: str) -> np.ndarray:
    ways = {"floor": np.floor(places), "round_prefer_ceil": np.floor(places + 0.5)}
    ways |= {"ceil": np.ceil(places), "round_prefer_floor": np.ceil(places - 0.5)}
    return ways[rounding]


def _weight(distance: Any, cubic: float | None) -> Any:
    d = abs(distance)
    if cubic is None:
        return np.maximum(1 - d, 0)
    near, far = ((cubic + 2) * d - (cubic + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * cubic
    return np.where(d <= 1, near, np.where(d < 2, far, 0))


def _interpolated(
    x: Array, axis: int, places: Any, cubic: float | None, width: float, exclude_outside: int
) -> Array:
    """`width` stretches the filter, to smooth an image that shrinks."""
    reach, size = math.ceil(width * (1 if cubic is None else 2)), x.shape[axis]
    spend(reach * (1 + (places.size // 256 if isinstance(places, np.ndarray) else 0)))
    taps = [np.floor(places) + offset for offset in range(1 - reach, reach + 1)]
    weights = [_weight((tap - places) / width, cubic) for tap in taps]
    if exclude_outside:
        last = size - 1 if isinstance(size, int) else ops.scalar(size - 1)
        weights = [w * ((tap >= 0) & (tap <= last)) for tap, w in zip(taps, weights, strict=True)]
    shares = np.stack(weights, axis=1)
    shares = shares / shares.sum(axis=1, keepdims=True)
    return resample.apply(x, np.stack(taps, axis=1), shares, axis=axis)[0]


@operator("Resize")
def resize(
    x: Array,
    roi: Array | None = None,
    scales: Any = None,
    sizes: Array | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Array:
    listed = [axis % x.ndim for axis in axes or range(x.ndim)]
    changes = _axes([x.shape[axis] for axis in listed], scales, sizes, keep_aspect_ratio_policy)
    transformation = coordinate_transformation_mode
    if crops := transformation == "tf_crop_and_resize":
        ends = numbers(roi, "region")
        changes = [
            one._replace(region=(ends[i], ends[i + len(listed)])) for i, one in enumerate(changes)
        ]
    outside = []
    # The last axis is the slowest to resize, so it comes before the image has grown.
    for axis, change in zip(listed[::-1], changes[::-1], strict=True):
        if change.old == change.new and change.scale in (None, 1) and change.region == (0, 1):
            continue
        if isinstance(change.new, int) and not 0 < change.new <= _LONGEST_AXIS:
            raise ShapeError(f"it resizes an axis to {change.new}. The limit is {_LONGEST_AXIS:,}.")
        places = change.sources(transformation)
        if mode == "nearest":
            x = _nearest(x, axis, change, transformation, nearest_mode)
        else:
            width = (
                max(1 / (change.scale or int(change.new) / int(change.old)), 1) if antialias else 1
            )
            cubic = cubic_coeff_a if mode == "cubic" else None
            x = _interpolated(x, axis, places, cubic, width, exclude_outside)
        if crops:
            outside.append(
                along(tensor((places < 0) | (places > int(change.old) - 1)), axis, x.ndim)
            )
    for mask in outside:
        x = np.where(mask, extrapolation_value, x)
    return x


@operator("Upsample")
@operator("Resize", until=10)
def upsample(x: Array, scales: Any, *, mode: str = "nearest") -> Array:
    shrinks = any(scale < 1 for scale in numbers(scales, "scales"))
    return resize(
        x,
        scales=scales,
        mode=mode,
        coordinate_transformation_mode="asymmetric",
        nearest_mode="ceil" if shrinks else "floor",
    )
