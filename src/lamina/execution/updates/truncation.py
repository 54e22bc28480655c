"""Cutting a batch of series into the pieces of truncated backpropagation."""

import numpy as np

from lamina.errors import ConfigError, ShapeError
from lamina.execution.feed import Feed, Field
from lamina.network.blueprint import Blueprint


def pieces(blueprint: Blueprint, feed: Feed) -> list[Feed]:
    """Consecutive stretches of at most `truncate` steps. What is no series goes into each."""
    size = blueprint.options.truncate
    if size is None:
        return [feed]
    axes = {field: axis for field in feed if (axis := _time_axis(blueprint, field))}
    lengths = {feed[field].shape[axis] for field, axis in axes.items()}
    if max(lengths, default=0) <= size:
        return [feed]
    for name in blueprint.heads:
        if not blueprint.shapes[name].series:
            raise ConfigError(
                f"truncate needs a label at each step, but {blueprint.by_name[name].label} has one "
                "per series. Remove the option, or keep the series and use a label_mask."
            )
    if len(lengths) > 1:
        raise ShapeError(f"truncate needs inputs and labels of one length, not {sorted(lengths)}.")
    return [
        feed
        | {
            field: np.ascontiguousarray(feed[field][(*[slice(None)] * axis, slice(t, t + size))])
            for field, axis in axes.items()
        }
        for t in range(0, lengths.pop(), size)
    ]


def _time_axis(blueprint: Blueprint, field: Field) -> int | None:
    shape = blueprint.shapes.get(field.name)
    if shape is None or not shape.series or field.role == "class_weight" or field.rank == 1:
        return None
    dense = field.role in ("x", "y") or field.rank == len(shape) + 1
    return shape.time_axis if dense else 1
