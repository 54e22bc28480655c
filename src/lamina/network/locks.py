"""Locks that a forked child can take, whichever thread of its parent was using them."""

import os
import sys
import threading
import time
import weakref
from typing import Any

_PATIENCE_SECONDS = 10.0
"""The longest that a fork waits, since the thread that holds a lock may be waiting for the fork."""

_locks: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()
_forking = threading.local()


def fork_safe_lock(wait: bool) -> "threading.RLock":
    """A reentrant lock. With `wait`, a fork waits for it, so no child sees work half done."""
    lock = threading.RLock()
    _locks[lock] = wait
    return lock


def _live() -> list[tuple[Any, bool]]:
    locks = (reference() for reference in _locks.keyrefs())
    return [(lock, _locks[lock]) for lock in locks if lock is not None]


def _acquire() -> None:
    deadline, _forking.held = time.monotonic() + _PATIENCE_SECONDS, []
    for lock, wait in _live():
        if wait and lock.acquire(timeout=max(0, deadline - time.monotonic())):
            _forking.held.append(lock)


def _release() -> None:
    while _forking.held:
        _forking.held.pop().release()


def _release_in_child() -> None:
    _release()
    for lock, _ in _live():
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock._at_fork_reinit()  # Its owner does not exist here.


if sys.platform != "win32":
    os.register_at_fork(before=_acquire, after_in_parent=_release, after_in_child=_release_in_child)
