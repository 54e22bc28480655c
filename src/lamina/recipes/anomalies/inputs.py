"""What an anomaly model is given: rows, or windows of rows, on a scale that outliers do not set."""

import warnings
from collections.abc import Iterator
from dataclasses import KW_ONLY, replace
from functools import partial
from typing import Any

import numpy as np

from lamina.data.batch import Batch
from lamina.data.examples import Examples
from lamina.data.schema import Schema, load_by_schema
from lamina.data.tables.cells import Cells
from lamina.data.tables.columns import Category, Column
from lamina.data.tables.grids.grid import Expected, Grid
from lamina.data.tables.loading import expected_by
from lamina.data.tables.reader import TableSchema
from lamina.data.tables.sheet import Sheet
from lamina.data.timeseries.panel import spans
from lamina.data.timeseries.rows import Rows, grid_of, read_rows
from lamina.validation import Count

# Beyond this many deviations a number grows as its logarithm does.
KNEE = 3.0
CHUNK_VALUES = 1 << 21
SHARES = np.r_[0, np.geomspace(1e-5, 1, 501)]


class AnomalySchema(Schema, named="anomalies"):
    """Reads a table as one example for each row, or for each window of a series.

    Attributes:
        table: The columns that are scored: numbers first, then categories.
        by: The columns that tell series apart.
        time: The columns that put a series' rows in order.
        window: The rows in an example.
        centres: Each number's usual value. `scales` has its usual distance from that.
        drifting: Whether a number is measured from its window's median instead.
        thresholds: The score that each of `SHARES` of the training rows exceeded.
        usual: Each column's median score in those rows.
    """

    _: KW_ONLY
    table: TableSchema
    by: tuple[str, ...] = ()
    time: tuple[str, ...] = ()
    window: Count = 1
    centres: tuple[float, ...] = ()
    scales: tuple[float, ...] = ()
    drifting: tuple[bool, ...] = ()
    thresholds: tuple[float, ...] = ()
    usual: tuple[float, ...] = ()

    @property
    def categories(self) -> list[Category]:
        return [column for column in self.table.columns if isinstance(column, Category)]

    @property
    def expected(self) -> Expected:
        """What it expects of a new table."""
        expected = expected_by(self.table)
        return replace(expected, names=[*expected.names, *self.by, *self.time])

    def accepts(self, x: Any) -> bool:
        return self.table.accepts(x)


