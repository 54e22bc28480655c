"""A network as DL4J's layers and vertices, with the preprocessors that they need between them.

Inputs and outputs keep Lamina's axis order. In between, an array is reordered for a class that only
takes its channels first, and a series is folded into rows for one that only takes vectors.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from lamina.errors import FormatError
from lamina.formats.dl4j.json_object import Json
from lamina.formats.dl4j.links import Inexpressible
from lamina.formats.dl4j.reading.arranging import FLATTENING, HEADS, STEPWISE
from lamina.formats.dl4j.reading.steps import applies_dropout
from lamina.formats.dl4j.tables import preprocessors
from lamina.formats.dl4j.tables.vertices import NAMED_INPUT
from lamina.formats.dl4j.writing.describing import LayerJson, entry_for, layer_json, wants_first
from lamina.formats.dl4j.writing.substitutes import substitute
from lamina.layers.base import Layer
from lamina.layers.batch_norm import BatchNorm
from lamina.layers.capsules import PrimaryCapsules
from lamina.layers.dense import ActivationLayer
from lamina.layers.dropout import Dropout
from lamina.layers.prepared import FixedSize, Prepared, shape_after
from lamina.layers.rearranging import FoldTime, Permute, UnfoldTime
from lamina.layers.reshape import Flatten, Reshape
from lamina.layers.series import DuplicateToSeries
from lamina.layers.signal import ExampleShape
from lamina.layers.subgraph import Subgraph
from lamina.layers.topology import STATE, Shared, ordered
from lamina.layers.wrappers import Frozen, TimeDistributed, unwrapped
from lamina.network.blueprint import Blueprint
from lamina.network.slots import Slot
from lamina.nn.activations import Identity, PositionSoftmax, Softmax

_MOVES = (Flatten, Reshape, Permute, FixedSize, FoldTime)


@dataclass(eq=False)
class Vertex:
    """An input, layer or vertex of the written network. An input has no sources."""

    name: str
    sources: Sequence["Vertex"] = ()
    layer: LayerJson | None = None
    preprocessor: Json | None = None


class _Value(NamedTuple):
    """A Lamina signal of this `shape`, as DL4J holds it.

    Attributes:
        first: Whether DL4J's array has its channels first.
        folded: Whether each step of the series is a row of its own.
        pending: The preprocessors that lead from the vertex's output to this array.
        origin: The network input that the mask comes from.
        trained: Whether any layer on the way to it is trained.
    """

    vertex: Vertex
    shape: ExampleShape
    first: bool
    folded: bool = False
    pending: tuple[Json, ...] = ()
    origin: str | None = None
    trained: bool = False

    def then(self, steps: Sequence[Json], **changes: Any) -> "_Value":
        return self._replace(pending=(*self.pending, *steps), **changes)

    def arranged(self, folded: bool, first: bool) -> "_Value":
        """The same signal, folded and ordered as asked."""
        held, rank = self, len(self.shape) - folded
        if folded != self.folded:
            if len(self.shape) != 2:
                raise Inexpressible(f"a series whose steps have the shape {self.shape.step}")
            step = preprocessors.folding(folded, self.first if folded else first)
            held = self.then([step], folded=folded, first=first)
        if held.first == first or rank < 2:
            return held._replace(first=first)
        axes = tuple(range(1, rank + 1))
        order = (rank, *axes[:-1]) if first else (*axes[1:], 1)
        return held.then(preprocessors.permuting(order), first=first)


@dataclass(frozen=True)
class _Wrappers:
    """What the wrappers around a layer ask of it. `backprop` is None unless it is frozen."""

    stepwise: bool = False
    backprop: bool | None = None

    def frozen(self, backprop: bool) -> "_Wrappers":
        return replace(self, backprop=backprop and self.backprop is not False)


@dataclass
class Emitter:
    """Collects the written network. `vertices` are in the order of their parameters."""

    inputs: list[Vertex] = field(default_factory=list)
    vertices: list[Vertex] = field(default_factory=list)
    outputs: list[Vertex] = field(default_factory=list)
    _slots: deque[Slot] = field(default_factory=deque)

    @classmethod
    def of(cls, blueprint: Blueprint) -> "Emitter":
        """The vertices for a blueprint, or an error that names what DL4J cannot express."""
        emitter = cls(_slots=deque(blueprint.slots))
        held = {name: emitter._input(name, blueprint.shapes[name]) for name in blueprint.inputs}
        for node in blueprint.nodes:
            try:
                result = emitter._add(
                    node.name, node.layer, _sources(held, node.sources), _Wrappers()
                )
                if node.name in blueprint.outputs:
                    result = emitter._output(node.name, result)
            except Inexpressible as error:
                raise FormatError(
                    f"{node.label}: DL4J cannot express {error}. Change that, or export to ONNX."
                ) from None
            held[node.name] = result
        for vertex in filter(_lacks_capsule_count, emitter.vertices):
            raise FormatError(
                f"layer {vertex.name!r}: DL4J's capsules need an image of fixed size."
            )
        emitter.outputs = [held[name].vertex for name in blueprint.outputs]
        return emitter

    def _input(self, name: str, shape: ExampleShape) -> _Value:
        if shape.series and len(shape) > 2:
            raise FormatError(
                f"input {name!r}: DL4J cannot express a series of images or volumes. Declare a "
                "series of vectors, and reshape each step."
            )
        self.inputs.append(Vertex(name))
        held = _Value(
            self.inputs[-1], shape, shape.channels_first, origin=name if shape.series else None
        )
        if len(shape) < 3 or None in shape:
            return held
        # This lets images through as they are. It records their size, and admits flat ones too.
        return held.then(preprocessors.reshaping([shape.features], shape.outside))

    def _output(self, name: str, held: _Value) -> _Value:
        held = held.arranged(False, held.shape.channels_first)
        if held.pending or held.vertex.name != name:
            for vertex in self.vertices:
                vertex.name += "_inner" * (vertex.name == name)
            held = self._leaf(name, ActivationLayer("identity"), [held], _Wrappers())
        return held

    def _add(self, name: str, layer: Layer, given: list[_Value], within: _Wrappers) -> _Value:
        if layer.input_dropout is not None and not _keeps_dropout(layer):
            noise = ActivationLayer("identity", input_dropout=layer.input_dropout)
            given = [
                self._leaf(f"{name}_noise{i}", noise, [x], within) for i, x in enumerate(given)
            ]
            layer = layer.with_fields(input_dropout=None)
        layer = substitute(layer, given[0].shape)
        if isinstance(layer, Frozen):
            return self._add(name, layer.inner, given, within.frozen(layer.backprop))
        if isinstance(layer, Prepared):
            first = self._add(f"{name}_before", layer.before, given[:1], within)
            return self._add(name, layer.inner, [first, *given[1:]], within)
        if isinstance(layer, TimeDistributed) and not within.stepwise:
            return self._add(name, layer.inner, given, replace(within, stepwise=True))
        if isinstance(layer, Subgraph):
            held = dict(zip(layer.inputs, given, strict=True))
            for node in ordered(layer.inputs, layer.nodes):
                inner = name if node.name == layer.output else f"{name}_{node.name}"
                held[node.name] = self._add(inner, node.layer, _sources(held, node.sources), within)
            orders = tuple(one.shape.channels_first for one in given)
            if layer.channels_first not in (None, orders) and any(
                len(one.shape) > 1 for one in held.values()
            ):
                raise Inexpressible("a nested network with another axis order")
            return held[layer.output]
        if isinstance(layer, _MOVES):
            return _moved(layer, given[0], within.stepwise)
        if _has_separate_activation(layer, given[0].shape):
            plain = self._leaf(
                f"{name}_linear", layer.with_fields(activation="identity"), given, within
            )
            return self._leaf(name, ActivationLayer(layer.activation), [plain], within)  # type: ignore[attr-defined]
        return self._leaf(name, layer, given, within)

    def _leaf(self, name: str, layer: Layer, given: list[_Value], within: _Wrappers) -> _Value:
        """Emit one layer, perhaps in wrappers that DL4J has too."""
        core, shape = unwrapped(layer)[-1], given[0].shape
        for frozen in (one for one in unwrapped(layer) if isinstance(one, Frozen)):
            within = within.frozen(frozen.backprop)
        trained, waiting = any(held.trained for held in given), len(self._slots)
        if within.backprop and isinstance(core, BatchNorm) and not trained:
            # DL4J fails to pass a gradient through a frozen batch norm, and here none is needed.
            within = within.frozen(False)
        if isinstance(core, Shared | UnfoldTime):
            raise Inexpressible(type(core).__name__)
        if isinstance(core, FLATTENING) and len(shape) - shape.series > 1:
            given = [_moved(Flatten(), given[0], shape.series), *given[1:]]
        shapes = [held.shape for held in given]
        result = shape_after(TimeDistributed(layer) if within.stepwise else layer, shapes)
        folded = within.stepwise
        if isinstance(layer, STEPWISE) and shapes[0].series:
            folded = len(shapes[0]) > 2 or not entry_for(core, shapes, strict=False)
        seen = [one.step if folded else one for one in shapes]
        entry = entry_for(core, seen)
        first = wants_first(core, entry, seen[0], given[0].first)
        described = layer_json(
            layer, seen, result.step if folded else result, first, self._slots, within.backprop
        )
        if key := NAMED_INPUT.get(type(core)):
            described.json[key] = self._named_input(core, given)
            given = given[:1]
        elif len(given) > 1 and not described.is_vertex:
            raise Inexpressible("a recurrent layer that starts from another's state")
        vertex = self._vertex(name, described, [held.arranged(folded, first) for held in given])
        if isinstance(core, PrimaryCapsules | DuplicateToSeries):
            first = result.channels_first
        origin = described.json.get("inputName") or next(
            (x.origin for x in given if x.origin), None
        )
        trained |= within.backprop is None and len(self._slots) < waiting
        return _Value(vertex, result, first, folded, (), origin, trained)

    def _named_input(self, layer: Layer, given: list[_Value]) -> str | None:
        last = given[-1]
        if isinstance(layer, DuplicateToSeries) and not (last.vertex in self.inputs and last.first):
            raise Inexpressible("a length that is not that of a channels-first input")
        return None if getattr(layer, "ignore_mask", False) else last.origin

    def _vertex(self, name: str, described: LayerJson, given: list[_Value]) -> Vertex:
        sources, own = [held.vertex for held in given], None
        for index, held in enumerate(given):
            step = preprocessors.composed(held.pending)
            if step and described.is_vertex:
                sources[index] = Vertex(f"{name}_input{index}", [held.vertex], None, step)
                self.vertices.append(sources[index])
            else:
                own = step
        self.vertices.append(Vertex(name, sources, described, own))
        return self.vertices[-1]


def _sources(held: dict[str, _Value], names: Sequence[str]) -> list[_Value]:
    if any(name.endswith(STATE) for name in names):
        raise Inexpressible("a recurrent layer's state as an input")
    return [held[name] for name in names]


def _keeps_dropout(layer: Layer) -> bool:
    """Whether the Java class applies the dropout on its own input."""
    return applies_dropout(type(layer)) and not isinstance(layer, Dropout)


def _has_separate_activation(layer: Any, shape: ExampleShape) -> bool:
    """DL4J's batch norm applies none, and its softmax needs an axis order of its own."""
    activation = getattr(layer, "activation", Identity())
    if isinstance(layer, BatchNorm):
        return activation != Identity()
    across = isinstance(activation, Softmax | PositionSoftmax) and len(shape) > 1
    return across and not isinstance(layer, (*HEADS, *FLATTENING, ActivationLayer))


