"""Workspaces for users' own loops: scopes in which NumPy allocates from an arena."""

import math
import numbers
import sys
import threading
from contextlib import AbstractContextManager
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lamina import _native
from lamina.errors import ConfigError, WorkspaceError
from lamina.memory import allocator


class Workspace:
    """One thread's arena of one name. Get it from `workspace`, and enter it with `with`.

    A pass runs from the outermost entry to its exit. Arrays that do not fit spill to the heap, and
    when the pass ends the workspace grows to hold them next time. An array stays valid for as long
    as it is referred to, on any thread, and only then is its memory used again.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self._arena = _native.memory.Arena(name)

    @property
    def is_open(self) -> bool:
        """Whether a `with` block has entered it and not yet left."""
        return self._arena.depth > 0

    @property
    def size(self) -> int:
        """The bytes that it has learnt to keep: 0 until its first pass ends."""
        return self._arena.size

    @property
    def used(self) -> int:
        """The bytes that its live arrays take up, those that spilled included."""
        return self._arena.used

    @property
    def spilled(self) -> int:
        """The bytes that went to the heap in the current pass, or else in the last."""
        return self._arena.spilled

    def __enter__(self) -> Self:
        if not self._arena.on_own_thread:
            raise self._refusal("enter")
        self._arena.open()
        allocator.push(self._arena.handler)
        return self

    def __exit__(self, *exception: object) -> None:
        allocator.pop(self._arena.handler)
        self._arena.close()

    def borrow(self) -> AbstractContextManager[None]:
        """A scope that allocates from this open workspace again, without ending its pass."""
        return self._lend("borrow")

    def leverage(self, array: ArrayLike) -> NDArray[Any]:
        """A copy of `array` in this open workspace."""
        with self._lend("copy into"):
            return np.array(array, subok=True)

    def __repr__(self) -> str:
        state = "open" if self.is_open else "closed"
        return f"<Workspace {self.name!r}, {state}, {self.size:,} bytes>"

    def _lend(self, action: str) -> AbstractContextManager[None]:
        if not (self._arena.on_own_thread and self.is_open):
            raise self._refusal(action)
        return allocator.using(self._arena.handler)

    def _refusal(self, action: str) -> WorkspaceError:
        reason = "is not open" if self._arena.on_own_thread else "belongs to another thread"
        names = [repr(name) for name, each in _thread.workspaces.items() if each.is_open]
        return WorkspaceError(
            f"Cannot {action} workspace {self.name!r}: it {reason}. "
            f"Open on this thread: {', '.join(names) or 'none'}. "
            f"Open it here first, using `with lm.workspace({self.name!r})`."
        )


class _Thread(threading.local):
    def __init__(self) -> None:
        self.workspaces: dict[str, Workspace] = {}


_thread = _Thread()


def workspace(name: str, limit: float | None = None) -> Workspace:
    """This thread's workspace called `name`, made on first use. NumPy allocates from it inside
    `with lm.workspace(name):`.

    `limit` caps the bytes that it keeps; arrays beyond that spill to the heap. The cap stays until
    another is given, and `math.inf` lifts it.

    Example:
        >>> with lm.workspace("scratch"):
        ...     temporary = np.ones(100_000) * 2
        >>> lm.workspace_of(temporary)
        'scratch'
    """
    if not isinstance(name, str) or not name:
        raise ConfigError(f"A workspace's name must be a string such as 'batch', not {name!r}.")
    if limit is not None and not _is_size(limit):
        raise ConfigError(
            f"The limit of workspace {name!r} must be a number of bytes, 0 or more, not {limit!r}."
        )
    found = _thread.workspaces.get(name)
    if found is None:
        found = _thread.workspaces[name] = Workspace(name)
    if limit is not None:
        found._arena.set_limit(sys.maxsize if limit >= sys.maxsize else math.floor(limit))
    return found


def _is_size(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and float(value) >= 0


def no_workspace() -> AbstractContextManager[None]:
    """A scope in which NumPy allocates ordinary memory, whatever workspaces are open."""
    return allocator.using(None)


def workspace_of(array: ArrayLike) -> str | None:
    """The name of the workspace that holds the data of an array or view, or None.

    An array that spilled, or that outlived its scope, still counts as its workspace's.
    """
    if not isinstance(array, np.ndarray):
        return None
    return _native.memory.name_at(array.__array_interface__["data"][0])


def detach(array: ArrayLike) -> NDArray[Any]:
    """A copy of `array` in ordinary memory."""
    with no_workspace():
        return np.array(array, subok=True)
