"""Flat vectors that are held as separate arrays, about one per parameter.

Programs update all parameters as one long vector. XLA works in place, and without joining the
gradients first, only if each parameter is an array of its own, so that work is done piece by piece.
"""

import bisect
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax.numpy as jnp


class Pieces:
    """A vector, as the flat arrays that it would be joined from."""

    def __init__(self, parts: Iterable[Any]) -> None:
        self.parts = [part for part in parts if part.size]
        self.cuts = [0, *itertools.accumulate(part.size for part in self.parts)]

    @classmethod
    def of(cls, x: Any) -> "Pieces":
        return x if isinstance(x, Pieces) else cls([x.reshape(-1)])

    @property
    def size(self) -> int:
        return self.cuts[-1]

    def between(self, start: int, stop: int) -> list[Any]:
        """The arrays that hold these elements. A whole piece comes back as the same object."""
        found = []
        for i in touched(self.cuts, start, stop):
            part, at = self.parts[i], self.cuts[i]
            covered = start <= at and at + part.size <= stop
            found.append(part if covered else part[max(start - at, 0) : stop - at])
        return found

    def is_cut_at(self, *places: int) -> bool:
        return all(place in self.cuts for place in places)

    def cut_at(self, cuts: Sequence[int]) -> list[Any]:
        """One array for each span between neighbouring `cuts`."""
        return [joined(self.between(*span)) for span in itertools.pairwise(cuts)]

    def shaped(self, shape: tuple[int, ...]) -> Any:
        """These pieces, if `shape` is a vector's and there are several; or else one array."""
        return self if len(shape) == 1 < len(self.parts) else joined(self.parts).reshape(shape)

    def with_span(self, start: int, new: "Pieces") -> "Pieces":
        """A copy that has `new` from element `start` on."""
        after = self.between(start + new.size, self.size)
        return Pieces([*self.between(0, start), *new.parts, *after])


def touched(cuts: Sequence[int], start: int, stop: int) -> range:
    """The indices of the pieces that hold any of these elements."""
    if start == stop:
        return range(0)
    return range(bisect.bisect(cuts, start) - 1, bisect.bisect_left(cuts, stop))


def joined(parts: Sequence[Any]) -> Any:
    return parts[0] if len(parts) == 1 else jnp.concatenate(parts)


def as_array(x: Any) -> Any:
    """`x` as one array."""
    return joined(x.parts) if isinstance(x, Pieces) else x


def piecewise(function: Callable[..., Any], operands: Sequence[Any]) -> Pieces:
    """An elementwise function of vectors of one length, and of single numbers."""
    size = max(x.size for x in operands)
    vectors = {i: Pieces.of(x) for i, x in enumerate(operands) if x.size == size}
    cuts = sorted({cut for vector in vectors.values() for cut in vector.cuts})
    columns = [
        vectors[i].cut_at(cuts) if i in vectors else [as_array(x)] * (len(cuts) - 1)
        for i, x in enumerate(operands)
    ]
    return Pieces(map(function, *columns))
