"""Whatever users give as data, as a dataset or as one batch of arrays."""

from typing import Any

from lamina.classes import EncodedLabels, number_in
from lamina.data.batch import Batch
from lamina.data.conversion import is_numeric as is_numeric
from lamina.data.dataset import Dataset
from lamina.data.examples import Examples
from lamina.data.loading import as_dataset
from lamina.errors import DataError
from lamina.network.blueprint import Head
from lamina.network.network import Network


def dataset_of(network: Network, batch: Batch, labels: bool = True) -> Dataset:
    """Whatever users gave as data, read by the network's schema."""
    blueprint = network.blueprint
    first = any(given.shape.channel_axis == 1 for given in blueprint.inputs.values())
    head = _only_head(network)
    dataset = as_dataset(
        **vars(batch),
        dtype=network.dtype,
        schema=network.schema,
        channels_first=first,
        labels=labels,
        shape=next(iter(blueprint.inputs.values())).shape,
        class_axes=len(head.labels) if head and head.labels else None,
    )
    if labels and head and isinstance(dataset, Examples) and _takes_numbers(network, head, dataset):
        return dataset.with_numbers_for_classes()
    return dataset


def _only_head(network: Network) -> Head | None:
    """The output that class names speak of: the only one that takes labels."""
    heads = [head for head in network.blueprint.heads.values() if head.labels is not None]
    return heads[0] if len(heads) == 1 else None


def _takes_numbers(network: Network, head: Head, examples: Examples) -> bool:
    """Whether a network with no class names needs the numbers that name the data's classes.

    It does if it predicts a quantity, or if the data holds only some of its numbered classes.
    """
    classes = examples.schema.classes if examples.schema else None
    if not classes or not head.labels or (network.schema and network.schema.classes):
        return False
    numbers, width = [number_in(name) for name in classes], head.labels[-1]
    if head.kind == "values":
        return width == 1 and None not in numbers
    return len(classes) < max(2, width) and all(n in range(max(2, width)) for n in numbers)


def needs_encoding(network: Network, y: Any) -> bool:
    """Whether numbers in these labels may be the names of classes, and so not their indices."""
    schema = network.schema
    return (
        schema is not None and y is not None and type(y) is not EncodedLabels and schema.renumbers
    )


def is_arrays(batch: Batch) -> bool:
    return all(value is None or is_numeric(value) for value in vars(batch).values())


def single_batch(network: Network, batch: Batch, labels: bool = True) -> Batch:
    """Data that must be taken as one batch, as arrays."""
    if is_arrays(batch) and not (labels and needs_encoding(network, batch.y)):
        return batch
    dataset = dataset_of(network, batch, labels)
    if not isinstance(dataset, Examples):
        raise DataError("This call takes one batch. For a stream of batches use fit or evaluate.")
    return dataset.arrays()
