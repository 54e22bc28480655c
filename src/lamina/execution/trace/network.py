"""The forward pass through a whole network."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from lamina.engine import Array, dims, ir
from lamina.engine.context import Random
from lamina.engine.tensor import tensor
from lamina.execution.feed import Field
from lamina.execution.scalars import Scalars
from lamina.execution.trace.buffers import Buffers
from lamina.execution.trace.parameters import TracedParameters
from lamina.execution.trace.state import CarriedState
from lamina.layers.alignment import aligned, restored
from lamina.layers.base import Inputs, LayerContext, Parameters
from lamina.layers.signal import Signal, select
from lamina.layers.stepwise import depend_on_position
from lamina.layers.topology import Node, upstream, walk
from lamina.network.blueprint import Blueprint
from lamina.network.offsets import NO_OFFSETS, offsets_of
from lamina.network.slots import Slot

# Each layer numbers its random draws within a block of its own, so that they are the same whatever
# else a program computes. Weight noise takes the upper half.
_SITES_PER_LAYER = 1 << 16


class Trace(Buffers):
    """Traces a network's layers between the buffers.

    Attributes:
        offsets: What the caller subtracts from the data and adds to the outputs.
    """

    def __init__(
        self,
        blueprint: Blueprint,
        fields: Collection[Field],
        sizes: Mapping[str, dims.Size],
        scalars: Scalars,
        integers: Collection[Field] = (),
    ) -> None:
        super().__init__(blueprint, fields, sizes, scalars, integers)
        self.offsets, self._parameters = offsets_of(blueprint), TracedParameters(self)
        self.needing_larger_batch: list[str] = []
        self.raw_inputs: dict[str, Array] = {}
        self.entered: list[str] = []
        self.streaming = False
        layers = (node.layer for node in blueprint.nodes)
        self._aligns = blueprint.options.align_series and depend_on_position(layers)

    def forward(
        self,
        training: bool | Collection[str],
        targets: Collection[str] | None = None,
        normalize: bool = True,
        remember: bool = False,
    ) -> dict[str, Signal]:
        """The signals of `targets`, by default the outputs.

        `training` may name the only layers in training mode. With `remember`, recurrent layers go
        on from the state in the "carry" fields, and leave theirs in the outputs
        "carry:<i>:<layer>".
        """
        blueprint = self.blueprint
        self.offsets = self.offsets if normalize else NO_OFFSETS
        needed = upstream(blueprint.nodes, blueprint.outputs if targets is None else targets)
        memory = CarriedState(self, self.entered, self.streaming) if remember else None

        def prepare(node: Node, inputs: Inputs) -> tuple[Parameters, LayerContext]:
            context = self.context(
                node, training if isinstance(training, bool) else node.name in training
            )
            context = replace(context, memory=memory)
            self.entered.append(node.name)
            return self.parameters(node, context), context

        # A layer that another shares is traced for its parameters even if its output is not needed.
        last = max((node.index for node in blueprint.nodes if node.name in needed), default=-1)
        nodes = self.offsets.nodes(blueprint)[: last + 1]
        if given := [field.name for field in self.fields if field.role == "activation"]:
            entries = {name: self._activation(name) for name in given}
            trunk = upstream(blueprint.nodes, given)
            nodes = [node for node in nodes if node.name in needed - trunk]
        else:
            entries = {name: self._entry(name, normalize) for name in blueprint.inputs}
        signals = walk(nodes, entries, prepare)
        wanted = blueprint.outputs if targets is None else targets
        return {name: restored(signals[name]) for name in wanted}

    def context(self, node: Node, training: bool) -> LayerContext:
        return LayerContext(
            training=training,
            random=Random(node.index * _SITES_PER_LAYER, self.batch),
            scheduled=self.scalars.scheduled,
            update=self._parameters.update,
            stored=self._parameters.stored,
            require=self.require,
            needs_larger_batch=lambda: self.needing_larger_batch.append(node.name),
            aligns=self._aligns and not self.streaming,
        )

    def parameters(self, node: Node, context: LayerContext) -> dict[str, Array]:
        shared = replace(context, random=Random(context.random.site + _SITES_PER_LAYER // 2))
        return self._parameters.of(node, shared)

    def _activation(self, name: str) -> Signal:
        shape = self.blueprint.shapes[name]
        sizes = [self.batch, *(self.sizes["steps"] if size is None else size for size in shape)]
        mask = self.mask(Field("mask"), sizes[:2]) if None in shape else None
        value = self.read(Field("activation", name), sizes)
        return Signal(value, mask, shape.series, shape.channels_first)

    def _entry(self, name: str, normalize: bool) -> Signal:
        shape, field = self.blueprint.shapes[name], Field("x", name)
        sizes = [self.sizes.get(f"{name}.{i}", size) for i, size in enumerate(shape)]
        with ir.scope(f"input {name!r}"):
            self.raw_inputs[name] = self.read(field, shape.arranged((self.batch, *sizes)))
            mask = self.mask(Field("mask", name), (self.batch, *sizes[:1]))
            raw = shape.to_inside(self.raw_inputs[name])
            x = select(mask, raw)
            self.require_finite(shape.to_outside(x), field)
            filled = mask is not None and getattr(
                self.blueprint.inputs[name], "keeps_masked", False
            )
            if normalize and (scaling := self.offsets.scaling(self.blueprint, name, x.shape[-1])):
                x = select(mask, (x - scaling.subtract) * scaling.multiply + scaling.add)
            elif filled:
                x = np.where(np.isfinite(raw), raw, 0)
            signal = Signal(x, mask, shape.series, shape.channels_first, filled=filled)
            return aligned(signal) if Field("padded_before", name) in self.fields else signal

    def unscaled(self, name: str, signal: Signal) -> Array:
        """An output in the labels' own units, still channels-last, and without its offset."""
        if name in self.offsets.outputs and signal.mask is not None:
            ones = np.ones_like(signal.value[..., :1])
            self.output(f"unmasked:{name}", signal.shape.to_outside(select(signal.mask, ones)))
        scaling = self.offsets.scaling(self.blueprint, name, (1, *signal.value.shape)[-1])
        if scaling is None:
            return signal.value
        return select(
            signal.mask, (signal.value - scaling.add) / scaling.multiply + scaling.subtract
        )

    def mean(self, total: Array | float, divisor: Array) -> Array:
        return tensor(total / divisor if self.blueprint.options.reduction == "mean" else total)

    def write_gradients(
        self,
        seeds: Sequence[tuple[Array | float, Array | float]],
        slots: Sequence[Slot],
        inputs: bool = False,
        tables: Sequence[str] = (),
    ) -> None:
        """Fill the slots' gradients and, with `inputs`, the outputs "x:<name>"."""
        self._parameters.write_gradients(seeds, slots, self.raw_inputs if inputs else {}, tables)
