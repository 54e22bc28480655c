"""Chat templates, which come from strangers and so run in Jinja's immutable sandbox.

The environment has the settings, filters and functions that transformers gives templates.
"""

import datetime
import functools
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from lamina.errors import DataError
from lamina.extras import require

Messages = Sequence[Mapping[str, Any]]


def render(template: str, variables: Mapping[str, str], messages: Messages, prompt: bool) -> str:
    """The conversation as one text. A `prompt` ends by opening the assistant's turn."""
    require("jinja2", "text")
    for at, message in enumerate(messages):
        if "content" not in message and "tool_calls" not in message:
            raise DataError(f"Message {at} has no content: {message!r:.60}.")
    given = {"tools": None, "documents": None, **variables}
    try:
        compiled = _compiled(template)
        return str(compiled.render(given, messages=list(messages), add_generation_prompt=prompt))
    except Exception as error:  # A template is a program, and may fail in any way.
        raise DataError(f"The chat template failed on these messages: {error}") from error


def answers(
    write: Callable[[Messages, bool], str], messages: Messages, text: str
) -> list[tuple[int, int]] | None:
    """The spans of the rendered `text` that the assistant wrote, if the template shows them."""
    spans = []
    for at, message in enumerate(messages):
        if at and message["role"] == "assistant":
            before = write(messages[:at], True)
            through = write(messages[: at + 1], False)
            if not (text.startswith(through) and through.startswith(before)):
                return None
            spans.append((len(before), len(through)))
    return spans or None


@functools.lru_cache(maxsize=8)
def _compiled(template: str) -> Any:
    from jinja2.ext import Extension, loopcontrols
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    class Generation(Extension):
        """`{% generation %}` marks the assistant's text, and changes nothing in it."""

        tags = {"generation"}  # noqa: RUF012

        def parse(self, parser: Any) -> Any:
            next(parser.stream)
            return parser.parse_statements(("name:endgeneration",), drop_needle=True)

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, loopcontrols]
    )
    environment.filters["tojson"] = _as_json
    environment.globals["raise_exception"] = _refuse
    environment.globals["strftime_now"] = lambda form: datetime.datetime.now().strftime(form)
    return environment.from_string(template)


def _as_json(value: Any, ensure_ascii: bool = False, **layout: Any) -> str:
    """Jinja's own filter escapes HTML and sorts the keys."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


def _refuse(reason: str) -> NoReturn:
    raise ValueError(reason)
