"""`lamina convert`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import lamina as lm
from lamina.cli import options
from lamina.cli.comparison import Comparison
from lamina.cli.feeding import TextColumns, choose_text_columns
from lamina.cli.output import check_output, tell
from lamina.formats import native
from lamina.formats.rounded import Precision
from lamina.network.folding import folded


def convert(
    model: options.Model,
    destination: Annotated[
        Path,
        Argument(
            metavar="OUT",
            help="What to write: .lamina, .onnx, .zip for DL4J, or a pretrained model's folder.",
        ),
    ],
    precision: Annotated[
        Precision | None,
        Option(help="Store a .lamina file's weights in 16 or 8 bits, and no updater state."),
    ] = None,
    no_updater: Annotated[
        bool, Option("--no-updater", help="Leave the updater's state out of a .lamina file.")
    ] = False,
    updater: Annotated[
        str | None,
        Option(metavar="NAME", help="Another updater, such as adam where DL4J lacks the model's."),
    ] = None,
    columns: Annotated[
        bool, Option("--columns", help="Give a table model's .onnx file an input for each column.")
    ] = False,
    check: Annotated[
        Path | None,
        Option(metavar="DATA", help="Compare size, accuracy and speed, before and after."),
    ] = None,
    label: options.Label = None,
    text: TextColumns = None,
    ignore: options.Ignore = None,
    missing: options.Missing = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    dates: options.Dates = None,
    no_header: options.NoHeader = False,
    encoding: options.Encoding = None,
    sheet: options.WorkbookSheet = None,
    dl4j_version: options.Dl4jVersion = None,
    normalizer_file: options.NormalizerFile = None,
) -> None:
    """Write a model in another format, or as a smaller file."""
    is_small = bool(precision or no_updater)
    if is_small and destination.suffix.lower() != native.SUFFIX:
        raise lm.ConfigError(f"--precision and --no-updater are for a {native.SUFFIX} file.")
    if check and columns:
        raise lm.ConfigError("--check cannot run a file of columns. Check it in ONNX Runtime.")
    reading = options.reading(separator, decimal, dates, no_header, missing, encoding, sheet)
    if (label or text or ignore or reading) and not check:
        raise lm.ConfigError("The options for reading data need the data: add --check DATA.")
    check_output(destination, model, normalizer_file, check)
    net = options.load(model, dl4j_version, normalizer_file, updater=updater)
    comparison = None
    if check:  # Data that does not fit fails before anything is written.
        measured = net.with_options() if text else net
        choose_text_columns(measured, text)
        comparison = Comparison(measured, check, reading, label, ignore)
    if is_small and not columns:
        native.write(folded(net._network), destination, False, precision)
    else:
        net.export(destination, columns=columns)
    tell(f"Wrote {destination}.")
    if comparison:
        converted = options.load(destination, None, None)
        print(comparison.against(converted, precision, (model, destination)).text())
