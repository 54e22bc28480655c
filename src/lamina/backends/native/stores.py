"""Carries out a program's writes, by computing each result in its buffer wherever that is safe."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lamina.backends.native.builder import Builder, Instruction
from lamina.backends.native.views import Storage, View, dense
from lamina.engine.ir import Scope


class Store(NamedTuple):
    buffer: str
    offset: int
    value: View
    scope: Scope


def store_all(builder: Builder, begin: int, stores: Sequence[Store]) -> None:
    """Finish the program whose first instruction is number `begin`."""
    stores = _as_temporaries(builder, [store for store in stores if store.value.size])
    instructions = builder.instructions[begin:]
    guard = max((i for i, each in enumerate(instructions) if each.name == "guard"), default=-1)
    made: dict[Storage, int] = {}
    for i, instruction in enumerate(instructions):
        for y in instruction.outputs:
            made.setdefault(y.storage, i)
    reads, overlapping = _Reads(instructions), _overlapping(stores)
    for store in stores:
        storage = store.value.storage
        when = made[storage]
        if when > guard and store.buffer not in overlapping and not reads.prevent(store, when):
            storage.buffer, storage.start = store.buffer, store.offset
        else:
            builder.scope = store.scope
            buffer = Storage(buffer=store.buffer, integer=storage.integer)
            builder.copy(store.value, dense(buffer, store.offset, store.value.shape))


def _as_temporaries(builder: Builder, stores: Sequence[Store]) -> list[Store]:
    """Give each store a temporary of its own, which may then move into the buffer."""
    taken: set[Storage] = set()
    result = []
    for store in stores:
        value = store.value
        if not value.fills_storage or value.storage in taken:
            builder.scope = store.scope
            value = builder.copy(
                value, builder.temporary(value.shape, integer=value.storage.integer)
            )
        taken.add(value.storage)
        result.append(store._replace(value=value))
    return result


def _overlapping(stores: Sequence[Store]) -> set[str]:
    """The buffers in which the order of the stores matters."""
    pairs = itertools.pairwise(sorted(stores, key=lambda store: (store.buffer, store.offset)))
    return {
        a.buffer for a, b in pairs if a.buffer == b.buffer and a.offset + a.value.size > b.offset
    }


class _Reads:
    """When each range of each buffer is read. They must all see what it held at the start."""

    def __init__(self, instructions: Sequence[Instruction]) -> None:
        self.instructions = instructions
        self.views: defaultdict[str, list[tuple[int, View]]] = defaultdict(list)
        for when, instruction in enumerate(instructions):
            for x in instruction.operands:
                if x and x.storage.buffer is not None:
                    self.views[x.storage.buffer].append((when, x))
        self.tables = {
            buffer: np.array([(when, *x.extent()) for when, x in views]).T
            for buffer, views in self.views.items()
        }

    def prevent(self, store: Store, when: int) -> bool:
        """Whether a read would go wrong if instruction `when` made the store."""
        if store.buffer not in self.tables:
            return False
        times, begins, ends = self.tables[store.buffer]
        start, size = store.offset, store.value.size
        harmless = [
            x for y, x in self.instructions[when].in_place if y.storage is store.value.storage
        ]
        clashes = np.flatnonzero((times >= when) & (begins < start + size) & (ends > start))
        return any(
            time > when or x not in harmless or (x.offset, x.size) != (start, size)
            for time, x in (self.views[store.buffer][i] for i in clashes)
        )
