"""From a network to a zip that DL4J 1.0.0-M2.1 restores."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lamina.errors import FormatError
from lamina.formats.dl4j import archive, updater_state
from lamina.formats.dl4j.arrays import array_bytes
from lamina.formats.dl4j.json_object import TAG, Json
from lamina.formats.dl4j.missing import MissingUpdater
from lamina.formats.dl4j.normalizers import normalizer_bytes
from lamina.formats.dl4j.tables.layer_table import LAYERS
from lamina.formats.dl4j.tables.options import updater_for
from lamina.formats.dl4j.writing.emitting import Emitter, Vertex
from lamina.layers.base import within
from lamina.layers.bridges import PerParameter
from lamina.network.network import Network
from lamina.network.progress import Progress
from lamina.network.slots import Slot
from lamina.nn.schedules import Fixed
from lamina.nn.updaters import MomentUpdater, Nadam

_GRAPH = f"{LAYERS.package}graph."


def write(network: Network, path: Path) -> None:
    """Write the network with its updater state, counters, normalizer and attachments."""
    blueprint = network.blueprint
    try:
        emitter = Emitter.of(blueprint)
    except FormatError as error:
        if network.schema is not None:
            error.args = (f"{error} With --plain, lamina train makes a model that converts.",)
        raise
    entries = {
        archive.CONFIGURATION: json.dumps(_configuration(network, emitter), indent=1).encode()
    }
    with network.lock:
        entries |= _vectors(network, emitter)
    if (normalizer := blueprint.options.normalizer) is not None:
        entries[archive.NORMALIZER] = normalizer_bytes(normalizer, blueprint)
    entries |= {name: data for name, data in network.attachments.items() if name not in entries}
    archive.write_archive(path, entries)


def _vectors(network: Network, emitter: Emitter) -> dict[str, bytes]:
    slots = network.blueprint.slots
    if not slots:
        return {archive.COEFFICIENTS: b"", archive.NO_PARAMETERS: b""}
    moved = {slot for one in emitter.vertices if one.layer for slot in one.layer.kernel_first}

    def stored(slot: Slot, values: NDArray[Any]) -> NDArray[Any]:
        if slot.param.lookup and slot.param.order == "C":
            return np.ravel(slot.shaped(values), order="F")
        if slot not in moved:
            return values
        return np.transpose(slot.shaped(values), (*range(2, len(slot.param.shape)), 1, 0)).ravel()

    vectors = {archive.COEFFICIENTS: [stored(slot, network.params[slot.span]) for slot in slots]}
    unknown_layout = any(isinstance(slot.updater, MissingUpdater) for slot in slots)
    # DL4J trains all of a layer's parameters or none, and so expects a state for each.
    layers = (one for node in network.blueprint.nodes for one in within(node.layer))
    unknown_layout |= any(isinstance(one, PerParameter) and one.fixed for one in layers)
    if not (unknown_layout or _lacks_state(network)):
        iteration = _iteration(network)
        vectors[archive.UPDATER_STATE] = [
            stored(slot, _state(network.progress, slot, plane, iteration))
            for slot, plane in updater_state.storage_order(slots, updater_for)
        ]
    # One axis is how M2.1 stores the parameters, and how a reader knows its conventions apply.
    shapes = {archive.COEFFICIENTS: (-1,), archive.UPDATER_STATE: (1, -1)}
    return {
        name: array_bytes(np.concatenate(parts).reshape(shapes[name]))
        for name, parts in vectors.items()
        if parts
    }


def _lacks_state(network: Network) -> bool:
    """Whether it came with a count of updates but no state, and has not been trained since."""
    progress, slots = network.progress, network.blueprint.slots
    updated = any(progress.updates_of(slot) for slot in slots if not slot.is_statistic)
    return bool(progress.iteration) and not updated


def _iteration(network: Network) -> int:
    """The count of the layer that most needs its bias correction, unless a schedule follows it."""
    progress, updaters = network.progress, {s: updater_for(s) for s in network.blueprint.slots}
    rates = [rate for updater in updaters.values() for rate in updater.schedules().values()]
    if _lacks_state(network) or not all(isinstance(rate, Fixed) for rate in rates):
        return progress.iteration
    counts = [progress.updates_of(s) for s, u in updaters.items() if isinstance(u, MomentUpdater)]
    return min(counts, default=progress.iteration)


def _state(progress: Progress, slot: Slot, plane: int, iteration: int) -> NDArray[Any]:
    """One of the updater's variables, scaled so that DL4J's bias correction gives what ours does.

    DL4J counts updates for the whole network, not for each parameter, and has a Nadam of its own.
    """
    values, ours = np.asarray(progress.of(slot)[plane]), slot.updater
    if not (updates := progress.updates_of(slot)):
        return values
    theirs = ours.with_fields(corrected=False) if isinstance(ours, Nadam) else ours
    wanted = theirs.bias_corrections(iteration)[plane]
    return np.asarray(values * (wanted / ours.bias_corrections(updates)[plane]))


def _configuration(network: Network, emitter: Emitter) -> Json:
    options = network.blueprint.options
    common = {"dataType": "DOUBLE" if options.dtype == "float64" else "FLOAT", "cacheMode": "NONE"}
    conf = common | {
        "seed": (network.blueprint.seed + 2**63) % 2**64 - 2**63,
        "miniBatch": options.reduction == "mean",
        "minimize": True,
        "optimizationAlgo": "STOCHASTIC_GRADIENT_DESCENT",
        "maxNumLineSearchIterations": 5,
    }
    top = common | {
        "backpropType": "TruncatedBPTT" if options.truncate else "Standard",
        **dict.fromkeys(("tbpttFwdLength", "tbpttBackLength"), options.truncate or 20),
        **dict.fromkeys(("trainingWorkspaceMode", "inferenceWorkspaceMode"), "ENABLED"),
        "iterationCount": _iteration(network),
        "epochCount": network.progress.epoch,
        "validateOutputLayerConfig": False,
    }
    chain = network.blueprint.chain and _is_chain(emitter)
    # DL4J hands the counters on to the layers, so those must come before them.
    return (_chain if chain else _graph)(emitter, conf) | top


def _is_chain(emitter: Emitter) -> bool:
    before = [*emitter.inputs, *emitter.vertices]
    return all(
        vertex.layer and not vertex.layer.is_vertex and list(vertex.sources) == [previous]
        for vertex, previous in zip(emitter.vertices, before, strict=False)
    )


def _layer_conf(vertex: Vertex, name: str, conf: Json) -> Json:
    assert vertex.layer is not None
    layer = _named(vertex.layer.json, name)
    return conf | {"layer": layer, "variables": vertex.layer.keys}


def _named(layer: Json, name: str) -> Json:
    inner = {
        key: _named(layer[key], name)
        for key in ("layer", "underlying", "fwd", "bwd")
        if key in layer
    }
    # DL4J's wrappers pass their name on as they are parsed, which works only in its own key order.
    return dict(sorted((layer | inner | {"layerName": name}).items()))


def _chain(emitter: Emitter, conf: Json) -> Json:
    numbered = list(enumerate(emitter.vertices))
    return {
        # A layer that goes by its index gets DL4J's name for that, since indices may have shifted.
        "confs": [
            _layer_conf(one, f"layer{i}" if one.name.split("_")[0].isdigit() else one.name, conf)
            for i, one in numbered
        ],
        "inputPreProcessors": {str(i): one.preprocessor for i, one in numbered if one.preprocessor},
    }


def _graph(emitter: Emitter, conf: Json) -> Json:
    names = [vertex.name for vertex in (*emitter.inputs, *emitter.vertices)]
    for name, count in Counter(names).items():
        if count > 1:
            raise FormatError(f"The DL4J graph needs the name {name!r} twice. Rename that layer.")
    return {
        "networkInputs": [vertex.name for vertex in emitter.inputs],
        "networkOutputs": [vertex.name for vertex in emitter.outputs],
        "vertices": {vertex.name: _vertex(vertex, conf) for vertex in emitter.vertices},
        "vertexInputs": {one.name: [s.name for s in one.sources] for one in emitter.vertices},
        "topologicalOrder": list(range(len(names))),
        "topologicalOrderStr": names,
        "defaultConfiguration": conf | {"layer": None, "variables": []},
    }


def _vertex(vertex: Vertex, conf: Json) -> Json:
    if vertex.layer is None:
        return {TAG: f"{_GRAPH}PreprocessorVertex", "preProcessor": vertex.preprocessor}
    if vertex.layer.is_vertex:
        json = vertex.layer.json
        return _named(json, vertex.name) if "Attention" in str(json) else json
    layer = _layer_conf(vertex, vertex.name, conf)
    return {TAG: f"{_GRAPH}LayerVertex", "layerConf": layer, "preProcessor": vertex.preprocessor}
