"""Parts and their values as JSON, and back. A file names classes, and never code to import."""

import math
from collections.abc import Mapping
from itertools import repeat
from typing import Any

import numpy as np

import lamina.layers.array_function
import lamina.layers.augmenting
import lamina.layers.bridges
import lamina.layers.prepared
import lamina.layers.scored_attention  # noqa: F401  (a file may name these layers, which are not exported)
from lamina.errors import ConfigError, FormatError
from lamina.parts import Part, build, families

TAG = "@"


class Encoder:
    """Turns values into JSON. Arrays are set aside in `arrays`, and referred to by their keys."""

    def __init__(self) -> None:
        self.arrays: dict[str, Any] = {}
        self._named: dict[str, Any] = {}

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {TAG: "float", "value": repr(value)}
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.itemsize <= 8:
            key = f"array.{len(self.arrays)}"
            self.arrays[key] = value
            return {TAG: "array", "key": key}
        if isinstance(value, list | tuple):
            return [self.encode(item) for item in value]
        if isinstance(value, Mapping):
            if all(isinstance(key, str) and key != TAG for key in value):
                return {key: self.encode(item) for key, item in value.items()}
            return {TAG: "dict", "items": self.encode(list(value.items()))}
        if isinstance(value, Part):
            return self._part(value)
        if callable(value):
            return self.custom(value, getattr(value, "__name__", "<lambda>"))
        raise FormatError(
            f"{value!r:.60} cannot be saved. Use numbers, text, arrays, and lists or dicts of them."
        )

    def _part(self, part: Part) -> Any:
        cls, given = type(part), part.given()
        if not cls.built_in:
            return self.custom(cls, cls.saved_as) | {"fields": self.encode(given)}
        if cls.members.get(cls.saved_as) is cls:
            return {TAG: cls.family, "type": cls.saved_as, "fields": self.encode(given)}
        if list(given) == ["function"]:
            return self.encode(given["function"])
        raise FormatError(f"{part!r:.200} cannot be saved. Replace it with another {cls.family}.")

    def custom(self, code: Any, name: str) -> dict[str, Any]:
        """What stands for a class or function of the user's own."""
        if name == "<lambda>":
            raise FormatError(
                "a lambda has no name to be saved under. Write it with def, or as a subclass such "
                "as lm.Activation, and load it with lm.load(path, custom={'name': it})."
            )
        if self._named.setdefault(name, code) is not code:
            raise FormatError(
                f"two different functions or classes are called {name!r}. Rename one."
            )
        return {TAG: "custom", "name": name}


def tagged(tree: Any) -> list[dict[str, Any]]:
    """The objects in encoded JSON that stand for something else."""
    containers: list[Any] = [[tree]]
    for container in containers:
        items = container.values() if type(container) is dict else container
        containers += [item for item in items if type(item) in (dict, list)]
    return [one for one in containers if type(one) is dict and TAG in one]


def with_stored_defaults(cls: type[Part], given: dict[str, Any], version: int) -> dict[str, Any]:
    """A stored part's fields, with the defaults of its format version where they have changed."""
    return cls.version_1_defaults | given if version == 1 else given


def with_defaults_of(tree: Any, value: Any, version: int) -> Any:
    """`value`, with the former defaults that `tree`, a stored value like it, still has."""
    if type(value) in (list, tuple) and isinstance(tree, list) and len(tree) == len(value):
        return type(value)(map(with_defaults_of, tree, value, repeat(version)))
    if isinstance(value, dict) and isinstance(tree, dict):
        return {key: with_defaults_of(tree.get(key), one, version) for key, one in value.items()}
    if not (isinstance(value, Part) and value.built_in and isinstance(tree, dict)):
        return value
    if tree.get("type") != value.saved_as:
        return value
    stored = with_stored_defaults(type(value), tree["fields"], version)
    former = {k: old for k, old in value.version_1_defaults.items() if stored.get(k) == old}
    return build(type(value), former | with_defaults_of(stored, value.given(), version))


def decode(tree: Any, arrays: Mapping[str, Any], custom: Mapping[str, Any], version: int) -> Any:
    """The value that `Encoder.encode` was given, but with lists for tuples."""
    unused = dict(arrays)  # Each serves once, or a small file could have one copied endlessly.

    def decoded(value: Any) -> Any:
        if isinstance(value, list):
            return [decoded(item) if type(item) in (dict, list) else item for item in value]
        if not isinstance(value, dict):
            return value
        kind = value.get(TAG)
        if kind is None:
            return {key: decoded(item) for key, item in value.items()}
        if kind == "float":
            return float(value["value"])
        if kind == "array":
            return unused.pop(value["key"])
        if kind == "dict":
            return {tuple(k) if isinstance(k, list) else k: v for k, v in decoded(value["items"])}
        if kind == "custom":
            code = custom[value["name"]]
            if "fields" in value and not isinstance(code, Part):
                given = decoded(value["fields"])
                if isinstance(code, type) and issubclass(code, Part):
                    return build(code, with_stored_defaults(code, given, version))
                return code(**given)
            return code
        members = families[kind].members if kind in families else {}
        if value["type"] not in members:
            raise ConfigError(f"there is no {kind} {value['type']!r}. A newer Lamina may have it.")
        cls = members[value["type"]]
        return cls(**with_stored_defaults(cls, decoded(value["fields"]), version))

    return decoded(tree)
