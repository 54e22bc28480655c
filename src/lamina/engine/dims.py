"""Symbolic sizes: the batch, the time, and the integer expressions made from them."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, ParamSpec, TypeAlias, TypeVar


class SizeDependent(BaseException):
    """Traced code needs the real value of a symbolic size, so it must be traced once per size.

    It is not an `Exception`, so that an `except` in users' code does not swallow it.
    """


class Quotient(NamedTuple):
    """`numerator // divisor`, where that does not divide exactly."""

    numerator: Dim
    divisor: int


class AtLeastZero(NamedTuple):
    """`max(size, 0)`."""

    size: Dim


Atom: TypeAlias = str | Quotient | AtLeastZero
Terms: TypeAlias = dict[tuple[Atom, ...], int]


class Dim:
    """A polynomial over atoms, in a normal form so that equal sizes compare equal."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self._hash = hash(frozenset(terms.items()))

    def __add__(self, other: Size) -> Size:
        if not isinstance(other, int | Dim):
            return _inexact(other)
        return _sum([*self.terms.items(), *_terms(other).items()])

    def __mul__(self, other: Size) -> Size:
        if isinstance(other, int):
            return Dim({atoms: k * other for atoms, k in self.terms.items()}) if other else 0
        if not isinstance(other, Dim):
            return _inexact(other)
        return _sum(
            (tuple(sorted(a + b, key=str)), x * y)
            for a, x in self.terms.items()
            for b, y in other.terms.items()
        )

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        exact = divide(self, other)
        if exact is not None:
            return exact
        if isinstance(other, Dim) or other <= 0:
            raise SizeDependent
        base = _sum((atoms, k // other) for atoms, k in self.terms.items())
        rest = self - base * other
        return base + Dim({(Quotient(rest, other),): 1}) if isinstance(rest, Dim) else base

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        """Whether the sizes are always equal. Users' code asks about one batch; see `probing`."""
        if isinstance(other, Dim) and self.terms == other.terms:
            return True
        if _asks_value.get() and isinstance(other, int | Dim):
            raise SizeDependent
        return False

    def __index__(self) -> int:
        """For NumPy, to make an array of this size. `int` and `len` get no stand-in, since the
        code may decide by it."""
        probe = _probe.get()
        if probe is None:
            raise SizeDependent
        return probe.stand_in(self)

    def _needs_value(self, *_: Any) -> Any:
        raise SizeDependent

    __lt__ = __le__ = __gt__ = __ge__ = __int__ = __float__ = _needs_value
    __pow__ = __rpow__ = __rtruediv__ = __rfloordiv__ = __rmod__ = sqrt = log = _needs_value

    def __truediv__(self, other: Any) -> Any:
        return _inexact(other)

    def __repr__(self) -> str:
        def atom(a: Atom) -> str:
            if isinstance(a, Quotient):
                return f"(({a.numerator})//{a.divisor})"
            return a if isinstance(a, str) else f"max({a.size}, 0)"

        return " + ".join(
            "*".join([str(k)] * (k != 1 or not atoms) + [atom(a) for a in atoms])
            for atoms, k in sorted(self.terms.items(), key=lambda term: str(term[0]))
        )


Size: TypeAlias = int | Dim
Shape: TypeAlias = tuple[Size, ...]


def symbol(name: str) -> Dim:
    """A size that is bound when a program is planned."""
    return Dim({(name,): 1})


def at_least_zero(size: Size) -> Size:
    return max(size, 0) if isinstance(size, int) else Dim({(AtLeastZero(size),): 1})


def product(shape: Iterable[Size]) -> Size:
    fixed, free = 1, []
    for size in shape:
        if isinstance(size, Dim):
            free.append(size)
        else:
            fixed *= size
    return functools.reduce(operator.mul, free, fixed)


def divide(size: Size, by: Size) -> Size | None:
    """`size / by` if that is exact for every value of the symbols, else None."""
    if not _terms(by):
        return None
    divisor, quotient = _terms(by), []
    lead = max(divisor, key=_degree)
    while remainder := _terms(size):
        top = max(remainder, key=_degree)
        atoms = list(top)
        for atom in lead:
            if atom not in atoms:
                return None
            atoms.remove(atom)
        if remainder[top] % divisor[lead]:
            return None
        quotient.append((tuple(atoms), remainder[top] // divisor[lead]))
        size = size - _sum(quotient[-1:]) * by
    return _sum(quotient)


def bind(size: Size, sizes: Mapping[str, int]) -> int:
    """The value of `size`, given the values of the symbols."""
    if isinstance(size, int):
        return size

    def value(atom: Atom) -> int:
        if isinstance(atom, str):
            return sizes[atom]
        if isinstance(atom, Quotient):
            return bind(atom.numerator, sizes) // atom.divisor
        return max(bind(atom.size, sizes), 0)

    return sum(k * math.prod(map(value, atoms)) for atoms, k in size.terms.items())


def bind_shape(shape: Iterable[Size], sizes: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(bind(size, sizes) for size in shape)


class Probe:
    """Stand-in values for symbolic sizes, for code such as `np.ones(x.shape)` that needs ints.

    Attributes:
        given: The size behind each stand-in.
        literals: The other ints that the code has used as sizes.
    """

    def __init__(self, candidates: Iterable[int]) -> None:
        self.candidates = iter(candidates)
        self.given: dict[int, Dim] = {}
        self.literals: set[int] = set()

    def stand_in(self, size: Dim) -> int:
        for value, known in self.given.items():
            if known.terms == size.terms:
                return value
        value = next(self.candidates, 0)
        if not value:
            raise SizeDependent
        self.given[value] = size
        return value


_probe: ContextVar[Probe | None] = ContextVar("probe", default=None)
_asks_value: ContextVar[bool] = ContextVar("asks_value", default=False)

P = ParamSpec("P")
R = TypeVar("R")


@contextmanager
def probing(probe: Probe) -> Iterator[None]:
    """Around users' code, in which comparing two sizes that may differ raises `SizeDependent`."""
    tokens = _probe.set(probe), _asks_value.set(True)
    try:
        yield
    finally:
        _probe.reset(tokens[0])
        _asks_value.reset(tokens[1])


def structural(function: Callable[P, R]) -> Callable[P, R]:
    """Mark a way from users' code into the engine, whose `==` asks if sizes are always equal."""

    @functools.wraps(function)
    def wrapped(*args: P.args, **options: P.kwargs) -> R:
        token = _asks_value.set(False)
        try:
            return function(*args, **options)
        finally:
            _asks_value.reset(token)

    return wrapped


def restore(shape: Iterable[Any]) -> Shape:
    """`shape` with any stand-in values turned back into the sizes that they stand for."""
    sizes = tuple(size if isinstance(size, Dim) else int(size) for size in shape)
    if (probe := _probe.get()) is None:
        return sizes
    probe.literals.update(s for s in sizes if isinstance(s, int) and s not in probe.given)
    return tuple(probe.given.get(s, s) if isinstance(s, int) else s for s in sizes)


def _terms(size: Size) -> Terms:
    if isinstance(size, Dim):
        return size.terms
    return {(): size} if size else {}


def _degree(atoms: tuple[Atom, ...]) -> tuple[int, str]:
    return len(atoms), str(atoms)


def _sum(terms: Iterable[tuple[tuple[Atom, ...], int]]) -> Size:
    total: Terms = {}
    for atoms, k in terms:
        total[atoms] = total.get(atoms, 0) + k
    total = {atoms: k for atoms, k in total.items() if k}
    return Dim(total) if any(total) else total.get((), 0)


def _inexact(other: Any) -> Any:
    if isinstance(other, float | int | Dim):
        raise SizeDependent
    return NotImplemented
