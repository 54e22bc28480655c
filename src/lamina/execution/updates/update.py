"""The commit: check the gradients, normalise, add penalties, update, and constrain."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from lamina.engine import Array, foreign, ir
from lamina.engine.primitives import sources
from lamina.engine.simplify import simplify
from lamina.engine.tensor import Tensor, tracing, value_of
from lamina.execution.scalars import COUNT, Scalars
from lamina.layers.topology import blaming
from lamina.network.blueprint import Blueprint
from lamina.network.progress import Progress
from lamina.network.slots import Slot

Run = list[Slot]


def runs_of(slots: Sequence[Slot]) -> list[Run]:
    """The trained slots, with neighbours that are treated alike joined into one pass."""

    def treatment(slot: Slot) -> Any:
        alone = slot if slot.options.get("gradient_normalization") else None
        return slot.updater, slot.l1, slot.l2, slot.weight_decay, _decoupled_decay(slot), alone

    runs: list[Run] = []
    for slot in slots:
        if slot.is_statistic:
            continue
        last = runs[-1][-1] if runs else None
        if last and last.span.stop == slot.offset and treatment(last) == treatment(slot):
            runs[-1].append(slot)
        else:
            runs.append([slot])
    return runs


def extents(runs: Sequence[Run]) -> list[tuple[int, int]]:
    """Each run's offset and size."""
    return [(run[0].offset, run[-1].span.stop - run[0].offset) for run in runs]


def bind_rates(runs: Sequence[Run], scalars: Scalars) -> list[dict[str, int]]:
    """Point each run's scalars at its updater's schedules, and return their places."""
    return [
        {
            name: scalars.bind(rate, (extent, name))
            for name, rate in run[0].updater.schedules().items()
        }
        for run, extent in zip(runs, extents(runs), strict=True)
    ]


def update_stages(
    blueprint: Blueprint, slots: Sequence[Slot], progress: Progress, scalars: Scalars
) -> list[ir.Program]:
    """The programs that apply the gradients of `slots`. They do not depend on the batch."""
    with tracing(blueprint.options.dtype), ir.scope("updater", "update"):
        stages = [_update(slots, progress, scalars)]
        if constrained := list(_constraints(slots)):
            stages.append(ir.Program(constrained))
        return [simplify(stage) for stage in stages]


def _read(buffer: str, offset: int, size: int) -> Array:
    return Tensor(sources.read(buffer, offset, (size,)))


def _update(slots: Sequence[Slot], progress: Progress, scalars: Scalars) -> ir.Program:
    health = _read("loss", 0, 1).sum()
    for offset, size in joined(sorted((slot.place, slot.size) for slot in slots)):
        g = _read("gradients", offset, size)
        health = health + (g * g).sum()

    runs, writes = runs_of(slots), []
    gradients = _normalized(runs, [_read("gradients", *extent) for extent in extents(runs)])
    for run, (offset, size), g, places in zip(
        runs, extents(runs), gradients, bind_rates(runs, scalars), strict=True
    ):
        planes = [progress.place(k, offset) for k in range(len(run[0].updater.initial_state()))]
        w, state = _read("params", offset, size), tuple(_read("state", at, size) for at in planes)
        rates = {name: scalars.read(place) for name, place in places.items()}
        with blaming(run[0].node.label):
            step, moved = _step(run[0], g, w, state, rates, scalars)
        for at, new in zip(planes, moved, strict=True):
            writes.append(ir.Write("state", at, value_of(np.broadcast_to(new, (size,)))))
        writes.append(ir.Write("params", offset, value_of(w - step)))
    for slot in slots:
        if slot.is_statistic:
            place, w = slot.place, _read("params", slot.offset, slot.size)
            writes.append(
                ir.Write("params", slot.offset, value_of(w + _read("gradients", place, slot.size)))
            )
            writes.append(ir.Write("gradients", place, value_of(np.zeros_like(w))))
    return ir.Program(writes, value_of(health))


def joined(stretches: Sequence[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """Sorted offsets and sizes, with those that touch made one."""
    start = stop = 0
    for offset, size in stretches:
        if offset != stop:
            if stop > start:
                yield start, stop - start
            start = offset
        stop = offset + size
    if stop > start:
        yield start, stop - start


def _normalized(runs: Sequence[Run], gradients: list[Array]) -> list[Array]:
    groups: dict[tuple[Any, Hashable], list[int]] = {}
    for i, (slot, *_) in enumerate(runs):
        if rule := slot.options.get("gradient_normalization"):
            layer = slot.node.name, slot.param.owner
            owner = {"parameter": slot, "layer": layer, "network": None}[rule.per]
            groups.setdefault((rule, owner), []).append(i)
    for (rule, _), members in groups.items():
        for i, g in zip(
            members, foreign.pure(rule.apply, [gradients[i] for i in members]), strict=True
        ):
            gradients[i] = g
    return gradients


def _step(
    slot: Slot, g: Array, w: Array, state: Any, rates: dict[str, Array], scalars: Scalars
) -> tuple[Array, Sequence[Array]]:
    if slot.l1:
        g = g + scalars.scheduled(slot.l1) * np.sign(w)
    if slot.l2:
        g = g + scalars.scheduled(slot.l2) * w
    step, state = foreign.pure(slot.updater.update, g, w, state, scalars.read(COUNT), rates)
    rate = rates.get("learning_rate", 1.0)
    decay = _decoupled_decay(slot) * rate if _decoupled_decay(slot) else None
    if slot.weight_decay:
        own = scalars.scheduled(slot.weight_decay.coefficient)
        own = own * rate if slot.weight_decay.scaled else own
        decay = own if decay is None else decay + own
    return step if decay is None else step + decay * w, state


def _decoupled_decay(slot: Slot) -> float:
    return slot.updater.decoupled_decay() if slot.param.role == "weight" else 0.0


def _constraints(slots: Sequence[Slot]) -> Iterator[ir.Write]:
    for slot in slots:
        if slot.constraints and not slot.is_statistic:
            w = slot.shaped(_read("params", slot.offset, slot.size))
            with blaming(f"{slot.node.label}, parameter {slot.key!r}"):
                for constraint in slot.constraints:
                    w = foreign.pure(constraint.apply, w, slot.axes)
            yield ir.Write("params", slot.offset, value_of(slot.flattened(w)))
