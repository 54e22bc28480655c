"""A JSON object while it is read, and what the reading of one file has met so far."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from lamina.errors import FormatError
from lamina.formats.dl4j.releases import ReleaseRange

Json = dict[str, Any]
TAG = "@class"
_REQUIRED: Any = object()


@dataclass
class ReadContext:
    """What the user supplied for a file, and what they must be told about it."""

    custom: Mapping[str, Any]
    release: ReleaseRange
    has_weights: bool
    missing: dict[str, None] = field(default_factory=dict)
    missing_for_training: dict[str, None] = field(default_factory=dict)
    warnings: dict[str, None] = field(default_factory=dict)

    def warn(self, message: str) -> None:
        """Note something for the user, once."""
        self.warnings[message] = None


class JsonObject:
    """One JSON object. It remembers which keys were looked at, so that none goes unnoticed."""

    def __init__(self, json: Any, context: ReadContext) -> None:
        if not isinstance(json, dict):
            raise FormatError(f"Expected a JSON object, got {json!r:.60}.")
        self.json, self.context = json, context
        self.seen = {TAG}

    @property
    def java(self) -> str:
        """The name of the Java class, with its package if the file has that."""
        return str(self.json.get(TAG))

    @property
    def short(self) -> str:
        """The name of the Java class alone."""
        return short_name(self.java)

    def get(self, key: str, default: Any = _REQUIRED) -> Any:
        """The value of a key. Null and NaN, DL4J's two ways to leave one unset, count as absent."""
        self.seen.add(key)
        if is_set(value := self.json.get(key)):
            return value
        if default is _REQUIRED:
            raise FormatError(f"{self.short} has no {key!r}.")
        return default

    def choice(self, key: str, choices: Mapping[Any, Any], default: Any = _REQUIRED) -> Any:
        """What `choices` makes of the value of a key."""
        value = self.get(key, default)
        if isinstance(value, list | dict) or value not in choices:
            raise self.unsupported(key, f"Lamina knows {', '.join(map(str, choices))}")
        return choices[value]

    def child(self, key: str) -> "JsonObject":
        """The object under a key."""
        return JsonObject(self.get(key), self.context)

    def unsupported(self, key: str, reason: str) -> FormatError:
        """The error for a value that would change the numbers in a way that we cannot follow."""
        return FormatError(f"{self.short} has {key} = {self.json.get(key)!r:.60}, but {reason}.")

    def unseen(self) -> list[str]:
        """The keys that are set and that nothing has looked at."""
        return [key for key, value in self.json.items() if key not in self.seen and is_set(value)]


def is_set(value: Any) -> bool:
    """Whether a JSON value is something other than null or NaN."""
    return value not in (None, "NaN") and not (isinstance(value, float) and math.isnan(value))


def is_java_name(value: Any) -> bool:
    """Whether a value is the name of a Java class with its package."""
    return isinstance(value, str) and "." in value


def short_name(java: str) -> str:
    """A class name without its package or enclosing class."""
    return java.replace("$", ".").rpartition(".")[2]
