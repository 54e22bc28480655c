"""Putting off the signals whose handlers raise, around work that must not be cut in two."""

import _signal  # type: ignore[import-not-found]  # `signal` adds enums, at microseconds a call.
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_NAMES = "SIGINT", "SIGTERM", "SIGALRM", "SIGBREAK"  # Windows has the last, and not the third.
_SIGNALS = tuple(getattr(_signal, name) for name in _NAMES if hasattr(_signal, name))


@contextmanager
def signals_deferred() -> Iterator[None]:
    """A first signal is handled on leaving. A second one is handled at once, after the first."""
    numbers = _SIGNALS if threading.current_thread() is threading.main_thread() else ()
    handlers = {n: handler for n in numbers if callable(handler := _signal.getsignal(n))}
    caught: list[tuple[int, FrameType | None]] = []

    def deliver() -> None:
        while caught:
            number, frame = caught.pop(0)
            handlers[number](number, frame)

    def defer(number: int, frame: FrameType | None) -> None:
        caught.append((number, frame))
        if len(caught) > 1:
            deliver()

    try:
        for number in handlers:
            _signal.signal(number, defer)
        yield
    finally:
        for number, handler in handlers.items():
            _signal.signal(number, handler)
        deliver()
