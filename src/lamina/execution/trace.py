"""One trace of a network: its inputs, parameters and gradients as tensors of a program."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lamina.engine import Array, dims, ir, ops
from lamina.engine.context import Random
from lamina.engine.differentiate import differentiate
from lamina.engine.primitives import sources
from lamina.engine.tensor import Tensor, value_of
from lamina.execution.feed import Field
from lamina.execution.scalars import DIVISOR, Scalars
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


class Check(NamedTuple):
    """A condition on data: `invalid` is NaN where `values` is not what is `expected`, else 0."""

    invalid: ir.Value
    values: ir.Value
    subject: str
    expected: str


class Trace:
    """Collects what a program reads, checks and writes.

    Args:
        fields: The arrays that the program is given.
        sizes: What stands for "batch" and each free size: a symbol, or a number.
        integers: The fields whose arrays are int64.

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
        self.blueprint, self.fields, self.sizes, self.scalars = blueprint, fields, sizes, scalars
        self.batch, self.offsets = sizes["batch"], offsets_of(blueprint)
        self.integers = integers
        self.shapes: dict[Field, dims.Shape] = {}
        self.outputs: dict[str, ir.Value] = {}
        self.writes: list[ir.Write] = []
        self.checks: list[Check] = []
        self.needing_larger_batch: list[str] = []
        self.raw_inputs: dict[str, Array] = {}
        self.entered: list[str] = []
        self._flat: dict[Slot, ir.Value] = {}
        self._slot_of: dict[ir.Value, Slot] = {}
        self._noiseless: dict[ir.Value, Array] = {}
        self._changes: dict[Slot, list[Array]] = {}
        self._carried: list[str] = []
        self.streaming = False
        layers = (node.layer for node in blueprint.nodes)
        self._aligns = blueprint.options.align_series and depend_on_position(layers)

    def read(self, field: Field, shape: Sequence[Any]) -> Array:
        """The array of that field, which must then have this shape; None if it is not given.

        It comes as floats, from which `astype(int)` gets integers back exactly.
        """
        if field not in self.fields:
            return None
        self.shapes[field] = tuple(shape)
        dtype = ir.INT if field in self.integers else ir.FLOAT
        return Tensor(sources.read(field.buffer, 0, tuple(shape), dtype)).astype(float)

    def output(self, name: str, tensor: Array) -> None:
        self.outputs[name] = value_of(tensor)

    def require(self, valid: Array, values: Array, expected: str, subject: str = "") -> None:
        invalid = values * 0 if valid is None else np.where(valid, 0, np.nan)
        subject = subject or f"the input of {ir.current_layer()}"
        self.checks.append(Check(value_of(invalid), values.value, subject, expected))

    def require_finite(self, values: Array, field: Field) -> None:
        self.require(None, values, "a finite number", field.title(self.blueprint))

    def program(self) -> ir.Program:
        writes = [ir.Write(f"out:{name}", 0, value) for name, value in self.outputs.items()]
        sums = [Tensor(check.invalid).sum() for check in self.checks]
        return ir.Program(self.writes + writes, value_of(sum(sums)) if sums else None)

    # The forward pass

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

        def prepare(node: Node, inputs: Inputs) -> tuple[Parameters, LayerContext]:
            context = self.context(
                node, training if isinstance(training, bool) else node.name in training
            )
            context = replace(context, memory=self if remember else None)
            self.entered.append(node.name)
            return self.parameters(node, context), context

        entries = {name: self._entry(name, normalize) for name in blueprint.inputs}
        # A layer that another shares is traced for its parameters even if its output is not needed.
        last = max((node.index for node in blueprint.nodes if node.name in needed), default=-1)
        signals = walk(self.offsets.nodes(blueprint)[: last + 1], entries, prepare)
        wanted = blueprint.outputs if targets is None else targets
        return {name: restored(signals[name]) for name in wanted}

    def context(self, node: Node, training: bool) -> LayerContext:
        return LayerContext(
            training=training,
            random=Random(node.index * _SITES_PER_LAYER, self.batch),
            scheduled=self.scalars.scheduled,
            update=self._update,
            stored=lambda w: self._noiseless.get(w.value, w),
            require=self.require,
            needs_larger_batch=lambda: self.needing_larger_batch.append(node.name),
            aligns=self._aligns and not self.streaming,
        )

    def parameters(self, node: Node, context: LayerContext) -> dict[str, Array]:
        shared = replace(context, random=Random(context.random.site + _SITES_PER_LAYER // 2))
        p = {}
        for slot in self.blueprint.slots_of(node):
            self._flat[slot] = sources.read("params", slot.offset, (slot.size,))
            w = slot.shaped(Tensor(self._flat[slot]))
            self._slot_of[w.value] = slot
            noise, bias = slot.options.get("weight_noise"), slot.param.role == "bias"
            if (
                noise
                and not slot.param.frozen
                and (slot.param.role == "weight" or (bias and noise.biases))
            ):
                stored, w = w, noise.forward(w, shared, bias)
                self._noiseless[w.value] = stored
            p[slot.key] = w
        return p

    def _entry(self, name: str, normalize: bool) -> Signal:
        shape, field = self.blueprint.shapes[name], Field("x", name)
        sizes = [self.sizes.get(f"{name}.{i}", size) for i, size in enumerate(shape)]
        with ir.scope(f"input {name!r}"):
            self.raw_inputs[name] = self.read(field, shape.arranged((self.batch, *sizes)))
            mask = self.mask(Field("mask", name), (self.batch, sizes[0]))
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

    def mask(self, field: Field, shape: Sequence[Any]) -> Array:
        """As `read`, but true wherever the array is not 0."""
        mask = self.read(field, shape)
        if mask is None:
            return None
        self.require_finite(mask, field)
        return mask != 0

    def unscaled(self, name: str, signal: Signal) -> Array:
        """An output in the labels' own units, still channels-last, and without its offset."""
        if name in self.offsets.outputs and signal.mask is not None:
            ones = np.ones_like(signal.value[..., :1])
            self.output(f"unmasked:{name}", signal.shape.to_outside(select(signal.mask, ones)))
        scaling = self.offsets.scaling(self.blueprint, name, signal.value.shape[-1])
        if scaling is None:
            return signal.value
        return select(
            signal.mask, (signal.value - scaling.add) / scaling.multiply + scaling.subtract
        )

    def recall(
        self, start: Sequence[Array], growing: bool = False
    ) -> tuple[list[Array], Callable[[Any], None]]:
        layer = self.entered[-1]
        before = sum(name.partition(":")[2] == layer for name in self._carried)
        names = [f"{before + i}:{layer}" for i in range(len(start))]
        self._carried += names
        fresh = self.read(Field("fresh"), (self.batch,))

        def recalled(name: str, first: Array) -> Array:
            if growing:
                shape = (*first.shape[:2], self.sizes.get("capacity"), *first.shape[3:])
                return first if (cache := self.read(Field("cache", name), shape)) is None else cache
            kept = self.read(Field("carry", name), first.shape)
            return first if kept is None else kept if fresh is None else select(fresh, first, kept)

        def keep(state: Sequence[Array]) -> None:
            for name, part in zip(names, state, strict=True):
                self.output(f"{'cache' if growing else 'carry'}:{name}", part)

        return [recalled(name, first) for name, first in zip(names, start, strict=True)], keep

    def mean(self, total: Array, divisor: Array) -> Array:
        return total / divisor if self.blueprint.options.reduction == "mean" else total

    # Gradients

    def _update(self, statistic: Array, new: Array) -> None:
        slot = self._slot_of.get(statistic.value)
        if slot is not None:
            self._changes.setdefault(slot, []).append(new - statistic)

    def write_gradients(
        self, seeds: Sequence[tuple[Array, Array]], slots: Sequence[Slot], inputs: bool = False
    ) -> None:
        """Fill the slots' gradients, and the changes of those that are statistics.

        With `inputs`, each input's gradient is the output "x:<name>".
        """
        trained = [slot for slot in slots if not slot.is_statistic and slot in self._flat]
        raw = self.raw_inputs if inputs else {}
        found = differentiate(
            [(value_of(result), value_of(gradient)) for result, gradient in seeds],
            [self._flat[slot] for slot in trained] + [x.value for x in raw.values()],
        )
        for (name, x), gradient in zip(raw.items(), found[len(trained) :], strict=True):
            self.output(f"x:{name}", Tensor(gradient) if gradient else np.zeros_like(x))
        gradients = dict(zip(trained, found, strict=False))
        # A part of a larger batch moves the statistics by its share, so that the parts add up.
        share = ops.scalar(self.batch) / self.scalars.read(DIVISOR)
        for slot in slots:
            with ir.scope(slot.node.label, "backward"):
                value = gradients.get(slot) or value_of(ops.full((slot.size,), 0))
                if changes := self._changes.get(slot):
                    # A layer that is shared moves its statistics by the mean over its uses.
                    value = slot.flattened(sum(changes) * (share / len(changes))).value
            self.writes.append(ir.Write("gradients", slot.place, value))
