"""A plan's stages as one pure function, in which a guard selects between new and old values."""

import functools
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import jax.numpy as jnp

from lamina.backends.jax_backend.lowering import JaxLowering
from lamina.backends.jax_backend.pieces import Pieces, as_array, piecewise, touched
from lamina.engine.dims import bind_shape
from lamina.engine.ir import Program, Value, Write, ancestors


def trace_stages(
    stages: Sequence[Program],
    lowering: JaxLowering,
    buffers: dict[str, Any],
    guarded: Collection[str],
    proceed: Any,
) -> tuple[list[Any], list[Any]]:
    """Trace the stages, leaving their writes in `buffers`, which is what `lowering` reads.

    The `guarded` buffers keep their cuts, and change only while `proceed` and all guards so far
    hold. Returns whether that was so at each stage, and the values written to the other buffers.
    """
    passed, results = [], []
    for stage in stages:
        before = {name: buffers[name] for name in guarded}
        proceed, values = _trace(stage, lowering, guarded, proceed)
        passed.append(proceed)
        patched: dict[str, set[int]] = {name: set() for name in guarded}
        for write, value in zip(stage.writes, values, strict=True):
            name, start, stop = write.buffer, write.offset, write.offset + value.size
            if name in buffers:
                buffers[name] = Pieces.of(buffers[name]).with_span(start, Pieces.of(value))
            if name not in guarded:
                results.append(as_array(value))
            elif not before[name].is_cut_at(start, stop):
                patched[name].update(touched(before[name].cuts, start, stop))
        for name, old in before.items():
            parts = buffers[name].cut_at(old.cuts)
            for index in sorted(patched[name]):
                parts[index] = jnp.where(proceed, parts[index], old.parts[index])
            buffers[name] = Pieces(parts)
    return passed, results


def _trace(
    stage: Program, lowering: JaxLowering, guarded: Collection[str], proceed: Any
) -> tuple[Any, list[Any]]:
    """Whether to proceed, and the writes' values. Those of whole pieces are guarded already."""
    values: dict[Value, Any] = {}
    if stage.guard:
        for node in ancestors([stage.guard]):
            lowering.evaluate(node, values)
        proceed = proceed & jnp.isfinite(values[stage.guard]).all()

    targets, stored = defaultdict(list), {}
    for write in stage.writes:
        targets[write.value].append(write)
    for node in stage.nodes:
        if node.outputs[0] not in values:
            lowering.evaluate(node, values)
        for result in node.outputs:
            for write in targets[result]:
                # Later nodes read the guarded value. It differs only when their work is discarded,
                # and XLA then need not keep the unguarded one too.
                if write.buffer in guarded:
                    values[result] = _guarded(values[result], write, lowering, proceed)
                stored[write] = values[result]
    return proceed, [stored[write] for write in stage.writes]


def _guarded(new: Any, write: Write, lowering: JaxLowering, proceed: Any) -> Any:
    buffer, span = lowering.buffers[write.buffer], (write.offset, write.offset + new.size)
    if not new.size or not buffer.is_cut_at(*span):
        return new
    chosen = piecewise(functools.partial(jnp.where, proceed), [new, Pieces(buffer.between(*span))])
    return chosen.shaped(bind_shape(write.value.shape, lowering.sizes))
