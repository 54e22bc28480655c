"""`lm.Ray`: what users pass as `cluster=`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

from lamina.errors import ConfigError
from lamina.extras import require
from lamina.network.network import Network
from lamina.validation import Count, validate

if TYPE_CHECKING:
    from lamina.distributed.job import Job
    from lamina.distributed.pool import WorkerPool


class Ray:
    """Workers on the cluster that Ray is connected to, or else on a local one that starts itself.

    They start and end with each call. Within `with lm.Ray(...) as cluster:` they are kept.

    Args:
        workers: The number of processes that share each batch.
        threads: The threads of each, and so the CPUs that it reserves on a cluster.
        average_every: Has each worker make this many updates alone, and then averages their
            parameters. By default they average the gradients of every batch.
    """

    def __init__(self, workers: int, *, threads: int = 1, average_every: int | None = None) -> None:
        self.workers: int = validate(Count, workers, "workers")
        self.threads: int = validate(Count, threads, "threads")
        self.average_every: int | None = validate(Count | None, average_every, "average_every")
        require("ray", "ray")
        self._pools: list[WorkerPool] = []

    def __repr__(self) -> str:
        return f"Ray({self.workers}, threads={self.threads}, average_every={self.average_every})"

    def __enter__(self) -> Self:
        from lamina.distributed.pool import WorkerPool

        self._pools.append(
            self._pools[-1] if self._pools else WorkerPool(self.workers, self.threads)
        )
        return self

    def __exit__(self, *_: object) -> None:
        pool = self._pools.pop()
        if not self._pools:
            pool.shut_down()


@contextmanager
def job_on(cluster: Any, network: Network) -> Iterator["Job"]:
    """The cluster's workers, for the length of one call on this network."""
    if not isinstance(cluster, Ray):
        raise ConfigError(f"cluster must be like lm.Ray(workers=4), not {cluster!r:.60}.")
    from lamina.distributed.job import Job

    with cluster, Job(cluster._pools[-1], network) as job:
        yield job
