"""Reading a long table as series of one regular step."""

import logging
import warnings
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal

import numpy as np

from lamina.data.schema import Schema
from lamina.data.tables.cells import Cells
from lamina.data.tables.grids.grid import Expected, Grid
from lamina.data.tables.loading import expected_by
from lamina.data.tables.reader import TableSchema
from lamina.data.tables.roles import Names, Roles, as_names
from lamina.data.tables.sheet import Sheet
from lamina.data.tables.spelling import name_key
from lamina.data.timeseries import calendars
from lamina.data.timeseries.calendars import HOUR, Calendar, Clock, Counting, StepName
from lamina.data.timeseries.panel import Panel
from lamina.data.timeseries.rows import ArrayGrid, first_block, gather, grid_of, read_rows
from lamina.data.timeseries.times import CYCLE_NAME, as_array, time_columns, writer_of
from lamina.errors import ConfigError, DataError
from lamina.validation import validate

Gaps = Literal["unknown", "zero"]
Duplicates = Literal["mean", "sum", "last"]

# A series may have this many steps for each row, or `FEW_STEPS`. More points to a mistyped date.
STEPS_PER_ROW, FEW_STEPS, MOST_STEPS = 20, 5000, 100_000_000

logger = logging.getLogger("lamina")


class TimeSeriesSchema(Schema, abstract=True):
    """How a table becomes series. Each of the `targets` is a series of its own in each group.

    Attributes:
        table: How the targets' cells are read.
        by: The columns that tell the groups of rows apart.
        time: The columns that give the time. Without any, the rows are in order.
        calendar: The step.
        resamples: Whether the user chose the step, so that the rows may have another.
        gaps: What a step without a row holds.
        duplicates: What a step with several rows holds, if the user said so.
    """

    _: KW_ONLY
    table: TableSchema
    by: tuple[str, ...] = ()
    time: tuple[str, ...] = ()
    calendar: Calendar
    resamples: bool = False
    gaps: Gaps = "unknown"
    duplicates: Duplicates | None = None

    def accepts(self, x: Any) -> bool:
        return isinstance(x, Sheet) or super().accepts(x)


@dataclass(frozen=True, eq=False)
class SeriesTable:
    """What a table holds.

    Attributes:
        panel: The series, by group and then by target. Those of a group end together.
        keys: For each `by` column, each group's value. The groups are sorted.
        observed: Each group's distinct times.
        ends: The position in the calendar that follows each group's last step.
        write_times: Turns the result of `times` into text.
    """

    schema: TimeSeriesSchema
    panel: Panel
    keys: dict[str, np.ndarray]
    observed: list[np.ndarray]
    ends: list[float]
    write_times: Callable[[np.ndarray], list[str]]

    def times(self, group: int, start: int, stop: int) -> np.ndarray:
        """The times of a group's steps, counted from the first one after its end."""
        calendar, positions = self.schema.calendar, self.ends[group] + np.arange(start, stop)
        times = calendar.times_at(positions, self.observed[group])
        return as_array(times, not isinstance(calendar, Counting))


def learn(
    sheet: Sheet,
    label: Names | None,
    by: Names | None = None,
    time: Names | None = None,
    step: StepName | None = None,
    gaps: Gaps = "unknown",
    duplicates: Duplicates | None = None,
) -> SeriesTable:
    """Read a table, and find what the arguments leave open. They are those of `lm.forecast`."""
    step = validate(StepName | None, step, "step")
    named = [as_names(label), as_names(by), as_names(time)]
    grid = grid_of(sheet, Expected([name for names in named for name in names]))
    if isinstance(grid, ArrayGrid) and not named[0]:
        named[0] = tuple(name for name in grid.names if name not in (*named[1], *named[2]))
    labels, by, time = (tuple(grid.names[at] for at in grid.locate(names)) for names in named)
    if twice := [name for name in (*labels, *by, *time) if (*labels, *by, *time).count(name) > 1]:
        raise ConfigError(f"Column {twice[0]!r} is named twice among --label, --by and --time.")
    spare = [cells for cells in first_block(grid) if cells.name not in (*labels, *by)]
    found = not time
    time = time or time_columns(spare if labels or len(spare) > 1 else [])
    spare = [cells for cells in spare if cells.name not in time]
    labels = labels or _only_quantity(grid, spare)
    table = Roles(labels, (), task="regression").learn([grid], sheet)
    schema = TimeSeriesSchema(
        targets=labels,
        table=table,
        by=by,
        time=time,
        calendar=calendars.named(step) if step else Counting(),
        resamples=step is not None,
        gaps=gaps,
        duplicates=duplicates,
    )
    arranger = _Arranger(schema, grid)
    if found and duplicates is None and arranger.goes_round():
        arranger = _Arranger(schema.with_fields(time=()), grid)
    return arranger.as_series(learning=True)


