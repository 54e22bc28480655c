"""A table's rows in their own order, each with its values, its series and its time."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lamina.data.conversion import is_frame, is_path, to_array, to_numbers
from lamina.data.schema import sorted_names
from lamina.data.tables.cells import Cells
from lamina.data.tables.grids.grid import Expected, Grid
from lamina.data.tables.grids.opening import open_grid
from lamina.data.tables.grids.records import is_records
from lamina.data.tables.notation import Notation
from lamina.data.tables.sheet import Sheet
from lamina.data.tables.spelling import case_matters, category_key
from lamina.data.timeseries.times import Times, as_array, read_times
from lamina.errors import DataError, ShapeError

Encoders = Sequence[tuple[str, Callable[[Cells], np.ndarray]]]


class Rows(NamedTuple):
    """`values` is `(rows, columns)`. `keys` has each group's value in each column that groups."""

    values: np.ndarray
    keys: dict[str, np.ndarray]
    groups: np.ndarray
    times: Times


def read_rows(grid: Grid, encoders: Encoders, by: Sequence[str], time: Sequence[str]) -> Rows:
    """Without `time`, the rows of each group are numbered from 1."""
    values, columns = gather(grid, encoders, (*by, *time))
    keys, groups = _groups(by, columns[: len(by)], len(values))
    if time:
        times = read_times(columns[len(by) :])
        respelt = [_in_usual_spelling(*column) for column in columns[: len(by)]]
        fewer_keys, fewer = _groups(by, respelt, len(values))
        # "North" and "NORTH" are one series, unless both have a row at the same time.
        if fewer.max() < groups.max() and _places(fewer, times) == _places(groups, times):
            keys, groups = fewer_keys, fewer
        return Rows(values, keys, groups, times)
    order, numbers = np.argsort(groups, kind="stable"), np.empty(len(groups))
    numbers[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order]) + 1
    return Rows(values, keys, groups, Times(numbers))


def gather(
    grid: Grid, encoders: Encoders, names: Sequence[str]
) -> tuple[np.ndarray, list[tuple[Cells, np.ndarray]]]:
    """The encoded columns, and for each of `names` its distinct cells and each row's among them."""
    gathered, blocks = [_Distinct() for _ in names], []
    positions = grid.locate([*(name for name, _ in encoders), *names])
    for block in grid.blocks():
        blocks.append(np.empty((len(block[0]), len(encoders))))
        for out, (_, encode), at in zip(blocks[-1].T, encoders, positions, strict=False):
            out[:] = encode(block[at])
        for column, at in zip(gathered, positions[len(encoders) :], strict=True):
            column.add(block[at])
    if not blocks:
        raise DataError(f"{grid.title} has no rows of data.")
    return np.concatenate(blocks), [column.finish() for column in gathered]


def first_block(grid: Grid) -> list[Cells]:
    """The first rows, from which to guess what the columns are."""
    if (block := next(grid.blocks(), None)) is None:
        raise DataError(f"{grid.title} has no rows of data.")
    return [replace(cells, name=name) for cells, name in zip(block, grid.names, strict=True)]


def grid_of(sheet: Sheet, expected: Expected) -> Grid:
    """A table's grid, or that of an array with a row for each step."""
    data: Any = sheet.data
    if type(getattr(data, "index", None)).__name__ in ("DatetimeIndex", "PeriodIndex"):
        data = data.rename_axis(data.index.name or "time").reset_index()
    if is_path(data) or is_frame(data) or is_records(data) or isinstance(data, Mapping):
        return open_grid(replace(sheet, data=data), expected)
    return ArrayGrid(data)


class ArrayGrid(Grid):
    """Numbers, whose columns are called "column 1" and so on."""

    def __init__(self, data: Any) -> None:
        values = np.asarray(to_numbers(to_array(data, "data"), "data"), np.float64)
        if values.ndim not in (1, 2):
            raise ShapeError(f"Expected a table, (steps,) or (steps, columns), got {values.shape}.")
        self._columns = np.atleast_2d(values.T)
        self.title, self.names = "The array", [f"column {n + 1}" for n in range(len(self._columns))]

    def blocks(self) -> Iterator[list[Cells]]:
        if self._columns.size:
            named = zip(self.names, self._columns, strict=True)
            yield [Cells(*pair, Notation(), lambda row: f"Row {row}") for pair in named]


class _Distinct:
    """Gathers a column from its blocks, keeping each different cell once."""

    def __init__(self) -> None:
        self._indices: dict[str, int] = {}
        self._places: list[tuple[Callable[[int], str], int]] = []
        self._rows: list[np.ndarray] = []

    def add(self, cells: Cells) -> None:
        texts, codes = cells.distinct
        for text, row in zip(texts, np.unique(codes, return_index=True)[1].tolist(), strict=True):
            if self._indices.setdefault(text, len(self._indices)) == len(self._places):
                self._places.append((cells.place, row))
        self._rows.append(np.array([self._indices[text] for text in texts])[codes])
        self.latest = cells

    def finish(self) -> tuple[Cells, np.ndarray]:
        """The different cells, and each row's index among them."""

        def place(index: int) -> str:
            name, row = self._places[index]
            return name(row)

        texts: Any = list(self._indices)
        if isinstance(self.latest.values, np.ndarray):
            texts = np.array([float(text or "nan") for text in texts])
        return replace(self.latest, values=texts, place=place), np.concatenate(self._rows)


def _groups(
    names: Sequence[str], columns: Sequence[tuple[Cells, np.ndarray]], count: int
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Each group's value in each column, and each row's group."""
    groups, cells_by_row = np.zeros(count, np.int64), []
    for cells, rows in columns:
        ranks = {text: rank for rank, text in enumerate(sorted_names(cells.texts))}
        ranked = np.array([ranks[text] for text in cells.texts])[rows]
        groups = np.unique(groups * len(ranks) + ranked, return_inverse=True)[1]
        typed = isinstance(cells.values, np.ndarray)
        values = np.asarray(cells.values, None if typed else object)
        cells_by_row.append((as_array(values, False) if typed else values, rows))
    firsts = np.unique(groups, return_index=True)[1]
    keys = (values[rows[firsts]] for values, rows in cells_by_row)
    return dict(zip(names, keys, strict=True)), groups


def _in_usual_spelling(cells: Cells, rows: np.ndarray) -> tuple[Cells, np.ndarray]:
    texts, spellings = cells.texts, defaultdict(list)
    for at in np.argsort(-np.bincount(rows), kind="stable").tolist():
        spellings[category_key(texts[at])].append(at)
    usual = np.arange(len(texts))
    for same in spellings.values():
        if len(same) > 1 and not case_matters(texts[at] for at in same):
            usual[same] = same[0]
    return cells, usual[rows]


def _places(groups: np.ndarray, times: Times) -> int:
    return len(np.unique(np.c_[groups, np.nan_to_num(times.values)], axis=0))
