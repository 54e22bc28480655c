"""An engine in a process of its own, confined to its cores."""

import multiprocessing
import os
import pkgutil
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple, Self
from unittest import mock

from benchmarks.engines import ENGINES, Engine


class Job(NamedTuple):
    """Something to time."""

    call: Callable[[], Any]
    parameters: int | None = None


class Trace(NamedTuple):
    """What a job gave, for checking that engines did the same work."""

    parameters: int | None
    first: Any
    last: Any


@contextmanager
def confined(threads: int, environment: Mapping[str, str]) -> Iterator[None]:
    """Processes started inside get these variables and, on Linux, only that many cores."""
    with mock.patch.dict(os.environ, environment):
        if not hasattr(os, "sched_setaffinity"):
            yield
            return
        cores = os.sched_getaffinity(0)
        os.sched_setaffinity(0, sorted(cores)[:threads])
        try:
            yield
        finally:
            os.sched_setaffinity(0, cores)


class Worker:
    """The functions that it is sent must be importable, and take its engine as first argument."""

    def __init__(self, engine: str, threads: int, tuned: bool = True) -> None:
        listing = ENGINES[engine]
        with confined(threads, listing.environment if tuned else {}):
            self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            self._started = self._pool.submit(_start, listing.location, threads)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._submit(_call, function, *arguments).result()

    def load(self, key: str, make: Callable[..., Job], *arguments: Any) -> Future:
        """Starts to build a job and warm it up."""
        return self._submit(_load, key, make, *arguments)

    def time(self, key: str, seconds: float) -> float:
        """The mean time of a job's calls over about that long."""
        return self._submit(_time, key, seconds).result()

    def unload(self, key: str) -> Trace:
        return self._submit(_unload, key).result()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _submit(self, function: Callable[..., Any], *arguments: Any) -> Future:
        self._started.result()
        return self._pool.submit(function, *arguments)


# The rest runs in the worker's process.

_engine: Engine
_jobs: dict[str, tuple[Job, Trace]] = {}


def _start(location: str, threads: int) -> None:
    global _engine
    _engine = pkgutil.resolve_name(location)(threads)


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(_engine, *arguments)


def _load(key: str, make: Callable[..., Job], *arguments: Any) -> None:
    job = make(_engine, *arguments)
    _jobs[key] = job, Trace(job.parameters, first=job.call(), last=job.call())


def _time(key: str, seconds: float) -> float:
    job, trace = _jobs[key]
    call, calls, start = job.call, 0, time.perf_counter()
    while True:
        last = call()
        calls += 1
        if (elapsed := time.perf_counter() - start) >= seconds:
            _jobs[key] = job, trace._replace(last=last)
            return elapsed / calls


def _unload(key: str) -> Trace:
    return _jobs.pop(key)[1]
