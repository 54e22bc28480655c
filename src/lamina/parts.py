"""Parts: the immutable, validated values that a network is declared from.

A part's annotated class attributes are its fields, as in a dataclass. Each is validated on its
own. Pydantic's models would cost too much start-up time for a few hundred classes, and would forbid
the plain attributes that users' subclasses keep.
"""

import inspect
import re
import typing
from collections.abc import Mapping
from dataclasses import KW_ONLY, MISSING
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, dataclass_transform

import numpy as np

from lamina.effort import spend
from lamina.errors import ConfigError, suggest
from lamina.validation import Coerce, validate


class FieldInfo(NamedTuple):
    """One declared option of a part."""

    annotation: Any
    default: Any
    positional: bool


Kind = TypeVar("Kind", bound="Part")

families: dict[str, type["Part"]] = {}
"""The base class of each family, by its name."""


class _Signature:
    """Shows a class's fields to `help`, editors and `inspect.signature`."""

    def __get__(self, instance: Any, cls: type["Part"]) -> inspect.Signature | None:
        if instance is not None or cls.__init__ is not Part.__init__:
            return None
        kind = inspect.Parameter
        listed = [
            kind(
                name,
                kind.POSITIONAL_OR_KEYWORD if field.positional else kind.KEYWORD_ONLY,
                default=kind.empty if field.default is MISSING else field.default,
            )
            for name, field in fields(cls).items()
        ]
        # A subclass may add a required field after inherited ones that have defaults.
        return inspect.Signature(
            sorted(listed, key=lambda p: p.kind), __validate_parameters__=False
        )


