"""One trace of a network: its inputs, parameters, losses and gradients as tensors of a program."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lamina.data.normalizers import Scaling
from lamina.engine import Array, dims, ir, ops
from lamina.engine.context import Random
from lamina.engine.differentiate import differentiate
from lamina.engine.primitives import sources
from lamina.engine.tensor import Tensor, value_of
from lamina.errors import ConfigError, ShapeError
from lamina.layers.base import Inputs, LayerContext, Parameters
from lamina.layers.signal import ExampleShape, Signal, select, spread
from lamina.layers.topology import Node, blaming, upstream, walk
from lamina.network.blueprint import Blueprint
from lamina.network.feed import Field
from lamina.network.inputs import Tokens
from lamina.network.scalars import DIVISOR, Scalars
from lamina.network.slots import Slot

# Each layer numbers its random draws within a block of its own, so that they are the same whatever
# else a program computes. Weight noise takes the upper half.
_SITES_PER_LAYER = 1 << 16


class Check(NamedTuple):
    """A condition on data: `flaws` is NaN where `values` is not what is `expected`, else 0."""

    flaws: ir.Value
    values: ir.Value
    subject: str
    expected: str


class Labels(NamedTuple):
    """An output's labels as given, but dense and channels-last, and their mask or None."""

    values: Array
    present: Array