def read(schema: TimeSeriesSchema, source: Any) -> SeriesTable:
    """Read a table as the one that `schema` was learnt from."""
    names = [*(schema.targets or ()), *schema.by, *schema.time]
    expected = replace(expected_by(schema.table), names=names, labels=())
    return _Arranger(schema, grid_of(Sheet.of(source), expected)).as_series(learning=False)


def _only_quantity(grid: Grid, columns: Sequence[Cells]) -> tuple[str]:
    numeric = [cells.name for cells in columns if np.isfinite(cells.numbers.values).mean() > 0.5]
    if len(numeric) != 1:
        raise ConfigError(f"Name the column to forecast with --label: {grid.listed_names}.")
    return (numeric[0],)


class _Arranger:
    """Puts a table's rows on the steps of their series, and says what that took."""

    def __init__(self, schema: TimeSeriesSchema, grid: Grid) -> None:
        self.schema, self.grid = schema, grid
        labels = schema.table.label_columns
        self.values, self.keys, self.groups, self.times = read_rows(
            grid, [(one.name, one.encode) for one in labels], schema.by, schema.time
        )

    def goes_round(self) -> bool:
        """Whether the time is only a place in a cycle, such as the hour of the day."""
        names, rows = self.schema.time, np.flatnonzero(~np.isnan(self.times.values))
        if self.times.dated or len(names) != 1 or not CYCLE_NAME.fullmatch(name_key(names[0])):
            return False
        places = len(np.unique(np.c_[self.groups, self.times.values][rows], axis=0))
        return 3 * places < 2 * len(rows) and not self._separating(rows)

    def as_series(self, learning: bool) -> SeriesTable:
        rows, times = self._usable(), self.times.values
        calendar = self._calendar(rows, times, learning)
        zone = None
        if (zones := self.times.zones) is not None:
            latest = max((one[-1] for one in rows), key=lambda row: times[row] - zones[row])
            zone = float(zones[latest])
            # Hours go on as the clocks change. Days and opening hours follow the clocks.
            if isinstance(calendar, Clock) and calendar.size <= HOUR and not calendar.slots:
                times = times - zones + zone
        self.schema = self.schema.with_fields(calendar=calendar)
        self.write = writer_of(self.times.spelling, zone)
        self.repeated = self.skipped = self.absent = self.steps = 0
        observed, ends, tables = [], [], []
        for group, members in enumerate(rows):
            distinct, index = np.unique(times[members], return_inverse=True)
            end, table = self._on_steps(group, distinct, index, self.values[members])
            observed.append(distinct)
            ends.append(end)
            tables.append(table)
        self._report(sum(map(len, rows)), rows)
        # A target that begins later than the others of its group is shorter.
        series = [one[np.isnan(one).argmin() :] for table in tables for one in table.T]
        panel = Panel(np.concatenate(series), np.array([len(one) for one in series]))
        return SeriesTable(self.schema, panel, self.keys, observed, ends, self.write)

    def _usable(self) -> list[np.ndarray]:
        """Each group's rows that have a time and a value, in order of time."""
        title, valued = self.grid.title, ~np.isnan(self.values).all(axis=1)
        if timeless := int((valued & np.isnan(self.times.values)).sum()):
            warnings.warn(f"{title}: rows without a time are left out: {timeless:,}.", stacklevel=2)
        rows = np.flatnonzero(valued & ~np.isnan(self.times.values))
        if not len(rows):
            raise DataError(f"{title} has no row with both a time and a number to forecast.")
        rows = rows[np.lexsort((self.times.values[rows], self.groups[rows]))]
        kept, firsts = np.unique(self.groups[rows], return_index=True)
        if empty := int(self.groups.max()) + 1 - len(kept):
            warnings.warn(
                f"{title}: series without any value are left out: {empty:,}.", stacklevel=2
            )
        self.keys = {name: values[kept] for name, values in self.keys.items()}
        return np.split(rows, firsts[1:])

    def _calendar(self, rows: list[np.ndarray], times: np.ndarray, learning: bool) -> Calendar:
        schema, series = self.schema, [np.unique(times[one]) for one in rows]
        known = schema.calendar
        where = f"{self.grid.title}: the times in {' and '.join(map(repr, schema.time))}"
        if (schema.resamples or not learning) and self.times.dated == isinstance(known, Counting):
            if not schema.time:
                raise DataError(
                    f"{self.grid.title} has no dates for --step. Name them with --time."
                )
            kinds = ("dates", "numbers") if self.times.dated else ("numbers", "dates")
            raise DataError(
                f"{where} are {kinds[0]}, but a step of {known.title} needs {kinds[1]}."
            )
        if schema.resamples:
            opens = learning and isinstance(known, Clock) and schema.gaps != "zero"
            return known.opened_as(series) if opens and isinstance(known, Clock) else known
        found = calendars.calendar_of(series, self.times.dated)
        if learning and found is None:
            raise DataError(
                f"{where} have no regular step. Choose one with --step, such as day, and say how "
                "to combine the rows of a step with --duplicates."
            )
        if found is None or learning:
            return found or known
        sizes = [(type(one), getattr(one, "size", None)) for one in (found, known)]
        if sizes[0] != sizes[1] and max(map(len, series)) > 3 and schema.gaps != "zero":
            raise DataError(
                f"{where} have a step of {found.title}, but the model's is {known.title}."
            )
        return known

    def _on_steps(
        self, group: int, times: np.ndarray, index: np.ndarray, values: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """The position after a group's last step, and its `(steps, targets)` values."""
        schema = self.schema
        positions = schema.calendar.positions(times)[index]
        opened = ~np.isnan(positions)
        self.skipped += int((~opened).sum())
        positions, values = positions[opened], values[opened]
        for name, column in zip(schema.targets or (), values.T, strict=True):
            if np.isnan(column).all():
                raise DataError(f"{self.grid.title}: {name!r} has no value{self._of(group)}.")
        at = (positions - positions.min()).astype(np.int64)
        length = int(at.max()) + 1
        self.steps += length
        sparse = length > max(FEW_STEPS, STEPS_PER_ROW * len(at)) and schema.gaps != "zero"
        if sparse or self.steps * values.shape[1] > MOST_STEPS:
            dated = not isinstance(schema.calendar, Counting)
            ends = self.write(as_array(times[np.diff(times).argmax() :][:2], dated))
            raise DataError(
                f"{self.grid.title}: {len(at):,} rows{self._of(group)} spread over {length:,} "
                f"steps of {schema.calendar.title}, with none between {ends[0]} and {ends[1]}. "
                "Correct that time, or choose a longer --step."
            )
        rows = np.bincount(at, minlength=length)
        self.repeated += len(at) - int(np.count_nonzero(rows))
        table = np.full((length, values.shape[1]), np.nan)
        for column, out in zip(values.T, table.T, strict=True):
            known = ~np.isnan(column)
            out[at[known]] = column[known]
            if rows.max() > 1 and schema.duplicates != "last":
                counts = np.bincount(at[known], minlength=length)
                totals = np.bincount(at[known], column[known], length)
                np.divide(
                    totals, 1 if schema.duplicates == "sum" else counts, out, where=counts > 0
                )
        if schema.gaps == "zero":
            table[rows == 0] = 0
        self.absent += int(np.isnan(table).any(axis=1).sum())
        return float(positions.max()) + 1, table

    def _of(self, group: int) -> str:
        named = [f"{name} is {str(values[group])[:40]!r}" for name, values in self.keys.items()]
        return f" where {' and '.join(named)}" if named else ""

    def _report(self, count: int, rows: list[np.ndarray]) -> None:
        title = self.grid.title
        if self.repeated and self.schema.duplicates is None:
            if 3 * self.repeated > count and (column := self._separating(np.concatenate(rows))):
                raise DataError(
                    f"{title} has several rows for each time, which differ in {column!r}. Add --by "
                    f"{column} to forecast each, or --duplicates sum or mean to combine them."
                )
            logger.info(
                "%s: rows that share a step with another are averaged: %s. To add them up, use "
                "--duplicates sum.",
                *(title, f"{self.repeated:,}"),
            )
        if self.absent:
            logger.info(
                "%s: steps without a value count as unknown: %s.%s",
                *(title, f"{self.absent:,}"),
                " If no row means 0, use --gaps zero." * (self.schema.gaps != "zero"),
            )
        if self.skipped:
            warnings.warn(
                f"{title}: rows on days or at hours that the model has no steps for are left out: "
                f"{self.skipped:,}.",
                stacklevel=2,
            )

    def _separating(self, rows: np.ndarray) -> str | None:
        """An unused column that seems to name series, as it tells rows of the same time apart."""
        used = (*(self.schema.targets or ()), *self.schema.by, *self.schema.time)
        names = [name for name in self.grid.names if name not in used]
        steps = np.unique(np.c_[self.groups, self.times.values][rows], axis=0, return_inverse=True)[
            1
        ]
        best, most = None, 1.3 * (steps.max() + 1)
        for name, (cells, codes) in zip(names, gather(self.grid, [], names)[1], strict=True):
            pairs = len(np.unique(steps * len(cells) + codes[rows]))
            if pairs > most and 5 * len(cells) <= len(rows):
                best, most = name, pairs
        return best
