"""What lives in a worker's process."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lamina.backends.base import zeros
from lamina.backends.native import set_threads
from lamina.data.examples import Examples
from lamina.data.schema import Schema
from lamina.network.blueprint import Blueprint
from lamina.network.network import Network
from lamina.network.progress import Counters


@dataclass
class Replica:
    """A copy of a job's network.

    Attributes:
        version: Counts the changes of blueprint, each of which costs new traces.
        shard: This worker's part of a Ray Dataset.
        chunk: Its rows for the next few rounds.
    """

    network: Network
    version: int
    shard: Examples | None = None
    chunk: Any = None


class Worker:
    """The Ray actor. It has a replica for each job, since a listener may start one in another."""

    def __init__(self, threads: int) -> None:
        set_threads(threads)
        self._replicas: dict[int, Replica] = {}

    def mirror(
        self, job: int, declared: tuple[int, Blueprint, Schema | None], values: tuple[Any, Any]
    ) -> None:
        (version, blueprint, schema), (params, state) = declared, values
        replica = self._replicas.get(job)
        if replica is None or replica.version != version:
            network = Network(blueprint, zeros(len(params), params.dtype), shared=False)
            shard = replica.shard if replica else None
            replica = self._replicas[job] = Replica(network, version, shard)
        network = replica.network
        network.params[:], network.schema = params, schema
        if state is not None:
            network.progress.state[:] = state

    def call(
        self, job: int, counters: Counters, function: Callable[..., Any], *arguments: Any
    ) -> Any:
        replica = self._replicas[job]
        replica.network.progress.counters = counters
        return function(replica, *arguments)

    def forget(self, job: int) -> None:
        self._replicas.pop(job, None)
