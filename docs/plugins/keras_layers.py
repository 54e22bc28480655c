"""Adds the tables of what is supported to the page on opening Keras models."""

from lamina.formats.keras import compiled, functions
from lamina.formats.keras.layers import LAYERS, OPERATIONS


def _tables() -> str:
    rows: dict[object, list[str]] = {}
    for name, row in sorted(LAYERS.items()):
        rows.setdefault(row, []).append(name)
    layers = [
        f"| {', '.join(names)} | {row.becomes} | {row.limits} |" for row, names in rows.items()
    ]
    others = {
        "containers": ["Functional", "Sequential", "TimeDistributed"],
        "operations, named without capitals or underscores": OPERATIONS,
        "activations": functions.ACTIVATIONS,
        "losses": compiled.LOSSES,
        "optimisers": compiled.OPTIMIZERS,
        "schedules": compiled.SCHEDULES,
    }
    lists = [f"- **{kind.capitalize()}:** {', '.join(sorted(of))}." for kind, of in others.items()]
    return "\n".join(["", "| Keras | becomes | limits |", "|---|---|---|", *layers, "", *lists, ""])


def on_page_markdown(markdown: str, page, **_: object) -> str:
    return markdown + _tables() if page.file.src_uri == "importing/keras.md" else markdown
