"""One image file as an array: decoding at the file's own depth, scaling and resizing."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lamina.data.pictures import ImageSchema
from lamina.errors import DataError
from lamina.extras import require

# TIFF's numbers for the tags.
BITS, ORIENTATION, SAMPLE_FORMAT = 258, 274, 339

# What white usually is: in floats, and in integers of 1, 8, 10, 12, 14 and 16 bits.
FLOAT_WHITES, INTEGER_WHITES = (1, 255), (1, 255, 1023, 4095, 16383, 65535)
LUMINANCE = (0.299, 0.587, 0.114)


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
def opened(path: Path, deep: bool = True) -> Iterator[Any]:
    """The file as a Pillow image or, if `deep` and it has more than 8 bits, as `Samples`."""
    pillow = require("PIL.Image", "data")
    try:
        # Given a name, Pillow maps the file, and then scrambles a TIFF that it has to turn.
        with path.open("rb") as file:
            try:
                image = pillow.open(file)
            except pillow.UnidentifiedImageError:
                if path.suffix.lower() not in (".tif", ".tiff"):
                    raise ValueError("it is in no image format") from None
                yield _tiff_samples(path)
            else:
                yield (deep and _deep_samples(image, path)) or image
    except (OSError, SyntaxError, ValueError, RuntimeError, pillow.DecompressionBombError) as error:
        raise DataError(f"{path} cannot be read as an image: {error}.") from error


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


def decode(path: Path, schema: ImageSchema) -> np.ndarray:
    """One file's pixels from 0 to 255: bytes, or floats if the file has more than 8 bits."""
    with opened(path, deep=schema.levels is not None) as image:
        if isinstance(image, Samples):
            return _decoded_samples(image, schema)
        image = _opaque(require("PIL.ImageOps", "data").exif_transpose(image))
        image = image.convert("L" if schema.mode == "grey" else "RGB")
    fill = schema.fill[0] if schema.mode == "grey" else schema.fill
    return np.asarray(_fitted(image, schema, fill)).reshape(schema.shape)


def _deep_samples(image: Any, path: Path) -> Samples | None:
    """Pillow keeps only the top byte of each colour, and reads some of TIFF's types as others."""
    if image.format == "TIFF":
        tags = image.tag_v2
        if max(tags.get(BITS, (1,))) > 8 or max(tags.get(SAMPLE_FORMAT, (1,))) > 1:
            return _tiff_samples(path)
        return None
    if image.format == "PNG" and ";16" in image.tile[0][3]:
        stored = np.atleast_3d(require("imagecodecs", "data").png_decode(path.read_bytes()))
    elif image.mode in ("I", "F"):
        stored = np.atleast_3d(image).astype(np.uint16 if image.mode == "I" else np.float32)
    else:
        return None
    colours = 1 if stored.shape[-1] < 3 else 3
    alpha = stored[..., colours:] if stored.shape[-1] > colours else None
    values = np.ma.masked_invalid(stored[..., :colours])
    return Samples(values, alpha, image.getexif().get(ORIENTATION, 1))


def _tiff_samples(path: Path) -> Samples:
    tifffile, most = require("tifffile", "data"), require("PIL.Image", "data").MAX_IMAGE_PIXELS
    with tifffile.TiffFile(path) as tiff:
        if not tiff.pages:
            raise ValueError("it holds none")
        page = tiff.pages.first
        if most and page.imagewidth * page.imagelength * page.imagedepth > 2 * most:
            raise ValueError(f"it has more than {2 * most:,} pixels")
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
