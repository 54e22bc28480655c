"""The files of transformers, or of sentence-transformers, that describe a network."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from safetensors.numpy import load

from lamina.data.pictures import ImageSchema
from lamina.data.texts.schema import TextSchema
from lamina.data.texts.tokenizers import parsed
from lamina.errors import FormatError
from lamina.formats.hub import heads
from lamina.formats.hub.config import HubConfig
from lamina.formats.hub.files import CONFIG, Files
from lamina.formats.hub.outline import Operation, outline
from lamina.formats.hub.published import KEPT
from lamina.formats.hub.transformers import images, models, sentences, settings, texts
from lamina.formats.hub.writing import (
    Checkpoint,
    agreement,
    as_json,
    check_preprocessing,
    refusal,
    tensors_of,
)
from lamina.layers.dense import Dense
from lamina.layers.merging import Merge
from lamina.layers.norms import L2Normalize
from lamina.layers.patches import resized_grid
from lamina.layers.series import FirstStep
from lamina.layers.transformer import TransformerBlock
from lamina.network.network import Network
from lamina.nn.activations import Activation

Settings = dict[str, bytes]

_SENTENCE_FILES = (sentences.MODULES, sentences.ENCODER, sentences.MODEL)
_TEXT_FILES = (texts.TEMPLATE, texts.GENERATION, "special_tokens_map.json", "added_tokens.json")
_OF_A_HEAD = (
    *("id2label", "label2id", "num_labels", "_num_labels", settings.NEGATIVE_LABEL, "problem_type"),
    *("sentence_transformers", "sbert_ce_default_activation_function"),
)


def checkpoint(network: Network, config: HubConfig) -> Checkpoint:
    family, operations = (
        models.FAMILIES[config.values["model_type"]],
        outline(network.blueprint.nodes),
    )
    # DINOv2's classifier also reads the mean of the patches, which zeros in its weights ignore.
    widened = family.title == "Dinov2" and [type(one.layer) for one in operations[-2:]] == [
        FirstStep,
        Dense,
    ]
    matched, most = operations[:-1] if widened else operations, 0
    for files in _proposals(network, config, family, operations):
        proposed = HubConfig.of(Files(config.files.label, files))
        graph, head = models.declare(proposed, "base" if widened else None)
        if (count := agreement(matched, graph)) is None:
            if not widened or models.declare(proposed)[1] == "sequence":
                break
        else:
            most = max(most, count)
    else:
        forms = "the trunk alone, or with one Output for each example or token"
        if not family.takes_images:
            forms += ", or with pooling, Dense and L2Normalize layers"
        raise refusal(operations, most, "transformers", forms)
    kept = load(files.pop(KEPT)) if KEPT in files else {}
    tensors = tensors_of(network, matched, graph)
    if widened:
        own = {
            s.key: s.view(network.params) for s in network.blueprint.slots_of(operations[-1].node)
        }
        tensors["classifier.weight"] = np.hstack([own["W"].T, np.zeros_like(own["W"].T)])
        tensors["classifier.bias"] = own.get("b", np.zeros(own["W"].shape[1]))
    if head in ("base", "sentence") and not widened:
        tensors = {name.removeprefix(graph.prefix): one for name, one in (kept | tensors).items()}
    elif family.title == "Dinov2":
        tensors = kept | tensors
    if family.takes_images:
        _add_preprocessing(network, proposed, files, tensors)
    else:
        _add_tokenizer(network, proposed, files, head)
    return Checkpoint(files, tensors, (*_SENTENCE_FILES, *_TEXT_FILES))


def _proposals(
    network: Network, config: HubConfig, family: models.Family, operations: list[Operation]
) -> Iterator[Settings]:
    """The settings that it was opened with, and then those of each other head."""
    stored, last = config.files.settings, operations[-1].layer
    values = config.values | {
        key: "float32" for key in ("dtype", "torch_dtype") if key in config.values
    }
    depth = sum(isinstance(one.layer, TransformerBlock) for one in operations)
    values |= {
        key: max(1, depth) for key in ("num_hidden_layers", "n_layers", "n_layer") if key in values
    }
    # A language model's loss is a layer of its own.
    labels = (
        _labels(network, last.units) if network.blueprint.heads and isinstance(last, Dense) else {}
    )
    trunk = {key: value for key, value in values.items() if key not in _OF_A_HEAD}
    head = models.declare(config)[1]
    if head == "base":  # It may have been published with a head that Lamina does not read.
        values["architectures"] = [f"{family.title}Model"]
    values.pop(settings.NEGATIVE_LABEL, None)
    yield stored | {CONFIG: as_json(values | labels)}
    # The modules of sentence-transformers are in subfolders.
    plain = {
        name: one for name, one in stored.items() if name not in _SENTENCE_FILES and "/" not in name
    }
    if isinstance(last, Dense) and labels:
        labels["problem_type"] = heads.problem_of(Activation.of(last.activation))
    for ending in family.heads:
        named = trunk | labels | {"architectures": [family.title + ending]}
        yield plain | {CONFIG: as_json(named)}
    if not family.takes_images and (modules := _modules(network, operations)):
        own = {
            name: stored[name] for name in _SENTENCE_FILES if head == "sentence" and name in stored
        }
        named = trunk | labels | {"architectures": [f"{family.title}Model"]}
        yield plain | own | modules | {CONFIG: as_json(named)}


def _labels(network: Network, units: int) -> dict[str, Any]:
    schema, found = network.schema, dict[str, Any]()
    names = list((schema.classes or schema.targets or ()) if schema else ())
    if units == 1 and len(names) == 2:
        found[settings.NEGATIVE_LABEL] = names.pop(0)
    names = names[:units] + [f"LABEL_{index}" for index in range(len(names), units)]
    ids = {name: index for index, name in enumerate(names)}
    return found | {"id2label": dict(enumerate(names)), "label2id": ids}


def _modules(network: Network, operations: list[Operation]) -> Settings:
    """The files of sentence-transformers for the first pooling layer, and those that follow."""
    shapes, modes = (
        network.blueprint.shapes,
        {layer: mode for mode, (_, layer) in sentences.POOLS.items()},
    )
    found: list[tuple[str, dict[str, Any]]] = []
    pools: list[str] = []
    for one in operations:
        width, layer = shapes[one.node.sources[0]][-1], one.layer
        if isinstance(layer, tuple(map(type, modes))) and not found[1:]:
            pools += [
                mode for known, mode in modes.items() if one.matches(one._replace(layer=known))
            ]
            flags = {key: mode in pools for mode, (key, _) in sentences.POOLS.items()}
            in_order = pools == [mode for mode in sentences.POOLS if mode in pools]
            found = [
                (
                    "Pooling",
                    {"word_embedding_dimension": width}
                    | (flags if in_order else {"pooling_mode": pools}),
                )
            ]
        elif found and isinstance(layer, L2Normalize):
            found.append(("Normalize", {}))
        elif found and isinstance(layer, Dense):
            paths = [
                path for path, known in sentences.ACTIVATIONS.items() if known == layer.activation
            ]
            if not paths:
                break
            sizes = {"in_features": width, "out_features": layer.units, "bias": layer.bias}
            found.append(("Dense", sizes | {"activation_function": paths[0]}))
        elif found and not isinstance(layer, Merge):
            break
    listed = [("Transformer", ""), *((kind, f"{i}_{kind}") for i, (kind, _) in enumerate(found, 1))]
    entries = [
        {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for i, (kind, path) in enumerate(listed)
    ]
    files = {
        f"{path}/{CONFIG}": as_json(one)
        for (_, path), (_, one) in zip(listed[1:], found, strict=True)
    }
    return files and files | {sentences.MODULES: as_json(entries)}


def _add_tokenizer(network: Network, config: HubConfig, files: Settings, head: str) -> None:
    schema = network.schema
    if not isinstance(schema, TextSchema):
        raise FormatError("This network has lost its tokenizer. Give it its TextSchema again.")
    tokenizer = HubConfig.of(config.files, texts.TOKENIZER_CONFIG, optional=True).values
    tokenizer |= {"model_max_length": schema.length, **schema.special_tokens}
    prefix, lowercase = "", False
    if head == "sentence":
        encoder = HubConfig.of(config.files, sentences.ENCODER, optional=True).values
        encoder |= {"max_seq_length": schema.length, "do_lower_case": schema.lowercase}
        files[sentences.ENCODER] = as_json(encoder)
        prefix, lowercase = sentences.prompt(config.files), schema.lowercase
    if (schema.prefix, schema.lowercase) != (prefix, lowercase):
        raise FormatError(
            "This network puts a prompt before its texts, or lower-cases them, which transformers "
            "cannot be told to do. Export to .onnx instead."
        )
    if config.values["model_type"] == "bert":
        segments = ["token_type_ids"] * schema.segments
        tokenizer["model_input_names"] = ["input_ids", *segments, "attention_mask"]
    if head == "sequence" and config.values["model_type"] in ("gpt2", "llama"):
        # transformers finds a text's last token by the padding after it.
        padding = tokenizer.get("pad_token") or tokenizer.get("eos_token")
        tokenizer |= {"pad_token": padding, "padding_side": "right"}
        number = parsed(schema.tokenizer).token_to_id(padding or "")
        files[CONFIG] = as_json(config.values | {"pad_token_id": number})
    if head == "language":
        generation = HubConfig.of(config.files, texts.GENERATION, optional=True).values
        generation = {key: one for key, one in generation.items() if key not in texts.DECODING}
        generation |= schema.decoding | {"eos_token_id": schema.end_tokens or None}
        files[texts.GENERATION] = as_json(generation)
        if schema.chat_template is not None:
            tokenizer["chat_template"] = schema.chat_template
            files[texts.TEMPLATE] = schema.chat_template.encode()
    files |= {texts.TOKENIZER: schema.json.encode(), texts.TOKENIZER_CONFIG: as_json(tokenizer)}


def _add_preprocessing(
    network: Network, config: HubConfig, files: Settings, tensors: dict[str, np.ndarray]
) -> None:
    schema, normalizer = network.schema, network.blueprint.options.normalizer
    if not isinstance(schema, ImageSchema):
        raise FormatError("This network has lost its preprocessing. Give it its schema again.")
    published, scaling = images.preprocessing(config, None)
    if schema.shape != published.shape:
        files[images.PREPROCESSOR] = as_json(images.resized(config, schema))
        published = images.preprocessing(HubConfig.of(Files(config.files.label, files)), None)[0]
    check_preprocessing(schema, normalizer, published, scaling)
    # Unlike DINOv2, transformers' ViT resizes its positions only if each call asks it to.
    if config.values["model_type"] == "vit":
        patches = network.blueprint.shapes[network.blueprint.nodes[0].name][:2]
        grid = models.declare(config)[0].nodes["position_embedding"][0].grid
        if grid != patches:
            name = next(name for name in tensors if name.endswith("position_embeddings"))
            token, table = np.split(tensors[name][0], [1])
            table = resized_grid(table.reshape(*grid, -1), patches[0], patches[1], np.arange)
            tensors[name] = np.vstack([token, table.reshape(-1, table.shape[-1])])[np.newaxis]
            files[CONFIG] = as_json(config.values | {"image_size": schema.height})
