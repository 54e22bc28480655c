"""Folders of images."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np

from lamina.data.batch import Batch
from lamina.data.conversion import Array, is_path
from lamina.data.examples import Examples, Stored
from lamina.data.readers.listing import Listing
from lamina.data.schema import Schema
from lamina.data.tables.reader import Names, Task, as_names
from lamina.errors import DataError
from lamina.extras import require
from lamina.validation import Count, Limit

Mode = Literal["grey", "rgb"]

SUFFIXES = frozenset(
    {".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
SAMPLED = 64
LARGEST_KEPT_SIZE = 128
DEFAULT_SIZE = 64
CACHED_BYTES = 1 << 28


class ImageSchema(Schema, named="images"):
    """How a picture becomes an array of values from 0 to 255.

    It is turned upright by its EXIF tag, laid on white if it is transparent, cut and resized.

    Attributes:
        crop: The share of the largest centred window of the right proportions that is kept.
            `None` stretches the whole picture instead.
    """

    height: Count
    width: Count
    mode: Mode = "rgb"
    _: KW_ONLY
    crop: Annotated[float, Limit(gt=0, le=1)] | None = 1.0

    @property
    def shape(self) -> tuple[int, int, int]:
        """The height, width and channels of an example."""
        return self.height, self.width, 1 if self.mode == "grey" else 3

    def accepts(self, x: Any) -> bool:
        several = isinstance(x, list | tuple) and bool(x) and is_path(x[0])
        return several or super().accepts(x)

    def load(self, source: Any, labels: bool = True) -> Examples:
        listing = Listing.of(source, SUFFIXES)
        schema = self
        if labels and not self.knows_labels:
            schema = self.with_fields(**listing.learn_labels((), None))
        whole = Batch(_Pictures(listing.files, self), listing.labels(schema) if labels else None)
        return Examples(whole, schema, source=listing)

    def decode(self, path: Path) -> Array:
        """One file's pixels, as bytes."""
        pillow, operations = require("PIL.Image", "data"), require("PIL.ImageOps", "data")
        with _opened(path) as picture:
            picture = _opaque(operations.exif_transpose(picture))
            picture = picture.convert("L" if self.mode == "grey" else "RGB")
        width, height = self._resized(*picture.size)
        picture = picture.resize((width, height), pillow.Resampling.BICUBIC)
        left, top = round((width - self.width) / 2), round((height - self.height) / 2)
        picture = picture.crop((left, top, left + self.width, top + self.height))
        return np.asarray(picture).reshape(self.shape)

    def _resized(self, width: int, height: int) -> tuple[int, int]:
        """The size to cut from, in whole pixels as timm has it, which pretrained weights notice."""
        if self.crop is None:
            return self.width, self.height
        wide, high = int(self.width / self.crop + 1e-6), int(self.height / self.crop + 1e-6)
        return max(wide, high * width // height), max(high, wide * height // width)


class _Pictures(Stored):
    """Files that are decoded when asked for. As many as fit in the cache are decoded once."""

    def __init__(self, files: Sequence[Path], schema: ImageSchema) -> None:
        self._files, self._schema = files, schema
        self._cache: dict[int, Array] = {}
        self._cached_rows = CACHED_BYTES // int(np.prod(schema.shape))

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, rows: Array) -> Array:
        batch = np.empty((len(rows), *self._schema.shape), np.float32)
        for slot, row in zip(batch, rows.tolist(), strict=True):
            pixels = self._cache.get(row)
            slot[...] = pixels = self._schema.decode(self._files[row]) if pixels is None else pixels
            if row < self._cached_rows:
                self._cache[row] = pixels
        return batch


def images(
    folder: Any,
    label: Names | None = None,
    *,
    size: int | tuple[int, int] | None = None,
    mode: Mode | None = None,
    crop: float | None = 1.0,
    task: Task | None = None,
) -> Examples:
    """Read a folder of pictures, with a subfolder for each class.

    Args:
        folder: The folder, or a list of files.
        label: Take labels from this column of the folder's `labels.csv`, and not from subfolders.
        size: The side, or `(height, width)`. By default, the pictures' own if they share one of at
            most 128, and otherwise 64.
        mode: By default `"grey"` if the pictures are, and otherwise `"rgb"`.
        crop: The share of each side that is kept, about the centre. `None` stretches instead.
        task: As in `table`.
    """
    listing = Listing.of(folder, SUFFIXES)
    sizes, bands = set(), set()
    for path in listing.files[:: 1 + len(listing.files) // SAMPLED]:
        with _opened(path) as picture:
            sideways = (
                picture.getexif().get(require("PIL.ExifTags", "data").Base.Orientation, 1) > 4
            )
            sizes.add(picture.size if sideways else picture.size[::-1])
            bands.add(picture.getbands()[0])
    if size is None:
        shared = len(sizes) == 1 and max(min(sizes)) <= LARGEST_KEPT_SIZE
        size = min(sizes) if shared else DEFAULT_SIZE
    height, width = size if isinstance(size, tuple | list) else (size, size)
    mode = mode or ("grey" if bands <= set("1LIF") else "rgb")
    labels = listing.learn_labels(as_names(label), task)
    return ImageSchema(height, width, mode, crop=crop, **labels).load(listing)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    pillow = require("PIL.Image", "data")
    try:
        with pillow.open(path) as picture:
            yield picture
    except (OSError, SyntaxError, ValueError, pillow.DecompressionBombError) as error:
        raise DataError(f"{path} cannot be read as a picture: {error}.") from error


def _opaque(picture: Any) -> Any:
    """The picture with 8 bits a channel, on white where it is transparent."""
    pillow = require("PIL.Image", "data")
    if picture.mode.startswith("I"):
        # Pillow would clip 16-bit values at 255 instead of scaling them.
        return pillow.fromarray(
            np.clip(np.rint(np.asarray(picture) / 257), 0, 255).astype(np.uint8)
        )
    if not picture.has_transparency_data:
        return picture
    white = pillow.new("RGBA", picture.size, "white")
    return pillow.alpha_composite(white, picture.convert("RGBA"))
