"""NumPy's basic indexing (integers, slices, None and ...) on symbolic shapes."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from lamina.engine.dims import Dim, Shape, Size
from lamina.engine.ir import Value
from lamina.engine.primitives import elementwise, moves


class Place(NamedTuple):
    """The strided block that an index names, and the shape that NumPy would give it."""

    start: Shape
    step: tuple[int, ...]
    block: Shape
    shape: Shape

    def get(self, x: Value) -> Value:
        return moves.reshape(moves.slice_(x, self.start, self.step, self.block), self.shape)

    def put(self, x: Value, new: Value) -> Value:
        block = moves.reshape(moves.broadcast(new, self.shape), self.block)
        inside = moves.pad(moves.full(self.block, 1), self.start, self.step, x.shape)
        return elementwise.WHERE(inside, moves.pad(block, self.start, self.step, x.shape), x)


def locate(shape: Shape, entries: Sequence[Any]) -> Place:
    entries = list(entries) if any(e is ... for e in entries) else [*entries, ...]
    skipped = len(shape) - sum(e is not None and e is not ... for e in entries)
    if skipped < 0:
        raise IndexError(f"too many indices for shape {shape}")
    at = next(i for i, e in enumerate(entries) if e is ...)
    entries[at : at + 1] = [slice(None)] * skipped
    axes: list[tuple[Size, int, Size]] = []
    result: list[Size] = []
    for entry in entries:
        if entry is None:
            result.append(1)
        elif isinstance(entry, slice):
            axes.append(_range(entry, shape[len(axes)]))
            result.append(axes[-1][2])
        else:
            size = shape[len(axes)]
            start = _from_start(entry, size)
            if isinstance(size, int) and isinstance(start, int) and not 0 <= start < size:
                raise IndexError(f"index {entry} is out of range for an axis of size {size}")
            axes.append((start, 1, 1))
    starts, steps, block = zip(*axes, strict=True) if axes else ((), (), ())
    return Place(starts, steps, block, tuple(result))


def _from_start(position: Any, size: Size) -> Size:
    if isinstance(position, Dim):
        return position
    index = operator.index(position)
    return size + index if index < 0 else index


def _range(entry: slice, size: Size) -> tuple[Size, int, Size]:
    """(start, step, count). Symbolic bounds are taken to be in range, and checked when bound."""
    if (
        isinstance(size, int)
        and not isinstance(entry.start, Dim)
        and not isinstance(entry.stop, Dim)
    ):
        chosen = range(size)[entry]
        return chosen.start if chosen else 0, chosen.step, len(chosen)
    step = 1 if entry.step is None else operator.index(entry.step)
    ends: tuple[Size, Size] = (0, size) if step > 0 else (size - 1, -1)
    start = ends[0] if entry.start is None else _from_start(entry.start, size)
    stop = ends[1] if entry.stop is None else _from_start(entry.stop, size)
    span = stop - start if step > 0 else start - stop
    return start, step, (span + abs(step) - 1) // abs(step)
