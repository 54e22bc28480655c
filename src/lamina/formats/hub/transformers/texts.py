"""A text model's schema: its tokenizer, length, chat template and end tokens."""

import json
from pathlib import Path
from typing import Any

from lamina.data.texts.schema import TextSchema
from lamina.errors import FormatError
from lamina.extras import require
from lamina.formats.hub.config import HubConfig
from lamina.formats.hub.declaration import Declaration
from lamina.formats.hub.files import Files
from lamina.formats.hub.transformers import sentences
from lamina.formats.hub.transformers.settings import SEGMENTS
from lamina.validation import Count, Natural, Positive

TOKENIZER, TOKENIZER_CONFIG = "tokenizer.json", "tokenizer_config.json"
TEMPLATE, GENERATION = "chat_template.jinja", "generation_config.json"

_END = "<|endoftext|>"
# For each class of tokenizer whose settings override its file, the default special tokens.
_SPECIAL = {
    "bert": {f"{role}_token": f"[{role.upper()}]" for role in ("unk", "sep", "pad", "cls", "mask")},
    "gpt2": {"bos_token": _END, "eos_token": _END, "unk_token": _END},
    "roberta": {f"{role}_token": f"<{role}>" for role in ("unk", "pad", "mask")}
    | {"bos_token": "<s>", "cls_token": "<s>", "eos_token": "</s>", "sep_token": "</s>"},
}
# What changes even greedy text in transformers, each with the value at which it does nothing.
DECODING: dict[str, Any] = {
    **dict.fromkeys(["repetition_penalty", "encoder_repetition_penalty"], 1),
    **dict.fromkeys(["no_repeat_ngram_size", "encoder_no_repeat_ngram_size"], 0),
    **dict.fromkeys(["num_beams", "guidance_scale"], 1),
    **dict.fromkeys(["min_length", "min_new_tokens", "penalty_alpha", "token_healing"], 0),
    **dict.fromkeys(["suppress_tokens", "begin_suppress_tokens", "bad_words_ids"]),
    **dict.fromkeys(["forced_bos_token_id", "forced_eos_token_id", "force_words_ids"]),
    **dict.fromkeys(["sequence_bias", "exponential_decay_length_penalty", "stop_strings"]),
    **dict.fromkeys(["dola_layers", "watermarking_config"]),
}
_ROLES = tuple(_SPECIAL["roberta"])


def schema(config: HubConfig, graph: Declaration, head: str) -> TextSchema:
    files = config.files
    settings = HubConfig.of(files, TOKENIZER_CONFIG, optional=True)
    settings.require(auto_map=None, truncation_side="right", split_special_tokens=False)
    kind = config.get("tokenizer_class", str, config.get("model_type", str))
    kind = settings.get("tokenizer_class", str, kind).lower()
    kind = kind.removesuffix("fast").removesuffix("tokenizer").removeprefix("distil")
    length = settings.get("model_max_length", Positive, settings.get("max_len", Positive, 1e30))
    fields: dict[str, Any] = {}
    if sentences.MODULES in files.settings:
        encoder = sentences.encoder(config)
        length = encoder.get("max_seq_length", Count, length)
        fields = {
            "lowercase": encoder.get("do_lower_case", bool, False),
            "prefix": sentences.prompt(files),
        }
    special = _special_tokens(settings, kind, from_map=head == "language")
    if head == "language":
        generation = HubConfig.of(files, GENERATION, optional=True)
        fields["decoding"] = {
            key: value
            for key, value in (generation.values or config.values).items()
            if key in DECODING and value not in (None, [], DECODING[key])
        }
        ids = Natural | tuple[Natural, ...]
        ends = generation.get("eos_token_id", ids, config.get("eos_token_id", ids, ()))
        fields |= {"next_token": True, "chat_template": _chat_template(settings)}
        fields["end_tokens"] = ends if isinstance(ends, tuple) else (ends,)
    if head == "sequence":
        fields["pairs"] = graph.nodes[graph.last][0].units == 1
    if positions := graph.nodes.get("position_embedding"):
        length = min(length, positions[0].length)
    else:
        length = min(length, config.get("max_position_embeddings", Count, 2048))
    tokenizer = _tokenizer(settings, kind, special)
    segments = SEGMENTS in graph.inputs
    return TextSchema(tokenizer, int(length), segments=segments, special_tokens=special, **fields)


