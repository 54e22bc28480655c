"""A tensor as a rearrangement of a value, which any run of reshapes and transposes keeps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lamina.engine import dims
from lamina.engine.dims import Shape, Size
from lamina.engine.ir import Value
from lamina.engine.primitives import moves


class Strided(NamedTuple):
    """`base`, reshaped to `factors`, with each axis made of the factors that `axes` lists."""

    base: Value
    factors: Shape
    axes: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, base: Value, order: Sequence[int] | None = None) -> Strided:
        """The tensor that gives `base` if it is transposed by `order`."""
        places = range(len(base.shape)) if order is None else moves.inverse(order)
        return cls(base, base.shape, tuple((place,) for place in places))

    @property
    def shape(self) -> Shape:
        return tuple(dims.product(self.factors[i] for i in axis) for axis in self.axes)

    @property
    def order(self) -> tuple[int, ...]:
        """The axes as they lie in memory, outermost first."""
        return tuple(sorted(range(len(self.axes)), key=lambda axis: min(self.axes[axis])))

    @property
    def is_contiguous(self) -> bool:
        walked = [i for axis in self.axes for i in axis if self.factors[i] != 1]
        return walked == sorted(walked)

    def transposed(self, order: Sequence[int]) -> Strided:
        return self._replace(axes=tuple(self.axes[axis] for axis in order))

    def reshaped(self, shape: Shape) -> Strided | None:
        """None if an axis would end inside a factor that it does not divide."""
        # A piece of a factor is known by its place in memory: the factor, and its number within it.
        pending = [((i, 0), self.factors[i]) for axis in self.axes for i in axis]
        pending = [piece for piece in reversed(pending) if piece[1] != 1]
        sizes: dict[tuple[int, int], Size] = {}
        axes, last = [], (-1, 0)
        for wanted in shape:
            axis = []
            if wanted == 1:
                # Beside the axis before it, so that repeating along it merges with that one.
                last = (last[0], last[1] + 1)
                sizes[last] = 1
                axis.append(last)
            while wanted != 1:
                if not pending:
                    return None
                last, size = pending.pop()
                if (rest := dims.divide(wanted, size)) is None:
                    if (left := dims.divide(size, wanted)) is None:
                        return None
                    pending.append(((last[0], last[1] + len(shape)), left))
                    size, rest = wanted, 1
                sizes[last], wanted = size, rest
                axis.append(last)
            axes.append(axis)
        places = {piece: place for place, piece in enumerate(sorted(sizes))}
        factors = tuple(sizes[piece] for piece in places)
        return Strided(self.base, factors, tuple(tuple(map(places.__getitem__, a)) for a in axes))

    def value(self) -> Value:
        """The tensor itself, through at most one transpose."""
        if self.is_contiguous or moves.number(self.base) is not None:
            return moves.reshape(self.base, self.shape)
        walked = [i for axis in self.axes for i in axis]
        moved = moves.transpose(moves.reshape(self.base, self.factors), walked)
        return moves.reshape(moved, self.shape)
