"""Results go to standard output, and everything else to standard error."""

import codecs
import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO, cast

from lamina.atomic import is_stream, replacing, same_file
from lamina.data.readers.images import SUFFIXES
from lamina.data.readers.listing import LABEL_TABLES, walk
from lamina.errors import ConfigError
from lamina.evaluation.display import printable
from lamina.training.listeners.base import check_destination

_NEVER_DATA = (".html", ".json", ".lamina", ".onnx", ".zip")


def tell(message: str) -> None:
    """Write one line for the user, which text from their files cannot turn into anything else."""
    print(printable(" ".join(message.splitlines())), file=sys.stderr, flush=True)


def show(result: object, fields: dict[str, Any], as_json: bool) -> None:
    """Write a result as it prints, or its fields as JSON."""
    print(json.dumps(fields, indent=2) if as_json else result)


@contextmanager
def open_output(path: Path | None) -> Iterator[TextIO]:
    """Standard output, or a text file that takes the place of `path` once it is complete."""
    if path is None:
        yield sys.stdout
        return
    with replacing(path) as file:
        yield cast(TextIO, codecs.getwriter("utf-8")(file, "backslashreplace"))


def check_output(
    path: Path, *sources: Path | str | None, outputs: Iterable[Path | None] = ()
) -> None:
    """Refuse, before any work is done, a place that cannot or must not be written to.

    Args:
        sources: The files and folders that the command reads.
        outputs: The other files that it writes.
    """
    check_destination(path, "output")
    if is_stream(path):
        return
    if any(one and same_file(path, one) for one in outputs):
        raise ConfigError(f"Two outputs would both be written to {path}. Give one another name.")
    inputs = (file for one in sources if one for file in _files_read(Path(one).expanduser()))
    if path.exists() and any(same_file(path, file) for file in inputs):
        raise ConfigError(f"Writing {path} would destroy an input. Give another name.")


def _files_read(source: Path) -> list[Path]:
    """The file itself, or the data in a folder. An earlier run's output may lie among that."""
    if not source.is_dir():
        return [source]
    files = [file for file in walk(source) if file.suffix.lower() not in _NEVER_DATA]
    images = [file for file in files if file.suffix.lower() in SUFFIXES]
    if 2 * len(images) < len(files):
        return files
    return images + [file for file in files if file.name.lower() in LABEL_TABLES]
