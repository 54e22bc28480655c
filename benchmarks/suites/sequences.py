"""What length, padding and position cost a transformer."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from timeit import timeit

import numpy as np

from benchmarks.networks import Transformer, Workload
from benchmarks.results import Row, time_ratio
from benchmarks.session import Entrant, Session
from benchmarks.suites.memory import memory_ratio
from benchmarks.suites.training import step_job
from benchmarks.workers import Job
from benchmarks.workloads import GPT, LONG

EARLY, LATE = 10, 1000
_STREAMED = 16  # Tokens in a row at each of those positions.


def costs(session: Session) -> Iterator[Row]:
    worker = session.worker("lamina")
    for workload in session.select([LONG]):
        planned = {
            f"length {length}": worker.call(_planned, replace(workload, batch=1, input=(length,)))
            for length in (4096, 1024)
        }
        sizes = {"planned": planned["length 4096"], "allowed": 200e6}
        yield memory_ratio("long, batch 1, length 4096: memory", sizes, at_most=1)
        yield memory_ratio("long, four times the length: memory", planned, at_most=4)
        late, early, reading = worker.call(_token_times, workload, 10 * session.rounds)
        figures = {f"at {LATE}": late, f"at {EARLY}": early, "reading the cache": reading}
        yield Row("long, a streamed token", late / (early + reading), figures, at_most=1)
    for workload in session.select([GPT]):
        jobs = {"half padding": _padded_step_job, "none": step_job}
        timings = session.race(
            {key: Entrant(worker, job, (workload,)) for key, job in jobs.items()}
        )
        yield time_ratio("gpt, a padded step", timings, "half padding", "none")


def _planned(engine, workload: Workload) -> int:
    return engine.network(workload).memory(workload.batch).total_bytes


def _padded_step_job(engine, workload: Workload) -> Job:
    """Lengths spread evenly from 1 to the full length."""
    steps = np.arange(workload.input[0])
    mask = steps < np.linspace(1, len(steps), workload.batch).round()[:, None]
    return Job(partial(engine.network(workload).step, *workload.data(), mask=mask))


def _token_times(engine, workload: Workload, rounds: int) -> list[float]:
    """The median time of a late token, an early one, and a pass of NumPy over the longer cache."""
    net, tokens = engine.network(workload), workload.data()[0][:1]
    blocks = [shape for layer, shape in workload.walk() if isinstance(layer, Transformer)]
    cache = np.ones((2 * len(blocks) * (LATE - EARLY), blocks[0][-1]), np.float32)
    stream, times = net.stream(), []
    for _ in range(rounds):
        row = []
        for position in (LATE, EARLY):
            stream.reset()
            stream(tokens[:, :position])
            row.append(timeit(partial(stream, tokens[:, position]), number=_STREAMED))
        times.append([*row, timeit(partial(np.dot, cache, cache[0]), number=_STREAMED)])
    return list(np.median(times, axis=0) / _STREAMED)
