"""/docs: the OpenAPI document as a page that loads nothing, with a form to try each route."""

import base64
import hashlib
import json
from collections.abc import Iterator
from html import escape
from typing import Any

from starlette.responses import HTMLResponse

from lamina.serving.encoders import JsonSchema

_STYLE = """
:root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif }
body { max-width: 56rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.5rem; font-family: monospace }
table { border-collapse: collapse; width: 100%; table-layout: fixed; overflow-wrap: anywhere }
th, td { text-align: left; vertical-align: top; padding: .2rem; border-bottom: 1px solid #8884 }
textarea { width: 100%; box-sizing: border-box; margin-top: 1rem }
pre { white-space: pre-wrap; overflow: auto; max-height: 20rem }
"""
_SCRIPT = """
for (const form of document.forms) form.onsubmit = async (event) => {
  event.preventDefault();
  const body = form.querySelector("textarea")?.value, shown = form.querySelector("pre");
  const headers = {"Content-Type": "application/json"};
  shown.textContent = "...";
  try {
    const answer = await fetch(form.action, {method: form.method, headers, body});
    shown.textContent = answer.status + "\\n" + await answer.text();
  } catch (error) { shown.textContent = error; }
};
"""


def documented(body: JsonSchema, sample: Any, answer: JsonSchema | None = None) -> dict[str, Any]:
    """The OpenAPI of a route that reads its own body."""
    content = {"application/json": {"schema": _inlined(body, body.get("$defs")), "example": sample}}
    extra: dict[str, Any] = {"requestBody": {"required": True, "content": content}}
    if answer:
        extra["responses"] = {"200": {"content": {"application/json": {"schema": answer}}}}
    return extra


def _inlined(schema: Any, definitions: JsonSchema | None) -> Any:
    """Pydantic's references start at its own schema, which is not the document's root."""
    if not definitions or not isinstance(schema, dict):
        return schema
    schema = definitions[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
    return {key: _inlined(value, definitions) for key, value in schema.items() if key != "$defs"}


def page(document: dict[str, Any]) -> HTMLResponse:
    title, description = (escape(document["info"][key]) for key in ("title", "description"))
    sections = "".join(
        _section(path, method, operation)
        for path, operations in document["paths"].items()
        for method, operation in operations.items()
    )
    html = (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>'
        f'<meta name="viewport" content="width=device-width"><style>{_STYLE}</style>'
        f'<h1>{title}</h1><p>{description} <a href="openapi.json">openapi.json</a></p>'
        f"{sections}<script>{_SCRIPT}</script></html>"
    )
    policy = (
        f"default-src 'none'; connect-src 'self'; frame-ancestors 'none'; "
        f"style-src {_hash(_STYLE)}; script-src {_hash(_SCRIPT)}"
    )
    return HTMLResponse(html, headers={"Content-Security-Policy": policy})


def _section(path: str, method: str, operation: dict[str, Any]) -> str:
    request = operation.get("requestBody", {}).get("content", {}).get("application/json")
    answer = operation["responses"]["200"].get("content", {}).get("application/json", {})
    html = f"<h2>{method.upper()} {escape(path)}</h2><p>{escape(operation['description'])}</p>"
    for heading, content in ("request", request or {}), ("answer", answer):
        if rows := "".join(_rows(content.get("schema", {}), "")):
            html += f"<table><tr><th>{heading}<th>type<th>notes{rows}</table>"
    html += f'<form action=".{escape(path)}" method="{method}">'
    if request:
        sample = escape(json.dumps(request["example"], ensure_ascii=False))
        html += f'<textarea rows="5" aria-label="Request">{sample}</textarea>'
    return html + "<button>Send</button><pre></pre></form>"


def _rows(schema: JsonSchema, path: str) -> Iterator[str]:
    """A row for each field, in which lists show as `[size]`."""
    while schema.get("type") == "array" and "items" in schema:
        size = (
            schema.get("maxItems", "") if schema.get("maxItems") == schema.get("minItems") else ""
        )
        path += f"[{size}]"
        inherited = {"description": schema["description"]} if "description" in schema else {}
        schema = inherited | schema["items"]
    if path:
        kinds = [one.get("type", "") for one in schema.get("anyOf", [schema])]
        kind = " or ".join(one if isinstance(one, str) else " or ".join(one) for one in kinds)
        values = schema.get("enum") or schema.get("examples") or ()
        listed = ", ".join(json.dumps(value, ensure_ascii=False) for value in values)
        notes = ", such as ".join(filter(None, [schema.get("description"), listed]))
        yield f"<tr><td><code>{escape(path)}</code><td>{escape(kind)}<td>{escape(notes)}"
    for name, inner in schema.get("properties", {}).items():
        yield from _rows(inner, f"{path}.{name}" if path else name)


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
