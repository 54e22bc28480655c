"""Whatever users give as data, as a dataset or as one batch of arrays."""

from dataclasses import replace
from typing import Any

import numpy as np

from lamina.classes import EncodedLabels, listed, number_in
from lamina.data.batch import Batch
from lamina.data.conversion import is_numeric as is_numeric
from lamina.data.dataset import Dataset
from lamina.data.examples import Examples, Stored
from lamina.data.loading import as_dataset
from lamina.data.ragged import Ragged
from lamina.data.readers.images import Decoded
from lamina.errors import DataError, ShapeError
from lamina.execution.feed import Activations, index_inputs
from lamina.network.blueprint import Head
from lamina.network.network import Network
from lamina.network.offsets import offsets_of


def dataset_of(
    network: Network, batch: Batch, labels: bool = True, learning: bool = False
) -> Dataset:
    """Whatever users gave as data, read by the network's schema.

    A network that is `learning` from it, and has no class names, will take on the data's.
    """
    blueprint = network.blueprint
    first = any(given.shape.channel_axis == 1 for given in blueprint.inputs.values())
    head, normalizer = _only_head(network), blueprint.options.normalizer
    dataset = as_dataset(
        **vars(batch),
        dtype=network.dtype,
        schema=network.schema,
        channels_first=first,
        labels=labels,
        shape=next(iter(blueprint.inputs.values())).shape,
        exact=bool(normalizer and not normalizer.is_fitted)
        or bool(offsets_of(blueprint).inputs or index_inputs(blueprint)),
        class_axes=len(head.labels) if head and head.labels else None,
        learning=learning,
    )
    if not isinstance(dataset, Examples):
        return dataset
    if first and isinstance(images := dataset.stores.x, Decoded):
        dataset = replace(dataset, stores=replace(dataset.stores, x=_ChannelsFirst(images)))
    if not any(one.shape.series for one in blueprint.inputs.values()):
        _check_even(dataset)
    if (
        not labels
        or not head
        or dataset.stores.y is None
        or (network.schema and network.schema.classes)
    ):
        return dataset
    return _for_unnamed_classes(head, dataset, learning)


class _ChannelsFirst(Stored):
    """Images from files, for a network that takes the channels first."""

    def __init__(self, images: Stored) -> None:
        self._images = images

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return np.moveaxis(self._images[rows], -1, 1)


def _check_even(examples: Examples) -> None:
    if isinstance(x := examples.stores.x, Ragged) and (
        other := (x.lengths != x.lengths[0]).argmax()
    ):
        raise ShapeError(
            f"x[{other}] has length {x.lengths[other]}, but x[0] has length {x.lengths[0]}. "
            "Examples may differ in length only if the input is an lm.Series or lm.Tokens."
        )


def _only_head(network: Network) -> Head | None:
    """The output that class names speak of: the only one that takes labels."""
    heads = [head for head in network.blueprint.heads.values() if head.labels is not None]
    return heads[0] if len(heads) == 1 else None


def _for_unnamed_classes(head: Head, examples: Examples, learning: bool) -> Examples:
    """The examples, with labels that a network without class names cannot misread.

    It gets the numbers that name the classes if it predicts a quantity, or if the data holds only
    some of its numbered classes. Otherwise the classes go to its outputs in sorted order.
    """
    classes = examples.schema.classes if examples.schema else None
    if not classes or not head.labels:
        return _with_numbered_classes(head, examples) if learning else examples
    numbers, count = [number_in(name) for name in classes], max(2, head.labels[-1])
    quantity = head.kind == "values" and head.labels[-1] == 1
    some = len(classes) < count and all(number in range(count) for number in numbers)
    if (quantity and None not in numbers) or (head.kind != "values" and some):
        return examples.with_numbers_for_classes()
    found = f"The labels name {len(classes)} classes ({listed(classes)})"
    if len(classes) > count:
        has = "predicts a quantity" if quantity else f"has {count}"
        raise DataError(f"{found}, but the network {has}. End it with lm.Output({len(classes)}).")
    if len(classes) < count and not learning:
        raise DataError(
            f"{found}, and the network's {count} have no names, so they cannot be matched. "
            "Name them first: net.schema = lm.data.Schema.of_labels(names)."
        )
    return examples


def _with_numbered_classes(head: Head, examples: Examples) -> Examples:
    """A table's numbers name the classes if there is one for each, and they are not the indices."""
    schema = examples.schema
    if head.kind == "values" or not head.labels or not schema or len(schema.targets or ()) != 1:
        return examples
    count, labels = max(2, head.labels[-1]), examples.labels
    numbers = [] if labels is None else np.unique(labels).tolist()
    if len(numbers) != count or numbers == list(range(count)) or any(n % 1 for n in numbers):
        return examples
    schema = schema.with_fields(classes=tuple(str(int(number)) for number in numbers))
    return examples.with_labels(lambda y: schema.encode_labels(y.reshape(len(y))), schema)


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
    ready = is_arrays(batch) or type(batch.x) is Activations
    if ready and not (labels and needs_encoding(network, batch.y)):
        return batch
    dataset = dataset_of(network, batch, labels)
    if not isinstance(dataset, Examples):
        raise DataError("This call takes one batch. For a stream of batches use fit or evaluate.")
    return dataset.arrays()
