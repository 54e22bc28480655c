"""Optional dependencies, imported on use."""

import importlib
from typing import Any

from lamina.errors import LaminaError


class MissingExtraError(LaminaError, ImportError):
    """A feature needs a package that is not installed."""


def require(module: str, extra: str) -> Any:
    """Import `module`, or say how to install the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This needs {module}, from Lamina's {extra!r} extra. "
            f'In the Lamina checkout, run: pip install ".[{extra}]"'
        ) from error
