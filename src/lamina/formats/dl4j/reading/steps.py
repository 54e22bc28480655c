"""A configuration as a list of steps, each with its Lamina layers. No shape is known yet."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from lamina.errors import FormatError, LaminaError
from lamina.formats import limits
from lamina.formats.dl4j import custom
from lamina.formats.dl4j.json_object import TAG, Json, JsonObject
from lamina.formats.dl4j.reading.order import topological_order
from lamina.formats.dl4j.tables import options
from lamina.formats.dl4j.tables import spatial as _spatial  # noqa: F401 (fills the table)
from lamina.formats.dl4j.tables.layer_table import LAYERS, InputSpec, LayerEntry, Op
from lamina.formats.dl4j.tables.preprocessors import read_preprocessor
from lamina.formats.dl4j.tables.randomness import DROPOUTS, NOISE_LAYERS
from lamina.formats.dl4j.tables.table import read_nested
from lamina.formats.dl4j.tables.vertices import NAMED_INPUT
from lamina.layers.attention import QueryAttention
from lamina.layers.autoencoders import AutoEncoder
from lamina.layers.base import Layer
from lamina.layers.blocks import Blockwise
from lamina.layers.convolution import Convolving
from lamina.layers.dense import ActivationLayer, Dense
from lamina.layers.depthwise import ChannelWise
from lamina.layers.dropout import Dropout
from lamina.layers.masking import MaskZero
from lamina.layers.output import Output
from lamina.layers.pooling import AvgPool3D, MaxPool3D
from lamina.layers.recurrent import Recurrent
from lamina.layers.resizing import Upsampling2D, Upsampling3D
from lamina.layers.scaling import ElementwiseMultiplication, PReLU
from lamina.layers.series import RepeatVector
from lamina.layers.special_outputs import CenterLossOutput, OneClassOutput
from lamina.layers.topology import CHAIN_INPUT
from lamina.layers.wrappers import Bidirectional, LastTimeStep, TimeDistributed

_WITH_DROPOUT = (
    *(Dense, Output, CenterLossOutput, OneClassOutput, AutoEncoder, ElementwiseMultiplication),
    *(Recurrent, Convolving, ChannelWise, PReLU, Dropout, RepeatVector, Blockwise),
    *(Upsampling2D, Upsampling3D, MaxPool3D, AvgPool3D),
)
# Keys that any layer may hold, and that change no number unless its own entry reads them.
_IGNORED_KEYS = (
    *("nin", "nout", "activationFn", "timeDistributedFormat", "helperAllowFallback", "name"),
    *("layerParams", "vertexParams", "paramWeightInit", "dataType", "pretrain", "outputVertex"),
    *("cudnnAlgoMode", "cudnnAllowFallback", "cudnnBwdDataAlgo", "cudnnBwdFilterAlgo"),
    *("cudnnFwdAlgo", "layerName", "idropout", *options.KEYS),
)


class Step(NamedTuple):
    """A layer with its preprocessor, or a vertex.

    Attributes:
        ops: The preprocessor's moves, and then the layer, if there is one.
        source: The JSON object of the layer or vertex.
        conf: For a layer, the object around that.
    """

    name: str
    label: str
    sources: tuple[str, ...]
    ops: list[Op]
    source: JsonObject
    conf: JsonObject | None = None

    def nested(self) -> list[JsonObject]:
        """The JSON object, and then each one that it wraps."""
        found = [self.source]
        while key := next(filter(found[-1].json.get, ("layer", "underlying", "fwd")), None):
            found.append(found[-1].child(key))
        return found


class StepGraph(NamedTuple):
    """A whole network, with its steps in the order of their parameters."""

    inputs: list[str]
    steps: list[Step]
    outputs: list[str]
    chain: bool


@contextmanager
def error_context(label: str) -> Iterator[None]:
    """Turn whatever malformed JSON causes into a `FormatError` that starts with `label`."""
    try:
        yield
    except LaminaError as error:
        raise FormatError(f"{label}: {error}") from error.__cause__
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise FormatError(f"{label}: it is malformed ({error!r:.200}).") from error


def read_steps(top: JsonObject) -> StepGraph:
    """The steps of a chain or a graph whose configuration has been upgraded."""
    return _chain(top) if top.get("confs", None) else _graph(top)


def _chain(top: JsonObject) -> StepGraph:
    confs = [JsonObject(conf, top.context) for conf in top.get("confs")]
    before, steps = top.get("inputPreProcessors", {}), list[Step]()
    names = [conf.child("layer").get("layerName", "") for conf in confs]
    for index, (conf, name) in enumerate(zip(confs, names, strict=True)):
        # Where the user gave no name, DL4J's stands in for the index, which its keys go by.
        own = name and not str(name).removeprefix("layer").isdigit() and names.count(name) == 1
        label = f"layer {index}{f' {name!r:.80}' if own else ''} ({conf.child('layer').short:.80})"
        with error_context(label):
            ops = _layer_ops(conf, before.get(str(index)))
        sources = (steps[-1].name if steps else CHAIN_INPUT,)
        own_name = str(name) if own and name != CHAIN_INPUT else str(index)
        steps.append(Step(own_name, label, sources, ops, conf.child("layer"), conf))
    return StepGraph([CHAIN_INPUT], steps, [steps[-1].name], chain=True)


def _graph(top: JsonObject) -> StepGraph:
    inputs, vertices = list(top.get("networkInputs")), top.get("vertices")
    sources = {name: tuple(top.get("vertexInputs")[name]) for name in vertices}
    limits.check_limit("it", len(inputs), limits.MAX_LAYERS, "inputs")
    limits.check_limit("it", sum(map(len, sources.values())), limits.MAX_PARTS, "connections")
    order = topological_order(inputs, sources)
    if top.get("topologicalOrder", None) and (stored := top.get("topologicalOrderStr", None)):
        if sorted(stored) != sorted(order):
            raise FormatError("its topologicalOrderStr does not list its inputs and vertices.")
        order = stored
    steps = []
    for name in order:
        if name in vertices:
            vertex = JsonObject(vertices[name], top.context)
            with error_context(f"vertex {name!r:.80}"):
                steps.append(_vertex(name, sources[name], vertex))
    return StepGraph(inputs, steps, list(top.get("networkOutputs")), chain=False)


def _vertex(name: str, sources: tuple[str, ...], vertex: JsonObject) -> Step:
    conf = None
    if vertex.short == "LayerVertex":
        conf = vertex.child("layerConf")
        ops, vertex = _layer_ops(conf, vertex.get("preProcessor", None)), conf.child("layer")
    elif vertex.short == "PreprocessorVertex":
        ops = read_preprocessor(vertex.child("preProcessor"))
    else:
        ops = [_read_layer(vertex)]
        key = NAMED_INPUT.get(type(ops[0].layer), "")
        if named := vertex.get(key, None):
            sources = (*sources, named)
    return Step(name, f"vertex {name!r:.80} ({vertex.short:.80})", sources, ops, vertex, conf)


def _layer_ops(conf: JsonObject, preprocessor: Json | None) -> list[Op]:
    before = read_preprocessor(JsonObject(preprocessor, conf.context)) if preprocessor else []
    return [*before, _read_layer(conf.child("layer"))]


def _read_layer(source: JsonObject) -> Op:
    source.seen.update(_IGNORED_KEYS, NAMED_INPUT.values())
    if source.short == "GravesBidirectionalLSTM" and not custom.is_supplied(source):
        one_way = source.json | {TAG: "GravesLSTM", "idropout": None}
        both = {TAG: "Bidirectional", "mode": "ADD", "fwd": one_way}
        layer, spec = _read_layer(JsonObject(both, source.context))
        return Op(_with_masking(layer), spec)
    entry = LAYERS.entry(source)
    if not isinstance(entry, LayerEntry):
        layer = LAYERS.read(source)
        for key, value in source.json.items() if not custom.is_supplied(source) else ():
            # An unknown layer may hold other unknown classes, which the one error should name.
            if isinstance(value, dict) and TAG in value:
                read_nested(key, JsonObject(value, source.context))
        return Op(_with_options(layer, source), InputSpec(width=source.get("nin", 0) or None))
    spec = entry.spec(source)
    if entry.inner:
        return _wrapped(entry, source, spec)
    if source.short == "EmbeddingSequenceLayer":
        spec = replace(spec, tokens=True)
    layer = _with_options(LAYERS.read(source), source)
    return Op(_noise_layer(layer) if source.short == "DropoutLayer" else layer, spec)


def _wrapped(entry: LayerEntry, source: JsonObject, spec: InputSpec) -> Op:
    inner, inner_spec = _read_layer(source.child(entry.inner))
    if entry.part in (LastTimeStep, MaskZero):
        inner = _with_masking(inner)
    if entry.part is TimeDistributed:
        inner_spec = InputSpec.of((None,), inner_spec.channels, spec.first)
    constraints: Any = inner.constraints
    if entry.part is Bidirectional and constraints:
        both_ways = [
            one.with_fields(on=tuple(way + key for way in "fb" for key in one.on))
            if isinstance(one.on, tuple)
            else one
            for one in constraints
        ]
        inner = inner.with_fields(constraints=both_ways)
    return Op(LAYERS.read(source, inner=inner), inner_spec)


def _with_masking(layer: Layer) -> Layer:
    """DL4J's LSTMs never see the mask, unless what wraps them hands it over."""
    if isinstance(layer, Recurrent):
        return layer.with_fields(masked_state="reset")
    return layer.with_children(_with_masking)


def applies_dropout(kind: type[Layer]) -> bool:
    """Whether DL4J applies the dropout that it stores for this kind of layer."""
    return issubclass(kind, _WITH_DROPOUT) or not kind.built_in


def _with_options(layer: Any, source: JsonObject) -> Any:
    """The layer with the file's options, where it has not chosen its own."""
    found: Json = {}
    if source.get("idropout", None) and applies_dropout(type(layer)):
        found["input_dropout"] = DROPOUTS.read(source.child("idropout"))
    unprojected = isinstance(layer, QueryAttention) and not layer.projected
    if type(layer).parameters is not Layer.parameters and not unprojected:
        found |= options.read_options(source)
    found = {name: value for name, value in found.items() if getattr(layer, name) is None}
    return layer.with_fields(**found) if found else layer


def _noise_layer(dropout: Layer) -> Layer:
    noise: Any = dropout.input_dropout
    if type(noise) in NOISE_LAYERS:
        return NOISE_LAYERS[type(noise)](**noise.given())
    return ActivationLayer("identity", input_dropout=noise)
