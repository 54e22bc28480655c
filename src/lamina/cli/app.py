"""The subcommands, and how a failure becomes one line and an exit status."""

import errno
import io
import logging
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import typer

from lamina.cli.commands import (
    anomalies,
    convert,
    demo,
    evaluate,
    forecast,
    generate,
    info,
    predict,
    profile,
    report,
    schema,
    serve,
    train,
)
from lamina.cli.output import tell
from lamina.errors import LaminaError

COMMANDS = (
    demo.demo,
    train.train,
    predict.predict,
    evaluate.evaluate,
    generate.generate,
    serve.serve,
    forecast.forecast,
    anomalies.anomalies,
    report.report,
    info.info,
    profile.profile,
    convert.convert,
    schema.schema,
)

FAILED, MISUSED = 1, 2


def run(arguments: Sequence[str] | None) -> int:
    """Run one subcommand, and return the exit status."""
    app = typer.Typer(
        help="Train, apply, serve and convert neural networks.",
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for command in COMMANDS:
        app.command()(command)
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    _use_utf8()
    try:
        with _notes_shown():
            status = app(arguments, prog_name="lamina", standalone_mode=False)
            sys.stdout.flush()
    except typer.TyperException as error:
        tell(f"error: {getattr(error, 'format_message', error.__str__)()}")
        return MISUSED
    except (LaminaError, OSError, MemoryError) as error:
        if _is_broken_pipe(error):
            # The reader, such as `head`, has had enough. Python's last flush must not complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        else:
            tell(f"error: {error}")
        return FAILED
    return status if isinstance(status, int) else 0


def _use_utf8() -> None:
    """Pipes carry the same text on every system. Windows would use a code page, and CRLF."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")


def _is_broken_pipe(error: Exception) -> bool:
    if sys.platform == "win32" and isinstance(error, OSError) and error.errno == errno.EINVAL:
        return error.filename is None and not sys.stdout.isatty()
    return isinstance(error, BrokenPipeError)


class _Notes(logging.Handler):
    """Shows each of the library's notes once, though a file may be read twice."""

    def __init__(self) -> None:
        super().__init__()
        self._shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._shown:
            self._shown.add(message)
            tell(f"note: {message}")


@contextmanager
def _notes_shown() -> Iterator[None]:
    """Put the library's notes and warnings on standard error, a line each."""
    logger, handler = logging.getLogger("lamina"), _Notes()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings(action="default", category=UserWarning):
            warnings.showwarning = lambda message, *_, **__: tell(f"warning: {message}")
            yield
    finally:
        logger.setLevel(level)
        logger.removeHandler(handler)
