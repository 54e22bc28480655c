"""Primitives that slide a window over one to three axes of a channels-last array."""

import math
from typing import NamedTuple

from lamina.engine.dims import Shape, Size
from lamina.engine.ir import Pull, Value, emit, gradient_of
from lamina.errors import ShapeError

# Keeps the kernels' arithmetic on offsets far from overflow.
_LARGEST_SPAN = 1 << 32


class Window(NamedTuple):
    """A window's geometry, with one entry per axis. `padding` holds (before, after) pairs."""

    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[tuple[Size, Size], ...]
    dilation: tuple[int, ...]

    def positions(self, sizes: Shape) -> Shape:
        """How many windows fit along each axis."""
        spans = (
            k * d + s + sum(side for side in sides if isinstance(side, int))
            for k, s, sides, d in zip(*self, strict=True)
        )
        if math.prod(spans) > _LARGEST_SPAN:
            raise ShapeError(f"its kernel, stride and padding span over {_LARGEST_SPAN:,} places.")
        counts = tuple(
            (size + before + after - (k - 1) * d - 1) // s + 1
            for size, k, s, (before, after), d in zip(sizes, *self, strict=True)
        )
        if any(isinstance(count, int) and count < 1 for count in counts):
            raise ShapeError(
                f"a window of {self.kernel} does not fit an input of {sizes}. "
                "Use a smaller kernel or padding='same'."
            )
        return counts


def conv(x: Value, w: Value, window: Window, groups: int) -> Value:
    """Cross-correlate `x` (N, *axes, C) with `w` (O, C / groups, *kernel)."""
    if w.shape[1] * groups != x.shape[-1]:
        raise ShapeError(f"a kernel of shape {w.shape} does not fit {x.shape[-1]} channels.")
    shape = (x.shape[0], *window.positions(x.shape[1:-1]), w.shape[0])
    return emit("conv", [x, w], shape, **window._asdict(), groups=groups)


def conv_input_grad(dy: Value, w: Value, sizes: Shape, window: Window, groups: int) -> Value:
    """The transpose of the convolution whose input has the spatial `sizes`."""
    shape = (dy.shape[0], *sizes, w.shape[1] * groups)
    return emit("conv_input_grad", [dy, w], shape, **window._asdict(), groups=groups)


@gradient_of("conv", "conv_input_grad")
def _(pull: Pull) -> list[Value]:
    node, g = pull.node, pull.gradient
    x, w = node.inputs
    forward = node.op == "conv"
    of_w = emit("conv_weight_grad", [x, g] if forward else [g, x], w.shape, **node.attrs)
    return [emit("conv_input_grad" if forward else "conv", [g, w], x.shape, **node.attrs), of_w]


def pool(x: Value, kind: str, window: Window) -> Value:
    """The "max" or "sum" of each window. Padding takes no part."""
    shape = (x.shape[0], *window.positions(x.shape[1:-1]), x.shape[-1])
    return emit("pool", [x], shape, kind=kind, **window._asdict())


@gradient_of("pool")
def _(pull: Pull) -> list[Value]:
    x = pull.node.inputs[0]
    return [emit("pool_grad", [x, pull.gradient], x.shape, **pull.node.attrs)]