def _lacks_capsule_count(vertex: Vertex) -> bool:
    return vertex.layer is not None and vertex.layer.json.get("capsules", 0) is None


def _moved(layer: Layer, held: _Value, stepwise: bool) -> _Value:
    """A layer that only moves values becomes preprocessors of whatever reads it."""
    result = shape_after(TimeDistributed(layer) if stepwise else layer, [held.shape])
    if isinstance(layer, FixedSize):
        if _lacks_capsule_count(held.vertex):
            held.vertex.layer.json["capsules"] = result.outside[0]  # type: ignore[union-attr]
        return held._replace(shape=result)
    held = held.arranged(stepwise, held.shape.channels_first)
    before, after = (one.step if stepwise else one for one in (held.shape, result))
    if isinstance(layer, Permute):
        steps = preprocessors.permuting(layer.order)
    elif isinstance(layer, FoldTime) and len(before) == 2:
        steps = [preprocessors.folding(True, held.first)]
    elif before.outside == after.outside:
        steps = []
    elif None in before or isinstance(layer, FoldTime) or max(len(before), len(after)) > 4:
        raise Inexpressible(f"a change of shape from {before.outside} to {after.outside}")
    elif stepwise and 2 in (len(before), len(after)):
        raise Inexpressible("a series within each step of a series")
    else:
        steps = preprocessors.reshaping(before.outside, after.outside, held.first)
    return held.then(steps, shape=result, first=result.channels_first)
