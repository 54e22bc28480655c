"""Folders of series, one table per series with a row for each time step."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from lamina.data.batch import Batch
from lamina.data.conversion import Array, is_frame, is_path
from lamina.data.examples import Examples
from lamina.data.ragged import Ragged
from lamina.data.readers.listing import Listing
from lamina.data.tables.grid import Grid
from lamina.data.tables.reader import Names, Roles, TableSchema, Task, as_names
from lamina.data.tables.sheet import Sheet
from lamina.data.tables.spelling import name_key
from lamina.data.tables.spool import Spool
from lamina.errors import DataError

SUFFIXES = frozenset({".csv", ".parquet", ".tsv"})
CLOCK_NAME = re.compile(r"(t|time|timestamp|time step|step|date|datetime|frame)( ?[(\[].*| m?s)?")


@dataclass(frozen=True)
class Recordings:
    """The files of a folder of series, and the options that they are all read with."""

    listing: Listing
    options: Sheet

    @classmethod
    def of(cls, source: Any) -> "Recordings":
        """List a folder, which may come as a `Sheet` with options."""
        if isinstance(source, Recordings):
            return source
        sheet = Sheet.of(source)
        return cls(Listing.of(sheet.data, SUFFIXES), sheet)

    def sheet(self, file: Path) -> Sheet:
        """One file, with the options."""
        return replace(self.options, data=file)


class SeriesSchema(TableSchema, named="series"):
    """The columns of each series' table.

    Attributes:
        per_step: Whether each step has a label, rather than each series.
    """

    _: KW_ONLY
    per_step: bool = False

    def accepts(self, x: Any) -> bool:
        several = isinstance(x, list | tuple) and bool(x) and is_path(x[0])
        return several or _are_frames(x) or super().accepts(x)

    def load(self, source: Any, labels: bool = True) -> Examples:
        if is_frame(source) or _are_frames(source):
            sheets = map(Sheet, [source] if is_frame(source) else source)
            arrays = [self.examples(one, self.open(one), False).arrays().x for one in sheets]
            return Examples(Batch(Ragged(arrays, "x", np.float32)), self)
        recordings = Recordings.of(source)
        listing = recordings.listing
        if labels and not self.knows_labels and (found_there := listing.learn_labels((), None)):
            return self.with_fields(**found_there).load(recordings)
        inside = labels and self.targets is not None and listing.label_table is None
        steps, ends, found = Spool(), [0], []
        for file in listing.files:
            sheet = recordings.sheet(file)
            blocks = list(self.encode(self.open(sheet), sheet.missing, inside))
            for block in blocks:
                steps.append(block.x)
            ends.append(len(steps))
            found.append(None if blocks[0].y is None else np.concatenate([b.y for b in blocks]))
        every = steps.mapped()
        x = Ragged([every[a:b] for a, b in itertools.pairwise(ends)], "x", np.float32)
        y = self._own_labels(listing, found) if inside else listing.labels(self) if labels else None
        return Examples(Batch(x, y), self, source=recordings)

    def _own_labels(self, listing: Listing, found: list[Any]) -> Array | Ragged | None:
        """The labels that the files hold in a column."""
        if all(labels is None for labels in found):
            return None
        for file, labels in zip(listing.files, found, strict=True):
            if labels is None:
                raise DataError(f"{file} lacks the labels that the other files have.")
            if not self.per_step and (labels != labels[0]).any():
                raise DataError(f"{file} has several labels, but the model gives a series one.")
        return Ragged(found, "y") if self.per_step else np.stack([labels[0] for labels in found])


def _are_frames(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value) and all(map(is_frame, value))


def series(
    folder: Any,
    label: Names | None = None,
    *,
    task: Task | None = None,
    columns: Names | None = None,
    ignore: Names = (),
    categories: Names = (),
    numbers: Names = (),
    **options: Any,
) -> Examples:
    """Read a folder with one table per series, and a subfolder for each class.

    `label` takes the labels from a column instead: of the folder's `labels.csv` if it has one, and
    otherwise of the files themselves, where it labels each step if it changes within a file.
    A column such as `time` is left out unless `columns` names it. The other arguments are those
    of `table`.
    """
    recordings = Recordings.of(replace(Sheet.of(folder), **options))
    listing, names = recordings.listing, as_names(label)
    inside = names if listing.label_table is None else ()
    first = recordings.sheet(listing.files[0]).open([*inside, *as_names(columns)])
    clocks = [name for name in first.names if CLOCK_NAME.fullmatch(name_key(name))]
    skip_clocks = columns is None and len(clocks) + len(inside) < len(first.names)
    roles = Roles.of(inside, task, columns, ignore, categories, numbers)
    roles = replace(roles, ignore=(*roles.ignore, *(clocks if skip_clocks else ())))

    def grids() -> Iterator[Grid]:
        yield first
        yield from (recordings.sheet(file).open(first.names) for file in listing.files[1:])

    learnt = SeriesSchema(**roles.learn(grids()).given(), fill=recordings.options.missing == "fill")
    if not inside:
        return learnt.with_fields(**listing.learn_labels(names, task)).load(recordings)
    examples = learnt.with_fields(per_step=True).load(recordings)
    labels = examples.stores.y.series
    if any((steps != steps[0]).any() for steps in labels):
        return examples
    whole = replace(examples.stores, y=np.stack([steps[0] for steps in labels]))
    return replace(examples, stores=whole, schema=learnt)
