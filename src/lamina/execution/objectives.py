"""A trace's labels, checked, and the loss that compares the outputs with them."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from lamina.engine import Array, ir, ops
from lamina.execution.feed import Field
from lamina.execution.trace import Trace
from lamina.layers.signal import ExampleShape, Signal, select, spread
from lamina.layers.topology import error_context


class Labels(NamedTuple):
    """An output's labels as given, but dense and channels-last, and their mask or None."""

    values: Any
    present: Array | None


def _labels(trace: Trace, name: str, signal: Signal) -> Labels:
    assert signal.objective is not None
    sizes, shape = signal.objective.labels, trace.blueprint.heads[name].labels
    if sizes is None or shape is None:
        return Labels(None, signal.mask)
    present = _label_mask(trace, name, sizes, shape)
    present = signal.mask if present is None else present
    field, width = Field("classes", name), sizes[-1]
    if (indices := trace.read(field, sizes[:-1])) is not None:
        rows: Any = (
            present.any(axis=-1) if present is not None and present.ndim == len(sizes) else present
        )
        indices = select(rows, indices)
        valid, note = ops.is_index(indices, width)
        expected = f"a class from 0 to {width - 1}{note}, for {ir.current_layer()}"
        trace.require(valid, indices, expected, field.title(trace.blueprint))
        return Labels(ops.one_hot(indices, width), present)
    field, (low, high) = Field("y", name), signal.objective.bounds
    y = select(present, shape.to_inside(trace.read(field, shape.arranged(sizes))))
    given = shape.to_outside(y)
    if (lost := trace.read(Field("rounding", name), shape.arranged(sizes))) is not None:
        trace.output(f"rounding:{name}", shape.to_inside(lost))
    if low == -math.inf or trace.offsets.scaling(trace.blueprint, name, width):
        trace.require_finite(given, field)
    else:
        span = f"from {low} to {high}" if high < math.inf else f"of at least {low}"
        valid = (given >= low) & (given <= high if high < math.inf else given < high)
        expected = f"a number {span}, for the loss of {ir.current_layer()}"
        trace.require(valid, given, expected, field.title(trace.blueprint))
    return Labels(y, present)


def _label_mask(trace: Trace, name: str, sizes: tuple[Any, ...], shape: ExampleShape) -> Any:
    for field in trace.fields:
        if field[:2] == ("label_mask", name):
            if field.rank < len(sizes):
                return trace.mask(field, sizes[: field.rank])
            return shape.to_inside(trace.mask(field, shape.arranged(sizes)))
    return None


def supervised_loss(
    trace: Trace, signals: Mapping[str, Signal]
) -> tuple[dict[str, Array], dict[str, Labels]]:
    """Each output's loss, summed over the batch, and its labels."""
    losses, labelled = {}, {}
    for name in trace.blueprint.heads:
        signal, label = signals[name], trace.blueprint.by_name[name].label
        assert signal.objective is not None
        with error_context(label), ir.scope(label):
            y, present = labelled[name] = _labels(trace, name, signal)
            if y is not None and (
                scaling := trace.offsets.scaling(trace.blueprint, name, y.shape[-1])
            ):
                y = (y - scaling.subtract) * scaling.multiply + scaling.add
            if y is not None and present is not None and present.ndim < y.ndim - 1:
                present = np.broadcast_to(spread(present, y.ndim - 1), y.shape[:-1])
            rows = signal.objective.rows(y, present)
            losses[name] = summed(trace, _class_weighted(trace, name, rows, y), present)
    return losses, labelled


def _class_weighted(trace: Trace, name: str, rows: Array, y: Array) -> Array:
    field = Field("class_weight", name)
    if field not in trace.fields:
        return rows
    if y.shape[-1] == 1:
        y = np.concatenate([1 - y, y], axis=-1)
    return rows * (y * trace.read(field, y.shape[-1:])).sum(axis=-1)


def summed(trace: Trace, rows: Array, present: Array | None) -> Array:
    """The sum of the losses that are present, each times its example's weight."""
    if present is not None and present.ndim > rows.ndim:
        present = np.max(present != 0, axis=tuple(range(rows.ndim, present.ndim)))
    weight = trace.read(Field("weight"), rows.shape[:1])
    if weight is not None:
        trace.require((weight >= 0) & (weight < np.inf), weight, "a weight of at least 0", "weight")
        rows = rows * spread(weight, rows.ndim)
    return select(present, rows).sum()
