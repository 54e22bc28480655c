"""Padding before a series gives what padding after it gives, by being moved there.

Each row is rotated so that its series starts at step 0, where a mask enters the network. All layers
then count strides, windows and positions from that step without knowing. The rows are rotated back
for whatever lines up with users' arrays: outputs, labels, and series that were rotated otherwise.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lamina.engine import Array, ops
from lamina.layers.signal import IN_PLACE, Shift, Signal, select


def aligned(signal: Signal) -> Signal:
    """The signal with each row's padding all after its series."""
    if signal.time_mask is None:
        return signal
    length = signal.value.shape[1]
    before, after = _margins(signal.time_mask)
    moved = _rotated(signal, before)
    return replace(moved, shift=Shift(before, after, length))


def closed_up(signal: Signal, masks: Sequence[Array]) -> Signal:
    """Series with these masks, joined along time, with each one right after the one before."""
    assert signal.time_mask is not None
    length = signal.value.shape[1]
    steps = ops.arange(length)
    sources, places = 0 * steps, 0 * steps - 1
    start = filled = ops.scalar(0)
    for mask in masks:
        before, after = (margin[:, None] for margin in _margins(mask))
        first, count = start + before, np.maximum(ops.scalar(mask.shape[1]) - before - after, 0)
        sources = np.where(steps >= filled, steps - filled + first, sources)
        inside = (steps >= first) & (steps < first + count)
        places = np.where(inside, steps - first + filled, places)
        start, filled = start + ops.scalar(mask.shape[1]), filled + count
    moved = _taken(signal, np.where(steps < filled, sources, -1))
    return replace(moved, shift=Shift(*_margins(signal.time_mask), length, places))


def restored(signal: Signal) -> Signal:
    """The signal with its padding where it was given.

    If layers have changed the length since, the padding is divided between the two ends as it was
    then. So a series that ended at the last step does so again.
    """
    shift = signal.shift
    if shift is None or shift is IN_PLACE:
        return signal
    if signal.time_mask is None:
        return replace(signal, shift=IN_PLACE)
    if shift.places is not None and signal.value.shape[1] == shift.length:
        return replace(_taken(signal, shift.places), shift=IN_PLACE)
    length, before = ops.scalar(signal.value.shape[1]), shift.before
    share = before / np.maximum(before + shift.after, 1)
    resized = np.floor(_margins(signal.time_mask)[1] * share + 0.5)
    before = np.where(length == ops.scalar(shift.length), before, resized)
    return replace(_rotated(signal, length - before), shift=IN_PLACE)


def take_steps(x: Array, steps: Array) -> Array:
    """`x[n, steps[n, t]]` for each row n and step t."""
    batch, time, *step = x.shape
    rows = steps.astype(int) + ops.arange(batch, integer=True)[:, None] * time
    return ops.gather(x.reshape(batch * time, *step), rows)


def _margins(mask: Array) -> tuple[Array, Array]:
    """How many masked steps each row has before its first present one, and after its last."""
    length, steps = ops.scalar(mask.shape[1]), ops.arange(mask.shape[1])
    return (
        length - np.where(mask, length - steps, 0).max(axis=1),
        length - np.where(mask, steps + 1, 0).max(axis=1),
    )


def _taken(signal: Signal, steps: Array) -> Signal:
    """These steps of each row, where -1 stands for a masked one."""
    assert signal.mask is not None
    known = np.maximum(steps, 0)
    mask = (take_steps(signal.mask, known) != 0) & (steps >= 0)
    return replace(signal, value=select(mask, take_steps(signal.value, known)), mask=mask)


def _rotated(signal: Signal, by: Array) -> Signal:
    """Each row rotated towards step 0 by its own number of steps, from 0 to the length."""
    length = ops.scalar(signal.value.shape[1])
    steps = ops.arange(signal.value.shape[1]) + by[:, None]
    steps = np.where(steps < length, steps, steps - length)
    mask = None if signal.mask is None else take_steps(signal.mask, steps) != 0
    return replace(signal, value=take_steps(signal.value, steps), mask=mask)
