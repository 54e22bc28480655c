"""The files of timm that describe a network."""

from collections.abc import Mapping
from typing import Any

from lamina.data.pictures import ImageSchema
from lamina.errors import FormatError
from lamina.formats.hub import heads
from lamina.formats.hub.config import HubConfig
from lamina.formats.hub.files import CONFIG, Files
from lamina.formats.hub.outline import outline
from lamina.formats.hub.timm import models
from lamina.formats.hub.writing import (
    Checkpoint,
    agreement,
    as_json,
    check_preprocessing,
    refusal,
    tensors_of,
)
from lamina.layers.dense import Dense
from lamina.network.network import Network
from lamina.nn.activations import Activation


def checkpoint(
    network: Network, config: HubConfig, families: Mapping[str, models.Family]
) -> Checkpoint:
    schema, operations = network.schema, outline(network.blueprint.nodes)
    if not isinstance(schema, ImageSchema):
        raise FormatError("This network has lost its preprocessing. Give it its schema again.")
    last, values = operations[-1].layer, _without_classes(config.values)
    classes = 0
    if network.blueprint.heads and isinstance(last, Dense):
        # timm gives logits, and passes over `problem_type`.
        classes, values["problem_type"] = (
            last.units,
            heads.problem_of(Activation.of(last.activation)),
        )
        if schema.classes:
            values["label_names"] = [
                *schema.classes,
                *map(str, range(len(schema.classes), classes)),
            ]
    size = {"input_size": [schema.shape[2], schema.height, schema.width]}
    values["num_classes"] = classes
    values["pretrained_cfg"] = (
        _without_classes(values["pretrained_cfg"]) | size | {"num_classes": classes}
    )
    if values.get("model_args"):
        values["model_args"] = _without_classes(values["model_args"])
    files = {CONFIG: as_json(values)}
    model = models.read(HubConfig.of(Files(config.files.label, files)), families, None)
    if (count := agreement(operations, model.declaration)) is not None:
        raise refusal(operations, count, "timm", "the pooled trunk, alone or with one Output")
    check_preprocessing(
        schema, network.blueprint.options.normalizer, model.schema, model.normalizer
    )
    return Checkpoint(files, tensors_of(network, operations, model.declaration))


def _without_classes(values: Mapping[str, Any]) -> dict[str, Any]:
    dropped = ("num_classes", "label_names", "label_descriptions", "problem_type")
    return {key: value for key, value in values.items() if key not in dropped}
