"""The memory planner: an offset for each tensor, by its lifetime, in the workspace of its kind."""

import bisect
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

ALIGNMENT = 64
"""Offsets are multiples of a cache line, so that no two tensors share one."""


@dataclass(eq=False, slots=True)
class Placement:
    """`size` bytes that are in use from instruction `first` to instruction `last`, inclusive."""

    kind: str
    size: int
    first: int
    last: int
    offset: int = 0


def place(placements: Iterable[Placement], unshared: Collection[str] = ()) -> dict[str, int]:
    """Set each offset, and return the bytes that each kind of workspace needs.

    In the `unshared` kinds, memory is never used twice.
    """
    workspaces: defaultdict[str, _Workspace] = defaultdict(_Workspace)
    events = []
    for placement in placements:
        size = _aligned(placement.size)
        if size:
            events.append((placement.first, False, size, placement))
        if size and placement.kind not in unshared:
            events.append((placement.last, True, size, placement))
    # At each instruction the largest newcomer chooses first, and nothing is freed until all have.
    events.sort(key=lambda event: (event[0], event[1], -event[2]))
    for _, ends, size, placement in events:
        if ends:
            workspaces[placement.kind].free(placement.offset, size)
        else:
            placement.offset = workspaces[placement.kind].take(size)
    return {kind: workspace.size for kind, workspace in workspaces.items()}


def place_and_lend(owners: Sequence[Placement], borrowers: Iterable[Placement]) -> int:
    """Place one kind, move into it the borrowers that fit while it is idle, and return its bytes.

    It does not grow for them. Borrowers under a 64th of it are not worth the search.
    """
    kind, largest = owners[0].kind, max(each.size for each in owners)
    # Tiny tensors go after the others, or those that live long would cut up the idle memory.
    tiny = [each for each in owners if 256 * each.size < largest]
    residents = [each for each in owners if 256 * each.size >= largest]
    room, beyond = place(residents)[kind], place(tiny).get(kind, 0)
    for each in tiny:
        each.offset += room
    residents.sort(key=lambda each: each.offset)
    large = [each for each in borrowers if 64 * each.size >= room]
    for borrower in sorted(large, key=lambda each: -each.size):
        offset = _first_idle(residents, borrower)
        if offset + borrower.size <= room:
            borrower.kind, borrower.offset = kind, offset
            bisect.insort(residents, borrower, key=lambda each: each.offset)
    return room + beyond


def _first_idle(by_offset: Iterable[Placement], new: Placement) -> int:
    """The lowest offset at which `new` is in nobody's way for as long as it lives."""
    offset = 0
    for old in by_offset:
        if old.first <= new.last and new.first <= old.last:
            if offset + new.size <= old.offset:
                break
            offset = max(offset, old.offset + _aligned(old.size))
    return offset


def _aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


class _Workspace:
    """Best fit among the holes, which are (begin, end) pairs in order."""

    def __init__(self) -> None:
        self.size = 0
        self.holes: list[tuple[int, int]] = []

    def take(self, size: int) -> int:
        fits = [
            (end - begin, i) for i, (begin, end) in enumerate(self.holes) if end - begin >= size
        ]
        if not fits:
            at_top = self.holes and self.holes[-1][1] == self.size
            begin = self.holes.pop()[0] if at_top else self.size
            self.size = begin + size
            return begin
        room, i = min(fits)
        begin, end = self.holes[i]
        self.holes[i : i + 1] = [(begin + size, end)] if room > size else []
        return begin

    def free(self, begin: int, size: int) -> None:
        end = begin + size
        i = bisect.bisect(self.holes, (begin, end))
        if i < len(self.holes) and self.holes[i][0] == end:
            end = self.holes.pop(i)[1]
        if i and self.holes[i - 1][1] == begin:
            i -= 1
            begin = self.holes.pop(i)[0]
        self.holes.insert(i, (begin, end))
