"""DL4J's updater state: one vector, in which neighbours with equal updaters form a block."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from numpy.typing import NDArray

from lamina.network.slots import Slot
from lamina.nn.updaters import Updater

UpdaterOf = Callable[[Slot], Updater | None]


def storage_order(
    slots: Iterable[Slot], updater_of: UpdaterOf, merged: bool = True
) -> Iterator[tuple[Slot, int]]:
    """Each parameter and plane of its state, in the vector's order.

    A block holds its first plane for all its parameters, then its second. Up to DL4J 0.8 nothing
    was `merged`. `updater_of` gives None for a parameter that has no state.
    """
    blocks: list[list[Slot]] = []
    for slot in slots:
        if merged and blocks and _in_one_block(blocks[-1][-1], slot, updater_of):
            blocks[-1].append(slot)
        else:
            blocks.append([slot])
    for block in blocks:
        updater = updater_of(block[0])
        for plane in range(len(updater.initial_state()) if updater else 0):
            yield from ((slot, plane) for slot in block)


def _in_one_block(a: Slot, b: Slot, updater_of: UpdaterOf) -> bool:
    if a.param.pretrain_only != b.param.pretrain_only:
        return False
    return updater_of(a) == updater_of(b) and not (a.param.pretrain_only and a.node != b.node)


def scatter(vector: NDArray[Any], order: Iterable[tuple[Slot, int]], state: NDArray[Any]) -> None:
    """Copy DL4J's vector into Lamina's planes."""
    position = 0
    for slot, plane in order:
        state[plane, slot.span] = vector[position : position + slot.size]
        position += slot.size
