"""Tracing code several times, to find whether it is pure and whether it needs real sizes."""

from collections.abc import Callable, Sequence
from typing import Any

from lamina.engine import dims
from lamina.engine.context import Context
from lamina.engine.foreign.results import impure, returned
from lamina.engine.foreign.trees import tensors_in, with_leaves
from lamina.engine.ir import Value
from lamina.engine.tensor import same, value_of

# Stand-ins for symbolic sizes. Primes, since a size that is worked out from one is then no other.
_PRIMES = (7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53, 59, 61, 67, 71, 73, 79, 83, 89, 97)


def repeatable(args: Sequence[Any]) -> Callable[[], list[Any]]:
    """Gives copies of the arguments each time, with the random draws wound back."""
    randoms = [(x.random, x.random.site) for x in args if isinstance(x, Context)]

    def again() -> list[Any]:
        for random, site in randoms:
            random.site = site
        return with_leaves(args, (x.copy() for x in tensors_in(args)))

    return again


def trace_pure(function: Callable[..., list[Any]], args: Sequence[Any], label: str) -> list[Value]:
    """Trace twice, to catch impure code, and with other stand-ins too if it asked for a size."""
    taken = {size for x in tensors_in(args) for size in x.shape if isinstance(size, int)}
    again = repeatable(args)

    def attempt(probe: dims.Probe) -> list[Value] | BaseException:
        try:
            with dims.probing(probe):
                return [dims.structural(value_of)(returned(y, label)) for y in function(*again())]
        except (Exception, dims.SizeDependent) as error:
            return error

    # A number that the code itself has as a size cannot stand in. Each probe shows the other's.
    while True:
        free = [prime for prime in _PRIMES if prime not in taken]
        one, other = dims.Probe(free[::2]), dims.Probe(free[1::2])
        first = attempt(one)
        second = attempt(other) if one.given else first
        literals = one.literals | other.literals
        if literals.isdisjoint(one.given | other.given):
            break
        taken |= literals
    repeated = first if isinstance(first, BaseException) else attempt(dims.Probe(free[::2]))
    if not all(map(same, _results(first), _results(repeated))):
        raise impure(label, ", or set `traceable = False`")
    if one.given and not all(map(same, _results(first), _results(second))):
        raise dims.SizeDependent
    return _results(first)


def _results(outcome: list[Value] | BaseException) -> list[Value]:
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome
