"""Folders of images."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lamina.data.batch import Batch
from lamina.data.conversion import is_image, is_path
from lamina.data.examples import Examples, Stored
from lamina.data.pictures import ImageSchema, Mode
from lamina.data.readers.listing import Listing
from lamina.data.readers.pixels import Samples, decode, levels_for, opened, upright_size
from lamina.data.schema import load_by_schema
from lamina.data.tables.roles import Names, Task, as_names
from lamina.errors import DataError

SUFFIXES = frozenset(
    {".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
SAMPLED = 64
LARGEST_KEPT_SIZE = 128
DEFAULT_SIZE = 64
CACHED_BYTES = 1 << 28


def images(
    folder: Any,
    label: Names | None = None,
    *,
    size: int | tuple[int, int] | None = None,
    mode: Mode | None = None,
    crop: float | None = 1.0,
    task: Task | None = None,
) -> Examples:
    """Read a folder of images, with a subfolder for each class.

    Args:
        folder: The folder, or a list of files.
        label: Take labels from this column of the folder's `labels.csv`, and not from subfolders.
        size: The side, or `(height, width)`. By default, the images' own if they share one of at
            most 128, and otherwise 64.
        mode: By default `"grey"` if all the images are, and otherwise `"rgb"`.
        crop: The share of each side that is kept, about the centre. `None` stretches instead.
        task: As in `table`.

    Returns:
        Examples of shape (height, width, channels), with values from 0 to 255.

    Example:
        >>> from pathlib import Path
        >>> from PIL import Image
        >>> for name in ("blue", "red"):
        ...     Path("photos", name).mkdir(parents=True)
        ...     Image.new("RGB", (40, 30), name).save(f"photos/{name}/1.png")
        >>> photos = lm.data.images("photos", size=16)
        >>> photos.schema.classes, photos.arrays().x.shape
        (('blue', 'red'), (2, 16, 16, 3))
    """
    listing = Listing.of(folder, SUFFIXES)
    size = _shared_size(sample(listing.files)) if size is None else size
    height, width = size if isinstance(size, tuple | list) else (size, size)
    colour, levels = survey(listing.files, needs_mode=mode is None)
    labels = listing.learn_labels(as_names(label), task)
    mode = mode or ("rgb" if colour else "grey")
    return _examples(listing, ImageSchema(height, width, mode, crop=crop, levels=levels, **labels))


@load_by_schema.register
def _load(schema: ImageSchema, source: Any, labels: bool) -> Examples:
    if (examples := in_memory(source, schema)) is not None:
        return examples
    listing = Listing.of(source, SUFFIXES)
    if labels and not schema.knows_labels:
        schema = schema.with_fields(**listing.learn_labels((), None))
        # With a new output layer, these images are what the model is about to be trained on.
        if schema.knows_labels and schema.levels == {}:
            schema = schema.with_fields(levels=survey(listing.files, needs_mode=False)[1])
    return _examples(listing, schema, labels)


def in_memory(source: Any, schema: ImageSchema) -> Examples | None:
    """Pillow images and files' bytes, perhaps with paths among them. None if there are none."""
    items = source if isinstance(source, list | tuple) else [source]
    if not any(map(is_image, items)):
        return None

    def read(row: int) -> np.ndarray:
        if is_path(item := items[row]):
            return decode(Path(item).expanduser(), schema)
        if not is_image(item):
            raise DataError(f"x[{row}] is {item!r:.60}. Expected a path, a Pillow image or bytes.")
        return decode(item, schema, f"x[{row}]")

    return Examples(Batch(Decoded(range(len(items)), read, schema.shape, np.float32)), schema)


def _examples(listing: Listing, schema: ImageSchema, labels: bool = True) -> Examples:
    x = Decoded(listing.files, partial(decode, schema=schema), schema.shape, np.float32)
    return Examples(Batch(x, listing.labels(schema) if labels else None), schema, source=listing)


class Decoded(Stored):
    """Files that are decoded when asked for. As many as fit in the cache are decoded once."""

    def __init__(
        self,
        files: Sequence[Any],
        read: Callable[[Any], np.ndarray],
        shape: tuple[int, ...],
        dtype: DTypeLike,
    ) -> None:
        self._files, self._read, self._shape, self._dtype = files, read, shape, dtype
        self._cache: dict[int, np.ndarray] = {}
        self._cached_bytes = 0

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        batch = np.empty((len(rows), *self._shape), self._dtype)
        for slot, row in zip(batch, rows.tolist(), strict=True):
            if (pixels := self._cache.get(row)) is None:
                pixels = self._read(self._files[row])
                if self._cached_bytes + pixels.nbytes <= CACHED_BYTES:
                    self._cache[row] = pixels
                    self._cached_bytes += pixels.nbytes
            slot[...] = pixels
        return batch


def sample(files: Sequence[Path]) -> Sequence[Path]:
    """A few of the files, evenly spread."""
    return files[:: 1 + len(files) // SAMPLED]


def _shared_size(files: Sequence[Path]) -> tuple[int, int]:
    sizes = set()
    for path in files:
        with opened(path) as image:
            large = not isinstance(image, Samples) and max(image.size) > LARGEST_KEPT_SIZE
            sizes.add(image.size if large else upright_size(image))
        if len(sizes) > 1 or max(min(sizes)) > LARGEST_KEPT_SIZE:
            break
    else:
        if sizes:
            return sizes.pop()
    return DEFAULT_SIZE, DEFAULT_SIZE


def survey(files: Sequence[Path], needs_mode: bool) -> tuple[bool, dict[str, tuple[float, float]]]:
    """Whether any image has colour, and one scale for all that have a type of more than 8 bits.

    A sample of ordinary images settles it, unless all in it are grey and another might not be.
    """
    colour, extremes = False, dict[str, list[float]]()
    for chosen in (sample(files), files):
        for path in chosen:
            with opened(path) as image:
                if isinstance(image, Samples):
                    colour |= image.values.shape[-1] == 3
                    extremes.setdefault(image.values.dtype.name, []).extend(image.extremes())
                else:
                    colour |= image.getbands()[0] not in "1L" or image.mode == "LAB"
        if len(chosen) == len(files) or (not extremes and (colour or not needs_mode)):
            break
    extremes.pop("uint8", None)
    return colour, {name: levels_for(name, min(v), max(v)) for name, v in extremes.items()}
