"""Users' own Java classes: the parts that `custom` supplies."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from lamina.errors import ConfigError
from lamina.formats.dl4j.json_object import TAG, Json, JsonObject, is_java_name, is_set, short_name
from lamina.parts import Part, fields

P = TypeVar("P", bound=Part)

# Lamina's usual names for keys that Java spells quite differently.
_KEYS = {"size": "nout", "units": "nout", "activation": "activationfn", "loss": "lossfn"}


def is_supplied(source: JsonObject) -> bool:
    """Whether the user gave a part for this object's class."""
    return _supplied(source) is not None


def _supplied(source: JsonObject) -> Any:
    custom = source.context.custom
    # Old files hold the short name only, so a full name in `custom` must find them too.
    by_short_name = (part for name, part in custom.items() if short_name(name) == source.java)
    part = custom.get(source.java) or custom.get(source.short) or next(by_short_name, None)
    return None if is_java_name(part) else part


def build(source: JsonObject, family: type[P], read_nested: Callable[[str, JsonObject], Any]) -> P:
    """The user's part for an object: as given, from a class, or from a function of the object."""
    part = _supplied(source)
    if isinstance(part, type) and issubclass(part, Part):
        values = _arguments(part, source.json)
        for name, value in values.items():
            if isinstance(value, dict) and TAG in value:
                values[name] = read_nested(name, JsonObject(value, source.context))
        part = part(**values)
    elif callable(part) and not isinstance(part, Part):
        try:
            part = part(dict(source.json))
        except (AttributeError, LookupError, TypeError) as error:
            raise ConfigError(
                f"custom[{source.java!r}] was called with the class's JSON object, and raised "
                f"{error!r}. If it is itself the {family.family}, pass `lambda json: function`."
            ) from error
    try:
        return family.of(part)
    except ConfigError as error:
        raise ConfigError(
            f"custom[{source.java!r}] must give a {family.__name__}: {error}"
        ) from None


def _arguments(cls: type[Part], keys: Json) -> Json:
    """The class's own fields, filled from keys of the same name in any letter case."""
    inherited = {name for base in cls.__mro__ if _is_family(base) for name in fields(base)}
    names = [name for name in fields(cls) if name not in inherited]
    if cls.__init__ is not Part.__init__:
        names += list(inspect.signature(cls.__init__).parameters)[1:]
    found = {key.lower(): value for key, value in keys.items() if is_set(value)}
    spellings = {name: (name.replace("_", "").lower(), _KEYS.get(name)) for name in names}
    return {name: found[key] for name in names for key in spellings[name][::-1] if key in found}


def _is_family(cls: type) -> bool:
    return "members" in vars(cls)


def required(substitute: Any) -> Callable[[JsonObject], Any]:
    """For classes that predictions need: note each, and go on reading so as to find them all."""

    def placeholder(source: JsonObject) -> Any:
        source.context.missing[source.java] = None
        return substitute

    return placeholder
