"""One of NumPy's functions as a layer, for the arithmetic between an imported model's layers."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from lamina.effort import spend
from lamina.engine import Array, ops
from lamina.errors import ConfigError, LaminaError, ShapeError, suggest
from lamina.layers.axes import from_outside
from lamina.layers.base import Inputs, Layer, LayerContext, Parameters, leading
from lamina.layers.signal import Signal


def _index(x: Array, *, key: list[Any]) -> Array:
    """A slice is [start, stop, step], and "..." stands for the other axes."""
    return x[*(slice(*k) if isinstance(k, list | tuple) else ... if k == "..." else k for k in key)]


def _softmax(x: Array, *, axis: int) -> Array:
    return np.swapaxes(ops.softmax(np.swapaxes(x, axis, -1)), axis, -1)


def _unit(x: Array, *, axis: Any, floor: float) -> Array:
    return x / np.sqrt(np.maximum(np.sum(x * x, axis=axis, keepdims=True), floor))


def _dot(a: Array, b: Array, *, axes: list[int]) -> Array:
    """For each example, the products over these axes of two vectors or matrices."""
    left = a[:, None] if a.ndim == 2 else np.moveaxis(a, axes[0], -1)
    right = b[:, :, None] if b.ndim == 2 else np.moveaxis(b, axes[1], 1)
    y = left @ right
    return y[:, 0] if a.ndim == 2 else y[:, :, 0] if b.ndim == 2 else y


def _resize(x: Array, *, sizes: list[int], linear: bool) -> Array:
    """Interpolates the axes after the batch, with each element at the centre of its cell."""
    for axis, size in enumerate(sizes, 1):
        if not isinstance(old := x.shape[axis], int):
            raise ShapeError("it resizes only inputs of a fixed size.")
        spend(abs(size) * old >> 10)
        centres = (np.arange(size) + 0.5) * old / size
        place = np.clip(centres - 0.5, 0, old - 1) if linear else np.floor(centres)
        shares = np.maximum(1 - np.abs(np.arange(old)[:, None] - place), 0)
        x = np.moveaxis(np.moveaxis(x, axis, -1) @ shares, -1, axis)
    return x


# These take each value alone, and so leave a series as it is.
ELEMENTWISE: dict[str, Callable[..., Array]] = {
    name: getattr(np, name)
    for name in (
        *("add", "subtract", "multiply", "divide", "power", "maximum", "negative", "abs"),
        *("square", "sqrt", "exp", "log", "log1p", "sin", "cos", "clip"),
    )
} | {"minimum": lambda *xs: functools.reduce(np.minimum, xs)}
_FUNCTIONS: dict[str, Any] = (
    ELEMENTWISE
    | {name: getattr(np, name) for name in ("sum", "mean", "max", "min", "expand_dims", "squeeze")}
    | {"matmul": np.matmul, "stack": lambda *xs, axis: np.stack(xs, axis)}
    | {"index": _index, "softmax": _softmax, "unit": _unit, "dot": _dot, "resize": _resize}
)


class ArrayFunction(Layer):
    """A function of whole batches, in the axis order of users' arrays. It gives channels-last.

    Attributes:
        function: Its name, such as "divide" or "mean".
        operands: None for each input in turn, and constants as numbers or nested lists. By default,
            the inputs.
        keywords: Its other arguments, such as `axis`.
    """

    arity: ClassVar[tuple[int, int | None]] = (1, None)
    needs_given_steps = True

    function: str
    operands: tuple[Any, ...] = ()
    keywords: dict[str, Any] | None = None

    def check(self) -> None:
        if self.function not in _FUNCTIONS:
            hint = suggest(self.function, _FUNCTIONS)
            raise ConfigError(f"There is no array function {self.function!r:.60}. {hint}")

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        arrays = (x.shape.to_outside(x.value) for x in inputs)
        keywords = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in (self.keywords or {}).items()
        }
        try:
            constants = [None if one is None else np.array(one, float) for one in self.operands]
            operands = [next(arrays) if one is None else one for one in constants] or arrays
            y = _FUNCTIONS[self.function](*operands, **keywords)
            per_example = y.ndim > 0 and y.shape[0] == inputs[0].value.shape[0]
        except LaminaError:
            raise
        except (ArithmeticError, LookupError, StopIteration, TypeError, ValueError) as error:
            raise ShapeError(f"{self.function} cannot take these operands: {error}") from None
        if not per_example:
            raise ShapeError(f"{self.function} must leave one row for each example.")
        source = leading(inputs)
        if self.function in ELEMENTWISE and not source.channels_first:
            return source.carrying(y)
        if source.shape.series:
            context.needs_whole_series()
        return from_outside(y if y.ndim > 1 else y[:, None], False)

    @property
    def title(self) -> str:
        return self.function
