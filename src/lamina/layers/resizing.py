"""Layers that enlarge, pad or crop series, images and volumes."""

import numpy as np

from lamina.engine import Array
from lamina.errors import ShapeError
from lamina.layers.base import Inputs, LayerContext, Parameters
from lamina.layers.signal import Signal, select
from lamina.layers.sliding import (
    Margins,
    PerAxis,
    Spatial,
    pad_axes,
    resized,
    resized_mask,
)


class Upsampling(Spatial, abstract=True):
    """Repeats each element `size` times along each axis."""

    size: PerAxis = 2

    def check(self) -> None:
        self.per_axis("size")

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        source, factors = inputs[0], self.per_axis("size")
        self.require_rank(source.shape)
        x, mask = source.value, source.time_mask
        for axis, factor in enumerate(factors, 1):
            x = np.repeat(x, factor, axis)
        return resized(source, x, source.mask if mask is None else np.repeat(mask, factors[0], 1))


class Border(Spatial, abstract=True):
    """A layer that moves the edges of its input. A masked series ends at its last present step."""

    def _moved_mask(self, source: Signal, shorter_by: int, context: LayerContext) -> Array | None:
        if source.shape.series and shorter_by:
            context.needs_whole_series()
        mask = source.time_mask
        return source.mask if mask is None else resized_mask(mask, shorter_by)


class ZeroPadding(Border, abstract=True):
    """Adds zeros: one amount on all sides, or for each axis an amount or a (before, after) pair."""

    padding: Margins = 1

    def check(self) -> None:
        self.margins("padding")

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        source, margins = inputs[0], self.margins("padding")
        self.require_rank(source.shape)
        padded = pad_axes(select(source.mask, source.value), margins)
        return resized(source, padded, self._moved_mask(source, -sum(margins[0]), context))


class Cropping(Border, abstract=True):
    """Cuts the edges off, by amounts that are given as `ZeroPadding`'s are."""

    cropping: Margins = 1

    def check(self) -> None:
        self.margins("cropping")

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        source, margins = inputs[0], self.margins("cropping")
        self.require_rank(source.shape)
        if any(size and size <= sum(m) for size, m in zip(source.shape[:-1], margins, strict=True)):
            raise ShapeError(
                f"cropping {self.cropping} leaves nothing of {source.shape.outside}. Crop less."
            )
        kept = source.value[:, *(slice(before, -after or None) for before, after in margins)]
        return resized(source, kept, self._moved_mask(source, sum(margins[0]), context))


class Upsampling1D(Upsampling):
    """Enlarges a series by repeating: `Upsampling1D(size=2)`."""

    rank = 1


class Upsampling2D(Upsampling):
    """Enlarges an image by repeating: `Upsampling2D(size=2)`."""

    rank = 2


class Upsampling3D(Upsampling):
    """Enlarges a volume by repeating: `Upsampling3D(size=2)`."""

    rank = 3


class ZeroPadding1D(ZeroPadding):
    """Puts zeros around a series: `ZeroPadding1D(padding=1)`."""

    rank = 1


class ZeroPadding2D(ZeroPadding):
    """Puts zeros around an image: `ZeroPadding2D(padding=1)`."""

    rank = 2


class ZeroPadding3D(ZeroPadding):
    """Puts zeros around a volume: `ZeroPadding3D(padding=1)`."""

    rank = 3


class Cropping1D(Cropping):
    """Cuts the edges off a series: `Cropping1D(cropping=1)`."""

    rank = 1


class Cropping2D(Cropping):
    """Cuts the edges off an image: `Cropping2D(cropping=1)`."""

    rank = 2


class Cropping3D(Cropping):
    """Cuts the edges off a volume: `Cropping3D(cropping=1)`."""

    rank = 3
