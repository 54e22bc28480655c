"""Results go to standard output, and everything else to standard error."""

import json
import sys
from pathlib import Path
from typing import Any

from lamina.errors import ConfigError
from lamina.evaluation.display import printable
from lamina.training.listeners.base import check_destination


def tell(message: str) -> None:
    """Write one line for the user, which text from their files cannot turn into anything else."""
    print(printable(" ".join(message.splitlines())), file=sys.stderr, flush=True)


def show(result: object, fields: dict[str, Any], as_json: bool) -> None:
    """Write a result as it prints, or its fields as JSON."""
    print(json.dumps(fields, indent=2) if as_json else result)


def check_output(path: Path, *sources: Path | None) -> None:
    """Refuse, before any work is done, a place that cannot or must not be written to."""
    check_destination(path, "output")
    if path.exists() and any(one and one.exists() and path.samefile(one) for one in sources):
        raise ConfigError(f"Writing {path} would destroy an input. Give another name.")
