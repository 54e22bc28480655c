"""What convolution and pooling share: a window's geometry, and how it moves a series' mask.

A padded, masked series gives the steps and the values that it would give alone. Every layer that
changes the length of a series keeps that promise through `resized_mask`.
"""

from dataclasses import KW_ONLY, replace
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from lamina.engine import Array, dims, ops
from lamina.engine.ops import Window
from lamina.errors import ConfigError, ShapeError
from lamina.layers.base import Layer, LayerContext
from lamina.layers.signal import ExampleShape, Signal, select
from lamina.validation import Count, Natural

PerAxis = Count | tuple[Count, ...]
"""One number for all axes, or one for each."""

Margins = Natural | tuple[Natural | tuple[Natural, Natural], ...]
"""One number for all sides, or for each axis a number or a (before, after) pair."""

Padding = Literal["valid", "same", "causal"] | Margins

_INPUTS = {
    1: "a series (time, channels)",
    2: "an image (height, width, channels)",
    3: "a volume (depth, height, width, channels)",
}


class Spatial(Layer, abstract=True):
    """A layer that works along the `rank` axes between the batch and the channels."""

    rank: ClassVar[int]

    def per_axis(self, option: str) -> tuple[Any, ...]:
        """An option's value for each axis."""
        value = getattr(self, option)
        if not isinstance(value, tuple):
            return (value,) * self.rank
        if len(value) != self.rank:
            raise ConfigError(
                f"{self.title}: {option} needs one value, or one for each of its {self.rank} "
                f"axes, not {value}."
            )
        return value

    def margins(self, option: str) -> tuple[tuple[int, int], ...]:
        """An option's (before, after) pair for each axis. One axis takes a plain pair too."""
        value = getattr(self, option)
        if self.rank == 1 and isinstance(value, tuple) and list(map(type, value)) == [int, int]:
            return ((value[0], value[1]),)
        return tuple(v if isinstance(v, tuple) else (v, v) for v in self.per_axis(option))

    def require_rank(self, shape: ExampleShape) -> None:
        """Raise a `ShapeError` that says the fix, unless `shape` has this layer's axes."""
        found = len(shape) - 1
        if found == self.rank:
            return
        if shape.series and found == self.rank + 1:
            fix = "To apply it to each step, wrap it in lm.TimeDistributed."
        elif shape.series and found == 0:
            fix = "Put lm.Embedding before it."
        elif found in _INPUTS:
            fix = f"Use a {found}D layer, or lm.Reshape."
        else:
            declared = ("Series", "Image", "Volume")[self.rank - 1]
            fix = f"Declare the input as lm.{declared}, or put lm.Reshape before this layer."
        raise ShapeError(
            f"it needs {_INPUTS[self.rank]}, but its input has shape {shape.outside}. {fix}"
        )


class Placed(NamedTuple):
    """An input with a window laid over it.

    Attributes:
        x: The input, zero at masked steps.
        present: The (batch, time) steps of `x` that hold data, or None if all do.
        mask: The output's mask.
    """

    x: Array
    window: Window
    present: Array | None
    mask: Array | None


