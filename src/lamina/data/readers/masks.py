"""Folders of images with a mask for each, for segmentation."""

import itertools
import logging
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lamina.data.batch import Batch
from lamina.data.conversion import is_path
from lamina.data.examples import Examples
from lamina.data.pictures import MaskSchema, Mode
from lamina.data.readers.images import SUFFIXES, Decoded, in_memory, sample, survey
from lamina.data.readers.listing import Listing
from lamina.data.readers.pixels import decode, opened, upright_size
from lamina.data.schema import load_by_schema
from lamina.data.tables.roles import Names
from lamina.errors import ConfigError, DataError
from lamina.extras import require

IMAGE_FOLDERS = frozenset({"images", "image", "imgs", "img"})
MASK_FOLDERS = frozenset({"masks", "mask", "labels", "label", "annotations"})
MOST_CLASSES = 200
LARGEST_AREA, SIDE_MULTIPLE = 128 * 128, 8

# A pixel's code is its grey level, `COLOURED` plus its 24 bits of colour, or `TRANSPARENT`.
COLOURED, TRANSPARENT = 1 << 32, -1

logger = logging.getLogger("lamina")


def masks(
    folder: Any,
    label: Names | None = None,
    *,
    size: int | tuple[int, int] | None = None,
    mode: Mode | None = None,
) -> Examples:
    """Read a folder that holds `images/` and `masks/`, whose files are paired by name.

    Each grey level or colour in the masks is a class. Whole images are stretched to the size.

    Args:
        folder: The folder.
        label: Must be left out, as the masks are the labels.
        size: The side, or `(height, width)`. By default, the images' usual size, shrunk to at most
            16,384 pixels.
        mode: As in `images`.

    Returns:
        Examples of shape (height, width, channels), with a class index for each pixel.

    Example:
        >>> from pathlib import Path
        >>> from PIL import Image
        >>> for part in ("images", "masks"):
        ...     Path("cells", part).mkdir(parents=True)
        ...     Image.fromarray(np.uint8(255 * np.eye(8))).save(f"cells/{part}/1.png")
        >>> cells = lm.data.masks("cells")
        >>> cells.schema.classes, cells.labels.shape
        (('0', '255'), (1, 8, 8))
    """
    if label:
        raise ConfigError(f"The masks in {folder} are its labels. Leave the label out.")
    if (parts := subfolders(folder)) is None:
        raise DataError(f"{folder} needs the two subfolders images and masks.")
    listing = Listing.of(parts[0], SUFFIXES)
    mask_files = _paired(listing, Listing.of(parts[1], SUFFIXES))
    size = _usual_size(sample(listing.files)) if size is None else size
    height, width = size if isinstance(size, tuple | list) else (size, size)
    colour, levels = survey(listing.files, needs_mode=mode is None)
    mode = mode or ("rgb" if colour else "grey")
    schema = MaskSchema(height, width, mode, crop=None, levels=levels, **_classes(mask_files))
    return _examples(listing, mask_files, schema, Path(folder).expanduser())


def subfolders(folder: Any) -> tuple[Path, Path] | None:
    """The folders of images and of masks, if `folder` has both."""
    if not is_path(folder) or not (root := Path(folder).expanduser()).is_dir():
        return None
    inner = [one for one in sorted(root.iterdir()) if one.is_dir()]
    images, labels = (
        next((one for one in inner if one.name.lower() in names), None)
        for names in (IMAGE_FOLDERS, MASK_FOLDERS)
    )
    return (images, labels) if images and labels else None


def image_files(source: Any) -> Listing:
    """The images of `source`, without the masks that may lie beside them."""
    parts = subfolders(source)
    return Listing.of(parts[0] if parts else source, SUFFIXES)


def mask_image(probabilities: np.ndarray, schema: MaskSchema, size: tuple[int, int]) -> Any:
    """A Pillow image of this height and width, in the colours of the schema's classes."""
    pillow = require("PIL.Image", "data")
    best, chosen = np.full(size, -np.inf, np.float32), np.zeros(size, np.uint8)
    for index in range(len(schema.classes or ())):
        plane = pillow.fromarray(np.ascontiguousarray(probabilities[..., index], np.float32))
        enlarged = np.asarray(plane.resize(size[::-1], pillow.Resampling.BILINEAR))
        chosen[enlarged > best] = index
        np.maximum(best, enlarged, out=best)
    codes = _codes_of(schema)
    if codes.min() >= 0 and codes.max() < COLOURED:
        return pillow.fromarray(codes.astype(np.uint8 if codes.max() < 256 else np.uint16)[chosen])
    rgb = np.where(codes >= COLOURED, codes, np.maximum(codes, 0) * 0x010101)
    channels = [rgb >> 16 & 255, rgb >> 8 & 255, rgb & 255]
    if TRANSPARENT in codes:
        channels.append(np.where(codes == TRANSPARENT, 0, 255))
    return pillow.fromarray(np.stack(channels, axis=-1).astype(np.uint8)[chosen])


@load_by_schema.register
def _load(schema: MaskSchema, source: Any, labels: bool) -> Examples:
    if (examples := in_memory(source, schema)) is not None:
        return examples
    listing, parts = image_files(source), subfolders(source)
    if not (labels and parts):
        return _examples(listing, None, schema, listing)
    mask_files = _paired(listing, Listing.of(parts[1], SUFFIXES))
    if not schema.knows_labels:
        schema = schema.with_fields(**_classes(mask_files))
    return _examples(listing, mask_files, schema, source)


def _examples(
    listing: Listing, mask_files: Sequence[Path] | None, schema: MaskSchema, source: Any
) -> Examples:
    x = Decoded(listing.files, partial(decode, schema=schema), schema.shape, np.float32)
    y = mask_files and Decoded(
        mask_files, partial(_indices, schema=schema), schema.shape[:2], np.int32
    )
    return Examples(Batch(x, y), schema, source=source)


def _paired(images: Listing, labels: Listing) -> list[Path]:
    """Each image's mask: of the same name, but for what all names in a folder begin or end with."""
    ours, theirs = _stems(images), _stems(labels)
    if set(ours) != set(theirs):
        bare = _without_affixes(ours), _without_affixes(theirs)
        if len(set(bare[0]) & set(bare[1])) > len(set(ours) & set(theirs)):
            ours, theirs = bare
    by_name = dict(zip(theirs, labels.files, strict=True))
    if len(by_name) < len(theirs):
        twice = by_name[Counter(theirs).most_common(1)[0][0]]
        raise DataError(f"{twice} is one of two masks of the same name. Remove one.")
    for name, file in zip(ours, images.files, strict=True):
        if name not in by_name:
            raise DataError(f"{file} has no mask of its name in {labels.root}. Add or remove it.")
    if spare := len(set(theirs) - set(ours)):
        logger.info("Masks that have no image are left out: %d.", spare)
    paired = [by_name[name] for name in ours]
    for file, mask in zip(sample(images.files), sample(paired), strict=True):
        (height, width), (high, wide) = size_of(file), size_of(mask)
        if abs(height * wide - width * high) > max(height, width, high, wide):
            raise DataError(
                f"{mask} is {wide}x{high}, but its image is {width}x{height}. Give them one size."
            )
    return paired


def _stems(listing: Listing) -> list[str]:
    assert listing.root is not None
    return [
        one.relative_to(listing.root).with_suffix("").as_posix().lower() for one in listing.files
    ]


def _without_affixes(stems: list[str]) -> list[str]:
    first, last = _shared_start(stems), _shared_start([stem[::-1] for stem in stems])[::-1]
    return [stem.removeprefix(first).removesuffix(last) for stem in stems]


def _shared_start(stems: list[str]) -> str:
    """Up to the first digit, as digits tell files apart."""
    columns = zip(*stems, strict=False)
    shared = itertools.takewhile(lambda one: len(set(one)) == 1 and not one[0].isdigit(), columns)
    return "".join(one[0] for one in shared)


def size_of(path: Path) -> tuple[int, int]:
    """An image file's height and width, upright."""
    with opened(path) as image:
        return upright_size(image)


def _usual_size(files: Sequence[Path]) -> tuple[int, int]:
    sides = np.median([size_of(path) for path in files], axis=0)
    if sides.prod() > LARGEST_AREA:
        sides *= np.sqrt(LARGEST_AREA / sides.prod()) / SIDE_MULTIPLE
        sides = np.maximum(np.floor(sides + 1e-6), 1) * SIDE_MULTIPLE
    return int(sides[0]), int(sides[1])


def _classes(files: Sequence[Path]) -> dict[str, Any]:
    """A schema's `classes` and `soft`, from every pixel of these masks."""
    counts, interior, lossy = Counter[int](), Counter[int](), None
    for path in files:
        codes, lossy = _codes(path), path if path.suffix.lower().startswith(".j") else lossy
        counts.update(_tally(codes))
        interior.update(_tally(_interior(codes)))
        if len(counts) > max(MOST_CLASSES, 256):
            break
    else:
        if _are_soft(counts, interior, lossy is not None):
            return {"classes": ("0", "255"), "soft": True}
    if len(counts) > MOST_CLASSES or (lossy and len(counts) > 2):
        raise DataError(
            f"The masks, such as {lossy or path}, have {len(counts):,} colours or more, so their "
            "edges seem blurred. Save them as PNG with one colour per class, and resize them "
            "only by the nearest pixel."
        )
    if len(counts) < 2:
        raise DataError(f"Every pixel of the masks, such as {path}, is the same.")
    return {"classes": tuple(map(_name, sorted(counts)))}


def _tally(codes: np.ndarray) -> dict[int, int]:
    found, often = np.unique(codes, return_counts=True)
    return dict(zip(found.tolist(), often.tolist(), strict=True))


def _interior(codes: np.ndarray) -> np.ndarray:
    """The pixels that are like those to their right and below them."""
    own = codes[:-1, :-1]
    return np.asarray(own[(own == codes[1:, :-1]) & (own == codes[:-1, 1:])])


def _are_soft(counts: Counter[int], interior: Counter[int], lossy: bool) -> bool:
    """Whether they are black and white, with greys that lie along edges and fill no region."""
    if min(counts) != 0 or not 192 <= max(counts) <= 255 or not (lossy or len(counts) > 3):
        return False
    greys = range(32, 224) if lossy else range(1, max(counts))
    return 5 * sum(interior[level] for level in greys) <= sum(counts[level] for level in greys)


def _codes(path: Path) -> np.ndarray:
    with opened(path, deep=False) as image:
        image = require("PIL.ImageOps", "data").exif_transpose(image)
        if image.mode[0] in "IF" or (image.mode == "L" and not image.has_transparency_data):
            values = np.asarray(image)
            if values.min() < 0 or (values % 1).any():
                raise DataError(f"{path} holds fractions or negative numbers, not classes.")
            return values.astype(np.int64)
        red, green, blue, alpha = np.asarray(image.convert("RGBA")).astype(np.int64).T
    coloured = COLOURED + (red << 16 | green << 8 | blue)
    codes = np.where((red == green) & (green == blue), red, coloured)
    return np.where(alpha < 128, TRANSPARENT, codes).T


def _name(code: int) -> str:
    if code == TRANSPARENT:
        return "transparent"
    return f"#{code - COLOURED:06x}" if code >= COLOURED else str(code)


def _codes_of(schema: MaskSchema) -> np.ndarray:
    def code(name: str) -> int:
        if name == "transparent":
            return TRANSPARENT
        return COLOURED + int(name[1:], 16) if name.startswith("#") else int(name)

    return np.array([code(name) for name in schema.classes or ()])


def _indices(path: Path, schema: MaskSchema) -> np.ndarray:
    """The class of the mask's pixel that is nearest to each of the example's."""
    codes = _codes(path)
    rows, columns = (
        ((np.arange(wanted) + 0.5) * has / wanted).astype(int)
        for wanted, has in zip(schema.shape[:2], codes.shape, strict=True)
    )
    codes = codes[np.ix_(rows, columns)]
    if schema.soft:
        codes = np.where((codes >= 0) & (codes < 256), 255 * (codes >= 128), codes)
    known = _codes_of(schema)
    indices = np.minimum(np.searchsorted(known, codes), len(known) - 1)
    if (unknown := codes[known[indices] != codes]).size:
        raise DataError(
            f"{path} has pixels of {_name(int(unknown[0]))}, which is none of the model's "
            f"classes: {', '.join(schema.classes or ())}."
        )
    return np.asarray(indices, np.uint8)
