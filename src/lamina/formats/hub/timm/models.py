"""What timm's models share: their config file, their preprocessing and their head."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np

from lamina.data.normalizers import Standardize
from lamina.data.pictures import CropMode, ImageSchema, Interpolation, KeptShare
from lamina.errors import FormatError
from lamina.formats.hub import heads
from lamina.formats.hub.config import HubConfig
from lamina.formats.hub.declaration import Declaration, Tensors, linear, tensor
from lamina.formats.hub.published import Published
from lamina.layers.global_pooling import GlobalAvgPool, GlobalMaxPool
from lamina.layers.merging import Average, Merge
from lamina.layers.output import Output
from lamina.network.inputs import Image
from lamina.validation import Count, Natural, Positive, ShareBelowOne

INPUT = "image"

Family = Callable[[str, HubConfig, int], Declaration]
"""From the architecture's name, its `model_args` and the number of classes, the nodes."""

_POOLS = ("avg", "max", "avgmax", "catavgmax")
_Pool: Any = Literal[("", "fast", *_POOLS, *(f"fast{pool}" for pool in _POOLS))]

# These say where a model came from, or serve training and other ways of testing it.
_DESCRIPTIVE = """
    architecture classifier custom_load description file first_conv fixed_input_size
    hf_hub_filename hf_hub_id label_descriptions license min_input_size notes origin_url paper_ids
    paper_name pool_size source tag test_crop_pct test_input_size test_pool_size url
""".split()  # noqa: SIM905


def read(config: HubConfig, families: Mapping[str, Family], size: int | None) -> Published:
    """The model that `config` describes, for images of this side or of its own size."""
    architecture = config.get("architecture", str)
    if architecture not in families:
        raise FormatError(
            f"{config.files} is a {architecture}. Lamina reads timm's {', '.join(families)}."
        )
    settings, arguments = config.section("pretrained_cfg"), config.section("model_args")
    # Earlier releases of timm wrote these beside `model_args`, or in `pretrained_cfg`.
    arguments.values.setdefault("global_pool", config.values.get("global_pool"))
    classes = settings.get("num_classes", Natural, 1000)
    classes = arguments.get("num_classes", Natural, config.get("num_classes", Natural, classes))
    names = _class_names(config if "label_names" in config.values else settings, classes)
    schema, normalizer = _preprocessing(settings, arguments, size)
    declaration = families[architecture](architecture, arguments, classes)
    settings.ignore("label_names", *_DESCRIPTIVE)
    settings.assume(label_offset=0)
    settings.finish()
    arguments.finish()
    declaration.inputs = {INPUT: Image(*schema.shape)}
    schema = schema.with_fields(classes=names)
    return Published(config.files, declaration, schema, normalizer)


def batch_norm(name: str) -> dict[str, Tensors]:
    """The tensors of PyTorch's `BatchNorm2d` of this name."""
    suffixes = {"gamma": "weight", "beta": "bias", "mean": "running_mean", "var": "running_var"}
    return {key: tensor(f"{name}.{suffix}") for key, suffix in suffixes.items()}


def pool(graph: Declaration, x: str, arguments: HubConfig, needed: bool) -> None:
    """Add the `global_pool` of a convolutional network."""
    kind = arguments.get("global_pool", _Pool, "avg")
    kind = "avg" if kind == "fast" else kind.removeprefix("fast")
    if kind in ("avg", "max"):
        graph.add("global_pool", GlobalAvgPool() if kind == "avg" else GlobalMaxPool(), x)
    elif kind:
        mean = graph.add("global_pool.avg", GlobalAvgPool(), x)
        largest = graph.add("global_pool.max", GlobalMaxPool(), x)
        graph.add("global_pool", Average() if kind == "avgmax" else Merge(), mean, largest)
    elif needed:
        raise FormatError(f"{arguments.place} has a head, but no global_pool before it.")


def classifier(graph: Declaration, name: str, arguments: HubConfig, classes: int) -> None:
    """End with an output of this name, if there are classes."""
    dropout = arguments.get("drop_rate", ShareBelowOne, 0) or None
    if classes:
        config = HubConfig.of(arguments.files)
        activation = (
            heads.activation_of(config, classes) if "problem_type" in config.values else None
        )
        graph.add(name, Output(classes, activation, input_dropout=dropout), **linear(name))


def _class_names(config: HubConfig, count: int) -> tuple[str, ...] | None:
    """A list, or a dict by index. A class that the dict leaves out is called by its index."""
    given = config.values.get("label_names")
    if not given or not count:
        return None
    if isinstance(given, dict):
        named = config.get("label_names", dict[str, str | int])
        names = [named.pop(str(index), index) for index in range(count)] + list(named)
    else:
        names = list(config.get("label_names", tuple[str | int, ...]))
    # One output is the probability of the second of two classes.
    if len(names) != count and (len(names), count) != (2, 1):
        raise FormatError(f"{config.place} has label_names that do not fit its {count} classes.")
    return tuple(map(str, names))


def _preprocessing(
    settings: HubConfig, arguments: HubConfig, size: int | None
) -> tuple[ImageSchema, Standardize]:
    channels, *sides = settings.get("input_size", tuple[Count, Count, Count], (3, 224, 224))
    channels = arguments.get("in_chans", Count, channels)
    if channels not in (1, 3):
        raise FormatError(
            f"{settings.files} takes images of {channels} channels. Lamina reads models for grey "
            "and RGB images."
        )
    mean = settings.get("mean", tuple[float, ...], (0.485, 0.456, 0.406))
    std = settings.get("std", tuple[Positive, ...], (0.229, 0.224, 0.225))
    if not {len(mean), len(std)} <= {1, 3}:
        raise FormatError(f"{settings.place}: mean and std need one value, or one per channel.")
    mean, std = (
        255 * np.broadcast_to(one if channels == 3 else np.mean(one), channels)
        for one in (mean, std)
    )
    height, width = (size, size) if size else sides
    share = settings.get("crop_pct", KeptShare, 0.875)
    crop_mode = settings.get("crop_mode", CropMode, "center")
    schema = ImageSchema(
        height,
        width,
        "rgb" if channels == 3 else "grey",
        # timm resizes to a whole number of pixels before it crops.
        crop=min(side / math.floor(side / share) for side in (height, width)),
        crop_mode=crop_mode,
        interpolation=settings.get("interpolation", Interpolation, "bicubic"),
    )
    if crop_mode == "border":
        schema = schema.with_fields(fill=[round(value) for value in np.broadcast_to(mean, 3)])
    return schema, Standardize(mean=tuple(mean), std=tuple(std))
