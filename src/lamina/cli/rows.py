"""Writing rows of results as CSV or JSON, in which users' text stays text."""

import csv
import itertools
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO

from lamina.cli.output import open_output
from lamina.data.tables.spelling import is_number
from lamina.evaluation.display import printable

Row = list[Any]


def write_rows(output: Path | None, header: Row, rows: Iterable[Row], as_json: bool) -> None:
    """Write to a file, or to standard output."""
    with open_output(output) as file:
        (_write_json if as_json else _write_csv)(file, header, rows)


