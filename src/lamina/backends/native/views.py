"""Tensors as strided views of storage, so that most rearrangements copy nothing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

Ints: TypeAlias = tuple[int, ...]


@dataclass(eq=False, slots=True)
class Storage:
    """Flat memory: a `ConstantArray`, part of a named buffer, or else a temporary.

    Attributes:
        size: A temporary's elements.
        phase: The phase that makes a temporary.
        start: Where in the buffer it begins.
        integer: Whether it holds int64, and not the plan's float.
    """

    size: int = 0
    phase: str = ""
    array: Any = None
    buffer: str | None = None
    start: int = 0
    integer: bool = False

    def __post_init__(self) -> None:
        if self.array is not None:
            self.integer = self.array.dtype.kind == "i"

    @property
    def temporary(self) -> bool:
        return self.array is None and self.buffer is None

    def itemsize(self, of_float: int) -> int:
        return 8 if self.integer else of_float


class View(NamedTuple):
    """Element `i` is at `offset + dot(i, strides)` in the storage."""

    storage: Storage
    offset: int
    shape: Ints
    strides: Ints

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def contiguous(self) -> bool:
        expected = 1
        for size, stride in zip(self.shape[::-1], self.strides[::-1], strict=True):
            if size != 1 and stride != expected:
                return 0 in self.shape
            expected *= size
        return True

    @property
    def fills_storage(self) -> bool:
        """Whether this is all of a temporary, in order."""
        return self.storage.temporary and self.size == self.storage.size and self.contiguous

    def extent(self) -> tuple[int, int]:
        """The range of the storage that the elements lie in."""
        if 0 in self.shape:
            return 0, 0
        reach = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        before = sum(r for r in reach if r < 0)
        return self.offset + before, self.offset + sum(reach) - before + 1

    def transposed(self, axes: Sequence[int]) -> View:
        shape, strides = (tuple(each[axis] for axis in axes) for each in (self.shape, self.strides))
        return View(self.storage, self.offset, shape, strides)

    def broadcast(self, shape: Ints) -> View:
        """As in NumPy, except that leading axes of size 1 may also be dropped."""
        own = [0 if size == 1 else s for size, s in zip(self.shape, self.strides, strict=True)]
        strides = ([0] * len(shape) + own)[len(own) :]
        return View(self.storage, self.offset, shape, tuple(strides))

    def sliced(self, start: Ints, step: Ints, shape: Ints) -> View:
        offset = self.offset + sum(a * b for a, b in zip(start, self.strides, strict=True))
        strides = tuple(a * b for a, b in zip(step, self.strides, strict=True))
        return View(self.storage, offset, shape, strides)

    def reshaped(self, shape: Ints) -> View | None:
        """The same elements in C order under another shape, or None if that takes a copy."""
        if self.contiguous:
            return dense(self.storage, self.offset, shape)
        old = [axis for axis in zip(self.shape, self.strides, strict=True) if axis[0] != 1]
        strides: list[int] = []
        available, stride = 1, 0
        for size in reversed(shape):
            while available % size:
                more, next_stride = old.pop()
                if available == 1:
                    stride = next_stride
                elif next_stride != stride * available:
                    return None
                available *= more
            strides.append(stride)
            available, stride = available // size, stride * size
        return View(self.storage, self.offset, shape, tuple(strides[::-1]))


def dense(storage: Storage, offset: int, shape: Ints) -> View:
    """A C-contiguous view."""
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return View(storage, offset, shape, tuple(strides))
