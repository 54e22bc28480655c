"""From a request's body to validated values."""

import json
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from lamina.serving.limits import RequestError

T = TypeVar("T")


def parsed_object(body: bytes) -> dict[str, Any]:
    """It lets NaN and lone surrogates through, so that validation can name their field."""
    try:
        value = json.loads(body)
    except RecursionError:
        raise RequestError("body", "It is nested too deeply.") from None
    except ValueError as error:
        raise RequestError("body", f"It cannot be read as JSON: {error}") from None
    if not isinstance(value, dict):
        raise RequestError("body", "Expected a JSON object.")
    return value


def validated(adapter: TypeAdapter[T], value: Any, field: str = "") -> T:
    """The value as the adapter's type. Its first fault is reported by its path below `field`."""
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        fault = error.errors(include_url=False, include_input=False)[0]
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in fault["loc"])
    problem = fault["msg"].removeprefix("Value error, ").replace(" after validation", "")
    if fault["type"] == "extra_forbidden":
        problem = "This field is not supported"
    raise RequestError((field + path).removeprefix(".") or "body", f"{problem}.")


def unicode_checked(text: str) -> str:
    """A validator. JSON can spell half of a surrogate pair, which no tokenizer or table takes."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError("It is not valid Unicode: it has half of a surrogate pair") from None
    return text
