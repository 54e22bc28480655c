"""The errors that Lamina raises. Each message names the place and what to do about it."""

import difflib
from collections.abc import Iterable


class LaminaError(Exception):
    """The base of every error that Lamina raises on purpose."""


class ConfigError(LaminaError, ValueError):
    """A network, layer or option is declared wrongly."""


class ShapeError(LaminaError, ValueError):
    """An array or a layer's input has a shape that does not fit."""


class DataError(LaminaError, ValueError):
    """Data holds something that cannot be used, such as NaN or a label out of range."""


class FormatError(LaminaError):
    """A model file cannot be read, or a network cannot be written in the format asked for."""


class WorkspaceError(LaminaError):
    """A workspace is used outside its scope."""


class DivergedError(LaminaError):
    """A loss or gradient is not finite. The step that met it changed nothing."""


def suggest(wrong: object, choices: Iterable[str]) -> str:
    """The sentence that follows a misspelt name: the closest choice, or else all of them."""
    names = sorted(choices)
    close = difflib.get_close_matches(str(wrong).lower(), names, n=1)
    if close:
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(names)}." if names else "There are none."
