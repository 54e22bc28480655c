"""The worker processes: starting them, hearing from them, and replacing those that die."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import ray
from ray import exceptions

from lamina.distributed import connection
from lamina.distributed.worker import Worker

WORKER_FAILURES = (
    exceptions.RayActorError,
    exceptions.ObjectLostError,
    exceptions.NodeDiedError,
    exceptions.OutOfMemoryError,
)
"""What Ray raises when a process or a node has gone, as against when the work has failed."""


class WorkerPool:
    """Making one connects to Ray. The processes start when they are first asked for."""

    def __init__(self, size: int, threads: int) -> None:
        connection.connect()
        self.size, self._threads = size, threads
        self._cpus = 0 if connection.is_own() else threads
        self._workers: dict[int, Any] = {}

    def workers(self) -> list[Any]:
        """Ray's handles, by rank."""
        if missing := [rank for rank in range(self.size) if rank not in self._workers]:
            if (capacity := self._capacity()) < self.size:
                warnings.warn(
                    f"The cluster has CPUs for {capacity} workers with threads={self._threads}, "
                    f"not for {self.size}. Waiting for more nodes; or stop, and ask for fewer.",
                    stacklevel=2,
                )
            actor: Any = ray.remote(num_cpus=self._cpus)(Worker)
            self._workers |= {rank: actor.remote(self._threads) for rank in missing}
        return [self._workers[rank] for rank in range(self.size)]

    def _capacity(self) -> int:
        if not self._cpus:
            return self.size
        cpus = [node["Resources"].get("CPU", 0) for node in connection.nodes()]
        return sum(int(count // self._cpus) for count in cpus)

    def free_cpus(self) -> None:
        """Free the CPUs if the workers hold them all, since Ray's tasks would wait for ever."""
        if ray.cluster_resources().get("CPU", 0) - len(self._workers) * self._cpus < 1:
            self.shut_down()

    def drop_dead_workers(self) -> None:
        answers = {rank: worker.__ray_ready__.remote() for rank, worker in self._workers.items()}
        for rank, answer in answers.items():
            try:
                ray.get(answer)
            except WORKER_FAILURES:
                ray.kill(self._workers.pop(rank))

    def shut_down(self) -> None:
        workers, self._workers = self._workers, {}
        if ray.is_initialized():  # Or else Ray would start a cluster to look for them in.
            for worker in workers.values():
                ray.kill(worker)


def gather(calls: Sequence[Sequence[Any]]) -> list[Any]:
    """The first result of each call, given references to all its results. The others stay put.

    A worker's error is raised as itself, and its cause holds the worker's traceback.
    """
    try:
        return ray.get([results[0] for results in calls])
    except exceptions.RayError:
        failures = [error for results in calls if (error := _failure(results))]
    first = failures[0]
    if isinstance(first, exceptions.RayTaskError):
        raise first.cause from first
    raise first


def _failure(results: Sequence[Any]) -> Exception | None:
    """Wait for a call. Each result of a failed one is read, or Ray would report it as unhandled."""
    try:
        ray.get(results[0])
    except exceptions.RayError as error:
        for result in results[1:]:
            with suppress(exceptions.RayError):
                ray.get(result)
        return error
    return None