class Trace:
    """Collects what a program reads, checks and writes.

    Args:
        fields: The arrays that the program is given.
        sizes: What stands for "batch" and each free size: a symbol, or a number.
    """

    def __init__(
        self,
        blueprint: Blueprint,
        fields: Collection[Field],
        sizes: Mapping[str, dims.Size],
        scalars: Scalars,
    ) -> None:
        self.blueprint, self.fields, self.sizes, self.scalars = blueprint, fields, sizes, scalars
        self.batch = sizes["batch"]
        self.shapes: dict[Field, dims.Shape] = {}
        self.outputs: dict[str, ir.Value] = {}
        self.writes: list[ir.Write] = []
        self.checks: list[Check] = []
        self.raw_inputs: dict[str, Array] = {}
        self.calls: dict[str, tuple[Parameters, Inputs, LayerContext]] = {}
        self._flat: dict[Slot, ir.Value] = {}
        self._slot_of: dict[ir.Value, Slot] = {}
        self._changes: dict[Slot, Array] = {}
        self._carried: list[str] = []
        self.streaming = False

    def read(self, field: Field, shape: Sequence[Any]) -> Array:
        """The array of that field, which must then have this shape; None if it is not given."""
        if field not in self.fields:
            return None
        self.shapes[field] = tuple(shape)
        return Tensor(sources.read(field.buffer, 0, tuple(shape)))

    def output(self, name: str, tensor: Array) -> None:
        self.outputs[name] = value_of(tensor)

    def require(self, valid: Array, values: Array, expected: str, subject: str = "") -> None:
        flaws = values * 0 if valid is None else np.where(valid, 0, np.nan)
        subject = subject or f"the input of {ir.current_layer()}"
        self.checks.append(Check(value_of(flaws), values.value, subject, expected))

    def require_finite(self, values: Array, field: Field) -> None:
        self.require(None, values, "a finite number", field.title(self.blueprint))

    def program(self) -> ir.Program:
        writes = [ir.Write(f"out:{name}", 0, value) for name, value in self.outputs.items()]
        sums = [Tensor(check.flaws).sum() for check in self.checks]
        return ir.Program(self.writes + writes, value_of(sum(sums)) if sums else None)

    # The forward pass

    def forward(
        self,
        training: bool | Collection[str],
        targets: Iterable[str] | None = None,
        normalize: bool = True,
        remember: bool = False,
    ) -> dict[str, Signal]:
        """The signals of `targets` (by default the outputs) and of all that they need.

        `training` may name the only layers in training mode. With `remember`, recurrent layers go
        on from the state in the "carry" fields, and leave theirs in the outputs
        "carry:<i>:<layer>".
        """
        blueprint = self.blueprint
        needed = upstream(blueprint.nodes, blueprint.outputs if targets is None else targets)

        def prepare(node: Node, inputs: Inputs) -> tuple[Parameters, LayerContext]:
            context = self.context(
                node, training if isinstance(training, bool) else node.name in training
            )
            context = replace(context, memory=self if remember else None)
            p = self.parameters(node, context)
            self.calls[node.name] = p, inputs, context
            return p, context

        entries = {name: self._entry(name, normalize) for name in blueprint.inputs}
        # A layer that another shares is traced for its parameters even if its output is not needed.
        last = max((node.index for node in blueprint.nodes if node.name in needed), default=-1)
        return walk(blueprint.nodes[: last + 1], entries, prepare)

    def context(self, node: Node, training: bool) -> LayerContext:
        return LayerContext(
            training=training,
            random=Random(node.index * _SITES_PER_LAYER, self.batch),
            scheduled=self.scalars.scheduled,
            update=self._update,
            require=self.require,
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
                w = noise.forward(w, shared, bias)
            p[slot.key] = w
        return p

    def _entry(self, name: str, normalize: bool) -> Signal:
        shape, field = self.blueprint.shapes[name], Field("x", name)
        sizes = [self.sizes[f"{name}.{i}"] if s is None else s for i, s in enumerate(shape)]
        with ir.scope(f"input {name!r}"):
            self.raw_inputs[name] = self.read(field, shape.arranged((self.batch, *sizes)))
            mask = self._mask(Field("mask", name), (self.batch, sizes[0]))
            raw = shape.to_inside(self.raw_inputs[name])
            x = select(mask, raw)
            self.require_finite(shape.to_outside(x), field)
            filled = mask is not None and getattr(
                self.blueprint.inputs[name], "keeps_masked", False
            )
            if normalize and (scaling := self.scaling(name, x.shape[-1])):
                x = select(mask, (x - scaling.subtract) * scaling.multiply + scaling.add)
            elif filled:
                x = np.where(np.isfinite(raw), raw, 0)
        return Signal(x, mask, shape.series, shape.channels_first, filled=filled)

    def _mask(self, field: Field, shape: Sequence[Any]) -> Array:
        mask = self.read(field, shape)
        if mask is None:
            return None
        self.require_finite(mask, field)
        return mask != 0

    def scaling(self, name: str, width: Any) -> Scaling | None:
        """How the normalizer scales that input, or that output's labels."""
        blueprint, normalizer = self.blueprint, self.blueprint.options.normalizer
        if normalizer is None or isinstance(blueprint.inputs.get(name), Tokens):
            return None
        if not normalizer.is_fitted:
            raise ConfigError(
                f"The normalizer {normalizer} is not fitted yet. Call fit, or give the network "
                "normalizer.fitted(x)."
            )
        if name in blueprint.inputs:
            scaling = normalizer.input_scaling(name, list(blueprint.inputs).index(name))
        elif name in blueprint.heads and blueprint.heads[name].kind == "classes":
            return None
        else:
            scaling = normalizer.label_scaling(name, blueprint.outputs.index(name))
        if scaling is None or len(scaling.subtract) in (1, width):
            return scaling
        shape = blueprint.shapes[name]
        if None in shape or len(scaling.subtract) != math.prod(shape):
            raise ShapeError(
                f"The normalizer was fitted to {len(scaling.subtract)} features, but {name!r} has "
                f"{width}. Fit it again, or remove it with normalizer=None."
            )
        # It was fitted to flattened images.
        arrays = np.broadcast_arrays(scaling.subtract, scaling.multiply, scaling.add)
        return Scaling(*(shape.to_inside(a.reshape(1, *shape.outside))[0] for a in arrays))

    def unscaled(self, name: str, signal: Signal) -> Array:
        """An output in the labels' own units, still channels-last."""
        scaling = self.scaling(name, signal.value.shape[-1])
        if scaling is None:
            return signal.value
        return select(
            signal.mask, (signal.value - scaling.add) / scaling.multiply + scaling.subtract
        )

    def recall(self, start: Sequence[Array]) -> tuple[list[Array], Callable[[Any], None]]:
        layer = next(reversed(self.calls))
        before = sum(name.partition(":")[2] == layer for name in self._carried)
        names = [f"{before + i}:{layer}" for i in range(len(start))]
        self._carried += names
        fresh = self.read(Field("fresh"), (self.batch,))

        def recalled(name: str, first: Array) -> Array:
            kept = self.read(Field("carry", name), first.shape)
            return first if kept is None else kept if fresh is None else select(fresh, first, kept)

        def keep(state: Sequence[Array]) -> None:
            for name, part in zip(names, state, strict=True):
                self.output(f"carry:{name}", part)

        return [recalled(name, first) for name, first in zip(names, start, strict=True)], keep

    # Losses

    def labels(self, name: str, signal: Signal) -> Labels:
        assert signal.objective is not None
        sizes, shape = signal.objective.labels, self.blueprint.heads[name].labels
        if sizes is None or shape is None:
            return Labels(None, signal.mask)
        present = self._label_mask(name, sizes, shape)
        present = signal.mask if present is None else present
        field, width = Field("classes", name), sizes[-1]
        if (indices := self.read(field, sizes[:-1])) is not None:
            rows = (
                present.any(axis=-1)
                if present is not None and present.ndim == len(sizes)
                else present
            )
            indices = select(rows, indices)
            valid = (indices >= 0) & (indices < width) & (indices == np.floor(indices))
            expected = f"a class from 0 to {width - 1}, for {ir.current_layer()}"
            self.require(valid, indices, expected, field.title(self.blueprint))
            return Labels(ops.one_hot(indices, width), present)
        field, (low, high) = Field("y", name), signal.objective.bounds
        y = select(present, shape.to_inside(self.read(field, shape.arranged(sizes))))
        given = shape.to_outside(y)
        if low == -math.inf or self.scaling(name, width):
            self.require_finite(given, field)
        else:
            span = f"from {low} to {high}" if high < math.inf else f"of at least {low}"
            valid = (given >= low) & (given <= high if high < math.inf else given < high)
            expected = f"a number {span}, for the loss of {ir.current_layer()}"
            self.require(valid, given, expected, field.title(self.blueprint))
        return Labels(y, present)

    def _label_mask(self, name: str, sizes: tuple[Any, ...], shape: ExampleShape) -> Array:
        for field in self.fields:
            if field[:2] == ("label_mask", name):
                if field.rank < len(sizes):
                    return self._mask(field, sizes[: field.rank])
                return shape.to_inside(self._mask(field, shape.arranged(sizes)))
        return None

    def supervised_loss(
        self, signals: Mapping[str, Signal]
    ) -> tuple[dict[str, Array], dict[str, Labels]]:
        """Each output's loss, summed over the batch, and its labels."""
        losses, labelled = {}, {}
        for name in self.blueprint.heads:
            signal, label = signals[name], self.blueprint.by_name[name].label
            assert signal.objective is not None
            with blaming(label), ir.scope(label):
                y, present = labelled[name] = self.labels(name, signal)
                if y is not None and (scaling := self.scaling(name, y.shape[-1])):
                    y = (y - scaling.subtract) * scaling.multiply + scaling.add
                if y is not None and present is not None and present.ndim < y.ndim - 1:
                    present = np.broadcast_to(spread(present, y.ndim - 1), y.shape[:-1])
                rows = signal.objective.rows(y, present)
                losses[name] = self.summed(self._class_weighted(name, rows, y), present)
        return losses, labelled

    def _class_weighted(self, name: str, rows: Array, y: Array) -> Array:
        field = Field("class_weight", name)
        if field not in self.fields:
            return rows
        if y.shape[-1] == 1:
            y = np.concatenate([1 - y, y], axis=-1)
        return rows * (y * self.read(field, y.shape[-1:])).sum(axis=-1)

    def summed(self, rows: Array, present: Array) -> Array:
        """The sum of the losses that are present, each times its example's weight."""
        if present is not None and present.ndim > rows.ndim:
            present = present.any(axis=tuple(range(rows.ndim, present.ndim)))
        weight = self.read(Field("weight"), rows.shape[:1])
        if weight is not None:
            self.require(
                (weight >= 0) & (weight < np.inf), weight, "a weight of at least 0", "weight"
            )
            rows = rows * spread(weight, rows.ndim)
        return select(present, rows).sum()

    def mean(self, total: Array, divisor: Array) -> Array:
        return total / divisor if self.blueprint.options.reduction == "mean" else total

    # Gradients

    def _update(self, statistic: Array, new: Array) -> None:
        slot = self._slot_of.get(statistic.value)
        if slot is not None:
            self._changes[slot] = self._changes.get(slot, 0) + (new - statistic)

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
                if slot in self._changes:
                    value = slot.flattened(self._changes[slot] * share).value
            self.writes.append(ir.Write("gradients", slot.place, value))
