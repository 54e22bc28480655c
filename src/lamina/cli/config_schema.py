"""The JSON Schema of `--config` files, generated from the parts' fields."""

from dataclasses import MISSING
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

import lamina as lm
from lamina.layers.base import Layer
from lamina.layers.output import Output
from lamina.layers.parameters import ParameterOptions
from lamina.parts import Part, fields
from lamina.recipes.config import Config
from lamina.validation import adapter

Schema = dict[str, Any]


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
        "$defs": dict(sorted(writer.families.items())),
    }


class _Writer(GenerateJsonSchema):
    """Pydantic's translation of annotations, with a definition for each family of parts."""

    def __init__(self) -> None:
        super().__init__()
        self.families: dict[str, Schema] = {}

    def properties(self, cls: type, without: type = Part) -> dict[str, Schema]:
        own = {name: field for name, field in fields(cls).items() if name not in fields(without)}
        return {name: self._value(field.annotation) for name, field in own.items()}

    def _value(self, annotation: Any) -> Schema:
        return self.generate_inner(adapter(annotation).core_schema)

    def function_plain_schema(self, schema: Any) -> Schema:
        """A `Coerce`: the types that it is given, or else the family that it converts to."""
        given, convert = schema["metadata"]["given"], schema["function"]["function"]
        if given is Any:
            given = getattr(convert, "__self__", Any)
        return self._family(given) if _is_part(given) else self._value(given)

    def get_flattened_anyof(self, schemas: list[Schema]) -> Schema:
        """A file leaves out what is None, and a string beside a family names one of its members."""
        named = any("$ref" in one for one in schemas)
        dropped = [{"type": "null"}, *[{"type": "string"}] * named]
        return super().get_flattened_anyof([one for one in schemas if one not in dropped])

    def is_instance_schema(self, schema: Any) -> Schema:
        return {}

    def _family(self, cls: type[Part]) -> Schema:
        if not cls.members:  # A family of one, which needs no type.
            closed = {"required": _required(cls), "additionalProperties": False}
            return {"type": "object", "properties": self.properties(cls), **closed}
        key = cls.family.replace(" ", "_")
        if key not in self.families:
            self.families[key] = {}  # A member may hold another of its own family.
            names: dict[type, list[str]] = {}
            for name, member in sorted(cls.members.items()):
                if _is_for_users(member):
                    names.setdefault(member, []).append(name)
            by_name = [name for member in names if not _required(member) for name in names[member]]
            options: list[Schema] = [{"enum": by_name}] if by_name else []
            options += [self._member(*one) for one in names.items()]
            if issubclass(cls, Layer):
                options.append({"type": "array", "items": {"$ref": f"#/$defs/{key}"}})
                self.families["layer_options"] = {"properties": self.properties(Layer)}
            self.families[key] = {"anyOf": options}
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
