"""Checking one value against its annotation."""

import functools
import operator
import types
import typing
from collections.abc import Callable
from dataclasses import MISSING
from typing import Any

import numpy as np

from lamina.errors import ConfigError


class Coerce:
    """Marks a field, as `Annotated[what users may give, Coerce(convert)]`, to hold the result."""

    def __init__(self, convert: Callable[[Any], Any]) -> None:
        self.convert = convert

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        return core_schema.no_info_plain_validator_function(
            self.convert, metadata={"given": source}
        )


class Limit:
    """Bounds a number, as `Annotated[int, Limit(gt=0)]`, without importing pydantic early."""

    def __init__(self, **bounds: float) -> None:
        self.bounds = bounds

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return handler(source) | self.bounds


Count = typing.Annotated[int, Limit(gt=0)]
Natural = typing.Annotated[int, Limit(ge=0)]
Positive = typing.Annotated[float, Limit(gt=0)]
NonNegative = typing.Annotated[float, Limit(ge=0)]
Share = typing.Annotated[float, Limit(ge=0, le=1)]
ShareBelowOne = typing.Annotated[float, Limit(ge=0, lt=1)]


def validate(annotation: Any, value: Any, name: str) -> Any:
    """`value` as `annotation` describes it, or a `ConfigError` that names the option."""
    try:
        if (plain := _fast_path(annotation, value)) is not MISSING:
            return plain
    except ValueError as error:
        raise ConfigError(f"{name}: {error}") from None
    from pydantic import ValidationError

    try:
        return adapter(annotation).validate_python(
            value.item() if isinstance(value, np.generic) else value
        )
    except ValidationError as error:
        causes = [detail.get("ctx", {}).get("error") for detail in error.errors()]
        if ours := next((cause for cause in causes if isinstance(cause, ConfigError)), None):
            raise ConfigError(f"{name}: {ours}") from None
        reasons = dict.fromkeys(detail["msg"].lower() for detail in error.errors())
        raise ConfigError(f"{name} cannot be {value!r:.80}: {', or '.join(reasons)}.") from None


_COMPARISONS = {"gt": operator.gt, "ge": operator.ge, "lt": operator.lt, "le": operator.le}


def _fast_path(annotation: Any, value: Any) -> Any:
    """The field's value if `value` plainly is of its type, or else `MISSING`.

    Importing pydantic takes as long as the rest of the way from start-up to a first prediction, so
    it is left to convert and to explain what does not pass here.
    """
    origin, args = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        if isinstance(args[1], Coerce) and len(args) == 2:
            return args[1].convert(value)
        plain = _fast_path(args[0], value)
        fits = plain is not MISSING and all(
            isinstance(limit, Limit)
            and all(_COMPARISONS[k](plain, v) for k, v in limit.bounds.items())
            for limit in args[1:]
        )
        return plain if fits else MISSING
    if origin in (typing.Union, types.UnionType):
        options = [one for one in args if one is not types.NoneType]
        if value is None and len(options) < len(args):
            return None
        if len(options) == 1:
            return _fast_path(options[0], value)
        # Among several types, only a match that converts nothing is sure to be pydantic's choice.
        found = (_fast_path(one, value) for one in options if _converts_nothing(one, value))
        return next((plain for plain in found if plain is not MISSING), MISSING)
    if origin is tuple and type(value) in (tuple, list):
        each = args[:1] * len(value) if args[-1] is ... else args
        items = tuple(map(_fast_path, each, value))
        return (
            items if len(each) == len(value) and all(x is not MISSING for x in items) else MISSING
        )
    if origin is dict and type(value) is dict:
        pairs = [tuple(map(_fast_path, args, pair)) for pair in value.items()]
        return MISSING if any(x is MISSING for pair in pairs for x in pair) else dict(pairs)
    if origin is typing.Literal:
        return value if type(value) is str and value in args else MISSING
    if annotation is float and type(value) in (int, float):
        return float(value) if abs(value) < 1e300 else MISSING
    if isinstance(annotation, type) and hasattr(annotation, "of"):
        return annotation.of(value)
    return value if annotation is Any or annotation is type(value) else MISSING


def _converts_nothing(annotation: Any, value: Any) -> bool:
    while typing.get_origin(annotation) is typing.Annotated:
        annotation = typing.get_args(annotation)[0]
    kind = typing.get_origin(annotation) or annotation
    return kind in (typing.Literal, tuple if type(value) is list else type(value))


@functools.cache
def adapter(annotation: Any) -> Any:
    """Pydantic's validator for one annotation."""
    from pydantic import ConfigDict, TypeAdapter

    config = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False)
    return TypeAdapter(annotation, config=config)
