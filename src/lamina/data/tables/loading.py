"""Reading a table into examples: by a schema that is learnt from it, or by a model's."""

import logging
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from lamina.data.batch import Batch
from lamina.data.examples import Examples, Stored
from lamina.data.schema import are_numerals, load_by_schema
from lamina.data.tables.cells import Cells
from lamina.data.tables.columns import Category, Column, Number
from lamina.data.tables.grids.grid import Expected, Grid
from lamina.data.tables.grids.opening import open_grid
from lamina.data.tables.grids.replay import RecordedGrid
from lamina.data.tables.grids.rows import RowGrid
from lamina.data.tables.reader import TableSchema, encoded_width, places_of
from lamina.data.tables.roles import Names, Roles, Task, as_names
from lamina.data.tables.sheet import Missing, Sheet
from lamina.data.tables.spelling import (
    MISSING_LABEL,
    MISSING_NUMBER,
    category_key,
    is_word,
)
from lamina.data.tables.spool import Spool
from lamina.errors import DataError, suggest

# With more features to a column than this, a large table keeps the indices of its categories, and
# makes one batch's features at a time.
WIDE = 3
EXPANDED_AT_ONCE = 1 << 22
MOST_COLUMNS_NAMED = 8
# From this many bytes, a file has several blocks, and is parsed once rather than twice.
LONG_FILE = 1 << 20

logger = logging.getLogger("lamina")


def table(
    data: Any,
    label: Names | None = None,
    *,
    task: Task | None = None,
    weight: str | None = None,
    columns: Names | None = None,
    ignore: Names = (),
    categories: Names = (),
    numbers: Names = (),
    text: Names = (),
    calendar: bool = False,
    embed: bool = False,
    **options: Any,
) -> Examples:
    """Read a text table, a workbook, Parquet, or a pandas or polars frame.

    Args:
        data: The path, frame or `Sheet`.
        label: The column to predict, or several that hold numbers.
        task: `"classification"` or `"regression"`. By default, the data decides.
        weight: The column that holds each example's weight.
        columns: The columns to learn from. By default, all but IDs, names and empty ones.
        ignore: Columns to leave out.
        categories: Columns that are categories, even if they look like numbers.
        numbers: Columns that are numbers, even if they look like codes.
        text: Columns of free text, which become the indices and weights of their terms.
        calendar: Whether dates also give their weekday, season and hour.
        embed: For a network with embeddings. A column of many categories or recurring IDs becomes
            one index, and free text is found by itself. Such columns come last.
        **options: Those of `Sheet`, such as `missing`, `sheet` and `encoding`.

    Returns:
        Examples of `(rows, features)`, whose `schema` names the features and the classes.

    Example:
        >>> import pandas as pd
        >>> frame = pd.DataFrame({"size": [1.5, 4.0], "colour": ["red", "blue"], "ripe": [1, 0]})
        >>> lm.data.table(frame, "ripe").schema.features
        ('size', 'colour=blue', 'colour=red')
    """
    sheet = replace(Sheet.of(data), **options)
    sheet = replace(sheet, empty_rows=bool(sheet.empty_rows))  # Any later reading has these rows.
    roles = Roles.of(label, task, columns, as_names(ignore) + as_names(weight), categories, numbers)
    roles = replace(roles, text=as_names(text), calendar=calendar, embed=embed)
    grid = open_grid(sheet, Expected([*roles.labels, *(roles.columns or ())]))
    if not isinstance(grid, RowGrid) or Path(sheet.data).expanduser().stat().st_size < LONG_FILE:
        return _examples(roles.learn([grid], sheet), sheet, grid, True, weight)
    import tempfile

    with tempfile.TemporaryFile(prefix="lamina-") as file:
        recorded = RecordedGrid(grid, file)
        schema = roles.learn([recorded], sheet)
        used = [*schema.columns, *schema.label_columns, *([Number(weight)] if weight else [])]
        as_text = [column.name for column in used if type(column) is not Number]
        grid = recorded.again([column.name for column in used], as_text)
        return _examples(schema, sheet, grid, True, weight)


@load_by_schema.register
def _load(schema: TableSchema, source: Any, labels: bool) -> Examples:
    sheet = Sheet.of(source)
    if sheet.empty_rows is None:
        fills = sheet.missing == "fill" or (sheet.missing is None and schema.fill)
        sheet = replace(sheet, empty_rows=fills and not labels)
    return _examples(schema, sheet, open_grid(sheet, expected_by(schema)), labels)


def expected_by(schema: TableSchema) -> Expected:
    """What a model expects of a new table."""
    known = [*schema.columns, *schema.quantities]
    return Expected(
        [column.name for column in schema.columns],
        schema.targets or (),
        frozenset(
            category_key(value)
            for one in known
            if isinstance(one, Category)
            for value in one.values
        ),
        *schema.notations,
        schema.separator,
        schema.encoding,
        schema.sheet,
        schema.unnamed,
        schema.repeated,
    )


def _examples(
    schema: TableSchema, sheet: Sheet, grid: Grid, labels: bool, weight: str | None = None
) -> Examples:
    """The encoded rows of `grid`, in a temporary file if they are many."""
    encoder, features = TableEncoder(schema, sheet.missing), len(schema.features)
    wide = features > WIDE * encoded_width(schema.columns)
    xs, ys, weights = Spool(), Spool(), Spool()
    for batch in encoder.encode(grid, labels, weight):
        xs.append(batch.x if wide else schema.expand(batch.x))
        ys.append(batch.y)
        weights.append(batch.weight)
    encoder.report(grid.title)
    x: Any = xs.finish()
    if wide:
        x = _Unexpanded(x, schema)
        x = x[np.arange(len(x))] if len(x) * features <= EXPANDED_AT_ONCE else x
    return Examples(Batch(x, ys.finish(), weight=weights.finish()), schema, source=sheet)


