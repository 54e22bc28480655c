"""The native model file: safetensors, with a versioned JSON document in its metadata."""

import json
import math
import os
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
import safetensors

from lamina.atomic import replacing
from lamina.backends.base import copy_of, zeros
from lamina.errors import FormatError, LaminaError
from lamina.formats import limits, rounded, tensors
from lamina.formats.encoding import (
    TAG,
    Encoder,
    decode,
    tagged,
    with_defaults_of,
    with_stored_defaults,
)
from lamina.layers.operators.layer import Operator
from lamina.layers.wrappers import unwrapped
from lamina.network.blueprint import Blueprint
from lamina.network.network import Network
from lamina.network.options import Options
from lamina.network.progress import Progress
from lamina.network.slots import Slot
from lamina.validation import validate

SUFFIX = ".lamina"
VERSION = 2

# How a network is run is the choice of whoever loads it.
NOT_SAVED = ("backend", "precision")
_FLOATS: dict[str, np.dtype[Any]] = {"F32": np.dtype("<f4"), "F64": np.dtype("<f8")}
_MISDESCRIBED = (
    ArithmeticError,
    AttributeError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
)


def check_savable(blueprint: Blueprint) -> None:
    """Raise a `FormatError` that names whatever in the declaration a file could not hold."""
    _check_limits(blueprint)
    _declaration(blueprint, Encoder())


def _check_limits(blueprint: Blueprint) -> None:
    factor = _factor(unwrapped(node.layer)[-1].saved_as for node in blueprint.nodes)
    with _naming("the network"):
        limits.check_limit("it", len(blueprint.nodes), factor * limits.MAX_LAYERS, "layers")
        limits.check_limit("it", blueprint.size, limits.MAX_PARAMETERS, "parameters")
        limits.check_limit("it", blueprint.effort, factor * limits.MAX_EFFORT, "operations")


def _factor(types: Iterable[Any]) -> int:
    """What the limits are multiplied by, for a network whose parts have these types."""
    return limits.IMPORTED if Operator.saved_as in types else 1


def _factor_of(document: Mapping[str, Any]) -> int:
    return _factor(one.get("type") for one in tagged(document["network"]))


def _declaration(blueprint: Blueprint, encoder: Encoder) -> dict[str, Any]:
    nodes = []
    for node in blueprint.nodes:
        with _naming(node.label):
            nodes.append(
                {"name": node.name, "layer": encoder.encode(node.layer), "sources": node.sources}
            )
    with _naming("the network's options"):
        options = {k: v for k, v in blueprint.options.given().items() if k not in NOT_SAVED}
        return {
            "chain": blueprint.chain,
            "inputs": encoder.encode(list(blueprint.inputs.items())),
            "nodes": nodes,
            "outputs": blueprint.outputs,
            "options": encoder.encode(options),
        }


@contextmanager
def _naming(place: str) -> Iterator[None]:
    try:
        yield
    except FormatError as error:
        raise FormatError(f"Cannot save {place}: {error}") from None


def write(
    network: Network,
    path: str | os.PathLike[str],
    updater: bool | None = None,
    precision: rounded.Precision | None = None,
) -> None:
    """By default the updater's state is kept unless the weights are rounded."""
    precision = validate(rounded.Precision | None, precision, "precision")
    updater = precision is None if updater is None else validate(bool, updater, "updater")
    _check_limits(network.blueprint)
    with network.lock:  # The file is written from the network's own memory.
        text, arrays = _described(network, Encoder(), updater, precision)
        with _naming("the network"):
            _document(text, "it")  # What is written must be able to be read.
        with replacing(path) as file:
            file.writelines(_pieces(text, arrays))


def serialize(network: Network, encoder: Encoder) -> bytes:
    """The file's content."""
    with network.lock:
        return b"".join(_pieces(*_described(network, encoder)))


