"""Published models, from the Hugging Face hub or a folder.

A family declares its nodes and the names of their weights. `timm/` and `transformers/` hold the
families of those libraries, and the files here serve them all.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lamina.errors import FormatError
from lamina.formats.hub.config import HubConfig
from lamina.formats.hub.files import CONFIG, Files, Source, files_of
from lamina.formats.hub.published import ATTACHED
from lamina.formats.hub.timm import mobilenet, resnet
from lamina.formats.hub.timm import models as timm
from lamina.formats.hub.transformers import models as transformers
from lamina.network.network import Network

TIMM_FAMILIES: dict[str, timm.Family] = {
    name: family.declare for family in (resnet, mobilenet) for name in family.ARCHITECTURES
}


def read(
    source: Source, size: int | None, revision: str | None, options: Mapping[str, Any]
) -> Network:
    """The model in a folder, or else the one with this name on the hub."""
    config = HubConfig.of(files_of(source, revision))
    if _is_timm(config):
        return timm.read(config, TIMM_FAMILIES, size).network(options)
    if (kind := config.get("model_type", str, None)) not in transformers.FAMILIES:
        raise FormatError(
            f"{config.files} has {f'the model_type {kind!r}' if kind else 'no model_type'}. Lamina "
            f"reads {', '.join(transformers.FAMILIES)}, and timm's ResNets and MobileNetV3."
        )
    return transformers.read(config, size).network(options)


def write(network: Network, folder: Path) -> None:
    """Write a model that `read` gave, and that may since have been edited and trained."""
    from lamina.formats.hub.timm import writing as timm_writing
    from lamina.formats.hub.transformers import writing as transformers_writing

    attached = network.attachments.items()
    settings = {
        name.removeprefix(ATTACHED): one for name, one in attached if name.startswith(ATTACHED)
    }
    if CONFIG not in settings:
        raise FormatError(
            f"{folder}: only a model from lm.pretrained can be exported as a folder. For others "
            "the suffix chooses the format. Use .onnx, .zip for DL4J, or .lamina."
        )
    config = HubConfig.of(Files("this model", settings))
    if _is_timm(config):
        timm_writing.checkpoint(network, config, TIMM_FAMILIES).write(folder)
    else:
        transformers_writing.checkpoint(network, config).write(folder)


def _is_timm(config: HubConfig) -> bool:
    return {"architecture", "pretrained_cfg"} <= config.values.keys()