@dataclass(frozen=True, eq=False)
class _Unexpanded(Stored):
    """Rows with one value for each column, which become features when they are asked for."""

    values: np.ndarray | Spool
    schema: TableSchema

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self.schema.expand(self.values[rows])


class TableEncoder:
    """Encodes grids by a schema, applies the policy for missing values, and keeps count."""

    def __init__(self, schema: TableSchema, missing: Missing | None) -> None:
        self._schema, self._labels = schema, schema.label_columns
        self._policy = missing or ("fill" if schema.fill else "error")
        self._filled: Counter[str] = Counter()
        self._unknown: Counter[str] = Counter()
        self._samples: dict[str, str] = {}
        self._dropped = 0

    def encode(self, grid: Grid, labels: bool, weight: str | None = None) -> Iterator[Batch]:
        """Each block of `grid`, with one value for each column, and labels if wanted and there."""
        features, targets = self._schema.columns, self._labels
        if not labels or any(grid.find(column.name) is None for column in targets):
            targets = ()
        columns = [*features, *targets, *([Number(weight)] if weight else [])]
        positions = grid.locate([column.name for column in columns])
        places, width, rows, kept_rows = places_of(columns), encoded_width(features), 0, 0
        for block in grid.blocks():
            values = np.empty((encoded_width(columns), len(block[0])))
            for at, column in enumerate(columns):
                values[places[at]] = self._encode(
                    column, block[positions[at]], at < len(features)
                ).T
            required = values[width if self._policy == "fill" else 0 :]
            kept = ~np.isnan(required).any(axis=0)
            for column, at, place in zip(features, positions, places, strict=False):
                self._count(column, block[at], np.isnan(values[place]) & kept)
            rows, kept_rows = rows + len(block[0]), kept_rows + int(kept.sum())
            x, y, w = np.split(values.T[kept], [width, width + len(targets)], 1)
            if targets and self._schema.classes is not None:
                y = y[:, 0].astype(np.int64)
            yield Batch(x, y.copy() if targets else None, weight=w[:, 0].copy() if weight else None)
        self._dropped += rows - kept_rows
        if not kept_rows:
            raise DataError(f"{grid.title} has no {'complete ' if rows else ''}rows of data.")

    def report(self, title: str) -> None:
        """Say in one line what was missing in all the grids."""
        parts = [
            f"{what}: {self._listed(counts)}"
            for what, counts in (
                ("missing values are filled in", self._filled),
                ("blank, rare or unseen categories count as unknown", self._unknown),
            )
            if counts
        ]
        if self._dropped:
            lacking = "a label or weight" if self._policy == "fill" else "a value"
            parts.append(f"rows that lack {lacking} are left out: {self._dropped:,}")
        if parts and self._policy == "drop":
            logger.info("%s: %s.", title, "; ".join(parts))
        elif parts:
            warnings.warn(f"{title}: {'; '.join(parts)}.", stacklevel=2)

    def _encode(self, column: Column, cells: Cells, is_feature: bool) -> np.ndarray:
        values = column.encode(cells)
        missing = np.isnan(values)
        if not missing.any():
            return values
        if isinstance(column, Category) and not is_feature:
            _check_classes(column, cells, missing)
        if self._policy == "error":
            row = int(missing.argmax())
            text = cells.text(row)
            why = (column if is_feature else Number(column.name)).why_missing(text)
            remedy = "use --missing fill" if is_feature else "leave the row out"
            raise cells.error(row, f"{why} Correct it, or {remedy}.")
        return values

    def _count(self, column: Column, cells: Cells, missing: np.ndarray) -> None:
        if not missing.any():
            return
        is_category = isinstance(column, Category)
        (self._unknown if is_category else self._filled)[column.name] += int(missing.sum())
        if column.name not in self._samples and (is_category or cells.numbers.unreadable.any()):
            texts, codes = cells.distinct
            odd = (texts[code] for code in np.unique(codes[missing]).tolist())
            if sample := next(filter(None if is_category else is_word, odd), None):
                self._samples[column.name] = sample[:30]

    def _listed(self, counts: Counter[str]) -> str:
        named = counts.most_common(MOST_COLUMNS_NAMED)
        parts = [
            f"{count:,} in {name!r}"
            + (f" (such as {self._samples[name]!r})" if name in self._samples else "")
            for name, count in named
        ]
        if others := counts.total() - sum(count for _, count in named):
            parts.append(f"{others:,} in {len(counts) - len(named)} other columns")
        return ", ".join(parts)


def _check_classes(column: Category, cells: Cells, unmatched: np.ndarray) -> None:
    """A label that is neither a class nor missing is an error."""
    texts, codes = cells.distinct
    numbered = are_numerals(column.values)
    for code in np.unique(codes[unmatched]).tolist():
        text = texts[code]
        if text not in MISSING_LABEL and not (numbered and MISSING_NUMBER.fullmatch(text)):
            raise cells.error(
                int(np.argmax(codes == code)),
                f"{text[:60]!r} is not one of the model's classes. "
                + suggest(text, column.values[:50]),
            )
