"""The `lamina` command. `app` lists the subcommands, and each has a file of its own."""

from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    from lamina.cli.app import run

    return run(arguments)
