"""`lamina evaluate`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import lamina as lm
from lamina.cli import options
from lamina.cli.feeding import batches_for, examples_for
from lamina.cli.output import show


def evaluate(
    model: options.Model,
    data: options.Data,
    label: options.Label = None,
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
    result = net.evaluate(labelled_batches(net, data, sheet, label))
    show(result, result.to_dict(), as_json)


def labelled_batches(
    net: lm.Graph, data: Path, sheet: dict[str, Any], label: list[str] | None
) -> Iterator[lm.Batch]:
    """`data` as `net` is evaluated on it. A model without class names takes the data's."""
    examples = examples_for(net, data, sheet, label or ())
    if net.schema is None and examples.schema is not None and examples.schema.classes:
        net.schema = _assumed_classes(net, examples.schema.classes)
    return batches_for(net, examples)


def _assumed_classes(net: lm.Graph, classes: tuple[str, ...]) -> lm.data.Schema:
    """For a model that has no class names, the data's own in sorted order, if all are there."""
    count = max(2, net._network.blueprint.shapes[net.outputs[0]][-1])
    if count != len(classes):
        raise lm.DataError(
            f"The model has {count} classes without names, and the data has {len(classes)}, so "
            "they cannot be matched. Give the labels as class numbers, from 0."
        )
    return lm.data.Schema.of_labels(classes)
