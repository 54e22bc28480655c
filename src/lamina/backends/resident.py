"""Buffers that stay on a device between steps, and come back only when the host looks at them."""

import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


class Resident:
    """An array on the host, and its copy on a device, in one piece between each two `cuts`.

    `np.asarray` gives an up-to-date view of the host's array. Whoever holds such a view may write
    through it at any time, so while one is alive the host's values are sent for every run. A run
    that changes the buffer ends that, unless the view has been `share`d.

    Args:
        send: Copies a list of arrays to the device.

    Attributes:
        lock: To be held from `pieces` until `replace`, since a run may consume the pieces.
    """

    def __init__(self, host: Any, cuts: Sequence[int], send: Callable[[list[Any]], Any]) -> None:
        self.host, self.cuts, self._send = host, cuts, send
        self.lock = threading.RLock()
        self._pieces: list[Any] | None = None
        self._host_is_behind = False
        self._views: weakref.WeakSet[_Loan] = weakref.WeakSet()
        self._sharers: weakref.WeakSet[Any] = weakref.WeakSet()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        with self.lock:
            self._take_back()
            self._views.add(loan := _Loan(self))
        return np.array(loan, dtype, copy=copy)

    def __reduce__(self) -> Any:
        return np.array, (np.asarray(self),)

    def pieces(self) -> list[Any]:
        """The current values on the device."""
        with self.lock:
            if self._pieces is not None:
                return self._pieces
            watched = bool(self._views or self._sharers)
            # A copy, because a device may go on using the memory that it is given.
            sent: list[Any] = self._send(np.split(self.host.flatten(), self.cuts[1:-1]))
            self._pieces = None if watched else sent
            return sent

    def replace(self, pieces: list[Any]) -> None:
        """Take the values that a run has left on the device."""
        with self.lock:
            self._pieces, self._host_is_behind = pieces, True
            self._views.clear()
            if self._sharers:
                self._take_back()

    def shared_with(self, user: Any) -> None:
        """Keep the host's array current, and obey it, for as long as `user` lives."""
        with self.lock:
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
