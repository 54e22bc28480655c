"""Links: each says once how some keys of a Java class and some fields of a part go together."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

from lamina.formats.dl4j.json_object import Json, JsonObject


class Inexpressible(Exception):
    """DL4J has nothing that means this. The writer adds the layer's name."""


class Link(NamedTuple):
    """`read` gives values for the part's `fields`, and `write` gives keys of the JSON object."""

    fields: tuple[str, ...]
    read: Callable[[JsonObject], Mapping[str, Any]]
    write: Callable[[Any], Json]


class Family(Protocol):
    """What reads and writes the parts of one kind."""

    def read(self, source: JsonObject) -> Any:
        """The part that a JSON object describes."""

    def write(self, part: Any) -> Json:
        """The JSON object that describes a part."""


def _same(value: Any) -> Any:
    return value


def key(
    field: str,
    name: str | None = None,
    default: Any = None,
    read: Callable[[Any], Any] = _same,
    write: Callable[[Any], Any] = _same,
) -> Link:
    """A field and the key `name`. If the key is absent: `default`, or else the field's own."""
    java = name or field

    def reader(source: JsonObject) -> Json:
        value = source.get(java, default)
        return {} if value is None else {field: read(value)}

    def writer(part: Any) -> Json:
        value = getattr(part, field)
        return {java: None if value is None else write(value)}

    return Link((field,), reader, writer)


def keys(**names: str) -> list[Link]:
    """A `key` for each field and name."""
    return [key(field, name) for field, name in names.items()]


def choice(field: str, name: str, choices: Mapping[Any, Any], default: Any = None) -> Link:
    """A field whose values have other spellings in Java, as `{Java's: Lamina's}`."""

    def writer(part: Any) -> Json:
        for java, ours in choices.items():
            if ours == getattr(part, field):
                return {name: java}
        raise Inexpressible(f"{field}={getattr(part, field)!r}")

    return Link((field,), lambda source: {field: source.choice(name, choices, default)}, writer)


def nested(field: str, name: str, family: Family) -> Link:
    """A field that holds another part."""

    def reader(source: JsonObject) -> Json:
        return {field: family.read(source.child(name))} if source.get(name, None) else {}

    return Link((field,), reader, key(field, name, write=family.write).write)


def implied(**values: Any) -> Link:
    """Fields whose values the Java class implies. It cannot express a part that has others."""

    def writer(part: Any) -> Json:
        for field, value in values.items():
            if getattr(part, field) != value:
                raise Inexpressible(f"{field}={getattr(part, field)!r}")
        return {}

    return Link(tuple(values), lambda source: values, writer)


def preferred(**values: Any) -> Link:
    """As `implied`, for fields that change no prediction: a part with other values is written."""
    return Link(tuple(values), lambda source: values, lambda part: {})


def unwritten(*fields: str) -> Link:
    """Fields that Java has no key for, and that change no prediction."""
    return Link(fields, lambda source: {}, lambda part: {})


def ignored(*names: str, **written: Any) -> Link:
    """Keys that change no number. Java gets the `written` ones with these values."""

    def reader(source: JsonObject) -> Json:
        source.seen.update(names, written)
        return {}

    return Link((), reader, lambda part: dict(written))
