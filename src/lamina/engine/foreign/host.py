"""Code that cannot be traced, as a call on real arrays while the program runs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lamina.engine import dims
from lamina.engine.context import Context, Random
from lamina.engine.foreign.results import returned, wrong_shape
from lamina.engine.foreign.trees import SLOT, tensors_in, with_leaves
from lamina.engine.ir import Value
from lamina.engine.primitives import markers, moves
from lamina.engine.tensor import Array, tensor
from lamina.errors import ConfigError, ShapeError
from lamina.memory import workspace


def on_host(
    function: Callable[..., list[Any]],
    args: Sequence[Any],
    shapes: Sequence[dims.Shape],
    label: str,
    reason: str,
    exact: bool,
) -> Sequence[Value]:
    leaves = tensors_in(args)
    seeds = [x.random.uniform((2,)) for x in args if isinstance(x, Context)]
    inputs = [x.value for x in leaves + seeds] + [_sizes(shape) for shape in shapes]
    skeleton, count = with_leaves(args, (SLOT for _ in leaves)), len(leaves)

    def on_arrays(*arrays: Any) -> list[Any]:
        given = with_leaves(skeleton, iter(arrays[:count]))
        for i, x in enumerate(given):
            if isinstance(x, Context):
                given[i] = Context(x.training, x.mask, _HostRandom(arrays[count]), x.scheduled)
        with workspace("working"):
            results = [np.asarray(returned(y, label)) for y in function(*given)]
        sizes = arrays[len(arrays) - len(shapes) :]
        return [_checked(y, shape, label, exact) for y, shape in zip(results, sizes, strict=True)]

    return markers.host_call(on_arrays, inputs, shapes, label, reason)


def _sizes(shape: dims.Shape) -> Value:
    """The shape as a vector, after a 0 that keeps it from being empty."""
    return moves.concat([moves.reshape(tensor(size).value, (1,)) for size in (0, *shape)], 0)


def _checked(result: Any, sizes: Any, label: str, exact: bool) -> Any:
    shape = tuple(int(size) for size in sizes[1:])
    if result.dtype.kind not in "biuf":
        raise ConfigError(f"{label} returned values of type {result.dtype}, not real numbers.")
    if not exact and result.shape != shape:
        raise ShapeError(
            f"{wrong_shape(label, result.shape, shape)} It is not traced, so it must say how it "
            "changes the shape, in a method output_shape(self, shape)."
        )
    try:
        return np.broadcast_to(result[..., 0] if result.shape == (*shape, 1) else result, shape)
    except ValueError:
        raise wrong_shape(label, result.shape, shape) from None


class _HostRandom(Random):
    """`context.random` for code that runs on real arrays, seeded by the program's own draws."""

    def __init__(self, seed: Any) -> None:
        self._generator = np.random.default_rng((seed * 2**24).astype(np.int64))

    def uniform(self, shape: Sequence[Any]) -> Array:
        return self._generator.uniform(2**-24, 1 - 2**-24, shape)
