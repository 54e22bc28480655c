"""The update's program: check the gradients, normalise, add penalties, step, and constrain.

It writes nothing unless its guard is finite. To compute every new value before writing any costs a
second pass, so the guard usually only checks that gradients and rates are too small for Lamina's
own rules to overflow. Where that fails or proves nothing, an `exact` program checks the values.

A table's gradient may come as the rows that were used. If the others would not change, or the table
is sparse, only those rows are updated. Otherwise the update is the usual one, of the rows spread
over zeros, which a backend need not store.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lamina.engine import Array, foreign, ir, ops
from lamina.engine.composites.rows import is_used, set_rows, spread
from lamina.engine.dims import Size
from lamina.engine.primitives import sources
from lamina.engine.simplify import simplify
from lamina.engine.tensor import Tensor, tracing, value_of
from lamina.execution.scalars import COUNT, Scalars
from lamina.execution.trace.parameters import row_outputs
from lamina.layers.topology import error_context
from lamina.network.progress import Progress
from lamina.network.slots import Slot
from lamina.nn.schedules import Fixed
from lamina.nn.updaters import AdaGrad, MomentUpdater, NoOp, Sgd

# Within these, a step stays far below 1e31: the least that can carry a float32 past its largest.
_MAX_SQUARED_GRADIENT, _MAX_COEFFICIENT, _MIN_EPSILON = 1e30, 1e3, 1e-20

Segment = list[Slot]
"""Neighbouring parameters that are treated alike, and so updated in one pass."""


def segments_of(slots: Sequence[Slot], progress: Progress) -> list[Segment]:
    """The trained slots, in as few passes as can be."""

    def treatment(slot: Slot) -> Any:
        normalized = slot.options.get("gradient_normalization")
        alone = slot if normalized or slot.constraints or slot.is_table else None
        count = progress.updates_of(slot), progress.by_layer and slot.node.name
        penalties = slot.l1, slot.l2, slot.weight_decay, _decoupled_decay(slot)
        return slot.updater, penalties, count, alone

    segments: list[Segment] = []
    for slot in (slot for slot in slots if not slot.is_statistic):
        last = segments[-1][-1] if segments else None
        if last and last.span.stop == slot.offset and treatment(last) == treatment(slot):
            segments[-1].append(slot)
        else:
            segments.append([slot])
    return segments


def extent(segment: Segment) -> tuple[int, int]:
    """Its offset and size."""
    return segment[0].offset, segment[-1].span.stop - segment[0].offset


def bind_rates(segment: Segment, scalars: Scalars) -> dict[str, int]:
    """Point the segment's scalars at its updater's schedules, and return their places."""
    rates = segment[0].updater.schedules()
    return {name: scalars.bind(rate, (extent(segment), name)) for name, rate in rates.items()}


class UpdateProgram:
    """The program that applies the gradients of `slots`.

    Args:
        row_counts: For each table whose gradient comes as rows, their number. Without any, the
            program does not depend on the batch.

    Attributes:
        exact: Whether the guard checks the new values themselves.
        rates: The places of the learning rates among the scalars.
        counts: For each segment that does not count as the network does, the place of its own
            count among the scalars, and the key of one of its parameters.
    """

    def __init__(
        self,
        slots: Sequence[Slot],
        progress: Progress,
        scalars: Scalars,
        exact: bool = False,
        row_counts: Mapping[Slot, Size] | None = None,
    ) -> None:
        self._progress, self._scalars = progress, scalars
        self.segments = segments_of(slots, progress)
        self.exact = exact or not all(_is_bounded(segment[0]) for segment in self.segments)
        self.rates: list[int] = []
        self.counts: list[tuple[int, str]] = []
        self._writes: list[tuple[str, int, Array]] = []
        self._limits: list[tuple[Array | float, float]] = []
        self._new_values: list[Array] = []
        with tracing(scalars.array.dtype), ir.scope("updater", "update"):
            self._rows = {slot: _read_rows(slot, n) for slot, n in (row_counts or {}).items()}
            gradients = [self._gradient(segment) for segment in self.segments]
            for segment, g in zip(
                self.segments, _normalized(self.segments, gradients), strict=True
            ):
                self._update(segment, g)
            for slot in slots:
                if slot.is_statistic:
                    self._move_statistic(slot)
            writes = [ir.Write(name, at, value_of(new)) for name, at, new in self._writes]
            self.program = simplify(ir.Program(writes, value_of(self._guard(slots))))

    def _gradient(self, segment: Segment) -> Array:
        rows = self._rows.get(segment[0])
        return rows[1] if rows else _read("gradients", *extent(segment))

    def _guard(self, slots: Sequence[Slot]) -> Array:
        spans = joined(sorted((slot.place, slot.size) for slot in slots if slot not in self._rows))
        gradients = [_read("gradients", *span) for span in spans]
        squares = sum((g * g).sum() for g in gradients + [rows for _, rows in self._rows.values()])
        loss = _read("loss", 0, 1).sum()
        if self.exact:
            return loss + squares + sum((new * 0).sum() for new in self._new_values)
        for value, most in [(squares, _MAX_SQUARED_GRADIENT), *self._limits]:
            loss = np.where(value <= most, loss, np.inf)
        return loss

    def _update(self, segment: Segment, g: Array) -> None:
        slot, (offset, size) = segment[0], extent(segment)
        planes = [self._progress.place(k, offset) for k in range(len(slot.updater.initial_state()))]
        places = [*(("state", at) for at in planes), ("params", offset)]
        old = [_read(buffer, at, size) for buffer, at in places]
        if slot not in self._rows:
            new = self._stepped(segment, g, old)
            if slot.is_table and slot.param.sparse:
                used = is_used(slot.shaped(self._gradient(segment)))
                pairs = zip(map(slot.shaped, new), map(slot.shaped, old), strict=True)
                new = [slot.flattened(np.where(used, a, b)) for a, b in pairs]
            new[-1] = _constrained(slot, new[-1])
            self._new_values += new
        elif slot.param.sparse or _rests_without_gradient(slot):
            (indices, gradient), tables = self._rows[slot], [slot.shaped(x) for x in old]
            rows = self._stepped(segment, g, [ops.gather(table, indices) for table in tables])
            self._new_values += [np.where(is_used(gradient), x, 0) for x in rows]
            new = [
                slot.flattened(set_rows.apply(table, indices, x, gradient)[0])
                for table, x in zip(tables, rows, strict=True)
            ]
        else:
            dense = slot.flattened(spread(g, self._rows[slot][0], slot.param.shape))
            new = self._stepped(segment, dense, old)
            self._new_values += new
        self._writes += [(*place, x) for place, x in zip(places, new, strict=True)]

    def _stepped(self, segment: Segment, g: Array, old: Sequence[Array]) -> list[Array]:
        """From the planes of the state and then the parameters, to their new values."""
        slot, (*state, w) = segment[0], old
        with error_context(slot.node.label):
            t, rates = self._count(segment), self._rates(segment)
            step, moved = self._step(slot, g, w, tuple(state), t, rates)
        return [*(np.broadcast_to(x, w.shape) for x in moved), w - step]

    def _count(self, segment: Segment) -> Array:
        progress, key = self._progress, segment[0].full_key
        if not (progress.by_layer or key in progress.missed):
            return self._scalars.read(COUNT)
        place = self._scalars.bind(Fixed(1), (extent(segment), COUNT))
        self.counts.append((place, key))
        return self._scalars.read(place)

    def _rates(self, segment: Segment) -> dict[str, Array]:
        rates = {}
        for name, place in bind_rates(segment, self._scalars).items():
            rates[name] = self._scalars.read(place)
            self._limits.append((rates[name], 1 if name == "momentum" else _MAX_COEFFICIENT))
            if name == "learning_rate":
                self.rates.append(place)
        return rates

    def _step(
        self, slot: Slot, g: Array, w: Array, state: Any, t: Array, rates: dict[str, Array]
    ) -> tuple[Array, Sequence[Array]]:
        scheduled, rate = self._scalars.scheduled, rates.get("learning_rate", 1.0)
        if slot.l1:
            g = g + scheduled(slot.l1) * np.sign(w)
            self._limits.append((scheduled(slot.l1), _MAX_COEFFICIENT))
        if slot.l2:
            g = g + scheduled(slot.l2) * w
            self._limits += [(scheduled(slot.l2), _MAX_COEFFICIENT), (scheduled(slot.l2) * rate, 1)]
        step, state = foreign.pure(slot.updater.update, g, w, state, t, rates)
        decay = _decoupled_decay(slot) * rate if _decoupled_decay(slot) else None
        if slot.weight_decay:
            own = scheduled(slot.weight_decay.coefficient)
            own = own * rate if slot.weight_decay.scaled else own
            decay = own if decay is None else decay + own
        if decay is None:
            return step, state
        self._limits.append((decay, 1))
        return step + decay * w, state

    def _move_statistic(self, slot: Slot) -> None:
        w, change = (
            _read("params", slot.offset, slot.size),
            _read("gradients", slot.place, slot.size),
        )
        self._new_values.append(moved := w + change)
        self._writes.append(("params", slot.offset, moved))
        self._writes.append(("gradients", slot.place, np.zeros_like(w)))


def _is_bounded(slot: Slot) -> bool:
    """Whether moderate gradients and rates are known to give the parameter a moderate step."""
    updater, rule = slot.updater, slot.options.get("gradient_normalization")
    return (
        all(part.built_in for part in (updater, rule, *slot.constraints) if part)
        and getattr(updater, "epsilon", 1) >= _MIN_EPSILON
        and not (isinstance(updater, MomentUpdater) and updater.beta2 < updater.beta1)
    )


def _rests_without_gradient(slot: Slot) -> bool:
    """Whether an element whose gradient is zero keeps its value and its state."""
    penalized = slot.l1 or slot.l2 or slot.weight_decay
    return type(slot.updater) in (Sgd, AdaGrad, NoOp) and not penalized


def _read_rows(table: Slot, count: Size) -> tuple[Array, Array]:
    """The indices and the rows of its gradient."""
    indices, rows = (f"out:{name}" for name in row_outputs(table))
    return (
        Tensor(sources.read(indices, 0, (count,), ir.INT)),
        Tensor(sources.read(rows, 0, (count, table.param.shape[1]))),
    )


def _read(buffer: str, offset: int, size: int) -> Array:
    return Tensor(sources.read(buffer, offset, (size,)))


def joined(spans: Sequence[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """Sorted offsets and sizes, with those that touch made one."""
    start = stop = 0
    for offset, size in spans:
        if offset != stop:
            if stop > start:
                yield start, stop - start
            start = offset
        stop = offset + size
    if stop > start:
        yield start, stop - start


def _normalized(segments: Sequence[Segment], gradients: list[Array]) -> list[Array]:
    groups: dict[tuple[Any, Hashable], list[int]] = {}
    for i, (slot, *_) in enumerate(segments):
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


def _decoupled_decay(slot: Slot) -> float:
    return slot.updater.decoupled_decay() if slot.param.role == "weight" else 0.0


def _constrained(slot: Slot, flat: Array) -> Array:
    if not slot.constraints:
        return flat
    w = slot.shaped(flat)
    with error_context(f"{slot.node.label}, parameter {slot.key!r}"):
        for constraint in slot.constraints:
            w = foreign.pure(constraint.apply, w, slot.axes)
    return slot.flattened(w)
