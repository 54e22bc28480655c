"""Whatever users give as data, as batches of arrays."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from lamina.data.batch import Batch
from lamina.data.conversion import is_frame, is_path
from lamina.data.dataset import Dataset
from lamina.data.examples import Examples
from lamina.data.loading import as_dataset
from lamina.errors import DataError
from lamina.network.network import Network

READ_AT_ONCE = 128
"""Examples per batch of a dataset, which may be far larger than memory."""


def dataset_of(network: Network, batch: Batch, labels: bool = True) -> Dataset:
    """Whatever users gave as data, read by the network's schema."""
    blueprint = network.blueprint
    first = any(given.shape.channel_axis == 1 for given in blueprint.inputs.values())
    return as_dataset(
        **vars(batch),
        dtype=network.dtype,
        schema=network.schema,
        channels_first=first,
        labels=labels,
        shape=next(iter(blueprint.inputs.values())).shape,
    )


def is_numeric(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.kind in "biuf"


def is_arrays(batch: Batch) -> bool:
    return all(value is None or is_numeric(value) for value in vars(batch).values())


def single_batch(network: Network, batch: Batch, labels: bool = True) -> Batch:
    """Data that must be taken as one batch, as arrays."""
    if is_arrays(batch):
        return batch
    dataset = dataset_of(network, batch, labels)
    if not isinstance(dataset, Examples):
        raise DataError("This call takes one batch. For a stream of batches use fit or evaluate.")
    return dataset.arrays()


def batches(
    network: Network, batch: Batch, labels: bool, size: int | None = None
) -> Iterator[Batch]:
    """Batches of `size`; by default, what is in memory as one, and what may be large as several."""
    if size is None and is_arrays(batch):
        return iter([batch])
    dataset, x = dataset_of(network, batch, labels), batch.x
    large = isinstance(x, Dataset | np.memmap) or is_path(x) or is_frame(x)
    if size is None and isinstance(dataset, Examples) and not large:
        return iter([dataset.arrays()])
    return dataset.batches(size or READ_AT_ONCE)
