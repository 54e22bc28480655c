"""One image as an array: decoding at the file's own depth, scaling and resizing."""

import io
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from lamina.data.pictures import ImageSchema
from lamina.errors import DataError
from lamina.extras import require

# TIFF's numbers for the tags.
BITS, ORIENTATION, SAMPLE_FORMAT = 258, 274, 339

# What white usually is: in floats, and in integers of 1, 8, 10, 12, 14 and 16 bits.
FLOAT_WHITES, INTEGER_WHITES = (1, 255), (1, 255, 1023, 4095, 16383, 65535)
LUMINANCE = (0.299, 0.587, 0.114)

# Bytes may come from anyone. Some of Pillow's other formats, such as EPS, start a program.
FORMATS_OF_BYTES = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM")
MOST_PIXELS = 1 << 26
_UNREADABLE = (OSError, SyntaxError, ValueError, RuntimeError, EOFError, struct.error)
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


class TooManyPixelsError(DataError):
    """An image is refused by its header, before it is decoded."""


class Samples(NamedTuple):
    """An image that 8 bits a channel cannot hold, as it is stored.

    Attributes:
        values: (height, width, 1 or 3), masked where a pixel has no data.
        alpha: (height, width, 1), or None.
        orientation: The EXIF tag.
        inverted: Whether the lowest value is white.
    """

    values: "np.ma.MaskedArray[Any, Any]"
    alpha: np.ndarray | None
    orientation: int
    inverted: bool = False

    def extremes(self) -> tuple[float, float]:
        data = self.values.compressed()
        return (float(data.min()), float(data.max())) if data.size else (0.0, 0.0)


@contextmanager
def opened(
    source: Any, deep: bool = True, name: str | None = None, most_pixels: int | None = None
) -> Iterator[Any]:
    """A Pillow image or, if `deep` and there are more than 8 bits, `Samples`.

    Args:
        source: A `Path`, a file's bytes, or a Pillow image.
        name: What an error calls it. By default, its path.
        most_pixels: The limit for bytes, in place of `MOST_PIXELS`.
    """
    pillow, is_file = require("PIL.Image", "data"), isinstance(source, Path)
    bombs = TooManyPixelsError, pillow.DecompressionBombError, pillow.DecompressionBombWarning
    try:
        if isinstance(source, pillow.Image):
            yield (deep and _deep_samples(source)) or source
            return
        # Given a name, Pillow maps the file, and then scrambles a TIFF that it has to turn.
        with source.open("rb") if is_file else io.BytesIO(source) as file:
            yield _read(file, deep, None if is_file else most_pixels or MOST_PIXELS)
    except (*_UNREADABLE, *bombs) as error:
        name = name or (str(source) if is_file else "The data")
        kind = TooManyPixelsError if isinstance(error, bombs) else DataError
        raise kind(f"{name} cannot be read as an image: {error}.") from error


def _read(file: BinaryIO, deep: bool, most: int | None) -> Any:
    """With a limit of `most` pixels, only the usual formats are read."""
    pillow, is_tiff = require("PIL.Image", "data"), file.read(4) in _TIFF_STARTS
    try:
        image = pillow.open(file, formats=FORMATS_OF_BYTES if most else None)
    except pillow.UnidentifiedImageError:
        if is_tiff:
            return _tiff_samples(file, most)
        known = f"none of {', '.join(FORMATS_OF_BYTES)}" if most else "in no image format"
        raise ValueError(f"it is {known}") from None
    if most and image.width * image.height > most:
        raise TooManyPixelsError(f"it has more than {most:,} pixels")
    if deep and image.format == "TIFF":
        # Pillow keeps only the top byte of each colour, and reads some of TIFF's types as others.
        tags = image.tag_v2
        is_deep = max(tags.get(BITS, (1,))) > 8 or max(tags.get(SAMPLE_FORMAT, (1,))) > 1
        return _tiff_samples(file, most) if is_deep else image
    if deep and image.format == "PNG" and ";16" in image.tile[0][3]:
        file.seek(0)
        return _samples(
            np.atleast_3d(require("imagecodecs", "data").png_decode(file.read())), image
        )
    return (deep and _deep_samples(image)) or image


def levels_for(dtype: str, low: float, high: float) -> tuple[float, float]:
    """Black and white for values in this range: a usual depth's if they fill enough of one."""
    whites = FLOAT_WHITES if dtype.startswith("float") else INTEGER_WHITES
    white = next((white for white in whites if high <= white), np.inf)
    if low >= 0 and high > white / 16:
        return 0.0, float(white)
    return (low, high) if low < high else (min(low, 0.0), max(high, 1.0))


def upright_size(image: Any) -> tuple[int, int]:
    """The height and width of what `opened` gives, once it is turned."""
    if isinstance(image, Samples):
        height, width = image.values.shape[:2]
        return (width, height) if image.orientation > 4 else (height, width)
    width, height = require("PIL.ImageOps", "data").exif_transpose(image).size
    return height, width


def decode(
    source: Any, schema: ImageSchema, name: str | None = None, most_pixels: int | None = None
) -> np.ndarray:
    """The pixels of what `opened` takes, from 0 to 255: bytes, or floats if it has more bits."""
    with opened(source, schema.levels is not None, name, most_pixels) as image:
        if isinstance(image, Samples):
            return _decoded_samples(image, schema)
        image = _opaque(require("PIL.ImageOps", "data").exif_transpose(image))
        image = image.convert("L" if schema.mode == "grey" else "RGB")
    fill = schema.fill[0] if schema.mode == "grey" else schema.fill
    return np.asarray(_fitted(image, schema, fill)).reshape(schema.shape)


def _deep_samples(image: Any) -> Samples | None:
    """Those of a grey Pillow image of more than 8 bits."""
    if not image.mode.startswith(("I", "F")):
        return None
    stored = np.atleast_3d(image)
    dtype = np.float32 if image.mode == "F" else np.uint16
    fits = image.mode != "I" or 0 <= stored.min() <= stored.max() < 1 << 16
    return _samples(stored.astype(dtype) if fits else stored, image)


def _samples(stored: np.ndarray, image: Any) -> Samples:
    colours = 1 if stored.shape[-1] < 3 else 3
    alpha = stored[..., colours:] if stored.shape[-1] > colours else None
    values = np.ma.masked_invalid(stored[..., :colours])
    return Samples(values, alpha, image.getexif().get(ORIENTATION, 1))


def _tiff_samples(file: BinaryIO, most: int | None) -> Samples:
    tifffile = require("tifffile", "data")
    most = most or 2 * (require("PIL.Image", "data").MAX_IMAGE_PIXELS or 0)
    file.seek(0)
    with tifffile.TiffFile(file) as tiff:
        if not tiff.pages:
            raise ValueError("it holds none")
        page = tiff.pages.first
        # Four samples make a pixel at most, so that a claim of thousands is refused too.
        if most and math.prod(page.shaped) > most * min(4, page.samplesperpixel):
            raise TooManyPixelsError(f"it has more than {most:,} pixels")
        # The axes are (planes, depth, height, width, samples). Channels are planes or samples.
        planes = page.asarray().reshape(page.shaped)[:, 0]
        stored = np.concatenate(list(planes), axis=-1)
        kind = tifffile.PHOTOMETRIC(page.photometric).name
        transparent = any(extra > 0 for extra in page.extrasamples)
        colours = 3 if kind == "RGB" else stored.shape[-1] - transparent
        if kind not in ("MINISWHITE", "MINISBLACK", "RGB") or colours not in (1, 3):
            raise ValueError(
                f"it has {stored.shape[-1]} channels of the kind {kind}, which are neither grey "
                "nor RGB. Convert it, or give the images as an array"
            )
        if stored.dtype.kind not in "iuf":
            raise ValueError(f"its values are {stored.dtype}")
        values = np.ma.masked_invalid(stored[..., :colours])
        if "GDAL_NODATA" in page.tags:
            values = np.ma.masked_equal(values, page.nodata)
        orientation = int(page.tags.valueof(ORIENTATION, 1))
    alpha = stored[..., -1:] if transparent else None
    return Samples(values, alpha, orientation, kind == "MINISWHITE")


