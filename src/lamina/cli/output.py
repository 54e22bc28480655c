"""Results go to standard output, and everything else to standard error."""

import codecs
import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO, cast

from lamina.atomic import is_stream, replacing, same_file
from lamina.errors import ConfigError
from lamina.evaluation.display import printable
from lamina.training.listeners.base import check_destination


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


def check_output(path: Path, *sources: Path | None, outputs: Iterable[Path | None] = ()) -> None:
    """Refuse, before any work is done, a place that cannot or must not be written to.

    Args:
        sources: The files that the command reads.
        outputs: The other files that it writes.
    """
    check_destination(path, "output")
    if is_stream(path):
        return
    if any(one and same_file(path, one) for one in outputs):
        raise ConfigError(f"Two outputs would both be written to {path}. Give one another name.")
    if any(one and same_file(path, one) for one in sources):
        raise ConfigError(f"Writing {path} would destroy an input. Give another name.")
