"""Inferring a table's schema from its cells, and from what the user said about its columns."""

import itertools
import logging
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from lamina.data.tables.columns import Column, Date, FreeText, IndexedCategory, Number
from lamina.data.tables.embedded import as_category, as_text, embedded, names_ids
from lamina.data.tables.grids.grid import Grid
from lamina.data.tables.reader import TableSchema
from lamina.data.tables.sheet import Sheet
from lamina.data.tables.survey import Survey
from lamina.data.tables.task import RowSample, holds_classes
from lamina.errors import DataError
from lamina.validation import validate

Task = Literal["classification", "regression"]
Names = str | Sequence[str]

logger = logging.getLogger("lamina")


def as_names(names: Names | None) -> tuple[str, ...]:
    """One name, several or none, as a tuple."""
    if names is None:
        return ()
    return (str(names),) if isinstance(names, str | int) else tuple(map(str, names))


@dataclass(frozen=True)
class Roles:
    """What the user said about a table's columns. The rest is learnt from the cells."""

    labels: tuple[str, ...] = ()
    columns: tuple[str, ...] | None = None
    ignore: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()
    task: Task | None = None
    text: tuple[str, ...] = ()
    calendar: bool = False
    embed: bool = False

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

    def learn(self, grids: Iterable[Grid], options: Sheet | None = None) -> TableSchema:
        """The schema of one table, or of the columns that several share."""
        others = iter(grids)
        first = next(others)
        roles = replace(self, labels=first.expand(self.labels))
        return roles._learn(first, others, options)

    def _learn(self, first: Grid, others: Iterable[Grid], options: Sheet | None) -> TableSchema:
        surveys = self._surveys(first)
        unshared: dict[str, str] = {}
        sample = RowSample()
        for grid in itertools.chain([first], others):
            if grid is not first and self.columns is None:
                surveys = self._shared(surveys, first, grid, unshared)
            self._survey(grid, surveys, sample)
        for name, title in unshared.items():
            warnings.warn(f"Column {name!r} is left out, as {title} lacks it.", stacklevel=4)
        labels, features = surveys[: len(self.labels)], surveys[len(self.labels) :]
        columns = self._typed(first, features)
        used = [survey for survey in features if survey.name in columns]
        classes = self._classes(first, labels, used, sample)
        numbers = {first.names[at] for at in first.locate(self.numbers)}
        quantities = [_label_quantity(one, one.name in numbers) for one in labels if not classes]
        options = options or Sheet(None)
        marks = {survey.numbers.convention for survey in surveys} - {None}
        usual_mark = marks.pop() if len(marks) == 1 else None

        def finished(column: Number) -> Number:
            if isinstance(column, Date):
                column = column.with_fields(order=options.dates or column.order)
            else:
                column = column.with_fields(decimal=options.decimal or column.decimal or usual_mark)
            return column.with_fields(
                flag=column.flag and options.missing in (None, "fill"),
                lenient=column.lenient and options.missing != "error",
            )

        return TableSchema(
            tuple(finished(one) if isinstance(one, Number) else one for one in columns.values()),
            targets=tuple(survey.name for survey in labels) or None,
            classes=classes,
            quantities=tuple(map(finished, quantities)),
            fill=options.missing != "error",
            **first.saved_as,
        )

    def _surveys(self, grid: Grid) -> list[Survey]:
        labels, categories = grid.locate(self.labels), grid.locate(self.categories)
        unused = {*labels, *grid.locate(self.ignore)}
        unused |= {at for at, first in grid.repeats.items() if first in unused}
        chosen = range(len(grid.names)) if self.columns is None else grid.locate(self.columns)
        numbered = {*categories, *(labels if self.task == "classification" else ())}
        positions = [*labels, *(at for at in chosen if at not in unused)]
        if self.embed:
            numbered |= {at for at in positions[len(labels) :] if names_ids(grid.names[at])}
        return [
            Survey(grid.names[at], at in numbered, many_codes=self.embed and at not in labels)
            for at in positions
        ]

    def _survey(self, grid: Grid, surveys: list[Survey], sample: RowSample) -> None:
        positions = grid.locate([survey.name for survey in surveys])
        labels = positions[: len(self.labels)]
        copies = [(at, first) for at, first in grid.repeats.items() if first in labels]
        empty = True
        for block in grid.blocks():
            empty = False
            for at, first in copies:
                if block[at].texts != block[first].texts:
                    raise DataError(
                        f"{grid.title} has different columns named {grid.names[first]!r}, which "
                        "is the label. Rename one."
                    )
            for survey, at in zip(surveys, positions, strict=True):
                survey.add(block[at])
            if len(self.labels) == 1 and self.task is None and surveys[0].numbers.integers:
                sample.add({s.name: block[at] for s, at in zip(surveys, positions, strict=True)})
        if empty:
            raise DataError(f"{grid.title} has no rows of data.")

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

    def _typed(self, grid: Grid, surveys: list[Survey]) -> dict[str, Column]:
        categories, numbers = grid.locate(self.categories), grid.locate(self.numbers)
        chosen, text = self.columns is not None, grid.locate(self.text)
        columns: dict[str, Column] = {}
        for survey in surveys:
            at, name = grid.find(survey.name), survey.name
            may_go = not chosen and (len(surveys) > 1 or survey.is_text)
            if at in text:
                columns[name] = as_text(survey)
            elif at in categories:
                columns[name] = as_category(survey) if self.embed else survey.category(True)
            elif at in numbers:
                columns[name] = survey.quantity(literally=True)
            elif not chosen and at in grid.index:
                logger.info("Column %r is left out: it names the rows.", name)
            elif self.embed and (column := embedded(survey)):
                columns[name] = column
            elif may_go and (reason := survey.reason_to_leave_out(first=at == 0)):
                logger.info("Column %r is left out: %s.", name, reason)
            else:
                columns[name] = survey.column(keep_rare=chosen)
            if self.calendar and isinstance(date := columns.get(name), Date):
                columns[name] = date.with_fields(cycles=survey.cycles)
        if not columns and self.columns != ():
            raise DataError(
                f"{grid.title} has no column to learn from"
                + (
                    ": the others are IDs, empty, or text that hardly repeats. To use one all the "
                    "same, name it with --columns."
                    if surveys
                    else ". If it has several, give the character between them with --separator."
                )
            )
        ranks = {IndexedCategory: 1, FreeText: 2}
        return dict(sorted(columns.items(), key=lambda item: ranks.get(type(item[1]), 0)))

    def _classes(
        self, grid: Grid, labels: list[Survey], features: list[Survey], sample: RowSample
    ) -> tuple[str, ...] | None:
        if len(labels) != 1:
            if labels and self.task == "classification":
                raise DataError("Classification takes one column of labels.")
            return None
        label, at = labels[0], grid.find(labels[0].name)
        literally = at in grid.locate(self.categories)
        if self.task == "regression" or (self.task is None and at in grid.locate(self.numbers)):
            return None
        if not (self.task or literally or holds_classes(label, features, sample)):
            return None
        if classes := label.classes(literally):
            return classes
        raise DataError(f"{grid.title}: column {label.name!r} holds no labels.")


def _label_quantity(survey: Survey, literally: bool) -> Number:
    """Rows with a word for a label are left out, unless that would be most of them."""
    column = survey.quantity(literally)
    lenient = column.lenient and (survey.is_amounts or survey.word_share < 0.5)
    return column.with_fields(mean=0.0, flag=False, lenient=lenient)