def _decoded_samples(samples: Samples, schema: ImageSchema) -> np.ndarray:
    pillow, operations = require("PIL.Image", "data"), require("PIL.ImageOps", "data")
    known = {"uint8": (0, 255), **(schema.levels or {})}
    dtype = samples.values.dtype.name
    black, white = known.get(dtype) or levels_for(dtype, *samples.extremes())
    if samples.inverted:
        black, white = white, black
    stored = np.ma.filled(samples.values.astype(np.float64), black)
    pixels = (stored - black) * 255 / (white - black)
    if samples.alpha is not None:
        opacity = samples.alpha / levels_for(dtype, 0, float(samples.alpha.max()))[1]
        pixels = pixels * opacity + 255 * (1 - opacity)
    if schema.mode == "grey" and pixels.shape[-1] == 3:
        pixels = (pixels @ LUMINANCE)[..., None]
    channels = []
    for index in range(schema.shape[-1]):
        values = pixels[..., index % pixels.shape[-1]].astype(np.float32)
        channel = pillow.fromarray(values)
        channel.getexif()[ORIENTATION] = samples.orientation
        fitted = _fitted(operations.exif_transpose(channel), schema, schema.fill[index])
        # The filter overshoots at edges. Values beyond the levels are the file's own, and stay.
        channels.append(np.clip(fitted, min(values.min(), 0), max(values.max(), 255)))
    return np.stack(channels, axis=-1)


def _opaque(image: Any) -> Any:
    """The image with 8 bits a channel, on white where it is transparent."""
    pillow = require("PIL.Image", "data")
    if image.mode.startswith("I"):
        # Pillow would clip 16-bit values at 255 instead of scaling them.
        return pillow.fromarray(np.clip(np.rint(np.asarray(image) / 257), 0, 255).astype(np.uint8))
    if image.mode == "LAB":
        return image.convert("RGB")
    if not image.has_transparency_data:
        return image
    white = pillow.new("RGBA", image.size, "white")
    return pillow.alpha_composite(white, image.convert("RGBA"))


def _fitted(image: Any, schema: ImageSchema, fill: Any) -> Any:
    """The image resized, and cut or filled about its centre to the example's size."""
    pillow = require("PIL.Image", "data")
    resampling = pillow.Resampling[schema.interpolation.upper()]
    wanted, size = (schema.width, schema.height), _resized(schema, *image.size)
    rounded = round if schema.crop_rounding == "even" else int
    left, top = (
        rounded((has - needs) / 2) if has >= needs else -((needs - has) // 2)
        for has, needs in zip(size, wanted, strict=True)
    )
    if min(left, top) >= 0 and size[0] * size[1] > max(16 * wanted[0] * wanted[1], 1 << 22):
        # Enlarged whole, a thin strip would fill the memory.
        x, y = image.width / size[0], image.height / size[1]
        right, bottom = (left + wanted[0]) * x, (top + wanted[1]) * y
        box = left * x, top * y, min(right, image.width), min(bottom, image.height)
        return image.resize(wanted, resampling, box)
    canvas = pillow.new(image.mode, wanted, fill)
    canvas.paste(image.resize(size, resampling), (-left, -top))
    return canvas


def _resized(schema: ImageSchema, width: int, height: int) -> tuple[int, int]:
    """The size to cut from, in whole pixels as timm has it, which pretrained weights notice."""
    if schema.crop is None:
        return schema.width, schema.height
    wide, high = (int(side / schema.crop + 1e-6) for side in (schema.width, schema.height))
    if schema.crop_mode == "squash":
        return wide, high
    if schema.crop_mode == "center" and (wide == high or schema.round_down):
        return max(wide, high * width // height), max(high, wide * height // width)
    ratio = (min if schema.crop_mode == "center" else max)(width / wide, height / high)
    return max(round(width / ratio), 1), max(round(height / ratio), 1)