class Sliding(Spatial, abstract=True):
    """A layer that slides a window.

    Attributes:
        kernel: The window's size.
        stride: The distance between windows. None makes it the kernel's size.
        padding: "valid" adds none. "same" gives `ceil(size / stride)` outputs, with the odd element
            after. "causal" (1D) gives as many, with all padding before. Or give the amounts.
        dilation: The distance between the elements of a window.
        loose_mask: DL4J's masking, under which results depend on how far a series was padded: an
            output step is present if any step in its window is, and masked steps count as data.
    """

    kernel: PerAxis = 3
    stride: PerAxis | None = 1
    padding: Padding = "valid"
    _: KW_ONLY
    dilation: PerAxis = 1
    loose_mask: bool = False

    def check(self) -> None:
        if self.padding == "causal" and self.rank > 1:
            raise ConfigError(f"{self.title}: padding='causal' is for 1D layers.")
        self.window((1,) * self.rank)

    @property
    def kernels(self) -> tuple[int, ...]:
        return self.per_axis("kernel")

    @property
    def strides(self) -> tuple[int, ...]:
        return self.kernels if self.stride is None else self.per_axis("stride")

    @property
    def extents(self) -> tuple[int, ...]:
        """How far the dilated window reaches along each axis."""
        pairs = zip(self.kernels, self.per_axis("dilation"), strict=True)
        return tuple((k - 1) * d + 1 for k, d in pairs)

    def window(self, sizes: dims.Shape) -> Window:
        """The window on an input with these sizes."""
        padding: tuple[tuple[dims.Size, dims.Size], ...]
        if self.padding == "same":
            padding = tuple(map(_same_padding, sizes, self.extents, self.strides))
        elif self.padding == "causal":
            padding = ((self.extents[0] - 1, 0),)
        else:
            padding = ((0, 0),) * self.rank if self.padding == "valid" else self.margins("padding")
        return Window(self.kernels, self.strides, padding, self.per_axis("dilation"))

    @property
    def shrinkage(self) -> tuple[int, ...]:
        """How much shorter each axis would become at a stride of 1."""
        if self.padding in ("same", "causal"):
            return (0,) * self.rank
        margins = ((0, 0),) * self.rank if self.padding == "valid" else self.margins("padding")
        return tuple(e - 1 - sum(pair) for e, pair in zip(self.extents, margins, strict=True))

    def check_input(self, source: Signal, context: LayerContext) -> None:
        """Refuse an input of the wrong rank, and streaming if the window looks across time."""
        self.require_rank(source.shape)
        if source.shape.series and (self.extents[0], self.strides[0], self.shrinkage[0]) != (
            1,
            1,
            0,
        ):
            context.needs_whole_series()

    def place(self, source: Signal, context: LayerContext) -> Placed:
        """Lay the window over the input."""
        self.check_input(source, context)
        x, mask = source.value, source.time_mask
        window = self.window(x.shape[1:-1])
        if mask is None:
            return Placed(x, window, None, source.mask)
        extent, stride = self.extents[0], self.strides[0]
        if self.loose_mask:
            if stride > 1 or self.padding not in ("same", "causal"):
                along_time = Window._make(entries[:1] for entries in window)
                mask = np.maximum(_any_in(mask, along_time), 0)
            return Placed(x, window, None, mask)
        x, after = select(mask, x), resized_mask(mask, self.shrinkage[0], stride)
        if self.padding == "same" and stride > 1 and extent > 2:
            x, mask = (_padded_by_row(one, mask, extent, stride) for one in (x, mask))
            window = window._replace(padding=((0, 0), *window.padding[1:]))
        return Placed(x, window, mask, after)


def resized(source: Signal, value: Array, mask: Array | None) -> Signal:
    """A signal with the axes of `source`, and new sizes along them."""
    return replace(source.carrying(value), mask=mask, series=source.shape.series)


def resized_mask(mask: Array, shorter_by: int, stride: int = 1) -> Array:
    """The mask after each run of present steps has lost (or gained) steps, and been strided."""
    if shorter_by == 0:
        return mask[:, ::stride]
    if shorter_by > 0:
        return 1 - _any_in(mask == 0, Window((shorter_by + 1,), (stride,), ((0, 0),), (1,)))
    gain = -shorter_by
    return _any_in(mask, Window((gain + 1,), (stride,), ((gain, gain),), (1,)))


def pad_axes(x: Array, margins: Any) -> Array:
    """`x` with zeros around the axes that follow the batch."""
    return np.pad(x, [(0, 0), *margins, *[(0, 0)] * (x.ndim - 1 - len(margins))])


def _any_in(mask: Array, window: Window) -> Array:
    return ops.pool(mask[..., None], "max", window)[..., 0]


def _same_padding(size: dims.Size, extent: int, stride: int) -> tuple[dims.Size, dims.Size]:
    total = dims.at_least_zero(extent - 1 - (size - 1) % stride)
    if isinstance(total, int):
        return total // 2, total - total // 2
    # The surplus after is never read. It keeps the output's size a plain ceil(size / stride).
    before = total // 2 if extent > 2 else 0
    return before, extent - 1 - before


def _padded_by_row(x: Array, mask: Array, extent: int, stride: int) -> Array:
    """Strided "same" padding depends on the length, so each row gets that of its own length."""
    last = np.where(mask, ops.arange(mask.shape[1]), 0).max(axis=1)
    before = np.maximum(extent - 1 - last % stride, 0) // 2
    padded = ops.scalar(0)
    for amount in range(max(extent - stride, 0) // 2, (extent - 1) // 2 + 1):
        padded = select(before == amount, pad_axes(x, [(amount, extent - 1 - amount)]), padded)
    return padded
