"""Arrays that never change, kept once in each layout that kernels read them in."""

import hashlib
import weakref
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np

from lamina import _native
from lamina.backends.base import zeros
from lamina.backends.native.views import Storage, View, dense
from lamina.engine.primitives.moves import inverse
from lamina.memory import no_workspace


class Constant:
    """A flat array, and its copies in other layouts. Any number of plans and threads may share it.

    Once the array can be made again, from a packed copy or by `remake`, it is kept only if a
    kernel reads it as it is.
    """

    def __init__(self, values: np.ndarray, remake: Callable[[], np.ndarray] | None = None) -> None:
        self.size, self.dtype = values.size, values.dtype
        self._values: Callable[[], np.ndarray] = remake or (lambda: values)
        self._is_kept = remake is None
        self._copies: dict[Hashable, Constant] = {}
        self._pinned: dict[None, tuple[int, np.ndarray]] = {}

    def values(self) -> np.ndarray:
        return self._pinned[None][1] if self._pinned else self._values()

    def address(self) -> int:
        """Where the array lies, from now on."""
        if not self._pinned:
            values = self._values()
            self._pinned.setdefault(None, (_address(values), values))
        return self._pinned[None][0]

    def contiguous(self, x: View) -> View:
        """A C-contiguous copy of a view of it."""
        if (copy := self._copies.get(key := x[1:])) is None:
            with no_workspace():
                copy = self._copies.setdefault(key, Constant(array_of(x).flatten()))
        return dense(Storage(array=copy), 0, x.shape)

    def packed(self, x: View, kernel: _native.Kernel, instruction_set: str) -> View:
        """A view of it, in the layout of the kernel's `packing`."""
        assert kernel.packing
        _, name, sizes, lossless, nbytes = kernel.packing
        if (copy := self._copies.get(key := (*x[1:], instruction_set, name, *sizes))) is None:
            packed = _packed(kernel, self.values()[x.offset :], nbytes)
            copy = self._copies.setdefault(key, Constant(packed))
            if lossless and self._is_kept and _covers(x, self.size):
                self._values = partial(_unpacked, kernel, copy.values(), self.size)
                self._is_kept = False
        return dense(Storage(array=copy), 0, (copy.size,))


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


def view_of(array: np.ndarray) -> View:
    """An array as a constant, in the order that it already has in memory."""
    order = _memory_order(array.strides)
    flat = np.require(array.transpose(order), requirements=["C", "A"]).reshape(-1)
    shape = tuple(array.shape[axis] for axis in order)
    return dense(Storage(array=Constant(flat)), 0, shape).transposed(inverse(order))


def array_of(x: View) -> np.ndarray:
    """The values of a view of a constant."""
    flat = x.storage.array.values()
    strides = [stride * flat.itemsize for stride in x.strides]
    return np.ndarray(x.shape, flat.dtype, flat, x.offset * flat.itemsize, strides)


class Weights:
    """Stands for a large constant array in a program, so that the program holds no copy of it."""

    SMALLEST = 1024
    """Each plan may as well pack an array of fewer elements for itself."""

    def __init__(self, view: View) -> None:
        self.view, self.shape, self.dtype = view, view.shape, view.storage.array.dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(array_of(self.view), dtype, copy=copy)


_by_content: weakref.WeakValueDictionary[Hashable, Constant] = weakref.WeakValueDictionary()


def shared(compute: Callable[[], np.ndarray], cheap: bool = False) -> Any:
    """What `compute` gives; if that is large, as `Weights` that all programs have in common.

    A `cheap` result is not kept, but computed again for each layout.
    """
    with no_workspace():
        array = compute()
        if array.size < Weights.SMALLEST:
            return array
        view = view_of(array)
    constant, values = view.storage.array, view.storage.array.values()
    if cheap:
        constant = Constant(values, lambda: view_of(compute()).storage.array.values())
    key = values.dtype, hashlib.sha256(values.data).digest()
    return Weights(view._replace(storage=Storage(array=_by_content.setdefault(key, constant))))
