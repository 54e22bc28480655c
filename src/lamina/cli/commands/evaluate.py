"""`lamina evaluate`."""

from lamina.cli import options
from lamina.cli.feeding import TextColumns, choose_text_columns, labelled_batches
from lamina.cli.output import show


def evaluate(
    model: options.Model,
    data: options.Data,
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
    as_json: options.Json = False,
) -> None:
    """Measure a model on labelled data."""
    net = options.load(model, dl4j_version, normalizer_file)
    choose_text_columns(net, text)
    reading = options.reading(separator, decimal, dates, no_header, missing, encoding, sheet)
    net, batches = labelled_batches(net, data, reading, label, ignore)
    result = net.evaluate(batches)
    show(result, result.to_dict(), as_json)
