"""`lamina evaluate`."""

import lamina as lm
from lamina.cli import options
from lamina.cli.feeding import labelled_batches
from lamina.cli.output import show


def evaluate(
    model: options.Model,
    data: options.Data,
    label: options.Label = None,
    ignore: options.Ignore = None,
    missing: options.Missing = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    dates: options.Dates = None,
    no_header: options.NoHeader = False,
    as_json: options.Json = False,
) -> None:
    """Measure a model on labelled data."""
    net = lm.load(model)
    sheet = options.sheet_options(separator, decimal, dates, no_header, missing)
    result = net.evaluate(labelled_batches(net, data, sheet, label, ignore))
    show(result, result.to_dict(), as_json)
