"""Texts and their labels in tables, JSON lines and records."""

import json
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from lamina.data.conversion import is_path
from lamina.data.tables.cells import Cells
from lamina.data.tables.columns import Number
from lamina.data.tables.grids.grid import Expected, Grid
from lamina.data.tables.grids.opening import open_grid
from lamina.data.tables.grids.text import TextFile
from lamina.data.tables.loading import TableEncoder
from lamina.data.tables.notation import Notation
from lamina.data.tables.roles import Roles, Task
from lamina.data.tables.sheet import Sheet
from lamina.data.texts.corpus import Corpus
from lamina.data.texts.items import Text, as_text
from lamina.errors import ConfigError, DataError

JSON_NAME = re.compile(r".*\.(json|jsonl|ndjson)(\.(gz|bz2|xz|zip))?", re.I)
_USUAL_NAMES = ("text", "messages", "tokens", "words")
_PROSE = re.compile(r"[^\W\d_].*\s+\S|[^\x00-\u2e7f]{4}", re.S)
_LETTER = re.compile(r"[^\W\d_]")
_ROW = "\0row"


@dataclass(frozen=True)
class TextRoles:
    """What the user, or a model's schema, says about the columns of a table of texts.

    Attributes:
        columns: The one that holds the texts, or the two that hold pairs. Without any, it is found.
        optional: Whether the table may lack the `labels`.
    """

    columns: Sequence[str] = ()
    labels: Sequence[str] = ()
    task: Task | None = None
    optional: bool = False
    ignore: Sequence[str] = ()
    weight: str | None = None


class _Columns(Grid):
    """Columns in memory. Their `values` are as JSON has them, and their cells are text."""

    def __init__(
        self, title: str, values: Mapping[str, Sequence[Any]], place: Callable[[int], str]
    ) -> None:
        self.title, self.names, self.values = title, list(values), list(values.values())
        self.place, self.notation = place, Notation()

    def blocks(self) -> Iterator[list[Cells]]:
        yield [
            Cells(name, list(map(_as_cell, values)), self.notation, self.place)
            for name, values in zip(self.names, self.values, strict=True)
        ]


class _Numbered(Grid):
    """Some columns of a grid, after one that counts the rows."""

    def __init__(self, grid: Grid, blocks: list[list[Cells]], positions: Sequence[int]) -> None:
        self.title, self.names = grid.title, [_ROW, *(grid.names[at] for at in positions)]
        self._blocks, self._chosen = blocks, positions

    def blocks(self) -> Iterator[list[Cells]]:
        done = 0
        for block in self._blocks:
            rows = np.arange(done, done := done + len(block[0]), dtype=np.float64)
            yield [replace(block[0], name=_ROW, values=rows), *(block[i] for i in self._chosen)]


def _as_cell(value: Any) -> str:
    return (
        "" if value is None else value if isinstance(value, str) else json.dumps(value, default=str)
    )


def text_grid(sheet: Sheet, names: Sequence[str], labels: Sequence[str]) -> Grid:
    """The grid of a table, a JSON file, a record or a list of records."""
    data = sheet.data
    if is_path(data) and JSON_NAME.fullmatch(Path(data).name):
        return _json_grid(Path(data).expanduser(), sheet.encoding)
    if isinstance(data, Mapping) and not any(isinstance(one, str) for one in data.values()):
        if len({len(one) for one in data.values()}) > 1:
            raise DataError("The columns of x differ in length.")
        return _Columns("x", {str(k): list(v) for k, v in data.items()}, "x[{}]".format)
    if isinstance(data, Mapping | list | tuple):
        return _of_records("x", [data] if isinstance(data, Mapping) else data, "x[{}]".format)
    expected = Expected(names or labels, labels)
    if sheet.separator is not None or not is_path(data):
        return open_grid(sheet, expected)
    # The spaces in a lone column of sentences look like separators, and never are.
    try:
        grid = open_grid(sheet, expected)
    except DataError as error:
        try:
            return open_grid(replace(sheet, separator=","), expected)
        except DataError:
            raise error from None
    is_spaced = grid.saved_as.get("separator") == " "
    return open_grid(replace(sheet, separator=","), expected) if is_spaced else grid


def _json_grid(path: Path, encoding: str | None) -> Grid:
    if not path.is_file():
        raise DataError(f"There is no {path}.")
    lines = list(TextFile(path, encoding).lines())
    numbered = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    first = numbered[0][1].strip() if numbered else ""
    # In JSON lines, a list that closes on its own line is one example.
    is_array = first.startswith("[") and (".json" in path.suffixes or not first.endswith("]"))
    records = []
    for number, line in [(1, "".join(lines))] if is_array else numbered:
        try:
            records.append(json.loads(line))
        except (json.JSONDecodeError, RecursionError) as error:
            number += getattr(error, "lineno", 1) - 1 if is_array else 0
            reason = getattr(error, "msg", "it nests too deeply")
            raise DataError(f"{path}, line {number} is not valid JSON: {reason}.") from None
    if is_array:
        return _of_records(str(path), records[0], lambda row: f"{path}, item {row + 1}")
    return _of_records(str(path), records, lambda row: f"{path}, line {numbered[row][0]}")


