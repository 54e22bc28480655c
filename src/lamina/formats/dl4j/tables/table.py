"""Tables of Java classes. One entry serves the reader, the writer and the manual."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from lamina.formats.dl4j import custom, missing
from lamina.formats.dl4j.json_object import TAG, Json, JsonObject, short_name
from lamina.formats.dl4j.links import Inexpressible, Link
from lamina.parts import Part

_OFFICIAL = ("org.deeplearning4j.", "org.nd4j.")


def is_official(source: JsonObject) -> bool:
    """Whether the object's class may be DL4J's own: it is in its packages, or has an old name."""
    return source.java.startswith(_OFFICIAL) or source.java == source.short


class Entry:
    """A Java class, named within its table's package, and the part that means the same.

    `when` holds the keys that tell apart several parts for one class. `refused` says why the class
    is read but never written.
    """

    def __init__(
        self,
        java: str,
        part: type[Part],
        *links: Link | Iterable[Link],
        when: Json | None = None,
        refused: str = "",
    ) -> None:
        self.java, self.part, self.when, self.refused = java, part, when or {}, refused
        groups = ([link] if isinstance(link, Link) else link for link in links)
        self.links = [link for group in groups for link in group]

    def read(self, source: JsonObject, **given: Any) -> Part:
        """The part that the JSON object describes, with any other fields `given`."""
        found = {k: v for link in self.links for k, v in link.read(source).items()}
        return self.part(**found, **given)

    def write(self, part: Part, handled: Iterable[str] = ()) -> Json:
        """The keys that describe the part, apart from the fields that the caller has `handled`."""
        if self.refused:
            raise Inexpressible(f"{type(part).__name__} ({self.refused})")
        covered = {*handled, *(field for link in self.links for field in link.fields)}
        for field, value in part.given().items():
            if field not in covered:
                raise Inexpressible(f"{type(part).__name__} with {field}={value!r}")
        return self.when | {k: v for link in self.links for k, v in link.write(part).items()}


class ClassTable:
    """The Java classes of one kind.

    `placeholder` makes a part for a class that neither the table nor the user knows.
    """

    def __init__(
        self,
        family: type[Part],
        package: str,
        placeholder: Callable[[JsonObject], Any],
        tag: str = TAG,
    ) -> None:
        self.family, self.package, self.placeholder, self.tag = family, package, placeholder, tag
        self._entries: dict[str, list[Entry]] = {}

    def add(self, *entries: Entry) -> None:
        """Enter classes. Of several that can express a part, the first is written."""
        for entry in entries:
            self._entries.setdefault(short_name(entry.java), []).append(entry)

    def __iter__(self) -> Iterator[Entry]:
        return (entry for entries in self._entries.values() for entry in entries)

    def entry(self, source: JsonObject) -> Entry | None:
        """The entry for the object's class, unless that is a user's class or the user's part."""
        if (
            not is_official(source)
            or custom.is_supplied(source)
            or source.short not in self._entries
        ):
            return None
        for entry in self._entries[source.short]:
            if all(source.get(key, None) == value for key, value in entry.when.items()):
                return entry
        raise source.unsupported(next(iter(entry.when)), "Lamina does not know that value")

    def read(self, source: JsonObject, **given: Any) -> Any:
        """The part that a JSON object describes."""
        if custom.is_supplied(source):
            return custom.build(source, self.family, read_nested)
        if (entry := self.entry(source)) is None:
            return self.placeholder(source)
        part = entry.read(source, **given)
        for key in source.unseen():
            source.context.warn(
                f"{source.short} has the key {key!r:.60}, which DL4J 1.0.0-M2.1 does not use "
                "either. It was left out."
            )
        return part

    def match(
        self, part: Part, handled: Iterable[str] = (), suits: Callable[[Entry], bool] = bool
    ) -> tuple[Entry, Json]:
        """The first entry that `suits` and can express a part, with the JSON that it makes."""
        errors = []
        for entry in (entry for entry in self if entry.part is type(part) and suits(entry)):
            try:
                java = entry.java if entry.java.startswith(_OFFICIAL) else self.package + entry.java
                return entry, {self.tag: java} | entry.write(part, handled)
            except Inexpressible as error:
                errors.append(error)
        raise errors[0] if errors else Inexpressible(type(part).__name__)

    def write(self, part: Any) -> Json:
        """The JSON object that describes a part."""
        return part.original() if isinstance(part, missing.Missing) else self.match(part)[1]


NESTABLE: list[ClassTable] = []
"""The tables whose parts a user's class may hold in its fields."""


def read_nested(key: str, source: JsonObject) -> Any:
    """The part that an object under this key of a user's class describes, or else the object."""
    known = (table for table in NESTABLE if table.entry(source))
    named = (table for table in NESTABLE if table.family.family in key.lower())
    table = next(known, None) or next(named, None)
    return source.json if table is None else table.read(source)
