"""One call's use of the workers: keeping their copies of the network right, whoever dies.

The caller's network takes every update, so it is always the checkpoint that a new worker needs.
"""

import itertools
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Self, TypeVar

import numpy as np
import ray

from lamina.distributed.pool import WORKER_FAILURES, WorkerPool, gather
from lamina.errors import LaminaError
from lamina.network.network import Network

logger = logging.getLogger("lamina")
Result = TypeVar("Result")

ATTEMPTS = 4
"""Work that loses a worker this many times running is taken to be what kills them."""

_keys = itertools.count()


class Job:
    """Has each worker hold a `Replica` of the network, and calls functions on those.

    Attributes:
        trains: Whether the replicas need the updater's state.
        on_mirror: Called whenever the network has been sent, to send what else the replicas need.
    """

    def __init__(self, pool: WorkerPool, network: Network) -> None:
        self.pool, self.network, self._key = pool, network, next(_keys)
        self.trains = False
        self.on_mirror: Callable[[], None] = lambda: None
        self._workers: list[Any] = []
        self._pending: list[Any] = []
        self._blueprint, self._version = network.blueprint, 0
        self._params: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            worker.forget.remote(self._key)
        with suppress(Exception):  # No result depends on these any more.
            self.results([])

    def call(self, rank: int, function: Callable[..., Any], *arguments: Any, count: int = 1) -> Any:
        """Start `function(replica, *arguments)`. Returns references to its `count` results."""
        counters, method = self.network.progress.counters, self._workers[rank].call
        if count == 1:
            return [method.remote(self._key, counters, function, *arguments)]
        return method.options(num_returns=count).remote(self._key, counters, function, *arguments)

    def call_async(self, rank: int, function: Callable[..., None], *arguments: Any) -> None:
        """A call that is not waited for. If it fails, the next `results` does."""
        self._pending.append(self.call(rank, function, *arguments))

    def results(self, calls: Sequence[Any]) -> list[Any]:
        """The first result of each call."""
        earlier, self._pending = self._pending, []
        return gather([*earlier, *calls])[len(earlier) :]

    def attempt(self, work: Callable[[], Result]) -> Result:
        """Do `work` with the replicas up to date, and start it again if a worker is lost."""
        for _ in range(ATTEMPTS):
            try:
                self._mirror()
                return work()
            except WORKER_FAILURES as error:
                lost, self._params = error, None
                logger.warning(
                    "A worker was lost at iteration %d.", self.network.progress.iteration
                )
                self.pool.drop_dead_workers()
        raise LaminaError(
            f"Workers died {ATTEMPTS} times on the same piece of work. If they ran out of memory, "
            f"lower batch_size or use more of them. Ray says: {lost}"
        ) from lost

    def mirrored(self) -> None:
        """Note that the replicas have, or are about to have, the network's present values."""
        self._params = self.network.params.copy()

    def _mirror(self) -> None:
        """Send the network to new workers, and to all if a listener has changed it."""
        network, before, self._workers = self.network, self._workers, self.pool.workers()
        if network.blueprint is not self._blueprint:
            self._blueprint, self._params = network.blueprint, None
            self._version += 1
        if before == self._workers and np.array_equal(self._params, network.params):
            return
        declared = ray.put((self._version, network.blueprint, network.schema))
        values = ray.put((network.params, network.progress.state if self.trains else None))
        self._pending += [[one.mirror.remote(self._key, declared, values)] for one in self._workers]
        self.on_mirror()
        self.mirrored()
