"""Tables of results, as plain text and as HTML."""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass

# What steers a terminal, breaks a line, turns the text after it round, or cannot be encoded.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


@dataclass(frozen=True)
class Table:
    """Rows that each start with their name, under an optional header and title."""

    header: Sequence[str]
    rows: Sequence[Sequence[str | int | float]]
    title: str = ""

    def text(self) -> str:
        """Aligned columns for a terminal."""
        cells = [[_cell(value) for value in row] for row in [self.header, *self.rows] if row]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = [
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
            for row in cells
        ]
        return "\n".join([self.title, *lines] if self.title else lines)

    def html(self) -> str:
        """A `<table>` for a notebook or a page."""

        def tagged(tag: str, values: Sequence[str | int | float]) -> str:
            return "".join(f"<{tag}>{html.escape(_cell(value))}</{tag}>" for value in values)

        caption = tagged("caption", [self.title]) if self.title else ""
        head = f"<thead><tr>{tagged('th', self.header)}</tr></thead>" if self.header else ""
        body = "".join(f"<tr>{tagged('th', r[:1])}{tagged('td', r[1:])}</tr>" for r in self.rows)
        return f"<table>{caption}{head}<tbody>{body}</tbody></table>"


def printable(text: str, keep: str = "") -> str:
    """`text` with control characters spelt out, but for those to `keep`."""
    return _CONTROLS.sub(lambda one: one[0] if one[0] in keep else repr(one[0])[1:-1], text)


def _cell(value: str | int | float) -> str:
    if isinstance(value, float):
        return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e7 else f"{value:.3e}"
    return printable(str(value))
