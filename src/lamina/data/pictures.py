"""What a model remembers about its images."""

from dataclasses import KW_ONLY
from typing import Annotated, Any, Literal

from lamina.data.conversion import is_image, is_path
from lamina.data.schema import Schema
from lamina.validation import Count, Limit

Mode = Literal["grey", "rgb"]
CropMode = Literal["center", "squash", "border"]
Interpolation = Literal["nearest", "box", "bilinear", "hamming", "bicubic", "lanczos"]
KeptShare = Annotated[float, Limit(gt=0, le=1)]


class ImageSchema(Schema, named="images", version_1={"levels": None, "round_down": True}):
    """How an image file becomes an array of values from 0 to 255.

    It is turned upright by its orientation tag, laid on white if it is transparent, resized to
    `1 / crop` times the example's size, and cut about its centre.

    Attributes:
        crop: The share of each side that is kept. `None` stretches the whole image instead.
        crop_mode: "center" keeps the proportions and covers that size, "border" keeps them and fits
            inside it, and "squash" stretches to it.
        fill: The red, green and blue of a border.
        interpolation: The filter for resizing.
        levels: For images of more than 8 bits, the values that become 0 and 255, by the name of
            their number type. An image of another type is scaled by its own values. `None` reads
            integers as 16 bits and floats as they are, and rounds both to 8 bits.
        round_down: Whether the resized image's longer side is rounded down even where the example
            is not square.
        crop_rounding: Where a crop would start at half a pixel, it starts at the "even" one, as in
            timm, or the one "before", as in transformers.
    """

    height: Count
    width: Count
    mode: Mode = "rgb"
    _: KW_ONLY
    crop: KeptShare | None = 1.0
    crop_mode: CropMode = "center"
    fill: tuple[int, int, int] = (0, 0, 0)
    interpolation: Interpolation = "bicubic"
    levels: dict[str, tuple[float, float]] | None = {}  # noqa: RUF012
    round_down: bool = False
    crop_rounding: Literal["even", "before"] = "even"

    @property
    def shape(self) -> tuple[int, int, int]:
        """The height, width and channels of an example."""
        return self.height, self.width, 1 if self.mode == "grey" else 3

    def accepts(self, x: Any) -> bool:
        if isinstance(x, list | tuple) and x:
            return is_path(x[0]) or is_image(x[0])
        return is_image(x) or super().accepts(x)


class MaskSchema(ImageSchema, named="masks"):
    """Images whose labels are masks: images in which each pixel's colour is its class.

    A class is named by its grey level ("255"), its colour ("#ff0000"), or "transparent".

    Attributes:
        soft: Whether the masks are black and white with blurred edges, and so are cut at mid-grey.
    """

    _: KW_ONLY
    soft: bool = False
