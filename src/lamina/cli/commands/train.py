"""`lamina train`."""

import io
import itertools
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Exit, Option

import lamina as lm
from lamina.atomic import is_stream
from lamina.cli import options
from lamina.cli.output import check_output, show, tell
from lamina.recipes import choosing
from lamina.recipes.job import Job
from lamina.recipes.settings import Settings
from lamina.training.listeners.base import Logs

INTERRUPTED = 130
# The options that `Settings` takes as they are.
_SETTINGS = (
    *("config", "plain", "pretrained", "task", "epochs", "batch_size", "seed", "time_limit"),
    *("holdout", "validation", "balance", "resume", "workers", "size", "flip", "crop"),
    *("columns", "ignore", "categories", "numbers", "text", "weight"),
)


def train(
    data: options.Data,
    output: Annotated[
        Path, Option("--output", "-o", metavar="MODEL", help="The model file to write.")
    ] = Path("model.lamina"),
    label: options.Label = None,
    config: Annotated[
        Path | None, Option(help="A YAML or JSON network. By default, one that suits the data.")
    ] = None,
    plain: Annotated[
        bool, Option("--plain", help="Train one simple network, which converts to a DL4J zip.")
    ] = False,
    pretrained: Annotated[
        str | None, Option(metavar="NAME", help="Start from this model, on the hub or in a folder.")
    ] = None,
    task: Annotated[
        Literal["classification", "regression"] | None,
        Option(help="Whether the labels are classes or a quantity. By default, the data decides."),
    ] = None,
    epochs: Annotated[int | None, Option(min=1, help="By default, fewer for more data.")] = None,
    batch_size: Annotated[int | None, Option(min=1, help="By default, more for more data.")] = None,
    seed: Annotated[
        int | None, Option(min=0, help="Decides the split and the run. [default: 0]")
    ] = None,
    time_limit: Annotated[
        float | None, Option(metavar="SECONDS", help="Finish training within this time.")
    ] = None,
    holdout: Annotated[
        float | None, Option(min=0, max=0.9, help="The share to evaluate on, and never train on.")
    ] = None,
    validation: Annotated[
        Path | None, Option(metavar="DATA", help="Evaluate on this instead, and hold nothing out.")
    ] = None,
    balance: Annotated[bool, Option("--balance", help="Weigh rare classes up.")] = False,
    resume: Annotated[
        Path | None, Option(metavar="CHECKPOINT", help="Go on with a run that was interrupted.")
    ] = None,
    columns: Annotated[
        list[str] | None, options.column_option("Learn from this column only")
    ] = None,
    ignore: options.LeftOut = None,
    categories: options.Categories = None,
    numbers: options.Numbers = None,
    text: Annotated[list[str] | None, options.column_option("This column holds free text")] = None,
    weight: Annotated[
        str | None, Option(metavar="COLUMN", help="The column of each row's weight.")
    ] = None,
    missing: options.Missing = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    dates: options.Dates = None,
    no_header: options.NoHeader = False,
    encoding: options.Encoding = None,
    sheet: options.WorkbookSheet = None,
    size: Annotated[int | None, Option(min=1, help="The side that images are resized to.")] = None,
    flip: Annotated[bool, Option("--flip", help="Mirror images at random.")] = False,
    crop: Annotated[int, Option(min=0, help="Shift images by up to this many pixels.")] = 0,
    report: Annotated[
        Path | None, Option(metavar="PAGE", help="An HTML report to keep up to date.")
    ] = None,
    workers: Annotated[
        int | None, Option(min=1, help="Share each batch among this many processes, on Ray.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Train a model that suits the data, measure it on unseen examples, and save it."""
    given = locals()
    inputs = data, config, validation, *(label or ())  # The labels may be a file of their own.
    check_output(output, *inputs)
    if output.suffix.lower() in (".onnx", ".zip"):
        raise lm.ConfigError(f"Train to a .lamina file, then make {output} with lamina convert.")
    listeners: list[lm.Listener] = [] if sys.stderr.isatty() else [_Log()]
    with _notes_after_first_line() as say:
        checkpoint = _checkpoint_path(Path(output.name) if is_stream(output) else output, resume)
        if report is not None:
            check_output(report, *inputs, resume, outputs=[output, checkpoint])
            listeners.append(lm.Report(report, title=output.name))
        settings = Settings(
            data,
            tuple(label) if label else None,
            **{name: given[name] for name in _SETTINGS},
            **options.reading(separator, decimal, dates, no_header, missing, encoding, sheet),
            listeners=[lm.Checkpoint(checkpoint), *listeners],
        )
        try:
            trained = choosing.run(Job(settings, say))
        except KeyboardInterrupt:
            if checkpoint.exists():
                tell(f"Interrupted. To go on, run the same command with --resume {checkpoint}")
            raise Exit(INTERRUPTED) from None
    try:
        result = trained.evaluate()
    finally:  # Held-out data that cannot be measured must not cost the model.
        trained.net.save(output)
        checkpoint.unlink(missing_ok=True)
    tell(f"Wrote {output}. {trained.measured_on}:")
    run = {"model": str(output), "examples": len(trained.examples), "held_out": trained.is_held_out}
    show(result, run | result.to_dict() | {"history": trained.history}, as_json)


def _checkpoint_path(output: Path, resume: Path | None) -> Path:
    """The checkpoint that this run resumes, if that is this output's, or else an unused name."""
    prefix = f"{output.stem}.checkpoint"
    beside = resume and resume.parent.resolve() == output.parent.resolve()
    if resume and beside and re.fullmatch(rf"{re.escape(prefix)}(-\d+)?\.lamina", resume.name):
        return resume
    path, numbers = output.with_name(f"{prefix}.lamina"), itertools.count(2)
    while path.exists():
        tell(f"Keeping the checkpoint of an interrupted run. To go on with it: --resume {path}")
        path = output.with_name(f"{prefix}-{next(numbers)}.lamina")
    return path


@contextmanager
def _notes_after_first_line() -> Iterator[Callable[[str], None]]:
    """Gives a `tell`. The notes on reading wait for its first line, which depends on the data."""
    held = io.StringIO()

    def say(*lines: str) -> None:
        holding.close()
        for line in [*lines, *held.getvalue().splitlines()]:
            tell(line)
        held.truncate(held.seek(0))

    with ExitStack() as holding:
        holding.enter_context(redirect_stderr(held))
        try:
            yield say
        finally:
            say()


class _Log(lm.Listener):
    """Progress for a log file, where a bar cannot be drawn: at most a line a second."""

    def on_start(self, net: Any, logs: Logs) -> None:
        self._epochs, self._due = logs["epochs"], 0.0

    def on_epoch(self, net: Any, logs: Logs) -> None:
        if time.monotonic() >= self._due or logs["epoch"] == self._epochs:
            self._due = time.monotonic() + 1
            losses = [f"{name} {logs[name]:.4f}" for name in ("loss", "val_loss") if name in logs]
            tell("  ".join([f"epoch {logs['epoch']}/{self._epochs}", *losses]))
