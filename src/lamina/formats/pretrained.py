"""timm's ResNets (He et al. 2015, arXiv:1512.03385), from the Hugging Face hub or a folder."""

import json
import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from lamina.data.normalizers import Standardize
from lamina.data.pictures import ImageSchema
from lamina.errors import FormatError
from lamina.extras import require
from lamina.layers.base import Layer
from lamina.layers.batch_norm import BatchNorm
from lamina.layers.convolution import Conv2D
from lamina.layers.dense import ActivationLayer
from lamina.layers.global_pooling import GlobalAvgPool
from lamina.layers.merging import Add
from lamina.layers.output import Output
from lamina.layers.pooling import MaxPool2D

INPUT, OUTPUT = "image", "fc"
CONFIG, WEIGHTS = "config.json", "model.safetensors"

# A block's convolutions, as (kernel, multiple of the stage's width).
_BASIC, _BOTTLENECK = ((3, 1), (3, 1)), ((1, 1), (3, 1), (1, 4))
_RESNETS = {
    "resnet18": (_BASIC, (2, 2, 2, 2)),
    "resnet34": (_BASIC, (3, 4, 6, 3)),
    "resnet50": (_BOTTLENECK, (3, 4, 6, 3)),
    "resnet101": (_BOTTLENECK, (3, 4, 23, 3)),
    "resnet152": (_BOTTLENECK, (3, 8, 36, 3)),
}
_TORCH_KEYS = {
    "W": "weight",
    "b": "bias",
    "gamma": "weight",
    "beta": "bias",
    "mean": "running_mean",
    "var": "running_var",
}

Nodes = dict[str, tuple[Any, ...]]


@dataclass(frozen=True)
class Pretrained:
    """A published model: a graph from `INPUT` to its last node, with preprocessing and weights."""

    nodes: Nodes
    schema: ImageSchema
    normalizer: Standardize
    weights: Path

    def fill(self, table: Mapping[str, Any]) -> None:
        """Copy the weights into the graph's `param_table`, or list all that do not fit."""
        try:
            stored = load_file(self.weights)
        except (SafetensorError, TypeError) as error:
            raise FormatError(f"{self.weights} cannot be read as weights: {error}") from error
        faults = []
        for key, target in table.items():
            node, _, own = key.rpartition("_")
            name = f"{node}.{_TORCH_KEYS[own]}"
            view = target.T if node == OUTPUT else target
            if (array := stored.pop(name, None)) is None:
                faults.append(f"{name} is missing")
            elif array.shape != view.shape:
                faults.append(f"{name} has shape {array.shape}, not {view.shape}")
            else:
                view[...] = array
        faults += [f"{name} has no place" for name in stored if "num_batches_tracked" not in name]
        if faults:
            raise FormatError(f"{self.weights} does not fit its {CONFIG}: {'; '.join(faults)}.")


def read(source: str | os.PathLike[str], size: int | None = None) -> Pretrained:
    """The model in a folder, or else the one with this name on the hub."""
    path = _fetch(source, CONFIG)
    try:
        config = json.loads(path.read_bytes())
        architecture, classes = config["architecture"], config["num_classes"]
        settings = config["pretrained_cfg"]
        side = settings["input_size"][-1]
        # timm resizes to a whole number of pixels before it crops.
        crop = side / math.floor(side / settings["crop_pct"])
        mean, std = (tuple(255 * np.array(settings[key], float)) for key in ("mean", "std"))
        names = config.get("label_names")
        schema = ImageSchema(size or side, size or side, crop=crop, classes=names)
    except (json.JSONDecodeError, UnicodeDecodeError, LookupError, TypeError) as error:
        raise FormatError(
            f"{source} is no timm model: its {CONFIG} is not as timm writes it ({error!r})."
        ) from error
    if architecture not in _RESNETS or config.get("model_args"):
        raise FormatError(
            f"{source} is a {architecture}{' with model_args' * ('model_args' in config)}. "
            f"Lamina reads timm's plain {', '.join(_RESNETS)}."
        )
    nodes = _resnet(*_RESNETS[architecture], classes)
    return Pretrained(nodes, schema, Standardize(mean=mean, std=std), _fetch(source, WEIGHTS))


def _fetch(source: str | os.PathLike[str], name: str) -> Path:
    folder = Path(source).expanduser()
    if folder.is_dir():
        if not (folder / name).is_file():
            raise FormatError(f"{folder} has no {name}. It needs {CONFIG} and {WEIGHTS}.")
        return folder / name
    if folder.exists() or not (
        isinstance(source, str) and re.fullmatch(r"\w[\w.-]*/[\w.-]+", source)
    ):
        raise FormatError(
            f"{source} is neither a folder nor a name on the hub, such as 'timm/resnet18.a1_in1k'."
        )
    hub = require("huggingface_hub", "hub")
    try:
        return Path(hub.hf_hub_download(source, name))
    except (OSError, ValueError, hub.errors.EntryNotFoundError) as error:
        raise FormatError(
            f"{source} is no folder, and the Hugging Face hub did not give its {name}. Check the "
            f"name and the connection. The hub's client says: {error}"
        ) from error


def _resnet(block: tuple[tuple[int, int], ...], depths: tuple[int, ...], classes: int) -> Nodes:
    """The nodes, under the names that timm gives their weights."""
    nodes: Nodes = {}

    def add(name: str, layer: Layer, *sources: str) -> str:
        nodes[name] = (layer, *sources)
        return name

    def normalised(
        names: tuple[str, str], x: str, filters: int, kernel: int, stride: int, activation: str
    ) -> str:
        x = add(names[0], Conv2D(filters, kernel, stride, kernel // 2, bias=False), x)
        return add(names[1], BatchNorm(activation=activation), x)

    x, channels = normalised(("conv1", "bn1"), INPUT, 64, 7, 2, "relu"), 64
    x = add("maxpool", MaxPool2D(3, 2, 1), x)
    strided = [kernel for kernel, _ in block].index(3) + 1
    for stage, depth in enumerate(depths):
        width = 64 << stage
        for number in range(depth):
            name, shortcut = f"layer{stage + 1}.{number}", x
            stride, outputs = 2 if stage and not number else 1, width * block[-1][1]
            for i, (kernel, multiple) in enumerate(block, 1):
                names = f"{name}.conv{i}", f"{name}.bn{i}"
                activation = "relu" if i < len(block) else "identity"
                step = stride if i == strided else 1
                x = normalised(names, x, width * multiple, kernel, step, activation)
            if stride > 1 or outputs != channels:
                names = f"{name}.downsample.0", f"{name}.downsample.1"
                shortcut = normalised(names, shortcut, outputs, 1, stride, "identity")
            x = add(name, ActivationLayer("relu"), add(f"{name}.add", Add(), x, shortcut))
            channels = outputs
    x = add("global_pool", GlobalAvgPool(), x)
    if classes:
        add(OUTPUT, Output(classes), x)
    return nodes