class Encoder:
    """A table's windows. Each category has a flag for each of its values, and one for any other."""

    def __init__(self, schema: AnomalySchema, grid: Grid) -> None:
        self.schema, self.grid = schema, grid
        encoders = [(one.name, partial(_encode, one)) for one in schema.table.columns]
        self.rows: Rows = read_rows(grid, encoders, schema.by, schema.time)
        self.widths = [len(column.values) + 1 for column in schema.categories]
        self.numbers = len(schema.table.columns) - len(self.widths)
        self.features = schema.window * (self.numbers + sum(self.widths))

        groups, times = self.rows.groups, self.rows.times
        instants = times.values if times.zones is None else times.values - times.zones
        self._order = np.lexsort((instants, groups))
        lengths = np.bincount(groups)
        self._starts = np.cumsum(lengths) - lengths
        # A series that is shorter than a window has one, which begins before it.
        self._series, self._ends = spans(np.minimum(lengths, schema.window) - 1, lengths)

    def __len__(self) -> int:
        return len(self._ends)

    def members(self, windows: np.ndarray) -> np.ndarray:
        """`(windows, window)`: the table's rows in each, or -1 for none."""
        steps = self._ends[windows, None] + np.arange(1 - self.schema.window, 1)
        rows = self._order[self._starts[self._series[windows], None] + steps.clip(0)]
        return np.where(steps >= 0, rows, -1)

    def values(self, windows: np.ndarray) -> np.ndarray:
        """`(windows, window, columns)`, with NaN for none."""
        rows = self.members(windows)
        return np.where(rows[..., None] >= 0, self.rows.values[rows], np.nan)

    def encode(self, windows: np.ndarray) -> np.ndarray:
        """The model's input: numbers, flags, and which of all those are known."""
        schema, values = self.schema, self.values(windows)
        numbers, codes = values[..., : self.numbers], values[..., self.numbers :]
        if any(schema.drifting):
            numbers = numbers - np.where(schema.drifting, medians(numbers, 1)[:, None], 0)
        with np.errstate(over="ignore"):
            z = ((numbers - schema.centres) / schema.scales).clip(-1e300, 1e300)
        offsets = np.concatenate([[], *(np.arange(width) for width in self.widths)])
        codes = codes.repeat(self.widths, axis=-1) if self.widths else codes
        flags = np.where(np.isnan(codes), np.nan, codes == offsets)
        x = np.hstack(
            [one.reshape(len(values), -1) for one in (KNEE * np.arcsinh(z / KNEE), flags)]
        )
        return np.hstack([np.nan_to_num(x), ~np.isnan(x)], dtype=np.float32)

    def chunks(self) -> Iterator[np.ndarray]:
        size = max(1, CHUNK_VALUES // self.features)
        return (np.arange(at, min(at + size, len(self))) for at in range(0, len(self), size))

    def by_column(self, scores: np.ndarray) -> np.ndarray:
        """The model's output as `(windows, window, columns)`."""
        parts = np.split(scores, [self.schema.window * self.numbers], axis=1)
        numbers, flags = (one.reshape(len(scores), self.schema.window, -1) for one in parts)
        if self.widths:
            flags = np.add.reduceat(flags, np.cumsum(self.widths) - self.widths, axis=-1)
        return np.concatenate([numbers, flags], axis=-1)


def _encode(column: Column, cells: Cells) -> np.ndarray:
    values = column.encode(cells)
    if not isinstance(column, Category):
        numbers = cells.numbers.values
        return np.where(np.isinf(numbers), numbers.clip(-1e300, 1e300), values)
    texts, codes = cells.distinct
    written = np.array(list(map(bool, texts)))[codes]
    return np.where(np.isnan(values) & written, len(column.values), values)


def medians(values: np.ndarray, axis: int) -> np.ndarray:
    """Of the values that there are, and NaN without any."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.asarray(
            (np.nanmedian if np.isnan(values).any() else np.median)(values, axis=axis)
        )


def scaled_for(encoder: Encoder, windows: np.ndarray) -> AnomalySchema:
    """The encoder's schema, with the centres and scales of these windows."""
    centres, scales, drifting = [], [], []
    for values in np.moveaxis(encoder.values(windows)[..., : encoder.numbers], -1, 0):
        drifts = False
        if encoder.schema.window > 2:
            levels = medians(values, 1)
            within = values - levels[:, None]
            drifts = _spread(levels)[1] > 1.5 * _spread(within)[1] and bool((abs(within) > 0).any())
            values = within if drifts else values
        centre, scale = _spread(values)
        centres.append(centre)
        scales.append(scale or 1e-3 * (abs(centre) or 1))
        drifting.append(drifts)
    return encoder.schema.with_fields(centres=centres, scales=scales, drifting=drifting)


def _spread(values: np.ndarray) -> tuple[float, float]:
    """The median, and a standard deviation that the furthest 5% of the values do not affect."""
    values = values[~np.isnan(values)]
    if not len(values):
        return 0.0, 0.0
    distances = np.abs(values - (centre := float(np.median(values))))
    if not (reach := np.quantile(distances, 0.95, method="lower")):
        # Nearly all are the same. The others' usual distance then counts as a few deviations.
        return centre, float(np.median(distances[distances > 0]) / 5) if distances.any() else 0.0
    return centre, float(reach * np.sqrt(np.mean(np.minimum(distances / reach, 1) ** 2)) * 1.05)


@load_by_schema.register
def _load(schema: AnomalySchema, source: Any, labels: bool) -> Examples:
    encoder = Encoder(schema, grid_of(Sheet.of(source), schema.expected))
    return Examples(Batch(np.concatenate(list(map(encoder.encode, encoder.chunks())))), schema)
