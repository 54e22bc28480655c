"""Random flips and shifts of images and of the labels that lie on them, anew in every epoch."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from lamina.classes import EncodedLabels
from lamina.data.batch import Batch
from lamina.data.dataset import Dataset
from lamina.data.loading import as_dataset
from lamina.data.schema import Schema
from lamina.errors import ShapeError
from lamina.validation import Natural, validate

LabelKind = Literal["fixed", "pixels", "boxes"]


def augment(
    x: Any,
    y: Any = None,
    *,
    flip: bool = True,
    crop: int = 0,
    labels: LabelKind | None = None,
    channels_first: bool | None = None,
) -> Dataset:
    """Images that differ in every epoch, for training. Labels that lie on an image move with it.

    Args:
        x: The images, as (batch, height, width, channels): a dataset, or anything else that `fit`
            takes. Several images of one example, by name, move together.
        y: The labels, if `x` lacks them.
        flip: Whether half of the images are mirrored left to right.
        crop: Each image is padded by this many edge pixels and cut back at a random place.
        labels: `"fixed"` labels, such as classes, stay as they are. `"pixels"` are masks or target
            images, at any whole multiple or fraction of the image's size. `"boxes"` are the grids
            that `Yolo2Output` takes. By default, their shape and values tell.
        channels_first: Whether images are (batch, channels, height, width). By default, their shape
            tells.

    Example:
        >>> masks = np.random.default_rng(0).integers(2, size=(8, 6, 6))
        >>> batch = next(iter(lm.data.augment(masks[..., None], masks, crop=2)))
        >>> bool((batch.x[..., 0] == batch.y).all())
        True
    """
    dataset = as_dataset(x, y)
    crop, labels = validate(Natural, crop, "crop"), validate(LabelKind | None, labels, "labels")
    return Augmented(dataset, flip, crop, labels, channels_first, dataset.schema)


class _Move(NamedTuple):
    """For each image, where the cut starts in its pixels, and whether it is then mirrored."""

    down: np.ndarray
    right: np.ndarray
    mirrored: np.ndarray


@dataclass(frozen=True, eq=False)
class Augmented(Dataset):
    """What `augment` returns: the `inner` dataset, varied."""

    inner: Dataset
    flip: bool
    crop: int
    label_kind: LabelKind | None
    channels_first: bool | None
    schema: Schema | None = None

    def __len__(self) -> int:
        return len(self.inner)

    def batch_count(self, batch_size: int) -> int | None:
        return self.inner.batch_count(batch_size)

    def encoded_by(self, schema: Schema, labels: bool = True) -> Dataset:
        return self.applied_to(self.inner.encoded_by(schema, labels))

    def applied_to(self, inner: Dataset) -> "Augmented":
        """The same flips and shifts, of other examples."""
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
        arrays = {
            (field, name): np.asarray(array)
            for field in ("x", "y", "label_mask")
            for name, array in _by_name(getattr(batch, field)).items()
        }
        images = [array for (field, _), array in arrays.items() if field == "x" and array.ndim == 4]
        if not images:
            raise ShapeError(
                "Flips and crops need images as (batch, height, width, channels), not shape "
                f"{next(iter(arrays.values())).shape}."
            )
        first = self.channels_first
        first = _has_channels_first(images[0].shape) if first is None else first
        size = images[0].shape[2:] if first else images[0].shape[1:3]
        # Views, as (batch, height, width, channels), of all that moves.
        kinds = {key: self._kind(key[0], array, images[0], first) for key, array in arrays.items()}
        grids = {k: _grid(arrays[k], size, first) for k, kind in kinds.items() if kind != "fixed"}
        maps = [grid.shape[1:3] for key, grid in grids.items() if kinds[key] == "pixels"]
        move = self._drawn(random, len(images[0]), size, maps)
        for key, grid in grids.items():
            arrays[key] = np.zeros(arrays[key].shape, grid.dtype)
            mover = _move_boxes if kinds[key] == "boxes" else _move_pixels
            mover(grid, _grid(arrays[key], size, first), move, size)
        fields: dict[str, Any] = {}
        for (field, name), array in arrays.items():
            if isinstance(_by_name(getattr(batch, field))[name], EncodedLabels):
                array = array.view(EncodedLabels)
            fields[field] = array if name is None else {**fields.get(field, {}), name: array}
        return replace(batch, **fields)

    def _kind(self, field: str, array: np.ndarray, image: np.ndarray, first: bool) -> LabelKind:
        """How an array of the batch follows these images."""
        size = image.shape[2:] if first else image.shape[1:3]
        if field == "x":
            return "pixels" if array.ndim == 4 else "fixed"
        given = self.label_kind
        if given == "fixed" or array.ndim < 2:
            return "fixed"
        if array.ndim == 2:
            if array.shape[1] % (size[0] * size[1]):
                return "fixed"
            # It may be a flattened image, or a vector that happens to be as long.
            flat = image.reshape(len(image), -1)
            if given or (array.shape == flat.shape and np.allclose(array, flat, 1e-6, 0)):
                return "pixels"
            if np.isin(array, (0, 1)).all() and (array.sum(axis=1) == 1).all():
                return "fixed"
            raise ShapeError(_unknown_labels(field, array, size))
        if array.ndim > 4:
            raise ShapeError(_unknown_labels(field, array, size))
        grid = _grid(array, size, first)
        if field == "y" and (given == "boxes" or (given is None and _holds_boxes(grid))):
            return "boxes"
        if grid.shape[1:3] == (1, 1):
            return "fixed"
        if not given and array.ndim == 3 and grid.shape[1] * size[1] != grid.shape[2] * size[0]:
            raise ShapeError(_unknown_labels(field, array, size))
        return "pixels"

    def _drawn(
        self, random: "np.random.Generator", count: int, size: tuple[int, ...], maps: list[Any]
    ) -> _Move:
        """A shift is a whole number of pixels in every map, however coarse."""
        units = np.lcm.reduce(size // np.gcd(size, maps), axis=0)
        if 0 < self.crop < units.max():
            raise ShapeError(
                f"A shift of up to {self.crop} pixels cannot move images of size {size} and labels "
                f"of size {min(maps)} alike. Use crop=0, or at least {units.max()}."
            )
        most = (self.crop // units)[:, None, None]
        down, right = random.integers(-most, most + 1, (2, count, 1)) * units[:, None, None]
        mirrored = random.random((count, 1)) < 0.5 if self.flip else np.zeros((count, 1), bool)
        return _Move(down, right, mirrored)


def _by_name(value: Any) -> dict[str | None, Any]:
    named: Mapping[Any, Any] = value if isinstance(value, Mapping) else {None: value}
    return {name: array for name, array in named.items() if array is not None}


def _unknown_labels(field: str, array: np.ndarray, size: tuple[int, ...]) -> str:
    return (
        f"{field} has shape {array.shape}, so it may or may not lie on images of size {size}. "
        "Say which, with labels='pixels' or labels='fixed'."
    )


def _has_channels_first(shape: tuple[int, ...]) -> bool:
    _, a, b, c = shape
    return c > 4 and (a <= 4 or a != b == c)


def _grid(array: np.ndarray, size: tuple[int, ...], first: bool) -> np.ndarray:
    """A view as (batch, height, width, channels)."""
    if array.ndim == 2:
        array = array.reshape(len(array), *((-1, *size) if first else (*size, -1)))
    if array.ndim == 3:
        return array[..., None]
    return np.moveaxis(array, 1, -1) if first else array


def _move_pixels(grid: np.ndarray, into: np.ndarray, move: _Move, size: tuple[int, ...]) -> None:
    height, width = grid.shape[1:3]
    rows = np.clip(np.arange(height) + move.down * height // size[0], 0, height - 1)
    columns = np.clip(np.arange(width) + move.right * width // size[1], 0, width - 1)
    columns = np.where(move.mirrored, columns[:, ::-1], columns)
    for slot, image, row, column in zip(into, grid, rows, columns, strict=True):
        image.take(row, 0).take(column, 1, out=slot)


def _holds_boxes(grid: np.ndarray) -> bool:
    """Whether cells hold (left, top, right, bottom, *class) where there is a class, and else 0."""
    classed = grid[..., 4:].any(axis=-1)
    boxes = grid[classed]
    if grid.shape[-1] < 5 or grid[~classed].any():
        return False
    return bool((boxes[:, 2:4] > boxes[:, :2]).all())


def _move_boxes(grid: np.ndarray, into: np.ndarray, move: _Move, size: tuple[int, ...]) -> None:
    """Boxes are cut at the image's edges, and each goes to the cell that then holds its centre."""
    height, width = grid.shape[1:3]
    example, row, column = np.nonzero(grid[..., 4:].any(axis=-1))
    labels = grid[example, row, column]
    shift = np.hstack([move.right * width / size[1], move.down * height / size[0]])[example]
    corners = np.clip(labels[:, :4] - np.tile(shift, 2), 0, (width, height) * 2)
    flipped = move.mirrored[example, 0]
    corners[flipped, ::2] = width - corners[flipped, 2::-2]
    labels[:, :4] = corners
    kept = (corners[:, 2:] > corners[:, :2]).all(axis=1)
    column, row = ((corners[kept, :2] + corners[kept, 2:]) // 2).astype(int).T
    into[example[kept], row, column] = labels[kept]
