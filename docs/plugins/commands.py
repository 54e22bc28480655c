"""Adds each command's `--help` to its page of the reference."""

import io
from contextlib import redirect_stdout

from lamina.cli.app import COMMANDS, run


def _section(command: str) -> str:
    with redirect_stdout(io.StringIO()) as text:
        run([command, "--help"])
    return f"\n## {command}\n\n```text\n{text.getvalue()}```\n"


def on_page_markdown(markdown: str, page, **_: object) -> str:
    if page.file.src_uri != "reference/commands.md":
        return markdown
    return markdown + "".join(_section(command.__name__) for command in COMMANDS)
