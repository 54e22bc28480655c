"""Padding before a series gives what padding after it gives, by being moved there.

Each row is rotated so that its series starts at step 0, where a mask enters the network. All layers
then count strides, windows and positions from that step without knowing. The rows are rotated back
for whatever lines up with users' arrays: outputs, labels, and series that were rotated otherwise.
"""

from dataclasses import replace

import numpy as np

from lamina.engine import Array, ops
from lamina.layers.signal import IN_PLACE, Shift, Signal


def aligned(signal: Signal) -> Signal:
    """The signal with each row's padding all after its series."""
    if signal.time_mask is None:
        return signal
    length = signal.value.shape[1]
    before, after = _margins(signal.time_mask)
    moved = _rotated(signal, before)
    return replace(moved, shift=Shift(before, after, length))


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


def _rotated(signal: Signal, by: Array) -> Signal:
    """Each row rotated towards step 0 by its own number of steps, from 0 to the length."""
    length = ops.scalar(signal.value.shape[1])
    steps = ops.arange(signal.value.shape[1]) + by[:, None]
    steps = np.where(steps < length, steps, steps - length)
    mask = None if signal.mask is None else take_steps(signal.mask, steps) != 0
    return replace(signal, value=take_steps(signal.value, steps), mask=mask)