def _of_records(title: str, records: Sequence[Any], place: Callable[[int], str]) -> Grid:
    records = [one if isinstance(one, Mapping) else {"text": one} for one in records]
    if not records:
        raise DataError(f"{title} holds no texts.")
    names = dict.fromkeys(name for record in records for name in record)
    return _Columns(title, {str(k): [one.get(k) for one in records] for k in names}, place)


def read_table(sheet: Sheet, roles: TextRoles, pairs: bool = False) -> Corpus:
    """Without columns it takes the one that holds text or, for a model of `pairs`, the two."""
    columns, labels = roles.columns, roles.labels
    grid = text_grid(sheet, [*columns, *(() if roles.optional else labels)], labels)
    if roles.optional and any(grid.find(name) is None for name in labels):
        labels = ()
    targets, blocks = grid.locate(labels), list(grid.blocks())
    if not blocks:
        raise DataError(f"{grid.title} has no rows of data.")
    weights = grid.locate([roles.weight] if roles.weight else [])
    unused = [*targets, *weights, *grid.locate(roles.ignore)]
    positions = grid.locate(columns) or _text_columns(grid, blocks[0], unused, pairs)
    if both := [grid.names[at] for at in positions if at in unused]:
        raise ConfigError(
            f"Column {both[0]!r} cannot hold the texts, as it is the label, the weight or ignored."
        )
    if not columns and not labels and (name := grid.names[positions[0]]).count(" ") > 1:
        raise DataError(
            f"{grid.title} has the header {name!r:.60}, which may be its first text. If so, give "
            "--no-header. Otherwise name the column with --text."
        )
    if len(positions) > 2:
        raise ConfigError(f"Give one column of texts or two of pairs, not {len(positions)}.")
    corpus = Corpus(
        _texts(grid, blocks, positions),
        columns=tuple(grid.names[at] for at in positions),
        targets=tuple(grid.names[at] for at in targets) or None,
        origin=sheet,
    )
    if not targets:
        return corpus
    if isinstance(grid, _Columns) and isinstance(grid.values[targets[0]][0], list):
        per_token = not isinstance(corpus.texts[0], str | tuple)
        return corpus.with_labels(grid.values[targets[0]], per_token)
    return _labelled(corpus, _Numbered(grid, blocks, targets + weights), roles)


def _texts(grid: Grid, blocks: list[list[Cells]], positions: Sequence[int]) -> list[Text]:
    if isinstance(grid, _Columns) and len(positions) == 1:
        return [
            as_text(one, grid.place(row), words=True) if isinstance(one, list) else _as_cell(one)
            for row, one in enumerate(grid.values[positions[0]])
        ]
    columns = [
        [text.replace("\r\n", "\n") for block in blocks for text in block[at].texts]
        for at in positions
    ]
    return list(columns[0] if len(columns) == 1 else zip(columns[0], columns[1], strict=True))


def _text_columns(grid: Grid, block: list[Cells], unused: Sequence[int], pairs: bool) -> list[int]:
    others = [at for at in range(len(block)) if at not in unused and at not in grid.index]

    def mostly(pattern: re.Pattern[str]) -> list[int]:
        samples = {at: block[at].texts[:200] for at in others}
        return [
            at
            for at, texts in samples.items()
            if 2 * sum(bool(pattern.search(one)) for one in texts) > len(texts)
        ]

    prose = mostly(_PROSE)
    if pairs and len(prose) == 2:
        return prose
    named = [at for at in map(grid.find, _USUAL_NAMES) if at is not None and at in others]
    for found in named[:1], prose, mostly(_LETTER):
        if len(found) == 1:
            return found
    raise DataError(
        f"{grid.title} has the columns {grid.listed_names}. Name the one that holds the texts, "
        "or the two that hold pairs, with --text."
    )


def _labelled(corpus: Corpus, grid: Grid, roles: TextRoles) -> Corpus:
    """The rows that have a label and any weight, read as a table's are."""
    names, task = tuple(grid.names[1 : -1 if roles.weight else None]), roles.task
    if task is None and len(names) == 1 and _counts_classes(grid):
        task = "classification"
    schema = Roles(names, columns=(), task=task).learn([grid])
    encoder = TableEncoder(schema.with_fields(columns=(Number(_ROW),)), "fill")
    batches = list(encoder.encode(grid, True, roles.weight and grid.names[-1]))
    rows = np.concatenate([one.x[:, 0] for one in batches]).astype(np.int64).tolist()
    if dropped := len(corpus.texts) - len(rows):
        lacking = "a label or weight" if roles.weight else "a label"
        warnings.warn(
            f"{grid.title}: rows that lack {lacking} are left out: {dropped:,}.", stacklevel=2
        )
    labels = np.concatenate([one.y for one in batches])
    weights = np.concatenate([one.weight for one in batches]) if roles.weight else None
    texts = [corpus.texts[row] for row in rows]
    return replace(corpus, texts=texts, labels=labels, weights=weights, classes=schema.classes)


def _counts_classes(grid: Grid) -> bool:
    """Whether the labels are 0 or 1 and the whole numbers after it, as sets of texts code them."""
    values = np.concatenate([block[1].numbers.values for block in grid.blocks()])
    distinct = np.unique(values[~np.isnan(values)])
    return bool(len(distinct) and distinct[0] in (0, 1) and (np.diff(distinct) == 1).all())
