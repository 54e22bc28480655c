"""Reading a table into examples: first to learn its schema, and later by that schema."""

import logging
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal

import numpy as np

from lamina.data.batch import Batch
from lamina.data.conversion import Array
from lamina.data.examples import Examples
from lamina.data.schema import Schema
from lamina.data.tables.cells import Cells
from lamina.data.tables.columns import Column, Encoded, Number, encode_classes, missing_fault
from lamina.data.tables.grid import Grid
from lamina.data.tables.sheet import Missing, Sheet
from lamina.data.tables.spool import Spool
from lamina.data.tables.survey import MOST_CLASSES, Survey
from lamina.errors import DataError
from lamina.validation import validate

Task = Literal["classification", "regression"]
Names = str | Sequence[str]

logger = logging.getLogger("lamina")


class TableSchema(Schema, named="table"):
    """The columns that a model takes, which are found by name in any table.

    Attributes:
        columns: The columns that become features, in the features' order.
        fill: Whether a missing value is filled in without being asked.
    """

    columns: tuple[Column, ...]
    _: KW_ONLY
    fill: bool = False

    @property
    def features(self) -> tuple[str, ...]:
        """The name of each feature. A column of categories has one per value."""
        return tuple(name for column in self.columns for name in column.features)

    def accepts(self, x: Any) -> bool:
        return isinstance(x, Sheet) or super().accepts(x)

    def load(self, source: Any, labels: bool = True) -> Examples:
        sheet = Sheet.of(source)
        return self.examples(sheet, self.open(sheet), labels)

    def open(self, sheet: Sheet) -> Grid:
        """The grid of a table that has this schema's columns."""
        return sheet.open([column.name for column in self.columns])

    def examples(
        self, sheet: Sheet, grid: Grid, labels: bool, weight: str | None = None
    ) -> Examples:
        """The encoded rows of `grid`, in a temporary file if they are many."""
        spools = {"x": Spool(), "y": Spool(), "weight": Spool()}
        for batch in self.encode(grid, sheet.missing, labels, weight):
            for field, spool in spools.items():
                spool.append(getattr(batch, field))
        whole = Batch(**{field: spool.finish() for field, spool in spools.items()})
        return Examples(whole, self, source=sheet)

    def encode(
        self, grid: Grid, missing: Missing | None, labels: bool, weight: str | None = None
    ) -> Iterator[Batch]:
        """Each block of `grid` as arrays, with labels if they are wanted and there."""
        targets = self.targets or ()
        if not labels or any(grid.find(name) is None for name in targets):
            targets = ()
        inputs = grid.locate([column.name for column in self.columns])
        outputs, weights = grid.locate(targets), grid.locate([weight] if weight else [])
        gaps = _Gaps(missing or ("fill" if self.fill else "error"))
        for block in grid.blocks():
            gaps.start(len(block[0]))
            x = [np.zeros((len(block[0]), 0))] + [
                gaps.feature(column, block[at])
                for column, at in zip(self.columns, inputs, strict=True)
            ]
            y = [gaps.label(block[at], self.classes) for at in outputs]
            w = [gaps.label(block[at], None)[:, 0] for at in weights]
            yield Batch(
                np.concatenate(x, axis=1, dtype=np.float64)[gaps.kept],
                np.hstack(y)[gaps.kept] if y else None,
                weight=w[0][gaps.kept] if w else None,
            )
        gaps.report(grid.title)


class _Gaps:
    """Applies the policy for missing values, and keeps count."""

    def __init__(self, policy: Missing) -> None:
        self._policy = policy
        self._filled: Counter[str] = Counter()
        self._rows = self._dropped = 0
        self.kept = np.ones(0, bool)

    def start(self, rows: int) -> None:
        self._dropped += int((~self.kept).sum())
        self._rows += rows
        self.kept = np.ones(rows, bool)

    def feature(self, column: Column, cells: Cells) -> Array:
        encoded = column.encode(cells)
        if self._policy == "fill":
            self._filled[column.name] += int(encoded.absent.sum())
            return encoded.values
        return self._or_drop(column, cells, encoded, "Correct it, or use --missing fill.")

    def label(self, cells: Cells, classes: Sequence[str] | None) -> Array:
        column = Number(cells.name)
        encoded = column.encode(cells) if classes is None else encode_classes(cells, classes)
        return self._or_drop(column, cells, encoded, "Correct it, or use --missing drop.")

    def report(self, title: str) -> None:
        self.start(0)
        if self._dropped == self._rows:
            raise DataError(f"{title} has no {'complete ' if self._rows else ''}rows of data.")
        if self._dropped:
            logger.info("%s: %d rows with missing values are left out.", title, self._dropped)
        if filled := ", ".join(f"{count} in {name!r}" for name, count in (+self._filled).items()):
            warnings.warn(
                f"{title}: missing or unknown values are filled in: {filled}.", stacklevel=2
            )

    def _or_drop(self, column: Column, cells: Cells, encoded: Encoded, advice: str) -> Array:
        if self._policy == "error" and encoded.absent.any():
            raise missing_fault(column, cells, encoded.absent, advice)
        self.kept &= ~encoded.absent
        return encoded.values


