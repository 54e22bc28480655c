"""Parameters as tensors, and the writing of their gradients."""

from collections.abc import Mapping, Sequence

import numpy as np

from lamina.engine import Array, ir, ops
from lamina.engine.composites.rows import merge_rows
from lamina.engine.differentiate import differentiate
from lamina.engine.primitives import sources
from lamina.engine.primitives.elementwise import ADD
from lamina.engine.primitives.moves import RESHAPE, SCATTER_ADD, TRANSPOSE
from lamina.engine.tensor import Tensor, tensor, value_of
from lamina.execution.scalars import DIVISOR
from lamina.execution.trace.buffers import Buffers
from lamina.layers.base import LayerContext
from lamina.layers.topology import Node
from lamina.network.slots import Slot


def row_outputs(table: Slot) -> tuple[str, str]:
    """The names of the outputs for the indices, and for the rows, of a table's gradient."""
    return f"indices:{table.full_key}", f"rows:{table.full_key}"


class TracedParameters:
    def __init__(self, buffers: Buffers) -> None:
        self._buffers = buffers
        self._flat: dict[Slot, ir.Value] = {}
        self._slot_of: dict[ir.Value, Slot] = {}
        self._noiseless: dict[ir.Value, Array] = {}
        self._changes: dict[Slot, list[Array]] = {}

    def of(self, node: Node, context: LayerContext) -> dict[str, Array]:
        """A layer's parameters with their weight noise, which draws from `context`."""
        p = {}
        for slot in self._buffers.blueprint.slots_of(node):
            self._flat[slot] = sources.read("params", slot.offset, (slot.size,))
            w = slot.shaped(Tensor(self._flat[slot]))
            self._slot_of[value_of(w)] = slot
            noise, bias = slot.options.get("weight_noise"), slot.param.role == "bias"
            if (
                noise
                and not slot.param.frozen
                and (slot.param.role == "weight" or (bias and noise.biases))
            ):
                stored, w = w, noise.forward(w, context, bias)
                self._noiseless[value_of(w)] = stored
            p[slot.key] = w
        return p

    def stored(self, w: Array) -> Array:
        """A parameter without its noise."""
        return self._noiseless.get(value_of(w), w)

    def update(self, statistic: Array, new: Array) -> None:
        slot = self._slot_of.get(value_of(statistic))
        if slot is not None:
            self._changes.setdefault(slot, []).append(new - statistic)

    def write_gradients(
        self,
        seeds: Sequence[tuple[Array | float, Array | float]],
        slots: Sequence[Slot],
        inputs: Mapping[str, Array],
        tables: Sequence[str],
    ) -> None:
        """Fill the slots' gradients, and the changes of those that are statistics.

        The gradient of each of the `inputs` is the output "x:<name>". That of a slot whose
        key is in `tables` is its `row_outputs` instead, if it comes from lookups alone.
        """
        trained = [slot for slot in slots if not slot.is_statistic and slot in self._flat]
        results = self._buffers.recogniser.for_gradient([value_of(y) for y, _ in seeds])
        found = differentiate(
            [(y, value_of(gradient)) for y, (_, gradient) in zip(results, seeds, strict=True)],
            [self._flat[slot] for slot in trained] + [value_of(x) for x in inputs.values()],
        )
        for (name, x), gradient in zip(inputs.items(), found[len(trained) :], strict=True):
            self._buffers.output(f"x:{name}", Tensor(gradient) if gradient else np.zeros_like(x))
        gradients = dict(zip(trained, found, strict=False))
        # A part of a larger batch moves the statistics by its share, so that the parts add up.
        share = ops.scalar(self._buffers.batch) / self._buffers.scalars.read(DIVISOR)
        for slot in slots:
            with ir.scope(slot.node.label, "backward"):
                value = gradients.get(slot) or value_of(ops.full((slot.size,), 0))
                if slot.full_key in tables and (lookups := _lookups(slot, value)):
                    self._output_rows(slot, lookups)
                    continue
                if changes := self._changes.get(slot):
                    # A layer that is shared moves its statistics by the mean over its uses.
                    value = value_of(slot.flattened(sum(changes) * (share / len(changes))))
            self._buffers.writes.append(ir.Write("gradients", slot.place, value))

    def _output_rows(self, table: Slot, lookups: Sequence[ir.OpNode]) -> None:
        count, width = table.param.shape
        rows = np.concatenate([Tensor(node.inputs[0]).reshape(-1, width) for node in lookups])
        indices = np.concatenate([Tensor(node.inputs[1]).reshape(-1) for node in lookups])
        (merged,) = merge_rows.apply(rows, indices, count=count)
        for name, value in zip(row_outputs(table), (indices, merged), strict=True):
            self._buffers.outputs[name] = tensor(value).value  # `output` would make floats.


def _lookups(table: Slot, flat: ir.Value) -> list[ir.OpNode]:
    """The `scatter_add` nodes whose sum is the flat gradient; none if it has other terms."""
    for op in (RESHAPE, TRANSPOSE) if table.param.order == "F" else (RESHAPE,):
        if flat.node.op is not op:
            return []
        flat = flat.node.inputs[0]
    terms, found = [flat], []
    while terms:
        term = terms.pop()
        if term.shape != table.param.shape or term.node.op not in (ADD, SCATTER_ADD):
            return []
        if term.node.op is ADD:
            terms += term.node.inputs
        else:
            found.append(term.node)
    return found
