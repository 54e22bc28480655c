"""A plan's stages as one pure function, in which a guard selects between new and old values."""

import functools
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import jax.numpy as jnp

from lamina.backends.jax_backend.lowering import Lowering
from lamina.backends.jax_backend.pieces import Pieces, piecewise, whole
from lamina.engine.dims import bind_shape
from lamina.engine.ir import Program, Value, Write, ancestors


def trace_stages(
    stages: Sequence[Program],
    lowering: Lowering,
    buffers: dict[str, Any],
    guarded: Collection[str],
    proceed: Any,
) -> tuple[list[Any], list[tuple[int, Write, Any]]]:
    """Trace the stages, leaving their writes in `buffers`, which is what `lowering` reads.

    The `guarded` buffers change only while `proceed` and all guards so far hold. Returns whether
    that was so at each stage, and the writes to the other buffers, with their stages and values.
    """
    passed, results = [], []
    for i, stage in enumerate(stages):
        proceed, values = _trace(stage, lowering, guarded, proceed)
        passed.append(proceed)
        for write, value in zip(stage.writes, values, strict=True):
            if write.buffer in buffers:
                old = Pieces.of(buffers[write.buffer])
                buffers[write.buffer] = old.with_span(write.offset, Pieces.of(value))
            if write.buffer not in guarded:
                results.append((i, write, whole(value)))
    return passed, results


def _trace(
    stage: Program, lowering: Lowering, guarded: Collection[str], proceed: Any
) -> tuple[Any, list[Any]]:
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


def _guarded(new: Any, write: Write, lowering: Lowering, proceed: Any) -> Any:
    if not new.size:
        return new
    old = Pieces(lowering.buffers[write.buffer].between(write.offset, write.offset + new.size))
    chosen = piecewise(functools.partial(jnp.where, proceed), [new, old])
    return chosen.shaped(bind_shape(write.value.shape, lowering.sizes))
