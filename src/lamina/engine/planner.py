"""The memory planner: an offset for each tensor, by its lifetime, in the workspace of its kind."""

import bisect
from collections import defaultdict
from collections.abc import Collection, Iterable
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
        size = -(-placement.size // ALIGNMENT) * ALIGNMENT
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
