"""`lamina schema`: the JSON Schema of `--config` files, generated from the parts' fields."""

import collections.abc
import json
import types
import typing
from dataclasses import MISSING
from typing import Annotated, Any, Literal

import lamina as lm
from lamina.cli.config import Config
from lamina.layers.base import Layer
from lamina.layers.output import Output
from lamina.layers.parameters import ParameterOptions
from lamina.parts import Part, fields
from lamina.validation import Coerce, Limit

Schema = dict[str, Any]

PLAIN = {bool: "boolean", int: "integer", float: "number", str: "string", type(None): "null"}
BOUNDS = {"gt": "exclusiveMinimum", "ge": "minimum", "lt": "exclusiveMaximum", "le": "maximum"}


def schema() -> None:
    """Print the JSON Schema of train's --config file."""
    print(_dumped(config_schema()))


def config_schema() -> Schema:
    """The schema of a configuration, with a definition for each family of parts that it uses."""
    writer = _Writer()
    properties = {"$schema": {"type": "string"}} | writer.properties(Config)
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A network for `lamina train --config`",
        "type": "object",
        "properties": properties,
        "additionalProperties": False,
        "$defs": dict(sorted(writer.definitions.items())),
    }


class _Writer:
    """Translates annotations, and collects the definitions that they refer to."""

    def __init__(self) -> None:
        self.definitions: dict[str, Schema] = {}

    def properties(self, cls: type, without: type = Part) -> dict[str, Schema]:
        own = {name: field for name, field in fields(cls).items() if name not in fields(without)}
        return {name: self.value(field.annotation) for name, field in own.items()}

    def value(self, annotation: Any) -> Schema:
        origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
        if origin is Annotated:
            return self._annotated(arguments[0], arguments[1:])
        if origin in (typing.Union, types.UnionType):
            return self._union(arguments)
        if origin is Literal:
            return {"enum": list(arguments)}
        if origin is tuple and ... not in arguments:
            items = [self.value(one) for one in arguments]
            return {"type": "array", "prefixItems": items, "minItems": len(items), "items": False}
        if origin in (tuple, list, collections.abc.Sequence):
            return {"type": "array", "items": self.value(arguments[0])}
        if origin in (dict, collections.abc.Mapping):
            return {"type": "object", "additionalProperties": self.value(arguments[1])}
        if _is_part(annotation):
            return self._family(annotation)
        return {"type": PLAIN[annotation]} if annotation in PLAIN else {}

    def _annotated(self, annotation: Any, marks: tuple[Any, ...]) -> Schema:
        for mark in marks:
            if isinstance(mark, Limit):
                return self.value(annotation) | {BOUNDS[k]: v for k, v in mark.bounds.items()}
            if isinstance(mark, Coerce) and annotation is Any:
                return self.value(getattr(mark.convert, "__self__", Any))
        return self.value(annotation)

    def _union(self, members: tuple[Any, ...]) -> Schema:
        """A file cannot hold a function, and a string beside a family names one of its members."""
        named = any(map(_is_part, members))
        options = [
            self.value(member)
            for member in members
            if member is not type(None)
            and not (member is str and named)
            and typing.get_origin(member) is not collections.abc.Callable
        ]
        distinct = [option for at, option in enumerate(options) if option not in options[:at]]
        return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}

    def _family(self, cls: type[Part]) -> Schema:
        if not cls.members:  # A family of one, which needs no type.
            closed = {"required": _required(cls), "additionalProperties": False}
            return {"type": "object", "properties": self.properties(cls), **closed}
        key = cls.family.replace(" ", "_")
        if key not in self.definitions:
            self.definitions[key] = {}  # A member may hold another of its own family.
            names: dict[type, list[str]] = {}
            for name, member in sorted(cls.members.items()):
                if _is_for_users(member):
                    names.setdefault(member, []).append(name)
            bare = [name for member in names if not _required(member) for name in names[member]]
            options: list[Schema] = [{"enum": bare}] if bare else []
            options += [self._member(*one) for one in names.items()]
            if issubclass(cls, Layer):
                options.append({"type": "array", "items": {"$ref": f"#/$defs/{key}"}})
                self.definitions["layer_options"] = {"properties": self.properties(Layer)}
            self.definitions[key] = {"anyOf": options}
        return {"$ref": f"#/$defs/{key}"}

    def _member(self, cls: type, names: list[str]) -> Schema:
        layer = issubclass(cls, ParameterOptions)
        own = self.properties(cls, without=Layer if layer else Part)
        return {
            "type": "object",
            **({"$ref": "#/$defs/layer_options"} if layer else {}),
            "properties": {"type": {"enum": names}} | own,
            "required": ["type", *_required(cls)],
            "unevaluatedProperties": False,
        }


def _dumped(value: Any, depth: int = 0) -> str:
    """JSON with a line for each part, so that a change to one shows as one line."""
    flat, indent = json.dumps(value), "\n" + " " * depth
    if depth > 3 or len(flat) < 80 or not isinstance(value, dict | list):
        return flat
    if isinstance(value, dict):
        items = [f"{json.dumps(key)}: {_dumped(one, depth + 1)}" for key, one in value.items()]
    else:
        items = [_dumped(one, depth + 1) for one in value]
    return flat[0] + ",".join(f"{indent} {item}" for item in items) + indent + flat[-1]


def _is_part(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Part)


def _is_for_users(cls: type) -> bool:
    """Some parts only stand for what a reader found in a model file."""
    if issubclass(cls, Layer):
        return cls.__name__ in lm.__all__
    return not cls.__module__.startswith("lamina.formats.")


def _required(cls: type) -> list[str]:
    """The fields that a file must give. An output layer's units follow from the data."""
    if cls is Output:
        return []
    return [name for name, field in fields(cls).items() if field.default is MISSING]
