"""Cutting series into examples: some steps of the past, and those that follow."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from lamina.data.batch import Batch
from lamina.data.examples import Examples, Stored
from lamina.data.schema import load_by_schema
from lamina.data.tables.roles import Names
from lamina.data.tables.sheet import Sheet
from lamina.data.timeseries import reading
from lamina.data.timeseries.calendars import StepName
from lamina.data.timeseries.panel import Panel, spans
from lamina.errors import ConfigError, DataError
from lamina.validation import Count, validate


class WindowSchema(reading.TimeSeriesSchema, named="windows"):
    """Reads a table as windows. To predict, it gives the latest window of each series."""

    _: KW_ONLY
    lookback: Count
    horizon: Count


@dataclass(frozen=True, eq=False)
class _Stretches(Stored):
    """`(windows, steps, targets)` of a panel, from `offset` steps after each origin."""

    panel: Panel
    targets: int
    groups: np.ndarray
    origins: np.ndarray  # Counted back from the end of the group, so not positive.
    offset: int
    steps: int
    as_mask: bool = False

    def __len__(self) -> int:
        return len(self.groups)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        series = (self.groups[rows, None] * self.targets + np.arange(self.targets)).ravel()
        starts = self.panel.lengths[series] + self.origins[rows].repeat(self.targets) + self.offset
        values = self.panel.future(series, starts, self.steps)
        values = values.reshape(-1, self.targets, self.steps).transpose(0, 2, 1)
        return np.ascontiguousarray(~np.isnan(values) if self.as_mask else np.nan_to_num(values))


@dataclass(frozen=True, eq=False, repr=False)
class Windows(Examples):
    """Examples that overlap in time, so that a random split would leak."""

    def split(
        self, share: float = 0.2, seed: int = 0, stratify: bool = True
    ) -> tuple[Examples, Examples]:
        """Hold out the latest `share` of each series. No label of the rest reaches into it."""
        if not 0 < share < 1:
            raise ConfigError(f"The share to hold out must lie between 0 and 1, not {share}.")
        labels, rows = self.stores.y, self._rows()
        groups, origins = labels.groups[rows], labels.origins[rows]
        counts, last = np.bincount(groups), np.full(groups.max() + 1, origins.min())
        np.maximum.at(last, groups, origins)
        first_held = (last + 1 - np.ceil(share * counts))[groups]
        earlier = origins + labels.steps <= first_held
        if not earlier.any():
            raise DataError(f"{len(self)} windows are too few to hold any out.")
        return self.subset(earlier), self.subset(origins >= first_held)

    def encoded_by(self, schema: Any, labels: bool = True) -> Examples:
        return replace(self, schema=schema)


def windows(
    data: Any,
    label: Names | None = None,
    *,
    lookback: int,
    horizon: int = 1,
    by: Names | None = None,
    time: Names | None = None,
    step: StepName | None = None,
    gaps: reading.Gaps = "unknown",
    duplicates: reading.Duplicates | None = None,
    **options: Any,
) -> Examples:
    """Every window of one series or many, for a forecasting network of your own.

    A gap in a window's past is filled from the steps before it, and one in its labels is masked.
    `split` and `fit(validation=0.2)` hold out the latest windows of each series.

    Args:
        data: A table as for `lm.forecast`, or a `(steps,)` or `(steps, labels)` array.
        lookback: The steps that an example sees.
        horizon: The steps after those, which are its label.
        **options: These and the other arguments are those of `lm.forecast`.

    Returns:
        Examples of `(lookback, labels)`, with labels of `(horizon, labels)`. A network that is
            fitted to them predicts from a table what follows the end of each series.

    Example:
        >>> examples = lm.data.windows(np.arange(6), lookback=3, horizon=2).arrays()
        >>> examples.x[..., 0].tolist(), examples.y[..., 0].tolist()
        ([[0.0, 1.0, 2.0], [1.0, 2.0, 3.0]], [[3.0, 4.0], [4.0, 5.0]])
    """
    lookback, horizon = validate(Count, lookback, "lookback"), validate(Count, horizon, "horizon")
    sheet = replace(Sheet.of(data), **options)
    table = reading.learn(sheet, label, by, time, step, gaps, duplicates)
    schema = WindowSchema(**table.schema.given(), lookback=lookback, horizon=horizon)
    return _examples(schema, table.panel, True)


@load_by_schema.register
def _load(schema: WindowSchema, source: Any, labels: bool) -> Examples:
    return _examples(schema, reading.read(schema, source).panel, labels)


def _examples(schema: WindowSchema, panel: Panel, labels: bool) -> Examples:
    """All the windows or, without `labels`, the latest of each group."""
    season, targets = (schema.calendar.seasons or (1,))[0], len(schema.targets or ())
    lookback, horizon = schema.lookback, schema.horizon if labels else 0
    lengths = panel.lengths.reshape(-1, targets).min(axis=1)
    if (lengths.max() if horizon else lengths.min()) < lookback + horizon:
        raise DataError(
            f"A window needs {lookback + horizon:,} steps, but "
            + (f"the longest series has {lengths.max():,}." if horizon else "")
            + ("" if horizon else f"the shortest series has {lengths.min():,}.")
        )
    firsts = lookback - lengths if horizon else np.zeros_like(lengths)
    groups, origins = spans(firsts, np.full_like(lengths, 1 - horizon))
    x = _Stretches(panel.filled(season), targets, groups, origins, -lookback, lookback)
    if not horizon:
        return Examples(Batch(x), schema)
    y = replace(x, panel=panel, offset=0, steps=horizon)
    present = replace(y, as_mask=True) if np.isnan(panel.values).any() else None
    return Windows(Batch(x, y, label_mask=present), schema)
