"""Arrays that never change, kept once in each layout that kernels read them in."""

import math
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, Self

import numpy as np

from lamina import _native
from lamina.backends.base import copy_of, zeros
from lamina.backends.native.int8 import Int8Panels, panels_of
from lamina.backends.native.views import Ints, Storage, View, dense
from lamina.engine.primitives.moves import inverse


class ConstantArray:
    """A flat array, and its copies in other layouts. Any number of plans and threads may share it.

    Once the array can be made again, it is kept only if a kernel reads it as it is.

    Attributes:
        is_exact: Whether it is never `quantized`.
    """

    __slots__ = (
        "_copies",
        "_is_kept",
        "_make",
        "_pinned",
        "_quantized",
        "dtype",
        "is_exact",
        "size",
    )

    def __init__(
        self, size: int, dtype: np.dtype[Any], make: Callable[[], np.ndarray], is_kept: bool = False
    ) -> None:
        self.size, self.dtype, self._make, self._is_kept = size, dtype, make, is_kept
        self.is_exact = False
        self._copies: dict[Hashable, ConstantArray] = {}
        self._quantized: dict[Hashable, tuple[View, ...] | None] = {}
        self._pinned: list[tuple[int, np.ndarray]] = []  # Racing threads all take the first.

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        return cls(values.size, values.dtype, lambda: values, is_kept=True)

    @property
    def nbytes(self) -> int:
        """Its size, with its copies."""
        return self.size * self.dtype.itemsize + sum(one.nbytes for one in self._copies.values())

    def values(self) -> np.ndarray:
        return self._pinned[0][1] if self._pinned else self._make()

    def address(self) -> int:
        """Where the array lies, from now on."""
        if not self._pinned:
            values = self._make()
            self._pinned.append((_address(values), values))
        return self._pinned[0][0]

    def derived(self, key: Hashable, size: int, make: Callable[[], np.ndarray]) -> Storage:
        """A function of it, which is computed anew for each of its own layouts."""
        return Storage(array=self._copies.setdefault(key, ConstantArray(size, self.dtype, make)))

    def contiguous(self, x: View) -> View:
        """A C-contiguous copy of a view of it."""
        if (copy := self._copies.get(key := x[1:])) is None:
            copy = self._copies.setdefault(key, ConstantArray.of(copy_of(array_of(x))))
        return dense(Storage(array=copy), 0, x.shape)

    def packed(self, x: View, kernel: _native.Kernel, instruction_set: str) -> View:
        """A view of it, in the layout of the kernel's `packing`."""
        assert kernel.packing
        _, name, sizes, lossless, nbytes = kernel.packing
        if (copy := self._copies.get(key := (*x[1:], instruction_set, name, *sizes))) is None:
            packed = _packed(kernel, self.values()[x.offset :], nbytes)
            copy = self._copies.setdefault(key, ConstantArray.of(packed))
            if lossless and self._is_kept and _covers(x, self.size):
                self._make = partial(_unpacked, kernel, copy.values(), self.size)
                self._is_kept = False
        return dense(Storage(array=copy), 0, (copy.size,))

    def quantized(self, x: View) -> tuple[View, ...] | None:
        """The words, scales and gains of a view of (channels, *inputs), as `panels_of` gives them.

        If the view is all of the array, the array takes the rounded values.
        """
        if self.is_exact:
            return None
        if (key := x[1:]) not in self._quantized:
            panels = panels_of(array_of(x).reshape(x.shape[0], math.prod(x.shape[1:])))
            self._quantized.setdefault(key, panels and tuple(map(view_of, panels[:3])))
            if panels and self._is_kept and _covers(x, self.size):
                self._make = partial(_restored, panels, x.shape, x.strides)
                self._is_kept = False
        return self._quantized[key]

    def release(self) -> None:
        """Free the arrays now. Programs that name it last until the garbage collector runs."""
        while self._copies:
            self._copies.popitem()[1].release()
        for view in (view for views in self._quantized.values() for view in views or ()):
            view.storage.array.release()
        del self._make, self._pinned, self._quantized


def _address(array: np.ndarray) -> int:
    return int(array.__array_interface__["data"][0])


def _covers(x: View, size: int) -> bool:
    """Whether the view holds each of that many elements once."""
    return x.size == size < 2**31 and x.transposed(_memory_order(x.strides)).contiguous


def _memory_order(strides: tuple[int, ...]) -> list[int]:
    return sorted(range(len(strides)), key=lambda axis: -strides[axis])


def _packed(kernel: _native.Kernel, values: np.ndarray, nbytes: int) -> np.ndarray:
    packed = zeros(nbytes // values.itemsize, values.dtype)
    kernel.prepack(_address(values), _address(packed))
    return packed


def _unpacked(kernel: _native.Kernel, packed: np.ndarray, size: int) -> np.ndarray:
    """Packing the numbers from 1 up shows where each element went. Padding shows as 0."""
    places = _packed(kernel, np.arange(1, size + 1, dtype=f"i{packed.itemsize}"), packed.nbytes)
    values = zeros(size + 1, packed.dtype)
    values[places - 1] = packed
    return values[:size]


def _restored(panels: Int8Panels, shape: Ints, strides: Ints) -> np.ndarray:
    return copy_of(panels.restored().reshape(shape).transpose(_memory_order(strides)))


def view_of(array: np.ndarray) -> View:
    """An array as a constant, in the order that it already has in memory."""
    if array.ndim == 0:
        return View(Storage(array=ConstantArray.of(array.flatten())), 0, (), ())
    order = _memory_order(array.strides)
    flat = np.require(array.transpose(order), requirements=["C", "A"]).reshape(-1)
    shape = tuple(array.shape[axis] for axis in order)
    return dense(Storage(array=ConstantArray.of(flat)), 0, shape).transposed(inverse(order))


def array_of(x: View) -> np.ndarray:
    """The values of a view of a constant."""
    flat = x.storage.array.values()
    strides = [stride * flat.itemsize for stride in x.strides]
    return np.ndarray(x.shape, flat.dtype, flat, x.offset * flat.itemsize, strides)


class Weights:
    """Stands for a constant array in a program, so that the program holds no copy of it.

    Attributes:
        unscaled: The view that it is a multiple of, and the factors if it has been `scaled`.
    """

    def __init__(self, view: View, unscaled: tuple[View, np.ndarray] | None = None) -> None:
        self.unscaled: tuple[View, np.ndarray | None] = unscaled or (view, None)
        self.view, self.shape, self.dtype = view, view.shape, view.storage.array.dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(array_of(self.view), dtype, copy=copy)

    def scaled(self, by: np.ndarray) -> "Weights":
        """Times a factor for each channel, in the same order in memory."""
        x, order = self.view, _memory_order(self.view.strides)

        def make() -> np.ndarray:
            scaled = copy_of(array_of(x).transpose(order))
            with np.errstate(all="ignore"):
                scaled.reshape(x.transposed(order).shape).transpose(inverse(order))[...] *= by
            return scaled

        storage = x.storage.array.derived((*x[1:], by.shape, by.tobytes()), x.size, make)
        view = dense(storage, 0, x.transposed(order).shape).transposed(inverse(order))
        source, factors = self.unscaled
        with np.errstate(all="ignore"):
            return Weights(view, (source, by if factors is None else factors * by))
