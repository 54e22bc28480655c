"""Operators that run other graphs, which they get as functions."""

from collections.abc import Callable, Sequence

import numpy as np

from lamina.engine import Array, ops
from lamina.errors import ConfigError
from lamina.layers.operators.constants import known
from lamina.layers.operators.registry import operator

Body = Callable[..., list[Array]]


@operator("If")
def choose(condition: Array, *, then_branch: Body, else_branch: Body) -> list[Array]:
    """If the data decides, both branches are computed."""
    if (decided := known(condition)) is not None:
        return then_branch() if decided.item() else else_branch()
    pairs = list(zip(then_branch(), else_branch(), strict=True))
    if any(a.shape != b.shape for a, b in pairs):
        raise ConfigError("the data chooses between its branches, whose shapes differ.")
    return [np.where(condition.reshape(()), a, b) for a, b in pairs]


@operator("Scan")
def scan(
    *operands: Array,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    results: int,
) -> list[Array]:
    states, series = list(operands[:-num_scan_inputs]), list(operands[-num_scan_inputs:])
    if any(x.dtype.kind != "f" for x in states):
        raise ConfigError("it carries integers from step to step, which is not supported.")
    count, stacked = len(states), results - len(states)
    axes, ways = scan_input_axes or [0] * len(series), scan_input_directions or [0] * len(series)
    reverse, types = bool(ways[0]), [x.dtype for x in series]
    # The engine's loops run along axis 1 of a batch. Any other is given a batch of one.
    lone = any(axis != 1 for axis in [*axes, *(scan_output_axes or [0] * stacked)])

    def entering(x: Array) -> Array:
        return x[None] if lone else x

    def leaving(x: Array) -> Array:
        return x[0] if lone else x

    def step(old: list[Array], now: list[Array]) -> tuple[list[Array], list[Array]]:
        now = [x.astype(dtype) for x, dtype in zip(now, types, strict=True)]
        new = [entering(y) for y in body(*map(leaving, [*old, *now]))]
        return new[:count], new[count:]

    for i, (axis, way) in enumerate(zip(axes, ways, strict=True)):
        x = series[i] if way == reverse else np.flip(series[i], axis)
        series[i] = np.moveaxis(x, axis, 0)[None] if lone else x
    last, outputs = ops.scan(step, [entering(x) for x in states], series, reverse)
    axes, ways = scan_output_axes or [0] * stacked, scan_output_directions or [0] * stacked
    for i, (axis, way) in enumerate(zip(axes, ways, strict=True)):
        y = outputs[i] if way == reverse else np.flip(outputs[i], 1)
        outputs[i] = np.moveaxis(y[0], 0, axis) if lone else y
    return [*map(leaving, last), *outputs]
