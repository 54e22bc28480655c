"""Cutting a batch of series into the pieces of truncated backpropagation."""

import numpy as np

from lamina.errors import ConfigError, ShapeError
from lamina.execution.feed import Feed, Field, rows_of
from lamina.layers.masking import Masking
from lamina.network.blueprint import Blueprint


def pieces(blueprint: Blueprint, feed: Feed) -> list[Feed]:
    """Consecutive pieces of at most `truncate` steps. Arrays without time go into each."""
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
    length = lengths.pop()
    if blueprint.options.align_series:
        feed = _aligned(blueprint, feed, axes, length)
    return [
        feed
        | {
            field: np.ascontiguousarray(feed[field][(*[slice(None)] * axis, slice(t, t + size))])
            for field, axis in axes.items()
        }
        for t in range(0, length, size)
    ]


def _aligned(blueprint: Blueprint, feed: Feed, axes: dict[Field, int], length: int) -> Feed:
    """The batch with the padding that all its series start with moved to their ends."""
    present = {field.name: feed[field] != 0 for field in axes if field.role == "mask"}
    for node in blueprint.nodes:
        field = Field("x", node.sources[0])
        if isinstance(node.layer, Masking) and field in axes and not blueprint.options.normalizer:
            x = np.moveaxis(feed[field], axes[field], 1)
            found = (x != node.layer.value).any(axis=tuple(range(2, x.ndim)))
            present[field.name] = found & present.get(field.name, True)
    rows = rows_of(feed)
    fits = all(len(feed[field]) == rows for field in axes)
    if not present or not fits or any(one.ndim != 2 for one in present.values()):
        return feed
    starts = np.any(list(present.values()), axis=0).argmax(axis=1)
    moved = {field: array for field, array in feed.items() if field.role != "padded_before"}
    steps = (np.arange(length) + starts[:, None]) % length
    for field, axis in axes.items() if starts.any() else ():
        by_step = np.moveaxis(feed[field], axis, 1)
        moved[field] = np.moveaxis(by_step[np.arange(rows)[:, None], steps], 1, axis)
    return moved


def _time_axis(blueprint: Blueprint, field: Field) -> int | None:
    shape = blueprint.shapes.get(field.name)
    if shape is None or not shape.series or field.rank == 1:
        return None
    if field.role in ("class_weight", "padded_before"):
        return None
    dense = field.role in ("x", "y") or field.rank == len(shape) + 1
    return shape.time_axis if dense else 1