def _special_tokens(settings: HubConfig, kind: str, from_map: bool) -> dict[str, str]:
    given = settings.values
    if from_map and "added_tokens_decoder" not in given:
        given = given | HubConfig.of(settings.files, "special_tokens_map.json", True).values
    tokens = {role: given.get(role, _SPECIAL.get(kind, {}).get(role)) for role in _ROLES}
    tokens = {
        role: one.get("content") if isinstance(one, dict) else one for role, one in tokens.items()
    }
    return {role: one for role, one in tokens.items() if isinstance(one, str)}


def _chat_template(settings: HubConfig) -> str | None:
    if data := settings.files.read(TEMPLATE):
        return data.decode()
    given = settings.get("chat_template", str | tuple[dict[str, str], ...], None)
    if isinstance(given, tuple):
        return next((one.get("template") for one in given if one.get("name") == "default"), None)
    return None if given is None else str(given)


def _tokenizer(settings: HubConfig, kind: str, special: dict[str, str]) -> Path | str:
    """Its file, or its JSON where the settings change that, as they do in transformers."""
    files = settings.files
    path = files.find(TOKENIZER)
    if path and kind not in _SPECIAL:
        return path
    try:
        document = json.loads(path.read_bytes() if path else _built(settings, kind, special))
        normalizer, splitter = document["normalizer"] or {}, document["pre_tokenizer"] or {}
        before = dict(normalizer), dict(splitter)
    except (ValueError, LookupError, TypeError) as error:
        raise FormatError(f"The {TOKENIZER} of {files} is not a tokenizer: {error}.") from error
    if kind == "bert" and normalizer.get("type") == "BertNormalizer":
        normalizer["lowercase"] = settings.get("do_lower_case", bool, True)
        normalizer["strip_accents"] = settings.get("strip_accents", bool, None)
        normalizer["handle_chinese_chars"] = settings.get("tokenize_chinese_chars", bool, True)
    elif splitter.get("type") == "ByteLevel":
        splitter["add_prefix_space"] = settings.get("add_prefix_space", bool, False)
    return path if path and before == (normalizer, splitter) else json.dumps(document)


def _built(settings: HubConfig, kind: str, special: dict[str, str]) -> str:
    """The JSON of a tokenizer that was published as a vocabulary alone."""
    files = settings.files
    names = ["vocab.txt"] if kind == "bert" else ["vocab.json", "merges.txt"]
    paths = [str(path) for name in names if kind in _SPECIAL and (path := files.find(name))]
    if len(paths) < len(names):
        raise FormatError(
            f"{files} has no {TOKENIZER}. In transformers, save its tokenizer beside the model "
            "with tokenizer.save_pretrained."
        )
    tokenizers = require("tokenizers", "text")
    if kind == "bert":
        tokenizer = tokenizers.BertWordPieceTokenizer(
            *paths, **{role: special[role] for role in _SPECIAL[kind]}
        )
    else:
        settings.require(add_bos_token=False)
        tokenizer = tokenizers.ByteLevelBPETokenizer(*paths)
    for content, flags in _added_tokens(files, settings, special):
        tokenizer.add_tokens([tokenizers.AddedToken(content, **flags)])
    if kind == "roberta":
        ends = [
            (special[role], tokenizer.token_to_id(special[role]))
            for role in ("sep_token", "cls_token")
        ]
        tokenizer.post_processor = tokenizers.processors.RobertaProcessing(*ends)
    return str(tokenizer.to_str())


def _added_tokens(
    files: Files, settings: HubConfig, special: dict[str, str]
) -> list[tuple[str, dict[str, bool]]]:
    """The tokens that are matched whole, in the order of their ids, with their options."""
    if listed := settings.get("added_tokens_decoder", dict[str, dict[str, Any]], {}):
        entries = (dict(listed[key]) for key in sorted(listed, key=int))
        return [(one.pop("content"), one) for one in entries]
    ids = HubConfig.of(files, "added_tokens.json", optional=True).values
    added: list[tuple[str, dict[str, bool]]] = [
        (one, {}) for one in sorted(ids, key=ids.__getitem__)
    ]
    flags = {"special": True, "normalized": False}
    return added + [(one, flags | {"lstrip": one == "<mask>"}) for one in special.values()]