def _described(
    network: Network,
    encoder: Encoder,
    updater: bool = True,
    precision: rounded.Precision | None = None,
) -> tuple[str, dict[str, np.ndarray]]:
    """The JSON document, and the arrays."""
    blueprint, params = network.blueprint, network.params

    def progress(one: Progress, slots: Iterable[Slot]) -> dict[str, Any]:
        counters = {"iteration": one.iteration, "epoch": one.epoch, "missed": one.missed}
        trained = [slot for slot in slots if not slot.is_statistic]
        if not updater:
            # With a fresh state, Adam's bias correction must start again too.
            missed = {slot.full_key: one.iteration for slot in trained if one.iteration}
            return counters | {"missed": missed}
        # An untouched state is left out: it would triple the size of a model that only predicts.
        starts_above_zero = any(any(slot.updater.initial_state()) for slot in trained)
        if not (starts_above_zero or any(map(one.updates_of, trained)) or one.state.any()):
            return counters
        if one is network.progress and (spans := _used_spans(network)):
            parts = [one.state[:, start:stop] for start, stop in spans]
            return counters | {"state": np.concatenate(parts, axis=1), "spans": spans}
        return counters | {"state": one.state}

    document = {"version": VERSION, "network": _declaration(blueprint, encoder)}
    run = network.run and network.run()
    sections: dict[str, Any] = {
        "progress": progress(network.progress, blueprint.slots),
        "pretraining": {
            name: progress(one, blueprint.slots_of(blueprint.by_name[name]))
            for name, one in network.pretraining.items()
        },
        "schema": network.schema,
        "metadata": network.metadata,
        # A listener's state may hold another copy of the weights.
        "run": run if updater or not run else run | {"listeners": []},
    }
    if network.attachments:
        files = network.attachments.items()
        sections["attachments"] = {name: np.frombuffer(data, np.uint8) for name, data in files}
    if precision:
        params, sections["rounded"] = rounded.split(blueprint, params, precision)
    for name, section in sections.items():
        with _naming(f"the network's {name}"):
            document[name] = encoder.encode(section)
    return json.dumps(document, separators=(",", ":")), {"params": params, **encoder.arrays}


def _pieces(text: str, arrays: Mapping[str, np.ndarray]) -> Iterator[bytes | memoryview]:
    """The file as its header, and then views of the arrays. The library would copy them all."""
    arrays = {k: np.asarray(v, v.dtype.newbyteorder("<"), order="C") for k, v in arrays.items()}
    arrays["crc32"] = _checksum(text, arrays)
    # With the widest elements first, each lies at a multiple of its size.
    arrays = dict(sorted(arrays.items(), key=lambda item: (-item[1].itemsize, item[0])))
    yield tensors.header_of(arrays, {"lamina": text})
    yield from (array.reshape(-1).view(np.uint8).data for array in arrays.values())


def _used_spans(network: Network) -> list[tuple[int, int]]:
    """The stretches of the updater's state to store, if frozen layers have left others at zero."""
    spans, state = [(0, 0)], network.progress.state
    for slot in network.blueprint.slots:
        if not slot.param.frozen or state[:, slot.span].any():
            start = spans.pop()[0] if spans[-1][1] == slot.offset else slot.offset
            spans.append((start, slot.span.stop))
    return [] if spans == [(0, network.blueprint.size)] else spans


def _checksum(text: str, arrays: Mapping[str, Any]) -> Any:
    total = zlib.crc32(text.encode())
    for key, array in sorted(arrays.items()):
        total = zlib.crc32(f"{key} {array.dtype.name} {list(array.shape)}".encode(), total)
        total = zlib.crc32(array, total)
    return np.array([total], "<u4")


