"""Chooses where NumPy allocates, for the current context."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from lamina import _native

# NumPy keeps its handler in a context variable, so the handlers under it belong in one too:
# asyncio tasks that take turns on a thread then each keep their own. The first entry is the one
# that was in force outside every scope, and None stands for NumPy's default.
_handlers: ContextVar[tuple[object, ...]] = ContextVar("lamina_handlers", default=())


def push(handler: object) -> None:
    """Makes NumPy allocate through `handler`."""
    previous = _native.memory.swap_handler(handler)
    _handlers.set((*(_handlers.get() or (previous,)), handler))


def pop(handler: object) -> None:
    """Undoes the latest `push` of `handler`.

    It need not be on top, or there at all: a generator that was suspended inside a scope may be
    closed at any time, and in another context.
    """
    stack = list(_handlers.get())
    for index in range(len(stack) - 1, 0, -1):
        if stack[index] is handler:
            del stack[index]
            _native.memory.swap_handler(stack[-1])
            _handlers.set(tuple(stack) if len(stack) > 1 else ())
            return


@contextmanager
def using(handler: object) -> Iterator[None]:
    """A scope in which NumPy allocates through `handler`."""
    push(handler)
    try:
        yield
    finally:
        pop(handler)
