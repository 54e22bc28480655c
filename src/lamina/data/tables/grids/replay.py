"""Keeping what one pass over a long text file has parsed, so that the next need not parse it."""

import pickle
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import IO

import numpy as np

from lamina.data.tables.cells import Cells
from lamina.data.tables.grids.grid import Grid


class RecordedGrid(Grid):
    """A grid that writes the columns that its reader parsed to `file`, a temporary one.

    Fractions are kept as numbers, and other cells as their distinct texts.
    """

    def __init__(self, grid: Grid, file: IO[bytes]) -> None:
        self._grid, self._file = grid, file
        self.title, self.names = grid.title, grid.names
        self.index, self.repeats, self.saved_as = grid.index, grid.repeats, grid.saved_as
        self._emptied: list[Cells] = []
        self._without_text: set[int] = set()
        self._skipped: set[int] = set()
        self._replaying = False

    def blocks(self) -> Iterator[list[Cells]]:
        return self._replay() if self._replaying else self._record()

    def advice(self, absent: str) -> str:
        return self._grid.advice(absent)

    def again(self, columns: Collection[str], as_text: Collection[str]) -> Grid:
        """The grid for a second pass over `columns`, of which some are needed `as_text`."""
        self._replaying = True
        lost = self._skipped.intersection(self.locate(list(columns)))
        lost |= self._without_text.intersection(self.locate(list(as_text)))
        return self._grid if lost else self

    def _record(self) -> Iterator[list[Cells]]:
        for block in self._grid.blocks():
            yield block
            pickle.dump([self._compact(at, cells) for at, cells in enumerate(block)], self._file)
            self._emptied.append(replace(block[0], values=()))

    def _compact(self, at: int, cells: Cells) -> np.ndarray | tuple[list[str], np.ndarray]:
        if not cells.is_parsed:
            self._skipped.add(at)
            return np.broadcast_to(np.float16("nan"), len(cells))
        values, unreadable, _, ambiguity = cells.numbers
        if ambiguity or unreadable.any() or not (values > np.floor(values)).any():
            return cells.distinct
        self._without_text.add(at)
        return values

    def _replay(self) -> Iterator[list[Cells]]:
        self._file.seek(0)
        for empty in self._emptied:
            yield [
                replace(empty, name=name, values=_expanded(kept))
                for name, kept in zip(self.names, pickle.load(self._file), strict=True)
            ]


def _expanded(kept: np.ndarray | tuple[list[str], np.ndarray]) -> np.ndarray | list[str]:
    return kept if isinstance(kept, np.ndarray) else list(np.array(kept[0], object)[kept[1]])
