"""Adding up the gradients of several batches, wherever the backend keeps them."""

from typing import Any

from lamina.backends.base import PlanCache
from lamina.engine import ir
from lamina.engine.primitives import sources
from lamina.engine.tensor import Tensor, tracing, value_of
from lamina.network.network import Network


class Accumulator:
    """A running total of a network's `work`."""

    def __init__(self, network: Network) -> None:
        self._work, size = network.kept_work, network.blueprint.extent
        self._total = network.new_work(network.blueprint)

        def plan(target: str, *terms: str) -> Any:
            with tracing(network.dtype):
                first, *others = (Tensor(sources.read(name, 0, (size,))) for name in terms)
                program = ir.Program([ir.Write(target, 0, value_of(sum(others, first)))])
            return network.backend.plan([program], ("work", "total"), {})

        self._first = plan("total", "work")
        self._middle = plan("total", "total", "work")
        self._last = plan("work", "total", "work")

    def add(self, index: int, count: int) -> None:
        """Take in `work`, from that batch of `count`. After the last, `work` holds the total."""
        if count > 1:
            plan = self._last if index == count - 1 else self._middle if index else self._first
            plan.run(self._work, self._total)


def accumulator_of(network: Network) -> Accumulator:
    # In a plan cache, so that it is dropped whenever plans are.
    cache: PlanCache[Accumulator] = network.derived.get(Accumulator) or PlanCache()
    network.derived[Accumulator] = cache
    return cache.get(()) or cache.put((), Accumulator(network))