def _contents(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The document and the arrays, if they are intact."""
    with open(path, "rb") as file:
        # Quoting the document can double it, and the arrays' entries take less than it does.
        length, most = int.from_bytes(file.read(8), "little"), 3 * limits.MAX_TEXT_BYTES
    limits.check_limit(str(path), length, most, "bytes of header")
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            text = document_text(path, file.metadata() or {})
            keys, most = file.keys(), limits.IMPORTED * limits.MAX_PARTS
            limits.check_limit(str(path), len(keys) - 2, most, "arrays")
            arrays = _float_arrays(path)
            arrays |= {key: file.get_tensor(key) for key in keys if key not in arrays}
    except safetensors.SafetensorError as error:
        raise FormatError(f"{path} is damaged or cut short ({error}). Use another copy.") from None
    stored, expected = arrays.pop("crc32", np.empty(0)), _checksum(text, arrays)
    if stored.dtype != expected.dtype or not np.array_equal(stored, expected):
        raise FormatError(f"{path} is damaged: its checksum does not match. Use another copy.")
    return _document(text, str(path)), arrays


def _float_arrays(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Those of a checked file, each read straight into memory that a network can keep.

    The library would map the file and copy from it, which takes twice the memory.
    """
    arrays = {}
    with open(path, "rb") as file:
        for key, entry in tensors.entries(file).items():
            if dtype := _FLOATS.get(entry.dtype):
                array = zeros(math.prod(entry.shape), dtype)
                file.seek(entry.offset)
                file.readinto(array.data)
                arrays[key] = array.reshape(entry.shape)
    return arrays


def _can_keep(array: np.ndarray, dtype: Any) -> bool:
    """Whether it is as good as one from `zeros`."""
    return bool(array.dtype == dtype and array.flags.carray and array.ctypes.data % 64 == 0)


def _document(text: str, place: str) -> Any:
    document = limits.parse_json(text, place)
    kinds = [one[TAG] for one in tagged(document["network"])]
    layers = max(kinds.count("layer"), len(document["network"]["nodes"]))
    factor = _factor_of(document)
    limits.check_limit(place, layers, factor * limits.MAX_LAYERS, "layers")
    parts = [one for one in tagged(document) if one[TAG] != "float"]
    limits.check_limit(place, len(parts), factor * limits.MAX_PARTS, "parts")
    return document


def document_text(path: str | os.PathLike[str], header: Mapping[str, str]) -> str:
    """The version is read first, since a later one may have other limits and checksums."""
    if "lamina" not in header:
        raise FormatError(
            f"{path} is a safetensors file, but no Lamina model: it declares no network. "
            "For a published model, give its folder to lm.pretrained."
        )
    start = re.match(r'\s*\{\s*"version"\s*:\s*([1-9]\d{0,8})', header["lamina"])
    if not start:
        raise FormatError(f"{path} is damaged: it does not start with a version. Use another copy.")
    if int(start[1]) > VERSION:
        raise FormatError(
            f"{path} has format version {start[1]}, and this Lamina reads up to {VERSION}. "
            "Upgrade Lamina to open it."
        )
    return header["lamina"]


@contextmanager
def _reading(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except FormatError:
        raise
    except LaminaError as error:
        raise FormatError(f"{path}: {error}") from error
    except _MISDESCRIBED as error:
        raise FormatError(f"{path} does not describe a network properly: {error!r:.200}") from error


def read(path: str | os.PathLike[str], custom: Mapping[str, Any]) -> Network:
    with _reading(path):
        document, arrays = _contents(path)
        named = {str(one["name"]) for one in tagged(document) if one[TAG] == "custom"}
        if missing := sorted(named - set(custom)):
            call = ", ".join(f"{name!r}: ..." for name in missing)
            raise FormatError(
                f"{path} uses code of its author's own: {', '.join(map(repr, missing))}. "
                f"Supply it with lm.load(path, custom={{{call}}})."
            )
        limit = limits.declaring(str(path), _factor_of(document))
        return deserialize(document, arrays, custom, path, limit)


def deserialize(
    document: dict[str, Any],
    arrays: Mapping[str, Any],
    custom: Mapping[str, Any],
    path: str | os.PathLike[str],
    limit: AbstractContextManager[None],
    **options: Any,
) -> Network:
    """The network of a file's contents, declared within `limit`, with `options` added."""
    version = document["version"]
    document = decode(document, arrays, custom, version)
    declared = document["network"]
    with limit:
        blueprint = Blueprint(
            dict(declared["inputs"]),
            {node["name"]: (node["layer"], *node["sources"]) for node in declared["nodes"]},
            declared["outputs"],
            Options(**with_stored_defaults(Options, declared["options"], version) | options),
            bool(declared["chain"]),
        )
    params = _params(path, arrays["params"], document.get("rounded"), blueprint)
    network = Network(blueprint, params, shared=False)
    network.schema, network.metadata = document["schema"], dict(document["metadata"])
    files = document.get("attachments", {}).items()
    network.attachments = {str(name): array.tobytes() for name, array in files}
    _restore(network, path, document)
    return network


def _params(path: Any, exact: np.ndarray, records: Any, blueprint: Blueprint) -> np.ndarray:
    """The flat vector, from the file's tensor of that name and the records of rounded weights."""
    dtype = blueprint.options.dtype
    shape = (rounded.joined_size(exact, records),) if records and exact.ndim == 1 else exact.shape
    _check_fit(path, "parameters", shape, (blueprint.size,))
    if records:
        limits.check_limit(str(path), blueprint.size, limits.MAX_PARAMETERS, "parameters")
        return rounded.joined(exact, records, dtype)
    return exact if _can_keep(exact, dtype) else copy_of(exact.astype(dtype, copy=False))


def resume(network: Network, path: str | os.PathLike[str]) -> dict[str, Any] | None:
    """Put a checkpoint's numbers into a network declared like its own. Returns its run, if any."""
    with _reading(path), network.lock:
        document, arrays = _contents(path)
        saved = [node["name"] for node in document["network"]["nodes"]]
        if saved != list(network.blueprint.by_name):
            raise FormatError(f"{path} has the layers {saved}, which are not this network's.")
        options, version = document["network"]["options"], document["version"]
        records = decode(document.get("rounded"), arrays, {}, version)
        params = _params(path, arrays["params"], records, network.blueprint)
        learnt = {k: decode(options.get(k), arrays, {}, version) for k in ("seed", "normalizer")}
        names = ("progress", "pretraining", "schema", "run")
        sections = {name: decode(document[name], arrays, {}, version) for name in names}
        blueprint = _continuing(network.blueprint, document["network"], version, learnt)
        # On a stand-in first, so that a file that does not fit changes nothing.
        loaded = Network(blueprint, zeros(blueprint.size, network.dtype))
        _restore(loaded, path, sections)
        network.params[:] = params
        network.progress, network.pretraining = loaded.progress, loaded.pretraining
        network.schema = sections["schema"]
        network.adopt(blueprint)
        return sections["run"]  # type: ignore[no-any-return]


def _continuing(
    blueprint: Blueprint, stored: Mapping[str, Any], version: int, learnt: Mapping[str, Any]
) -> Blueprint:
    """The blueprint, with the defaults that a checkpoint's run started with."""
    entries = {
        node.name: (with_defaults_of(saved["layer"], node.layer, version), *node.sources)
        for node, saved in zip(blueprint.nodes, stored["nodes"], strict=True)
    }
    tree = {"type": Options.saved_as, "fields": stored["options"]}
    options = with_defaults_of(tree, blueprint.options, version).with_fields(**learnt)
    return blueprint.changed(entries=entries, options=options)


def holds_unfinished_run(path: str | os.PathLike[str]) -> bool:
    """Whether there is a checkpoint with training left to resume. Version 1 may always have."""
    try:
        with _reading(path):
            run = os.path.isfile(path) and _contents(path)[0]["run"]
            return bool(run and not run.get("finished"))
    except FormatError:
        return False


def _restore(network: Network, path: Any, document: Mapping[str, Any]) -> None:
    blueprint, run = network.blueprint, document["run"]
    pretrained = document["pretraining"].items()
    pairs = [(network.pretraining_of(blueprint.find(name)), saved) for name, saved in pretrained]
    for progress, saved in [(network.progress, document["progress"]), *pairs]:
        progress.iteration, progress.epoch = int(saved["iteration"]), int(saved["epoch"])
        progress.missed = {key: int(count) for key, count in saved.get("missed", {}).items()}
        if "spans" in saved:
            parts = [progress.state[:, int(start) : int(stop)] for start, stop in saved["spans"]]
            ends = np.cumsum([part.shape[1] for part in parts]).tolist()
            _check_fit(path, "updater state", saved["state"].shape, (len(progress.state), ends[-1]))
            for part, stored in zip(parts, np.split(saved["state"], ends[:-1], 1), strict=True):
                part[...] = stored
        elif "state" in saved:
            _check_fit(path, "updater state", saved["state"].shape, progress.state.shape)
            if progress.state is progress.kept_state and _can_keep(saved["state"], network.dtype):
                progress.kept_state = saved["state"]
            else:
                progress.state[...] = saved["state"]
    network.run = run and (lambda: run)


def _check_fit(path: Any, subject: str, found: tuple[int, ...], needed: tuple[int, ...]) -> None:
    if found != needed:
        raise FormatError(
            f"{path} holds {subject} of shape {found}, but the network needs {needed}."
        )
