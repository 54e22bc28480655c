"""The `lamina` command. `app` lists the subcommands, which are in `commands`."""

from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    from lamina.cli.app import run

    return run(arguments)
