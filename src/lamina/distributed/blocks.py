"""Ray Datasets, as blocks that stay in the object store until a worker reads its rows of them."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import ray

from lamina.data.batch import Batch
from lamina.data.conversion import is_ray_dataset
from lamina.data.dataset import Dataset
from lamina.data.examples import Examples
from lamina.distributed.job import Job
from lamina.errors import DataError
from lamina.execution.batching import dataset_of
from lamina.network.network import Network


@dataclass(frozen=True)
class Rows:
    """Consecutive rows of a dataset.

    Attributes:
        spans: For each block that they lie in, its reference and their start and stop within it.
    """

    spans: Sequence[tuple[Any, int, int]]

    def read(self, network: Network, labelled: bool) -> Examples:
        from ray.data.block import BlockAccessor

        view, blocks = BlockAccessor.for_block, ray.get([span[0] for span in self.spans])
        tables: list[Any] = [
            view(view(block).slice(start, stop)).to_numpy()
            for block, (_, start, stop) in zip(blocks, self.spans, strict=True)
        ]

        def field(role: str, names: Collection[str] = ()) -> Any:
            if role in tables[0]:
                return _column(tables, role)
            present = [name for name in names if f"{role}_{name}" in tables[0]]
            return {name: _column(tables, f"{role}_{name}") for name in present} or None

        inputs, outputs = network.blueprint.inputs, network.blueprint.outputs
        x, mask = field("x", inputs), field("mask", inputs)
        if x is None:
            raise DataError(
                f"The Ray Dataset needs a column 'x', or 'x_<name>' for each input, but it has "
                f"{list(tables[0])}. Make it with map_batches, and the labels' column 'y' too."
            )
        batch = Batch(x, mask=mask)
        if labelled:
            batch = Batch(
                x, field("y", outputs), mask, field("label_mask", outputs), field("weight")
            )
        examples = dataset_of(network, batch, labelled)
        assert isinstance(examples, Examples)
        if examples.schema is not network.schema:
            raise DataError(
                "A Ray Dataset cannot have text labels, as one worker's shard may lack a class. "
                "Give class indices."
            )
        return examples


def _column(tables: Sequence[Any], name: str) -> Any:
    """One array or, where series differ in length from block to block, a list of them."""
    parts = [table[name] for table in tables]
    if len({part.shape[1:] for part in parts}) == 1:
        return np.concatenate(parts)
    return list(itertools.chain(*parts))


class Blocks(Dataset):
    """A Ray Dataset, computed once and in its own order."""

    def __init__(self, dataset: Any, job: Job) -> None:
        if not isinstance(dataset, ray.data.dataset.MaterializedDataset):
            job.pool.free_cpus()
            options = dataset.context.execution_options
            before, options.preserve_order = options.preserve_order, True
            try:
                dataset = dataset.materialize()
            finally:
                options.preserve_order = before
        bundles = list(dataset.iter_internal_ref_bundles())
        self._blocks = [block for bundle in bundles for block in bundle.block_refs]
        counts = [metadata.num_rows for bundle in bundles for metadata in bundle.metadata]
        self._network, self.edges = job.network, [0, *itertools.accumulate(counts)]

    def __len__(self) -> int:
        return int(self.edges[-1])

    def rows(self, start: int, stop: int) -> Rows:
        spans = [
            (block, max(start, low) - low, min(stop, high) - low)
            for block, (low, high) in zip(self._blocks, itertools.pairwise(self.edges), strict=True)
            if max(start, low) < min(stop, high)
        ]
        return Rows(spans)

    def batch_count(self, batch_size: int) -> int:
        return -(-len(self) // batch_size)

    def batches(
        self,
        batch_size: int = 32,
        shuffle: bool = False,
        seed: int = 0,
        epoch: int = 0,
        skip: int = 0,
    ) -> Iterator[Batch]:
        """In order, and through this process: for fitting a normalizer, and for listeners."""
        for start in range(skip * batch_size, len(self), batch_size):
            yield self.rows(start, start + batch_size).read(self._network, True).arrays()


def with_blocks(batch: Batch, job: Job) -> Batch:
    """What users gave as data, with `Blocks` in place of a Ray Dataset."""
    if not is_ray_dataset(batch.x):
        return batch
    if beside := [name for name, one in vars(batch).items() if one is not None and name != "x"]:
        raise DataError(f"A Ray Dataset carries its own {beside[0]}, as a column of that name.")
    return Batch(Blocks(batch.x, job))
