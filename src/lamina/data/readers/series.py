"""Reading a folder of series."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from lamina.data.batch import Batch
from lamina.data.conversion import is_frame, is_path
from lamina.data.examples import Examples
from lamina.data.ragged import Ragged
from lamina.data.readers.listing import Listing, walk
from lamina.data.recordings import SeriesSchema
from lamina.data.schema import load_by_schema
from lamina.data.tables.grids.grid import Expected, Grid
from lamina.data.tables.grids.opening import open_grid
from lamina.data.tables.loading import TableEncoder, expected_by
from lamina.data.tables.roles import Names, Roles, Task, as_names
from lamina.data.tables.sheet import Sheet
from lamina.data.tables.spelling import name_key
from lamina.data.tables.spool import Spool
from lamina.errors import DataError

SUFFIXES = frozenset({".csv", ".parquet", ".tsv"})
# Beside files of the first kinds, these are more likely notes than series.
OTHER_SUFFIXES = frozenset({".dat", ".gz", ".ods", ".txt", ".xls", ".xlsx"})
CLOCK_NAME = re.compile(r"(t|time|timestamp|time step|step|date|datetime|frame)( ?[(\[].*| m?s)?")


@dataclass(frozen=True)
class SeriesFiles:
    """The files of a folder of series, and the options that they are all read with."""

    listing: Listing
    options: Sheet

    @classmethod
    def of(cls, source: Any) -> "SeriesFiles":
        """List a folder, which may come as a `Sheet` with options."""
        if isinstance(source, SeriesFiles):
            return source
        sheet, suffixes = Sheet.of(source), SUFFIXES
        if is_path(sheet.data) and (folder := Path(sheet.data).expanduser()).is_dir():
            files = [
                file for file in walk(folder) if file.stem.lower() not in ("labels", "metadata")
            ]
            found = {file.suffix.lower() for file in files}
            suffixes = SUFFIXES if found & SUFFIXES else OTHER_SUFFIXES & found or SUFFIXES
        return cls(Listing.of(sheet.data, suffixes), sheet)

    def open(self, file: Path, expected: Expected) -> Grid:
        """One file's grid."""
        return open_grid(replace(self.options, data=file), expected)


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

    Args:
        folder: The folder, or a list of files. Each has a row for each time step.
        label: Take the labels from this column instead: of the folder's `labels.csv` if it has
            one, and otherwise of the files, where it labels each step if it changes within a file.
        columns: The columns to learn from. By default, one such as `time` is left out.
        **options: These and the other arguments are those of `table`.

    Returns:
        Examples whose batches are `(series, steps, features)`, padded and masked.

    Example:
        >>> from pathlib import Path
        >>> for name, text in (("run", "time,x\\n0,1.5\\n1,3\\n"), ("walk", "time,x\\n0,0.5\\n")):
        ...     Path("moves", name).mkdir(parents=True, exist_ok=True)
        ...     _ = Path("moves", name, "1.csv").write_text(text)
        >>> lm.data.series("moves").arrays().x.shape
        (2, 2, 1)
    """
    files = SeriesFiles.of(replace(Sheet.of(folder), **options))
    listing, names = files.listing, as_names(label)
    inside = names if listing.label_table is None else ()
    first = files.open(listing.files[0], Expected([*inside, *as_names(columns)]))
    clocks = [name for name in first.names if CLOCK_NAME.fullmatch(name_key(name))]
    skip_clocks = columns is None and len(clocks) + len(inside) < len(first.names)
    roles = Roles.of(inside, task, columns, ignore, categories, numbers)
    roles = replace(roles, ignore=(*roles.ignore, *(clocks if skip_clocks else ())))

    def grids() -> Iterator[Grid]:
        yield first
        expected = Expected(first.names, unnamed=first.saved_as.get("unnamed", ()))
        yield from (files.open(file, expected) for file in listing.files[1:])

    schema = SeriesSchema(**roles.learn(grids(), files.options).given())
    if not inside:
        return _load(schema.with_fields(**listing.learn_labels(names, task)), files, True)
    examples = _load(schema.with_fields(per_step=True), files, True)
    labels = examples.stores.y.series
    if any((steps != steps[0]).any() for steps in labels):
        return examples
    stores = replace(examples.stores, y=np.stack([steps[0] for steps in labels]))
    return replace(examples, stores=stores, schema=schema)


@load_by_schema.register
def _load(schema: SeriesSchema, source: Any, labels: bool) -> Examples:
    sheet = Sheet.of(source)
    frames = sheet.data if isinstance(sheet.data, list | tuple) else [sheet.data]
    expected = expected_by(schema)
    if frames and all(map(is_frame, frames)):
        grids = (open_grid(replace(sheet, data=frame), expected) for frame in frames)
        return Examples(Batch(_encode(schema, sheet, grids, "The frames", False)[0]), schema)
    files = SeriesFiles.of(source)
    listing = files.listing
    if labels and not schema.knows_labels and (found_there := listing.learn_labels((), None)):
        return _load(schema.with_fields(**found_there), files, True)
    inside = labels and schema.targets is not None and listing.label_table is None
    grids = (files.open(file, expected) for file in listing.files)
    x, found = _encode(schema, files.options, grids, str(listing.root or "The files"), inside)
    y = (
        _own_labels(schema, listing, found)
        if inside
        else listing.labels(schema)
        if labels
        else None
    )
    return Examples(Batch(x, y), schema, source=files)


def _encode(
    schema: SeriesSchema, options: Sheet, grids: Iterator[Grid], title: str, labels: bool
) -> tuple[Ragged, list[np.ndarray | None]]:
    """The series, and the labels that each grid holds."""
    encoder, steps, ends = TableEncoder(schema, options.missing), Spool(), [0]
    found: list[np.ndarray | None] = []
    for grid in grids:
        ys = []
        for block in encoder.encode(grid, labels):
            steps.append(schema.expand(block.x))
            ys.append(block.y)
        ends.append(len(steps))
        found.append(None if ys[0] is None else np.concatenate(ys))
    encoder.report(title)
    every = steps.mapped()
    return Ragged([every[a:b] for a, b in itertools.pairwise(ends)], "x", schema.dtype), found


def _own_labels(
    schema: SeriesSchema, listing: Listing, found: list[Any]
) -> np.ndarray | Ragged | None:
    """The labels that the files hold in a column."""
    if all(labels is None for labels in found):
        return None
    for file, labels in zip(listing.files, found, strict=True):
        if labels is None:
            raise DataError(f"{file} lacks the labels that the other files have.")
        if not schema.per_step and (labels != labels[0]).any():
            raise DataError(f"{file} has several labels, but the model gives a series one.")
    return Ragged(found, "y") if schema.per_step else np.stack([labels[0] for labels in found])
