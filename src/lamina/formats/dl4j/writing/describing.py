"""One Lamina layer as the JSON object of a DL4J layer or vertex."""

from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from lamina.formats.dl4j.json_object import TAG, Json
from lamina.formats.dl4j.links import Inexpressible
from lamina.formats.dl4j.tables.layer_table import LAYERS, SERIES, LayerEntry
from lamina.formats.dl4j.tables.options import write_options
from lamina.formats.dl4j.tables.randomness import DROPOUTS
from lamina.layers import attention
from lamina.layers.base import Layer, declare
from lamina.layers.convolution import Conv1D, ConvTranspose3D
from lamina.layers.dense import ActivationLayer
from lamina.layers.dropout import Dropout, NoiseLayer
from lamina.layers.embedding import Embedding
from lamina.layers.global_pooling import GlobalPool
from lamina.layers.masking import MaskLayer
from lamina.layers.merging import Elementwise
from lamina.layers.output import LossLayer, Output, dense_activation, head
from lamina.layers.parameters import ParameterOptions
from lamina.layers.rearranging import Stack, Subset
from lamina.layers.series import RepeatVector
from lamina.layers.signal import ExampleShape
from lamina.layers.special_outputs import CenterLossOutput
from lamina.layers.wrappers import Bidirectional, Frozen, unwrapped
from lamina.network.slots import Slot
from lamina.nn import noise
from lamina.nn.activations import PositionSoftmax, Softmax
from lamina.nn.constraints import NormConstraint
from lamina.parts import fields

# Fields that are written from the parameters' slots, or by the writer itself.
_HANDLED = (*fields(ParameterOptions), "name", "input_dropout", "inner")
# These have no parameters, but without an updater DL4J mistakes them for an old release's.
_TRAINABLE_IN_JAVA = (LossLayer, Dropout, RepeatVector)


class LayerJson(NamedTuple):
    """A layer's JSON object.

    Attributes:
        keys: Java's names of its parameters.
        kernel_first: The weights whose kernel axes DL4J stores first, and Lamina last.
    """

    json: Json
    is_vertex: bool
    keys: list[str]
    kernel_first: list[Slot]


def _java_equivalent(layer: Any, inputs: int, width: int | None = None) -> Layer:
    """The layer as the part that has an entry in the table."""
    if isinstance(layer, NoiseLayer):
        return Dropout(input_dropout=layer.noise())
    if isinstance(layer, ActivationLayer) and layer.input_dropout is not None:
        return Dropout(input_dropout=layer.input_dropout)
    if isinstance(layer, ActivationLayer) and isinstance(layer.activation, PositionSoftmax):
        return ActivationLayer("softmax")
    if type(layer) is attention.MultiHeadAttention:
        return (attention.SelfAttention if inputs == 1 else attention.AttentionVertex)(
            **layer.given()
        )
    if isinstance(layer, Output | LossLayer | CenterLossOutput) and width:
        given = layer.activation
        given = dense_activation(given, layer.loss) if isinstance(layer, Output) else given
        activation, loss = head(given, layer.loss, width)
        return layer.with_fields(activation=activation, loss=loss)
    if isinstance(layer, Subset) and layer.axis is None:
        return layer.with_fields(axis=1)
    return layer  # type: ignore[no-any-return]


def entry_for(layer: Layer, shapes: Sequence[ExampleShape], strict: bool = True) -> Any:
    """The first entry for this kind of layer on these inputs. Unless `strict`, perhaps None."""
    part = type(_java_equivalent(layer, len(shapes)))
    rank = SERIES if shapes[0].series and len(shapes[0]) == 1 else len(shapes[0])
    entries = [entry for entry in LAYERS if isinstance(entry, LayerEntry) and entry.part is part]
    fitting = [entry for entry in entries if not entry.ranks or rank in entry.ranks]
    if strict and not fitting:
        where = f" on an input of shape {shapes[0].outside}" if entries else ""
        raise Inexpressible(f"{type(layer).__name__}{where}")
    return next(iter(fitting), None)


def wants_first(layer: Any, entry: LayerEntry, shape: ExampleShape, as_held: bool) -> bool:
    """Whether DL4J must get the layer's input with its channels first."""
    activation = getattr(layer, "activation", None)
    if isinstance(layer, ActivationLayer) and isinstance(activation, Softmax | PositionSoftmax):
        return isinstance(activation, PositionSoftmax)
    if isinstance(layer, ActivationLayer | NoiseLayer):
        kind = layer.noise() if isinstance(layer, NoiseLayer) else layer.input_dropout
        return as_held or isinstance(kind, noise.Spatial)
    if isinstance(layer, GlobalPool) and not (shape.series or layer.keep_axes):
        return shape.channels_first
    if isinstance(layer, Subset):
        return layer.axis is None or shape.channels_first
    steps_last = isinstance(layer, MaskLayer | Stack | Embedding) and len(shape) == SERIES
    return steps_last or shape.channels_first or not entry.takes_channels_last


