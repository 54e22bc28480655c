"""Layers that move the pixels of each small block into the channels or the batch."""

from typing import Any

from lamina.engine import Array, ops
from lamina.errors import ShapeError
from lamina.layers.base import Inputs, LayerContext, Parameters
from lamina.layers.signal import Signal
from lamina.layers.sliding import Margins, PerAxis, Spatial, pad_axes


class Blockwise(Spatial, abstract=True):
    """A layer that cuts an image into blocks of `block` pixels along each axis."""

    rank = 2

    block: PerAxis = 2

    def check(self) -> None:
        self.per_axis("block")

    def _cut(self, x: Array, context: LayerContext) -> Array:
        """An image as (batch, blocks down, block's height, blocks across, its width, channels)."""
        sizes: list[Any] = []
        for size, block in zip(x.shape[1:-1], self.per_axis("block"), strict=True):
            if isinstance(size, int) and size % block:
                raise ShapeError(
                    f"an image of {x.shape[1:-1]} does not divide into blocks of {self.block}. "
                    "Pad or crop it first."
                )
            if not isinstance(size, int):
                found = ops.scalar(size)[None]
                context.require(found % block == 0, found, f"a size that divides by {block}")
            sizes += [size // block, block]
        x = x[:, : sizes[0] * sizes[1], : sizes[2] * sizes[3]]
        return x.reshape(x.shape[0], *sizes, x.shape[-1])


class SpaceToDepth(Blockwise):
    """Each block becomes one pixel. Its channels are the block's pixels, row by row."""

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        self.require_rank(inputs[0].shape)
        blocks = self._cut(inputs[0].value, context).transpose(0, 1, 3, 2, 4, 5)
        batch, down, across, height, width, channels = blocks.shape
        return inputs[0].carrying(blocks.reshape(batch, down, across, height * width * channels))


class SpaceToBatch(Blockwise):
    """Pads with zeros, then makes a smaller image of each position within the blocks.

    The batch grows: row `k * batch + n` holds pixel `k` of every block of example `n`.
    """

    padding: Margins = 0

    def check(self) -> None:
        super().check()
        self.margins("padding")

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        source = inputs[0]
        self.require_rank(source.shape)
        blocks = self._cut(pad_axes(source.value, self.margins("padding")), context)
        batch, down, height, across, width, channels = blocks.shape
        y = blocks.transpose(2, 4, 0, 1, 3, 5).reshape(
            height * width * batch, down, across, channels
        )
        return Signal(y, channels_first=source.channels_first)
