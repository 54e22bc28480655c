"""Buffers that stay on a device between steps, and come back only when the host looks at them."""

import weakref
from collections.abc import Sequence
from threading import RLock
from typing import Any, Protocol

import numpy as np


class Device(Protocol):
    """Where resident buffers lie.

    Attributes:
        lock: To be held from `pieces` until `replace`, since a run may consume the pieces.
    """

    lock: RLock

    def copies(self, arrays: list[Any]) -> Any:
        """The host's arrays, on the device."""

    def filled(self, arrays: list[Any], value: float) -> Any:
        """New arrays like those on the device, full of `value`."""


class Resident:
    """An array on the host, and its copy on a device, in one piece between each two `cuts`.

    `np.asarray` gives an up-to-date view of the host's array. Whoever holds such a view may write
    through it at any time, so while one is alive the host's values are sent for every run. A run
    that changes the buffer ends that, unless the view has been `share`d.
    """

    def __init__(self, host: Any, cuts: Sequence[int], device: Device) -> None:
        self.host, self.cuts, self._device = host, cuts, device
        self._pieces: list[Any] | None = None
        self._host_is_behind = False
        self._views: weakref.WeakSet[_Loan] = weakref.WeakSet()
        self._sharers: weakref.WeakSet[Any] = weakref.WeakSet()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        with self._device.lock:
            self._take_back()
            self._views.add(loan := _Loan(self))
        return np.array(loan, dtype, copy=copy)

    def __reduce__(self) -> Any:
        return np.array, (np.asarray(self),)

    def pieces(self) -> list[Any]:
        """The current values on the device."""
        if self._pieces is not None:
            return self._pieces
        watched = bool(self._views or self._sharers)
        # A copy, because a device may go on using the memory that it is given.
        sent: list[Any] = self._device.copies(np.split(self.host.flatten(), self.cuts[1:-1]))
        self._pieces = None if watched else sent
        return sent

    def replace(self, pieces: list[Any]) -> None:
        """Take the values that a run has left on the device."""
        self._pieces, self._host_is_behind = pieces, True
        self._views.clear()
        if self._sharers:
            self._take_back()

    def fill(self, value: float) -> None:
        """As an array's `fill`, without moving the buffer from where it is."""
        with self._device.lock:
            if self._pieces is None:
                self.host.fill(value)
            else:
                self.replace(self._device.filled(self._pieces, value))

    def shared_with(self, user: Any) -> None:
        """Keep the host's array current, and obey it, for as long as `user` lives."""
        with self._device.lock:
            self._take_back()
            self._sharers.add(user)

    def _take_back(self) -> None:
        """Make the host's array the only copy."""
        if self._host_is_behind and self._pieces:
            np.concatenate(self._pieces, out=self.host.reshape(-1))
        self._pieces, self._host_is_behind = None, False


class _Loan:
    """The base of the views of a resident's array, so it lives as long as any of them does."""

    def __init__(self, resident: Resident) -> None:
        self.resident, self.__array_interface__ = resident, resident.host.__array_interface__


def share(array: Any, buffer: Any, user: Any) -> None:
    """Say that `user` keeps `array`, which is another's memory, as `buffer`.

    Neither the owner nor the user may then let its values run ahead on a device.
    """
    while isinstance(array, np.ndarray):
        array = array.base
    for kept in (array.resident if isinstance(array, _Loan) else None, buffer):
        if isinstance(kept, Resident):
            kept.shared_with(user)
