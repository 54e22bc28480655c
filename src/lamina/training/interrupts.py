"""Ctrl-C, put off until the network is consistent."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType
from typing import Any, Self


class Aborted(KeyboardInterrupt):
    """A second Ctrl-C. It may fall between an update and its counting, so nothing is saved."""


class Interrupts:
    """While it is entered, a first Ctrl-C only sets `pending`. A second one is raised at once."""

    def __init__(self) -> None:
        self.pending = self._allowed = False

    def __enter__(self) -> Self:
        self._installed = (
            threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        )
        if self._installed:
            signal.signal(signal.SIGINT, self._note)
        return self

    @contextmanager
    def allowed(self) -> Iterator[None]:
        """Around work that changes nothing, and so need not be waited for."""
        self._allowed = True
        try:
            yield
        finally:
            self._allowed = False

    def _note(self, *_: Any) -> None:
        if self._allowed:
            raise KeyboardInterrupt
        if self.pending:
            raise Aborted
        self.pending = True

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if self._installed:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if self.pending and error is None:
            raise KeyboardInterrupt
