"""`lamina train`."""

import io
import itertools
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Exit, Option

import lamina as lm
from lamina.atomic import is_stream
from lamina.cli import options
from lamina.cli.config import Config
from lamina.cli.defaults import Problem
from lamina.cli.feeding import examples_for
from lamina.cli.output import check_output, show, tell
from lamina.data import Examples, augment, read
from lamina.data.readers.sources import reader_for
from lamina.data.tables.grids.grid import Expected
from lamina.data.tables.grids.opening import open_grid
from lamina.layers.topology import error_context
from lamina.training.listeners.base import Logs

INTERRUPTED = 130


def _columns(meaning: str) -> Any:
    return Option(metavar="COLUMN", help=f"{meaning}; may be repeated.")


def train(
    data: options.Data,
    output: Annotated[
        Path, Option("--output", "-o", metavar="MODEL", help="The model file to write.")
    ] = Path("model.lamina"),
    label: options.Label = None,
    config: Annotated[
        Path | None, Option(help="A YAML or JSON network. By default, one that suits the data.")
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
    holdout: Annotated[
        float, Option(min=0, max=0.9, help="The share to evaluate on, and not train on.")
    ] = 0.2,
    validation: Annotated[
        Path | None, Option(metavar="DATA", help="Evaluate on this instead, and hold nothing out.")
    ] = None,
    balance: Annotated[bool, Option("--balance", help="Weigh rare classes up.")] = False,
    resume: Annotated[
        Path | None, Option(metavar="CHECKPOINT", help="Go on with a run that was interrupted.")
    ] = None,
    columns: Annotated[list[str] | None, _columns("Learn from this column only")] = None,
    ignore: Annotated[list[str] | None, _columns("Leave this column out")] = None,
    categories: Annotated[list[str] | None, _columns("This column holds categories")] = None,
    numbers: Annotated[list[str] | None, _columns("This column holds numbers")] = None,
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
    """Train a network, evaluate it on held-out data, and save it."""
    inputs = data, config, validation, *(label or ())  # The labels may be a file of their own.
    check_output(output, *inputs)
    if output.suffix.lower() in (".onnx", ".zip"):
        raise lm.ConfigError(f"Train to a .lamina file, then make {output} with lamina convert.")
    cluster = lm.Ray(workers) if workers else None
    listeners: list[lm.Listener] = [] if sys.stderr.isatty() else [_Log()]
    reading = options.reading(separator, decimal, dates, no_header, missing, encoding, sheet)
    roles = options.given(columns=columns, ignore=ignore, categories=categories, numbers=numbers)
    roles |= options.given(task=task, weight=weight, size=size)
    with _first_line() as say_first:
        checkpoint = _checkpoint_path(Path(output.name) if is_stream(output) else output, resume)
        if report is not None:
            check_output(report, *inputs, resume, outputs=[output, checkpoint])
            listeners.append(lm.Report(report, title=output.name))
        examples = _labelled(data, label, reading, roles)
        problem = Problem.of(examples)
        settings = Config.read(config, problem.outputs) if config else Config()
        say_first(_task_chosen(problem, examples, guessed=task is None))
    held_out = None
    settings = settings.with_fields(
        **options.given(epochs=epochs, batch_size=batch_size, seed=seed)
    )
    if holdout and validation is None:
        examples, held_out = examples.split(holdout, settings.seed or 0)

    batch_size = settings.batch_size or problem.batch_size
    epochs = settings.epochs or problem.epochs(batch_size)
    with error_context(str(config or "The default network")):
        net = problem.network(settings, epochs * examples.batch_count(batch_size))
    net.schema = examples.schema
    if validation is not None:
        reading.pop("sheet", None)  # The schema remembers it, and the data may be no workbook.
        held_out = examples_for(
            net, validation, reading, label if net.schema is None and label else ()
        )
    tell(f"Training {len(net.params):,} parameters on {len(examples):,} examples.")
    try:
        history = net.fit(
            augment(examples, flip=flip, crop=crop) if flip or crop else examples,
            epochs=epochs,
            batch_size=batch_size,
            class_weight=examples.class_weights() if balance else None,
            listeners=[lm.Checkpoint(checkpoint), *listeners],
            validation=held_out if report else None,
            resume=resume,
            cluster=cluster,
        )
    except KeyboardInterrupt:
        if checkpoint.exists():
            tell(f"Interrupted. To go on, run the same command with --resume {checkpoint}")
        raise Exit(INTERRUPTED) from None
    net.save(output)
    checkpoint.unlink(missing_ok=True)

    result = net.evaluate(examples if held_out is None else held_out)
    tell(f"Wrote {output}. On the {'training' if held_out is None else 'held-out'} examples:")
    run = {"model": str(output), "examples": len(examples), "held_out": held_out is not None}
    show(result, run | result.to_dict() | {"history": history}, as_json)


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
def _first_line() -> Iterator[Callable[[str], None]]:
    """Hold back the notes on reading, so that a line that depends on the data can come first."""
    lines: list[str] = []
    try:
        with redirect_stderr(held := io.StringIO()):
            yield lines.append
    finally:
        for line in [*lines, *held.getvalue().splitlines()]:
            tell(line)


def _task_chosen(problem: Problem, examples: Examples, guessed: bool) -> str:
    targets = (examples.schema and examples.schema.targets) or ()
    labels = " and ".join(map(repr, targets)) or "the labels"
    advice = " --task overrules this." if guessed and len(targets) == 1 else ""
    if problem.classifies:
        return f"Classification: learning {labels} as {problem.outputs:,} classes.{advice}"
    kind = "a quantity" if problem.outputs == 1 else "quantities"
    return f"Regression: learning {labels} as {kind}.{advice}"


def _labelled(
    data: Path, label: list[str] | None, reading: dict[str, Any], roles: dict[str, Any]
) -> Examples:
    if label is None and reader_for(data) is lm.data.table:
        names = open_grid(lm.data.Sheet(data, **reading), Expected()).listed_names
        raise lm.ConfigError(f"Name the column to predict with --label: {names}.")
    examples = read(data, label, **reading, **roles)
    if examples.stores.y is None:
        raise lm.DataError(
            f"{data} has no labels. Sort its files into a subfolder for each class, or use --label."
        )
    return examples if examples.schema else _with_named_classes(examples)


def _with_named_classes(examples: Examples) -> Examples:
    """An array file's integers are indices, unless they leave outputs unused, as 1 and 2 would."""
    labels = examples.labels
    if labels is None or labels.ndim != 1 or labels.dtype.kind not in "iu" or not len(labels):
        return examples
    schema = lm.data.Schema.of_labels(labels)
    if labels.min() == 0 and labels.max() < 2 * len(schema.classes or ()):
        return examples
    return examples.with_labels(schema.encode_labels, schema)


class _Log(lm.Listener):
    """Progress for a log file, where a bar cannot be drawn: at most a line a second."""

    def on_start(self, net: Any, logs: Logs) -> None:
        self._epochs, self._due = logs["epochs"], 0.0

    def on_epoch(self, net: Any, logs: Logs) -> None:
        if time.monotonic() >= self._due or logs["epoch"] == self._epochs:
            self._due = time.monotonic() + 1
            tell(f"epoch {logs['epoch']}/{self._epochs}  loss {logs['loss']:.4f}")
