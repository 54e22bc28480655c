"""Folders with one file per example, labelled by subfolder or by a table beside them."""

import logging
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lamina.data.conversion import is_path
from lamina.data.schema import Schema, sorted_names
from lamina.data.tables.grids.grid import Expected
from lamina.data.tables.grids.opening import open_grid
from lamina.data.tables.loading import TableEncoder
from lamina.data.tables.reader import TableSchema
from lamina.data.tables.roles import Roles, Task
from lamina.data.tables.sheet import Sheet
from lamina.data.tables.spelling import tidy
from lamina.errors import DataError

LABEL_TABLES = ("labels.csv", "metadata.csv")
LITTER = frozenset({"desktop.ini", "thumbs.db"})
SPLITS = frozenset({"dev", "test", "testing", "train", "training", "val", "valid", "validation"})

logger = logging.getLogger("lamina")


@dataclass(frozen=True)
class Listing:
    """The example files under a folder, in order of their paths.

    Attributes:
        root: The folder, or `None` for files that were named one by one.
        files: The files.
        label_table: The table that gives each file's label, if the folder has one.
    """

    root: Path | None
    files: tuple[Path, ...]
    label_table: Path | None = None

    @classmethod
    def of(cls, source: Any, suffixes: Collection[str]) -> "Listing":
        """List a folder, or take one file or several as they are."""
        if isinstance(source, Listing):
            return source
        paths = [source] if is_path(source) else source
        if not isinstance(paths, list | tuple):
            raise DataError(f"This model reads a folder or files, not {type(source).__name__}.")
        paths = [Path(path).expanduser() for path in paths]
        if absent := next((path for path in paths if not path.exists()), None):
            raise DataError(f"There is no {absent}.")
        if not (is_path(source) and paths[0].is_dir()):
            return cls(None, tuple(paths))
        root = paths[0]
        tables = [path for path in sorted(root.iterdir()) if path.name.lower() in LABEL_TABLES]
        found = [path for path in walk(root) if path not in tables]
        if not (files := [path for path in found if path.suffix.lower() in suffixes]):
            raise DataError(f"{root} holds no {', '.join(sorted(suffixes))} files.")
        if others := [path for path in found if path.suffix.lower() not in suffixes]:
            logger.info(
                "Files of other kinds are left out: %d, such as %s.", len(others), others[0]
            )
        return cls(root, tuple(files), tables[0] if tables else None)

    def learn_labels(self, names: tuple[str, ...], task: Task | None) -> dict[str, Any]:
        """A schema's `classes` and `targets`: from these columns of the table, or else folders."""
        if not names:
            folders = self._folders()
            return {} if folders is None else {"classes": sorted_names(folders)}
        if self.label_table is None:
            raise DataError(
                f"{self.root} has no {LABEL_TABLES[0]} to hold the column {names[0]!r}. Add one "
                "with a column of file names, or leave out the label to use the subfolders' names."
            )
        grid = open_grid(Sheet(self.label_table), Expected(names))
        schema = Roles(names, columns=(), task=task).learn([grid])
        return {"classes": schema.classes, "targets": schema.targets}

    def labels(self, schema: Schema) -> np.ndarray | None:
        """Each file's label under `schema`, if the folder gives them."""
        if schema.targets and self.label_table:
            return self._tabled_labels(self.label_table, schema)
        folders = self._folders() if schema.classes else None
        return None if folders is None else schema.encode_labels(folders)

    def _folders(self) -> list[str] | None:
        """The subfolder that each file is under, if there are any."""
        if self.root is None:
            return None
        parts = [file.relative_to(self.root).parts for file in self.files]
        loose = [file for file, part in zip(self.files, parts, strict=True) if len(part) == 1]
        if len(loose) == len(parts):
            return None
        if loose:
            raise DataError(f"{loose[0]} is not in a class's subfolder. Move or remove it.")
        names = [tidy(part[0]) for part in parts]
        if SPLITS.issuperset(map(str.lower, names)):
            raise DataError(
                f"The subfolders of {self.root} ({', '.join(sorted(set(names)))}) are parts of a "
                "split, not classes. Give one of them, and perhaps another as validation data."
            )
        return names

    def _tabled_labels(self, table: Path, schema: Schema) -> np.ndarray:
        assert self.root is not None and schema.targets is not None
        grid = open_grid(Sheet(table), Expected(schema.targets))
        grid.locate(schema.targets)
        reader = TableSchema((), classes=schema.classes, targets=schema.targets)
        if schema.classes is None:
            reader = Roles(schema.targets, columns=(), task="regression").learn([grid])
        labels = np.concatenate([one.y for one in TableEncoder(reader, "error").encode(grid, True)])
        columns = [
            [tidy(cell).replace("\\", "/") for cells in column for cell in cells.texts]
            for column in zip(*grid.blocks(), strict=True)
        ]
        spellings = [
            [tidy(name) for name in (file.relative_to(self.root).as_posix(), file.name, file.stem)]
            for file in self.files
        ]
        known = {name for names in spellings for name in names}
        file_column = max(columns, key=lambda column: len(known.intersection(column)))
        row_of = {name: row for row, name in enumerate(file_column)}
        rows = [next((row_of[n] for n in names if n in row_of), None) for names in spellings]
        if None in rows:
            raise DataError(f"{table} has no row for {self.files[rows.index(None)]}. Add one.")
        if len(row_of) < len(file_column) or len(set(rows)) < len(rows):
            raise DataError(f"{table} must name each file once, by its path within the folder.")
        return np.asarray(labels[np.array(rows)])


def walk(folder: Path, above: frozenset[Path] = frozenset()) -> list[Path]:
    """The files under `folder` in order, through links, without hidden ones and archive litter."""
    if (real := folder.resolve()) in above:
        return []
    entries = [
        one
        for one in sorted(folder.iterdir())
        if not one.name.startswith((".", "__MACOSX")) and one.name.lower() not in LITTER
    ]
    return [
        file for one in entries for file in (walk(one, above | {real}) if one.is_dir() else [one])
    ]
