"""What Lamina spends around its steps: the loop of `fit`, and planning."""

import statistics
import time
from collections.abc import Iterator
from dataclasses import replace

from benchmarks.networks import Workload
from benchmarks.results import Row, time_ratio
from benchmarks.session import Entrant, Session
from benchmarks.workers import Job
from benchmarks.workloads import STANDARD, VGG

EPOCH_FLOPS = 4e10  # About a quarter of a second on two cores.
PLAN_SECONDS = 0.05


def fit(session: Session) -> Iterator[Row]:
    for workload in session.select(STANDARD):
        steps = min(max(round(EPOCH_FLOPS / workload.step_flops()), 4), 2000)
        with session.attempt(f"fit on {workload.name}"):
            worker, arguments = session.worker("lamina"), (workload, steps)
            timings = session.race(
                {
                    "fit": Entrant(worker, _fit_job, arguments),
                    "step": Entrant(worker, _loop_job, arguments),
                }
            )
            per_step = {key: timing.seconds / steps for key, timing in timings.items()}
            allowed = 1 + max(0.05, 10e-6 / per_step["step"])
            row = time_ratio(workload.name, timings, "fit", "step", at_most=allowed)
            yield replace(row, figures=per_step)


def _fit_job(engine, workload: Workload, steps: int) -> Job:
    net, (x, y) = engine.network(workload), workload.data(steps)
    train, data = (net.fit, (x, y)) if workload.supervised else (net.pretrain, (x,))

    def epoch() -> None:
        train(*data, batch_size=workload.batch, progress=False)

    return Job(epoch)


def _loop_job(engine, workload: Workload, steps: int) -> Job:
    step, (x, y) = engine.trainer(workload).step, workload.data(steps)
    parts = [slice(start, start + workload.batch) for start in range(0, len(x), workload.batch)]
    batches = [(x[part], None if y is None else y[part]) for part in parts]

    def epoch() -> None:
        for batch in batches:
            step(*batch)

    return Job(epoch)


def plan(session: Session) -> Iterator[Row]:
    for workload in session.select([VGG]):
        seconds = session.worker("lamina").call(_plan_seconds, workload, session.rounds)
        yield Row(workload.name, seconds / PLAN_SECONDS, {"lamina": seconds}, at_most=1)


def _plan_seconds(engine, workload: Workload, rounds: int) -> float:
    """How much longer the first step at a batch size takes than the second."""
    step, (x, y) = engine.trainer(workload).step, workload.data()

    def timed(rows: int) -> float:
        start = time.perf_counter()
        step(x[:rows], y[:rows])
        return time.perf_counter() - start

    step(x, y)  # Traces, and grows the workspaces to hold the smaller batches.
    sizes = range(len(x) // 2, len(x) // 2 + rounds)
    return max(statistics.median(timed(rows) - timed(rows) for rows in sizes), 0)
