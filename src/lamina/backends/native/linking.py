"""Gives every operand an address, and joins the instructions into a native routine."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from lamina import _native
from lamina.backends.base import PLANNED_WORKSPACES
from lamina.backends.native.builder import Instruction, constant_address
from lamina.backends.native.planner import Placement, place, place_and_lend
from lamina.backends.native.views import Storage, View

# The regions of native/runtime/routine.h: absolute addresses, the workspaces, then the buffers.
_WORKSPACE_REGIONS = {kind: region for region, kind in enumerate(PLANNED_WORKSPACES, 1)}
_FIRST_BUFFER = 1 + len(PLANNED_WORKSPACES)

_KINDS = {"forward": "activations", "backward": "gradients", "update": "working"}


class Linked(NamedTuple):
    routine: _native.Routine
    workspaces: dict[str, int]
    placements: list[Placement]


def link(
    instructions: Sequence[Instruction],
    buffers: Sequence[str],
    itemsize: int,
    unshared: Collection[str] = (),
    only_kind: str | None = None,
) -> Linked:
    """`only_kind` puts every temporary in that one workspace."""
    homes = _lifetimes(instructions, itemsize)
    if only_kind:
        for home in homes.values():
            home.kind = only_kind
    _share_in_place(instructions, homes, unshared)
    scratch = {
        when: Placement("working", size, when, when)
        for when, instruction in enumerate(instructions)
        if (size := instruction.kernel.scratch_bytes)
    }
    placements = [each for each in dict.fromkeys([*homes.values(), *scratch.values()]) if each.size]
    sizes = _place(placements, unshared)
    regions = {name: region for region, name in enumerate(buffers, _FIRST_BUFFER)}

    def address(x: View | None) -> tuple[int, int]:
        size = x.storage.itemsize(itemsize) if x else 0
        if x and x.storage.buffer is not None:
            return regions[x.storage.buffer], (x.storage.start + x.offset) * size
        if x and (home := homes.get(x.storage)):
            return _WORKSPACE_REGIONS[home.kind], home.offset + x.offset * size
        return 0, constant_address(x)

    routine = _native.Routine()
    working, is_fenced = _WORKSPACE_REGIONS["working"], hasattr(routine, "confine")
    for when, instruction in enumerate(instructions):
        operands, room = [address(x) for x in instruction.operands], scratch.get(when)
        routine.append(instruction.kernel, operands, (working, room.offset if room else 0))
        if is_fenced:
            used = [*(homes.get(x.storage) if x else None for x in instruction.operands), room]
            routine.confine([(each.offset, each.size) if each else (0, 0) for each in used])
    return Linked(routine, {kind: sizes.get(kind, 0) for kind in PLANNED_WORKSPACES}, placements)


def _place(placements: Sequence[Placement], unshared: Collection[str]) -> dict[str, int]:
    """Place each kind, and let activations and gradients borrow what is idle in the cache.

    The cache is full only at the turn from forward to backward, whereas a convolutional network's
    largest activations and gradients come at the start and the end.
    """
    cached = [each for each in placements if each.kind == "cache"]
    if not cached or "cache" in unshared:
        return place(placements, unshared)
    kinds = {"activations", "gradients"}.difference(unshared)
    size = place_and_lend(cached, [each for each in placements if each.kind in kinds])
    return place([each for each in placements if each.kind != "cache"], unshared) | {"cache": size}


def _lifetimes(instructions: Sequence[Instruction], itemsize: int) -> dict[Storage, Placement]:
    homes: dict[Storage, Placement] = {}
    for when, instruction in enumerate(instructions):
        for storage in (x.storage for x in instruction.operands if x and x.storage.temporary):
            if storage not in homes:
                homes[storage] = Placement(
                    _KINDS[storage.phase], storage.size * storage.itemsize(itemsize), when, when
                )
            home = homes[storage]
            home.last = when
            if storage.phase == "forward" and instruction.scope.phase == "backward":
                home.kind = "cache"
    return homes


def _share_in_place(
    instructions: Sequence[Instruction], homes: dict[Storage, Placement], unshared: Collection[str]
) -> None:
    """Let a result take over the placement of an operand that it is the last to read."""
    for when, instruction in enumerate(instructions):
        taken: set[Placement] = set()
        for y, x in instruction.in_place:
            new, old = homes.get(y.storage), homes.get(x.storage)
            if not new or not old or taken & {new, old} or old.last != when or new.size != old.size:
                continue
            if new.kind not in unshared and old.kind not in unshared:
                old.last = new.last
                old.kind = "cache" if new.kind == "cache" else old.kind
                homes[y.storage] = old
                taken.add(old)