def layer_json(
    layer: Layer,
    inputs: Sequence[ExampleShape],
    output: ExampleShape,
    first: bool,
    slots: deque[Slot],
    backprop: bool | None,
) -> LayerJson:
    """The JSON for a layer and its wrappers. Its parameters are taken off the front of `slots`.

    `backprop` is None unless the layer is frozen, which DL4J can only do from outside.
    """
    *wrappers, core = [one for one in unwrapped(layer) if not isinstance(one, Frozen)]
    core = _java_equivalent(core, len(inputs), output[-1] if output else None)
    if isinstance(core, attention.AttentionVertex) and len(inputs) == 2:
        raise Inexpressible("attention with two inputs; give it the keys again as its values")
    if isinstance(core, Elementwise) and len(set(map(len, inputs))) > 1:
        raise Inexpressible("a vector that is spread over a series or an image")
    own = [slots.popleft() for _ in declare(layer, inputs)]
    keys = list(declare(core, inputs))
    entry, json = _matched(core, inputs)
    json |= entry.shape_keys(core, inputs, first)
    json |= entry.sized(core, inputs, output) if entry.sized else {}
    # Frozen, it draws nothing, and DL4J would fail to pass a gradient through it.
    if core.input_dropout is not None and not backprop:
        json["idropout"] = DROPOUTS.write(core.input_dropout)
    if own or entry.is_same_diff or isinstance(core, _TRAINABLE_IN_JAVA):
        json |= write_options(own[: len(keys)], keys, entry.is_same_diff)
    if wrappers and _is_graves_both_ways(wrappers[-1], core):
        json[TAG] = json[TAG].replace("GravesLSTM", "GravesBidirectionalLSTM")
        wrappers.pop()
    for wrapper in reversed(wrappers):
        json = _wrapped(wrapper, json, entry)
    if backprop is not None and not entry.is_vertex:
        json = _wrapped(Frozen(core, backprop), json, entry)
    elif backprop is False and own:
        json = {TAG: f"{LAYERS.package}graph.FrozenVertex", "underlying": json}
    return LayerJson(json, entry.is_vertex, keys, _kernel_first(core, own))


def _is_graves_both_ways(wrapper: Layer, core: Any) -> bool:
    """That class applies the mask, which a GravesLSTM inside Bidirectional does not."""
    summed = isinstance(wrapper, Bidirectional) and wrapper.mode == "add"
    plain = core.input_dropout is None and not core.constraints
    return summed and plain and getattr(core, "peepholes", False) and core.masked_state != "ignore"


def _matched(layer: Layer, inputs: Sequence[ExampleShape]) -> tuple[Any, Json]:
    ranks = entry_for(layer, inputs).ranks
    return LAYERS.match(layer, _HANDLED, lambda entry: getattr(entry, "ranks", ()) == ranks)


def _wrapped(wrapper: Layer, inner: Json, inner_entry: LayerEntry) -> Json:
    entry, json = LAYERS.match(wrapper, _HANDLED)
    recurrent = inner_entry.java.endswith(("LSTM", "SimpleRnn"))
    if not isinstance(wrapper, Frozen) and not (recurrent and _is_plain(entry)):
        raise Inexpressible(f"{type(wrapper).__name__} around this kind of layer")
    if isinstance(wrapper, Bidirectional) and "underlying" in inner:
        raise Inexpressible("Bidirectional around another wrapper (it cannot train one)")
    assert isinstance(entry, LayerEntry)
    return json | {entry.inner: inner} | ({"bwd": inner} if entry.inner == "fwd" else {})


def _is_plain(wrapper: Any) -> bool:
    return not wrapper.ranks


def _kernel_first(layer: Layer, slots: Sequence[Slot]) -> list[Slot]:
    if not isinstance(layer, Conv1D | ConvTranspose3D):
        return []
    weights = [slot for slot in slots if slot.param.role == "weight"]
    if any(isinstance(one, NormConstraint) for slot in weights for one in slot.constraints):
        raise Inexpressible("a norm constraint on this layer, whose axes it mistakes")
    return [] if layer.kernel_first else weights
