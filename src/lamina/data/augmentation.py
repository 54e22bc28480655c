"""Random flips and crops of images, drawn anew for every epoch."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lamina.data.batch import Batch
from lamina.data.dataset import Dataset
from lamina.data.loading import as_dataset
from lamina.data.schema import Schema
from lamina.errors import ShapeError
from lamina.validation import Natural, validate


def augment(x: Any, y: Any = None, *, flip: bool = True, crop: int = 0) -> Dataset:
    """Channels-last images that differ in every epoch, for training. The labels stay as they are.

    Args:
        x: The images: a dataset, or anything else that `fit` takes.
        y: The labels, if `x` lacks them.
        flip: Whether half of the images are mirrored left to right.
        crop: Each image is padded by this many edge pixels and cut back at a random place.
    """
    dataset = as_dataset(x, y)
    return _Augmented(dataset, flip, validate(Natural, crop, "crop"), dataset.schema)


@dataclass(frozen=True, eq=False)
class _Augmented(Dataset):
    inner: Dataset
    flip: bool
    crop: int
    schema: Schema | None = None

    def __len__(self) -> int:
        return len(self.inner)

    def batch_count(self, batch_size: int) -> int | None:
        return self.inner.batch_count(batch_size)

    def encoded_by(self, schema: Schema, labels: bool = True) -> Dataset:
        inner = self.inner.encoded_by(schema, labels)
        return replace(self, inner=inner, schema=inner.schema)

    def batches(
        self,
        batch_size: int = 32,
        shuffle: bool = False,
        seed: int = 0,
        epoch: int = 0,
        skip: int = 0,
    ) -> Iterator[Batch]:
        plain = self.inner.batches(batch_size, shuffle, seed, epoch, skip)
        # Numbered from 1, as a trailing 0 would give the shuffle's own random stream.
        for number, batch in enumerate(plain, skip + 1):
            yield self._varied(batch, np.random.default_rng([seed % 2**64, epoch, number]))

    def _varied(self, batch: Batch, random: "np.random.Generator") -> Batch:
        if np.ndim(batch.x) != 4:
            raise ShapeError(
                "Flips and crops need images as (batch, height, width, channels), "
                f"not shape {np.shape(batch.x)}."
            )
        count, height, width, _ = batch.x.shape
        down, right = random.integers(-self.crop, self.crop + 1, (2, count, 1))
        rows = np.clip(np.arange(height) + down, 0, height - 1)
        columns = np.clip(np.arange(width) + right, 0, width - 1)
        if self.flip:
            columns = np.where(random.random((count, 1)) < 0.5, columns[:, ::-1], columns)
        varied = np.empty_like(batch.x)
        for slot, image, row, column in zip(varied, batch.x, rows, columns, strict=True):
            image.take(row, 0).take(column, 1, out=slot)
        return replace(batch, x=varied)
