"""The options of `fit` and `pretrain`."""

import itertools
from collections.abc import Mapping
from dataclasses import KW_ONLY
from typing import Annotated, Any, Self

from lamina.atomic import is_stream, same_file
from lamina.errors import ConfigError
from lamina.parts import Part, fields
from lamina.training.listeners.base import Listener
from lamina.training.listeners.checkpoint import Checkpoint
from lamina.training.report.listener import Report
from lamina.validation import Coerce, Count, Natural


def _listeners(given: Any) -> list[Listener]:
    listeners = [given] if isinstance(given, Listener) else list(given)
    for one in listeners:
        if not isinstance(one, Listener):
            raise ConfigError(f"Expected lm.Listener objects, got {one!r:.60}.")
    writers = [one for one in listeners if isinstance(one, Checkpoint | Report)]
    for first, second in itertools.combinations(writers, 2):
        if same_file(first.path, second.path) and not is_stream(first.path):
            raise ConfigError(
                f"{type(first).__name__} and {type(second).__name__} would both write "
                f"{first.path}. Give one another path."
            )
    return listeners


class Fit(Part, abstract=True):
    """The checked options of a run, as `Graph.fit` describes them."""

    _: KW_ONLY
    epochs: Natural
    batch_size: Count
    shuffle: bool
    accumulate: Count
    progress: bool | None
    listeners: Annotated[Any, Coerce(_listeners)]
    validation: Any
    resume: Any
    class_weight: Any = None

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        """From a call's arguments, which may hold others too."""
        return cls(**{name: arguments[name] for name in fields(cls) if name in arguments})
