"""The order of a graph's vertices, which is the order of their parameters in the flat vector."""

from collections import deque
from collections.abc import Mapping, Sequence

from lamina.errors import FormatError


def topological_order(inputs: Sequence[str], sources: Mapping[str, Sequence[str]]) -> list[str]:
    """The names of inputs and vertices, in the order that DL4J computes where a file has none.

    `sources` lists each vertex's inputs, with the vertices in the file's order.
    """
    numbers = {name: number for number, name in enumerate([*inputs, *sources])}
    waiting = {name: set(sources.get(name, ())) for name in numbers}
    consumers: dict[str, list[str]] = {name: [] for name in numbers}
    for name, needed in waiting.items():
        for source in needed:
            if source not in numbers:
                raise FormatError(f"vertex {name!r} reads {source!r}, which does not exist.")
            consumers[source].append(name)
    ready = deque(name for name, needed in waiting.items() if not needed)
    order = []
    while ready:
        order.append(ready.popleft())
        for name in _in_hash_set_order(consumers[order[-1]], numbers):
            waiting[name].remove(order[-1])
            if not waiting[name]:
                ready.append(name)
    if len(order) < len(numbers):
        stuck = next(name for name, needed in waiting.items() if needed)
        raise FormatError(f"vertex {stuck!r} depends on a cycle.")
    return order


def _in_hash_set_order(names: list[str], numbers: Mapping[str, int]) -> list[str]:
    """DL4J keeps consumers' numbers in a hash set, and so meets them bucket by bucket."""
    buckets = 16
    while len(names) > 0.75 * buckets:
        buckets *= 2
    return sorted(names, key=lambda name: (numbers[name] % buckets, numbers[name]))
