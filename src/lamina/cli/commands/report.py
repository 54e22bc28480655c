"""`lamina report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import lamina as lm
from lamina.cli import options
from lamina.cli.feeding import examples_for, labelled_batches
from lamina.cli.output import check_output, tell
from lamina.data.tables.reader import TableSchema


def report(
    model: options.Model,
    data: Annotated[
        Path | None, Argument(metavar="[DATA]", help="Labelled data to evaluate the model on.")
    ] = None,
    output: Annotated[
        Path, Option("--output", "-o", metavar="PAGE", help="The HTML file to write.")
    ] = Path("report.html"),
    label: options.Label = None,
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
    """Write an HTML page on a model and its training."""
    check_output(output, model, data, normalizer_file, *label or ())
    page = lm.Report(output, title=model.name)
    net = options.load(model, dl4j_version, normalizer_file)
    reading = options.reading(separator, decimal, dates, no_header, missing, encoding, sheet)
    if data and isinstance(net.schema, TableSchema):  # Its columns' importance needs it again.
        page.write(net, examples_for(net, data, reading, label or (), ignore))
    else:
        page.write(*labelled_batches(net, data, reading, label, ignore) if data else (net, None))
    tell(f"Wrote {output}.")
