"""Counting the work of declaring a network, so that a file cannot ask for an endless amount.

A few bytes can do that: wrappers that double at each level, or a loop of a billion rounds. A count,
unlike a clock, gives the same verdict on every machine.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


class Exhausted(BaseException):
    """The allowance is spent. No `Exception`, so that no attempt at a fallback swallows it."""


@dataclass
class Meter:
    """One unit is a traced operation, a part or a parameter: about 15 microseconds each."""

    allowance: float
    spent: int = 0


_meters: ContextVar[tuple[Meter, ...]] = ContextVar("meters", default=())


@contextmanager
def metered(allowance: float = float("inf")) -> Iterator[Meter]:
    """Count what is spent inside, and raise `Exhausted` once it passes the allowance."""
    meter = Meter(allowance)
    token = _meters.set((*_meters.get(), meter))
    try:
        yield meter
    finally:
        _meters.reset(token)


def spend(units: int = 1) -> None:
    for meter in _meters.get():
        meter.spent += units
        if meter.spent > meter.allowance:
            raise Exhausted
