"""An image model's preprocessing, from its `preprocessor_config.json`."""

from typing import Annotated, Any, Literal

import numpy as np

from lamina.data.normalizers import Standardize
from lamina.data.pictures import ImageSchema
from lamina.errors import FormatError
from lamina.formats.hub.config import HubConfig
from lamina.validation import Count, Limit, Positive

PREPROCESSOR = "preprocessor_config.json"

# By Pillow's numbers.
FILTERS: Any = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")
_Filter = Annotated[int, Limit(ge=0, lt=len(FILTERS))]
_Size = Count | tuple[Count, Count] | dict[str, Count | None]
_HALF = {"image_mean": 0.5, "image_std": 0.5}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "ViT": {"size": 224, "resample": 2, "do_center_crop": False, **_HALF},
    "DeiT": {"size": 256, "resample": 3, "do_center_crop": True, **_HALF},
    "Bit": {
        "size": 224,
        "resample": 3,
        "do_center_crop": True,
        "image_mean": (0.48145466, 0.4578275, 0.40821073),
        "image_std": (0.26862954, 0.26130258, 0.27577711),
    },
}


def preprocessing(config: HubConfig, size: int | None) -> tuple[ImageSchema, Standardize]:
    """For images of this side, or of the published one."""
    settings = HubConfig.of(config.files, PREPROCESSOR)
    kind = "Bit" if config.values["model_type"] == "dinov2" else "ViT"
    kind = settings.get(
        "image_processor_type", str, settings.get("feature_extractor_type", str, kind)
    )
    kind = kind.partition("ImageProcessor")[0].partition("FeatureExtractor")[0]
    if kind not in _DEFAULTS:
        settings.require(image_processor_type=None, feature_extractor_type=None)
    settings.require(do_resize=True, do_pad=False)
    usual, channels = _DEFAULTS[kind], config.get("num_channels", Literal[1, 3], 3)
    resized = _sides(settings, "size", usual["size"], square=kind != "Bit")
    cropped = settings.get("do_center_crop", bool, usual["do_center_crop"])
    sides = _sides(settings, "crop_size", 224, square=True) if cropped else resized
    # One number is the shorter side, with the proportions kept.
    shares = {side / whole for side, whole in zip(sides, resized * 2, strict=False)}
    if len(sides) != 2 or len(shares) > 1 or max(shares) > 1:
        raise FormatError(
            f"{settings.place}: Lamina needs size and crop_size to give images of one size, and to "
            "keep the same share of both sides."
        )
    height, width = (size, size) if size else sides
    schema = ImageSchema(
        height,
        width,
        "rgb" if channels == 3 else "grey",
        crop=height / round(height / max(shares)),
        crop_mode="squash" if len(resized) == 2 else "center",
        crop_rounding="before",
        interpolation=FILTERS[settings.get("resample", _Filter, usual["resample"])],
    )
    mean, std = 0.0, 1.0
    if settings.get("do_normalize", bool, True):
        mean = settings.get("image_mean", float | tuple[float, ...], usual["image_mean"])
        std = settings.get("image_std", Positive | tuple[Positive, ...], usual["image_std"])
    if not {np.size(mean), np.size(std)} <= {1, channels}:
        raise FormatError(f"{settings.place}: image_mean and image_std need a value per channel.")
    factor = settings.get("rescale_factor", Positive, 1 / 255)
    factor = factor if settings.get("do_rescale", bool, True) else 1
    means, stds = (tuple(np.broadcast_to(one, channels) / factor) for one in (mean, std))
    return schema, Standardize(mean=means, std=stds)


def resized(config: HubConfig, schema: ImageSchema) -> dict[str, Any]:
    """The model's preprocessing settings, for images of the schema's size."""
    sides = {"height": schema.height, "width": schema.width}
    before = {name: round(side / (schema.crop or 1)) for name, side in sides.items()}
    size = before if schema.crop_mode == "squash" else {"shortest_edge": min(before.values())}
    settings = HubConfig.of(config.files, PREPROCESSOR).values | {"size": size}
    return settings if size == sides else settings | {"crop_size": sides}


def _sides(settings: HubConfig, key: str, default: int, square: bool) -> tuple[int, ...]:
    """The height and the width, or the shorter side alone."""
    given = settings.get(key, _Size, default)
    if isinstance(given, dict):
        named = {name: side for name, side in given.items() if side}
        if named.keys() not in ({"height", "width"}, {"shortest_edge"}):
            settings.require(**{key: None})
        return tuple(named[name] for name in sorted(named))
    return given if isinstance(given, tuple) else (given,) * (1 + square)
