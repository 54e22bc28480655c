"""The state that layers carry from one piece of a series to the next."""

from collections.abc import Callable, Sequence
from typing import Any

from lamina.engine import Array
from lamina.execution.feed import Field
from lamina.execution.trace.buffers import Buffers
from lamina.layers.signal import select


class CarriedState:
    """The layers' `Memory`: it reads the "carry" and "cache" fields, and writes those outputs.

    Args:
        entered: The layers traced so far, of which the last is the one that asks.
    """

    def __init__(self, buffers: Buffers, entered: Sequence[str], streaming: bool) -> None:
        self._buffers, self._entered, self.streaming = buffers, entered, streaming
        self._carried: list[str] = []

    def recall(
        self, start: Sequence[Array], growing: bool = False
    ) -> tuple[list[Array], Callable[[Any], None]]:
        buffers, layer = self._buffers, self._entered[-1]
        before = sum(name.partition(":")[2] == layer for name in self._carried)
        names = [f"{before + i}:{layer}" for i in range(len(start))]
        self._carried += names
        fresh = buffers.read(Field("fresh"), (buffers.batch,))

        def recalled(name: str, first: Array) -> Array:
            if growing:
                shape = (*first.shape[:2], buffers.sizes.get("capacity"), *first.shape[3:])
                return (
                    first if (cache := buffers.read(Field("cache", name), shape)) is None else cache
                )
            kept = buffers.read(Field("carry", name), first.shape)
            return first if kept is None else kept if fresh is None else select(fresh, first, kept)

        def keep(state: Sequence[Array]) -> None:
            for name, part in zip(names, state, strict=True):
                buffers.output(f"{'cache' if growing else 'carry'}:{name}", part)

        return [recalled(name, first) for name, first in zip(names, start, strict=True)], keep