@dataclass(frozen=True)
class Roles:
    """What the user said about a table's columns. The rest is learnt from the cells."""

    labels: tuple[str, ...] = ()
    columns: tuple[str, ...] | None = None
    ignore: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()
    task: Task | None = None

    @classmethod
    def of(
        cls,
        label: Names | None,
        task: Task | None,
        columns: Names | None,
        *lists: Names,
    ) -> "Roles":
        """From the readers' arguments; `lists` are `ignore`, `categories` and `numbers`."""
        chosen = None if columns is None else as_names(columns)
        ignore, categories, numbers = map(as_names, lists)
        task = validate(Task | None, task, "task")
        return cls(as_names(label), chosen, ignore, categories, numbers, task)

    def learn(self, grids: Iterable[Grid]) -> TableSchema:
        """The schema of one table, or of the columns that several share."""
        surveys: list[Survey] = []
        unshared: dict[str, str] = {}
        for index, grid in enumerate(grids):
            if index == 0:
                first, surveys = grid, self._surveys(grid)
            elif self.columns is None:
                surveys = self._shared(surveys, first, grid, unshared)
            positions = grid.locate([survey.name for survey in surveys])
            empty = True
            for block in grid.blocks():
                empty = False
                for survey, at in zip(surveys, positions, strict=True):
                    survey.add(block[at])
            if empty:
                raise DataError(f"{grid.title} has no rows of data.")
        for name, title in unshared.items():
            warnings.warn(f"Column {name!r} is left out, as {title} lacks it.", stacklevel=3)
        labels, features = surveys[: len(self.labels)], surveys[len(self.labels) :]
        return TableSchema(
            self._typed(first, features),
            targets=tuple(survey.name for survey in labels) or None,
            classes=self._classes(first, labels),
        )

    def _surveys(self, grid: Grid) -> list[Survey]:
        labels = grid.locate(self.labels)
        unused = {*labels, *grid.locate(self.ignore)}
        chosen = range(len(grid.names)) if self.columns is None else grid.locate(self.columns)
        return [Survey(grid.names[at], MOST_CLASSES) for at in labels] + [
            Survey(grid.names[at]) for at in chosen if at not in unused
        ]

    def _shared(
        self, surveys: list[Survey], first: Grid, grid: Grid, unshared: dict[str, str]
    ) -> list[Survey]:
        """The surveys of columns that `grid` has too. `unshared` notes who lacks the others."""
        labels, features = surveys[: len(self.labels)], surveys[len(self.labels) :]
        shared = [survey for survey in features if grid.find(survey.name) is not None]
        if 2 * len(shared) < len(features):
            return surveys  # A table of another kind, which is an error.
        unshared |= {survey.name: grid.title for survey in features if survey not in shared}
        for name in grid.names:
            if first.find(name) is None:
                unshared.setdefault(name, first.title)
        return labels + shared

    def _typed(self, grid: Grid, surveys: list[Survey]) -> tuple[Column, ...]:
        categories, numbers = grid.locate(self.categories), grid.locate(self.numbers)
        columns: list[Column] = []
        for survey in surveys:
            at = grid.find(survey.name)
            guessed = self.columns is None and len(surveys) > 1
            if at in categories or at in numbers:
                columns.append(survey.category() if at in categories else survey.number())
            elif guessed and (reason := survey.reason_to_leave_out(first=at == 0)):
                logger.info("Column %r is left out: %s.", survey.name, reason)
            else:
                columns.append(survey.column())
        if not columns and self.columns != ():
            raise DataError(
                f"{grid.title} has no column to learn from. Name some with --columns, or give "
                "--separator if it was not found."
            )
        return tuple(columns)

    def _classes(self, grid: Grid, labels: list[Survey]) -> tuple[str, ...] | None:
        if len(labels) != 1:
            if labels and self.task == "classification":
                raise DataError("Classification takes one column of labels.")
            return None
        literally = grid.find(labels[0].name) in grid.locate(self.categories)
        if self.task == "regression" or not (self.task or literally or labels[0].holds_classes):
            return None
        if classes := labels[0].classes(literally):
            return classes
        raise DataError(f"{grid.title}: column {labels[0].name!r} holds no labels.")


def as_names(names: Names | None) -> tuple[str, ...]:
    """One name, several or none, as a tuple."""
    if names is None:
        return ()
    return (str(names),) if isinstance(names, str | int) else tuple(map(str, names))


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
    **options: Any,
) -> Examples:
    """Read a CSV, TSV or Parquet file, or a pandas or polars frame.

    Args:
        data: The path, frame or `Sheet`.
        label: The column to predict, or several that hold numbers.
        task: By default, text and up to 20 different whole numbers are classes.
        weight: The column that holds each example's weight.
        columns: The columns to learn from. By default, all but IDs and empty ones.
        ignore: Columns to leave out.
        categories: Columns that are categories, even if they look like numbers.
        numbers: Columns that are numbers, even if they look like codes.
        **options: `separator`, `decimal`, `dates`, `header` and `missing`, as in `Sheet`.
    """
    sheet = replace(Sheet.of(data), **options)
    roles = Roles.of(label, task, columns, as_names(ignore) + as_names(weight), categories, numbers)
    grid = sheet.open([*roles.labels, *(roles.columns or ())])
    schema = roles.learn([grid]).with_fields(fill=sheet.missing == "fill")
    return schema.examples(sheet, grid, True, weight)