@dataclass_transform(frozen_default=True)
class Part:
    """An immutable value with validated fields, which can be named, compared and saved.

    `class Activation(Part, family="activation")` starts a family. Lamina's own members of it are
    then known by their snake-case class name, or by `named=`, and by any `aliases=`. A class that
    only shares code between members passes `abstract=True`. Fields after `_: KW_ONLY` are
    keyword-only. Where a default has changed since format version 1, or a new field's default is
    new behaviour, `version_1=` gives the values that parts stored by that release stand for.
    """

    family: ClassVar[str]
    members: ClassVar[dict[str, type[Any]]]
    saved_as: ClassVar[str]
    built_in: ClassVar[bool]
    version_1_defaults: ClassVar[dict[str, Any]] = {}
    _fields: ClassVar[dict[str, FieldInfo]]
    _defaults: ClassVar[dict[str, Any]]
    __signature__ = _Signature()

    def __init_subclass__(
        cls,
        family: str | None = None,
        named: str | None = None,
        aliases: tuple[str, ...] = (),
        abstract: bool = False,
        version_1: Mapping[str, Any] | None = None,
    ) -> None:
        cls._defaults = {}
        if version_1:
            cls.version_1_defaults = {**cls.version_1_defaults, **version_1}
        cls.built_in = cls.__module__.startswith("lamina.")
        if "saved_as" not in vars(cls):
            cls.saved_as = named or (_snake_case(cls.__name__) if cls.built_in else cls.__name__)
        if family:
            cls.family, cls.members, families[family] = family, {}, cls
        elif cls.built_in and not abstract:
            cls.members.update(dict.fromkeys((cls.saved_as, *aliases), cls))

    def __new__(cls, *args: Any, **given: Any) -> Self:
        part = super().__new__(cls)
        if cls.__init__ is not Part.__init__:
            vars(part)["_arguments"] = args, given
        return part

    def __init__(self, *args: Any, **given: Any) -> None:
        spend()
        title, declared = type(self).__name__, fields(type(self))
        positional = [name for name, field in declared.items() if field.positional]
        if len(args) > len(positional):
            raise ConfigError(
                f"{title} takes at most {len(positional)} values by position "
                f"({', '.join(positional)}), not {len(args)}. Name the others."
            )
        by_position = dict(zip(positional, args, strict=False))
        problems = [f"{name!r} is given twice." for name in by_position if name in given]
        problems += [
            f"There is no option {name!r}. {suggest(name, declared)}"
            for name in given
            if name not in declared
        ]
        given |= by_position
        for name, field in declared.items():
            try:
                if name in given:
                    vars(self)[name] = validate(field.annotation, given[name], name)
                elif field.default is MISSING:
                    problems.append(f"{name!r} is required.")
                else:
                    vars(self)[name] = _default(type(self), name)
            except ConfigError as error:
                problems.append(str(error))
        if problems:
            label = f"{title} {given['name']!r}" if given.get("name") else title
            raise ConfigError(f"{label}: {' '.join(problems)}")
        self.check()

    def check(self) -> None:
        """Raise `ConfigError` if fields that are each valid do not go together."""

    @classmethod
    def of(cls, value: Any) -> Self:
        """The member of this family that `value` is, names, or describes as `{"type": ...}`."""
        if isinstance(value, cls):
            return value
        if isinstance(value, type) and issubclass(value, cls):
            return value()
        if isinstance(value, str):
            value = {"type": value}
        if not isinstance(value, Mapping):
            return cls.adapt(value)
        options = {str(key): option for key, option in value.items()}
        name = str(options.pop("type", ""))
        if name.lower() not in cls.members:
            raise ConfigError(f"There is no {cls.family} {name!r}. {suggest(name, cls.members)}")
        return cls.of(cls.members[name.lower()](**options))

    @classmethod
    def adapt(cls, value: Any) -> Self:
        """Turn a shorthand that the family allows, such as a number or function, into a member."""
        raise ConfigError(f"Expected an lm.{cls.__name__} or the name of one, got {value!r}.")

    def with_fields(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return build(type(self), self.given() | changes)

    def given(self) -> dict[str, Any]:
        """The constructor's arguments that differ from their defaults."""
        cls, values = type(self), {}
        for name, field in fields(cls).items():
            value = getattr(self, name, MISSING)
            if value is not MISSING and (
                field.default is MISSING or not _same(value, _default(cls, name))
            ):
                values[name] = value
        return values if cls.__init__ is Part.__init__ else values | _own_arguments(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle holds every field of its release, so the ones that it lacks came later."""
        cls = type(self)
        for name, field in fields(cls).items():
            default = cls.version_1_defaults.get(name, field.default)
            if name not in state and default is not MISSING:
                vars(self)[name] = validate(field.annotation, default, name)
        vars(self).update(state)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in fields(type(self)) and name in vars(self):
            raise AttributeError(
                f"{type(self).__name__} is immutable. Use .with_fields({name}=...) for a copy."
            )
        vars(self)[name] = value

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Part) or type(other) is not type(self):
            return NotImplemented
        mine, theirs = self.given(), other.given()
        return mine.keys() == theirs.keys() and all(_same(mine[k], theirs[k]) for k in mine)

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in self.given().items())
        return f"{type(self).__name__}({options})"

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        return Coerce(cls.of).__get_pydantic_core_schema__(source, handler)


def build(cls: type[Kind], values: Mapping[str, Any]) -> Kind:
    """The part whose `given` is `values`. Fields that a constructor does not take are set after."""
    if cls.__init__ is Part.__init__:
        return cls(**values)
    taken, declared = inspect.signature(cls.__init__).parameters, fields(cls)
    takes_all = any(one.kind is one.VAR_KEYWORD for one in taken.values())
    later = [name for name in values if name in declared and name not in taken and not takes_all]
    part = cls(**{name: value for name, value in values.items() if name not in later})
    for name in later:
        vars(part)[name] = validate(declared[name].annotation, values[name], name)
    return part


def _own_arguments(part: Part) -> dict[str, Any]:
    """What a constructor of users' own was called with, whatever it made of it."""
    args, named = vars(part)["_arguments"]
    signature = inspect.signature(type(part).__init__)
    bound = signature.bind(part, *args, **named)
    bound.apply_defaults()
    found: dict[str, Any] = {}
    for name, value in list(bound.arguments.items())[1:]:
        kind = signature.parameters[name].kind
        if kind is inspect.Parameter.VAR_KEYWORD:
            found |= {key: one for key, one in value.items() if key not in fields(type(part))}
        elif kind is not inspect.Parameter.VAR_POSITIONAL:
            found[name] = value
    return found


def fields(cls: type[Part]) -> dict[str, FieldInfo]:
    """The fields of a part's class, inherited ones first."""
    if "_fields" in vars(cls):
        return cls._fields
    found: dict[str, FieldInfo] = {}
    for base in reversed(cls.__mro__):
        positional = True
        for name, annotation in inspect.get_annotations(base, eval_str=True).items():
            if annotation is KW_ONLY:
                positional = False
            elif ClassVar not in (annotation, typing.get_origin(annotation)):
                found[name] = FieldInfo(annotation, getattr(cls, name, MISSING), positional)
    cls._fields = found
    return found


def _default(cls: type[Part], name: str) -> Any:
    field = fields(cls)[name]
    if isinstance(field.default, bool | None):
        return field.default
    if name not in cls._defaults:
        cls._defaults[name] = validate(field.annotation, field.default, name)
    return cls._defaults[name]


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return bool(np.array_equal(a, b))
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    return bool(a == b)


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()
