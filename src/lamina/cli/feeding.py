"""Reading the data named on the command line for a model that exists."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Option

import lamina as lm
from lamina.cli.output import tell
from lamina.data import Examples
from lamina.data.texts.schema import StringSchema
from lamina.execution.batching import dataset_of
from lamina.network.inputs import Input
from lamina.recipes.reading import examples_as
from lamina.recipes.schemas import COMMANDS

BATCH_SIZE = 256

TextColumns = Annotated[
    list[str] | None,
    Option(metavar="COLUMN", help="For a text model, the column of texts; twice for pairs."),
]


def choose_text_columns(net: lm.Graph, columns: Sequence[str] | None) -> None:
    """Make a text model read these columns, if any are given, in place of its own."""
    if columns and not isinstance(net.schema, StringSchema):
        raise lm.ConfigError("--text is for a model of text.")
    if columns and net.schema:
        net.schema = net.schema.with_fields(columns=tuple(columns))


def examples_for(
    net: lm.Graph,
    data: Path,
    options: dict[str, Any],
    labels: Sequence[str] | None,
    ignore: Sequence[str] | None = None,
) -> Examples:
    """`data` as the model reads it. The other arguments are those of `examples_as`."""
    if net.schema and (command := COMMANDS.get(type(net.schema))):
        raise lm.ConfigError(f"Use this model with: lamina {command} DATA --model MODEL")
    return examples_as(net.schema, _only_input(net).shape, data, options, labels, ignore)


def batches_for(net: lm.Graph, examples: Examples, size: int = BATCH_SIZE) -> Iterator[lm.Batch]:
    """Batches in the network's order of axes, with rows as images or images as rows if need be."""
    if isinstance(net.schema, StringSchema):
        yield from dataset_of(net._network, lm.Batch(examples)).batches(size)
        return
    shape = _only_input(net).shape
    for batch in examples.batches(size):
        x, y = batch.x, batch.y
        if x.ndim > 2 and x.shape[1:] != shape.outside:
            x = np.moveaxis(x, -1, shape.channel_axis)
            y = np.moveaxis(y, -1, shape.channel_axis) if np.ndim(y) > 2 else y
        if None not in shape and 1 in (len(shape), x.ndim - 1) and x[0].size == math.prod(shape):
            x = x.reshape(-1, *shape.outside)
        yield replace(batch, x=x, y=y)


def labelled_batches(
    net: lm.Graph,
    data: Path,
    reading: dict[str, Any],
    label: list[str] | None,
    ignore: list[str] | None,
) -> tuple[lm.Graph, Examples | Iterator[lm.Batch]]:
    """The model to evaluate, and `data` for it. A model without class names takes the data's."""
    examples = examples_for(net, data, reading, label or (), ignore)
    if net.schema is None and examples.schema is not None and examples.schema.classes:
        net.schema = _assumed_classes(net, examples.schema.classes)
    if isinstance(net.schema, StringSchema):
        return net, examples
    if not net._network.blueprint.heads and len(net.outputs) == 1:
        net = _with_loss(net, next(batches_for(net, examples)))
    return net, batches_for(net, examples)


def _with_loss(net: lm.Graph, batch: lm.Batch) -> lm.Graph:
    """For a model that brings no loss, the one that suits its outputs and these labels."""
    y = net._network.blueprint.shapes[net.outputs[0]].to_inside(net.predict(batch.x, batch.mask))
    in_range = bool(((y >= 0) & (y <= 1)).all())
    if y.shape[-1] > 1 and np.size(batch.y) * y.shape[-1] == y.size:
        sum_to_one = in_range and np.allclose(y.sum(axis=-1), 1, atol=1e-3)
        loss, activation = "cross_entropy", "identity" if sum_to_one else "softmax"
    elif net.schema and net.schema.classes:
        loss, activation = "binary_cross_entropy", "identity" if in_range else "sigmoid"
    else:
        loss, activation = "mse", "identity"
    after = "" if activation == "identity" else f", after a {activation}"
    tell(f"note: The model has no loss, and is measured by {loss}{after}.")
    measured = net.append(lm.LossLayer(loss, activation))
    measured.schema = net.schema
    return measured


def _assumed_classes(net: lm.Graph, classes: tuple[str, ...]) -> lm.data.Schema:
    """For a model that has no class names, the data's own in sorted order, if all are there."""
    count = max(2, net._network.blueprint.shapes[net.outputs[0]][-1])
    if count != len(classes):
        raise lm.DataError(
            f"The model has {count} classes without names, and the data has {len(classes)}, so "
            "they cannot be matched. Give the labels as class numbers, from 0."
        )
    tell(f"note: The model's classes have no names, and are taken for: {', '.join(classes)}.")
    return lm.data.Schema.of_labels(classes)


def _only_input(net: lm.Graph) -> Input:
    """The type of the network's one input."""
    if len(net.inputs) > 1 and not isinstance(net.schema, StringSchema):
        raise lm.DataError(
            f"This model has several inputs ({', '.join(net.inputs)}), which one file cannot feed. "
            "Use it from Python, with a dict of arrays."
        )
    return next(iter(net.inputs.values()))
