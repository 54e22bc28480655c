"""Fitting steps to the shapes that reach them, which makes most preprocessors vanish.

DL4J's arrays have no meaning of their own: each layer reads its input in the axis order that it was
told, and preprocessors fold time into the batch and back. Lamina's layers know their inputs' axes,
and apply to each step of a series, so only the moves that really change something are kept.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from lamina.errors import FormatError
from lamina.formats.dl4j.reading.inputs import SHAPE_KEEPING
from lamina.formats.dl4j.reading.steps import Step, StepGraph, error_context
from lamina.formats.dl4j.tables.layer_table import InputSpec, Op
from lamina.layers.autoencoders import Reconstructing
from lamina.layers.base import Layer
from lamina.layers.batch_norm import BatchNorm
from lamina.layers.dense import ActivationLayer, Dense
from lamina.layers.dropout import Dropout
from lamina.layers.embedding import Embedding
from lamina.layers.merging import Elementwise, Merge
from lamina.layers.output import LossLayer, Output
from lamina.layers.prepared import FixedSize, Prepared, shape_after
from lamina.layers.rearranging import FoldTime, Permute, ReshapeBatch, Subset, UnfoldTime
from lamina.layers.recurrent import Recurrent
from lamina.layers.reshape import Flatten, Reshape
from lamina.layers.scaling import ElementwiseMultiplication
from lamina.layers.signal import ExampleShape
from lamina.layers.special_outputs import CenterLossOutput, OneClassOutput
from lamina.layers.wrappers import Frozen, TimeDistributed, unwrapped
from lamina.network.inputs import Input
from lamina.nn.activations import PositionSoftmax, Softmax

FLATTENING = (
    *(Dense, Output, Reconstructing, ElementwiseMultiplication, CenterLossOutput, OneClassOutput),
    Recurrent,
)
"""Layers that flatten an image themselves."""
STEPWISE = (
    *FLATTENING[:-1],
    BatchNorm,
    ActivationLayer,
    Dropout,
    Embedding,
    Elementwise,
    LossLayer,
)
"""Layers that do to a series of vectors what they would do to each step."""
HEADS = (Output, LossLayer, CenterLossOutput, OneClassOutput)


@dataclass
class _Path:
    """A step's input on its way through the preprocessor.

    Attributes:
        folded: Whether DL4J would now hold each step of the series as a row of its own.
        moves: Each move so far, with the shape and the folding that it met.
    """

    shape: ExampleShape
    folded: bool = False
    moves: list[tuple[Layer, ExampleShape, bool]] = field(default_factory=list)

    @property
    def seen(self) -> ExampleShape:
        """The shape of one row of DL4J's array."""
        return self.shape.step if self.folded else self.shape

    def move(self, layer: Layer) -> None:
        self.moves.append((layer, self.shape, self.folded))
        self.shape = shape_after(TimeDistributed(layer) if self.folded else layer, [self.shape])

    def last_move(self, *kinds: type) -> Any:
        """Take the last move back and return it, if it is of these kinds."""
        if not self.moves or not isinstance(self.moves[-1][0], kinds):
            return None
        if self.moves[-1][2] != self.folded:
            return None
        layer, self.shape, _ = self.moves.pop()
        return layer

    def read_as(self, first: bool) -> None:
        """Give the same array's axes another meaning."""
        if self.shape.channels_first != first:
            unmoved = Permute(tuple(range(1, len(self.seen) + 1)))
            self.move(
                (self.last_move(Reshape, Permute) or unmoved).with_fields(channels_first=first)
            )

    def conform(self, spec: InputSpec) -> None:
        """Make the flow what the next layer takes, or say why it cannot be."""
        if spec.first is not None and (len(self.seen) > 1 or spec.sizes):
            self.read_as(spec.first)
        found = self.seen.outside
        wanted = None if spec.tokens else spec.sizes
        if wanted is None and spec.width and len(found) == 1:
            wanted = (spec.width,)
        if spec.total and found.count(None) == 1 and not all(wanted or [None]):
            known = math.prod(size for size in found if size)
            wanted = tuple(size or spec.total // known for size in found)
        if wanted is None:
            return
        if len(found) != len(wanted) or any(
            a and b and a != b for a, b in zip(found, wanted, strict=True)
        ):
            raise FormatError(f"it takes {_described(wanted)}, but it gets {_described(found)}.")
        if any(b and not a for a, b in zip(found, wanted, strict=True)):
            self.move(FixedSize(wanted))


def _described(sizes: tuple[Any, ...]) -> str:
    return f"({', '.join(['batch', *(str(size or 'any') for size in sizes)])})"


def arrange(network: StepGraph, inputs: Mapping[str, Input]) -> dict[str, tuple[Any, ...]]:
    """The entries of the Lamina graph: `{name: (layer, *sources)}`."""
    flows = {name: _Path(given.shape) for name, given in inputs.items()}
    entries = {}
    for step in network.steps:
        with error_context(step.label):
            given = [flows[source] for source in step.sources]
            layer, flows[step.name] = _arranged(step, given, step.name in network.outputs)
        entries[step.name] = (layer, *step.sources)
    return entries


def _arranged(step: Step, given: list[_Path], is_output: bool) -> tuple[Layer, _Path]:
    flow = _Path(given[0].shape, given[0].folded)
    only_moves = step.source.short == "PreprocessorVertex"
    ops = step.ops + [Op(ActivationLayer("identity"))] * only_moves
    layer, spec = ops[-1]
    for op in ops[:-1]:
        _preprocess(flow, op)
    core = unwrapped(layer)[-1]
    if flow.folded and is_output:
        flow.folded = False
        flow.move(FoldTime())
    flow.conform(spec)
    plain = all(isinstance(one, Frozen) for one in unwrapped(layer)[:-1])
    if plain and isinstance(core, FLATTENING[:-1]):
        flow.last_move(Flatten)
    layer = _adapted(layer, flow.seen)
    if flow.folded and not (plain and isinstance(core, STEPWISE) and len(flow.seen) == 1):
        layer = TimeDistributed(layer)

    shapes = [flow.shape, *(other.shape for other in given[1:])]
    keeps_shape = plain and isinstance(core, SHAPE_KEEPING)
    result = _Path(flow.shape if keeps_shape else shape_after(layer, shapes), flow.folded)
    before = [TimeDistributed(move) if folded else move for move, _, folded in flow.moves]
    if only_moves and before:
        layer = before.pop()
    return Prepared(layer, before if before[1:] else before[0]) if before else layer, result


def _preprocess(flow: _Path, op: Op) -> None:
    layer, spec = op
    rank = len(flow.seen)
    if isinstance(layer, FoldTime):
        if rank > 1:
            flow.conform(spec)
            flow.folded = True
    elif isinstance(layer, UnfoldTime):
        _unfold(flow, bool(spec.first))
    elif isinstance(layer, Flatten):
        if rank > 1:
            flow.conform(_unless_known(spec, flow.seen))
            flow.move(layer)
    elif isinstance(layer, Reshape):
        # A preprocessor that makes images lets one through as it is.
        if not (spec.flat and rank == len(layer.sizes)) and flow.seen.outside != layer.sizes:
            flow.conform(InputSpec(total=spec.total))
            flow.move(layer)
    elif isinstance(layer, Permute):
        _permute(flow, layer, _unless_known(spec, flow.seen))
    else:
        flow.move(layer)


def _unless_known(spec: InputSpec, shape: ExampleShape) -> InputSpec:
    """Old releases did not check the sizes that a preprocessor states, and some are wrong."""
    return spec if None in shape else InputSpec(first=spec.first)


def _unfold(flow: _Path, first: bool) -> None:
    if flow.folded:
        if flow.shape.channels_first != first:
            flow.read_as(first)
        flow.folded = False
    elif len(flow.seen) == 1:
        flow.move(Reshape((-1, 1) if first else (1, -1), channels_first=first))


def _permute(flow: _Path, layer: Permute, spec: InputSpec) -> None:
    flow.conform(spec)
    order = layer.order
    if earlier := flow.last_move(Permute):
        order = tuple(earlier.order[axis - 1] for axis in order)
    # A move of the channels from one end to the other then costs nothing, and keeps the mask.
    axes = tuple(range(1, len(order) + 1))
    first = {(axes[-1], *axes[:-1]): True, (*axes[1:], 1): False}.get(order)
    if len(order) == 2 and order != axes:
        first = not flow.shape.channels_first
    flow.move(Permute(order, channels_first=first))


def _adapted(layer: Any, shape: ExampleShape) -> Any:
    """The layer in the form that means for this input what it meant to DL4J."""
    if isinstance(layer, Frozen):
        return layer.with_fields(inner=_adapted(layer.inner, shape))
    if isinstance(layer, Merge | Subset) and layer.axis == shape.channel_axis % (len(shape) + 1):
        return layer.with_fields(axis=None)
    by_rows = isinstance(layer, ReshapeBatch) and layer.order == "C" and None not in shape
    if by_rows and math.prod(layer.shape[1:]) == math.prod(shape):
        return Reshape(layer.shape[1:])
    hidden = not isinstance(layer, HEADS + FLATTENING) and layer.built_in
    if hidden and type(getattr(layer, "activation", None)) is Softmax and shape.channel_axis > 0:
        return layer.with_fields(activation=PositionSoftmax())
    return layer
