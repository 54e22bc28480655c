"""Primitives that slide a window over one to three axes of a channels-last array."""

import math
from typing import Any, NamedTuple

from lamina.engine.dims import Shape, Size
from lamina.engine.ir import (
    Backward,
    Primitive,
    Value,
    given_shape,
    same_shape,
)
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


def _pooled(x: Value, kind: str, **window: Any) -> Shape:
    return (x.shape[0], *Window(**window).positions(x.shape[1:-1]), x.shape[-1])


CONV = Primitive("conv", given_shape)
CONV_INPUT_GRAD = Primitive("conv_input_grad", given_shape)
CONV_WEIGHT_GRAD = Primitive("conv_weight_grad", given_shape)
POOL = Primitive("pool", _pooled)
POOL_GRAD = Primitive("pool_grad", same_shape)


def conv(x: Value, w: Value, window: Window, groups: int) -> Value:
    """Cross-correlate `x` (N, *axes, C) with `w` (O, C / groups, *kernel)."""
    if w.shape[1] * groups != x.shape[-1]:
        raise ShapeError(f"a kernel of shape {w.shape} does not fit {x.shape[-1]} channels.")
    shape = (x.shape[0], *window.positions(x.shape[1:-1]), w.shape[0])
    return CONV(x, w, shape=shape, **window._asdict(), groups=groups)


def conv_input_grad(dy: Value, w: Value, sizes: Shape, window: Window, groups: int) -> Value:
    """The transpose of the convolution whose input has the spatial `sizes`."""
    shape = (dy.shape[0], *sizes, w.shape[1] * groups)
    return CONV_INPUT_GRAD(dy, w, shape=shape, **window._asdict(), groups=groups)


@CONV.gradient
@CONV_INPUT_GRAD.gradient
def _(backward: Backward) -> list[Value]:
    node, g = backward.node, backward.gradient
    x, w = node.inputs
    forward = node.op is CONV
    of_w = CONV_WEIGHT_GRAD(*([x, g] if forward else [g, x]), **{**node.attrs, "shape": w.shape})
    return [(CONV_INPUT_GRAD if forward else CONV)(g, w, **{**node.attrs, "shape": x.shape}), of_w]


def pool(x: Value, kind: str, window: Window) -> Value:
    """The "max" or "sum" of each window. Padding takes no part."""
    return POOL(x, kind=kind, **window._asdict())


@POOL.gradient
def _(backward: Backward) -> list[Value]:
    x = backward.node.inputs[0]
    return [POOL_GRAD(x, backward.gradient, **backward.node.attrs)]
