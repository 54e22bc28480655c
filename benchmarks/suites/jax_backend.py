"""What Lamina's JAX backend costs over the same network written by hand in JAX."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.checks import check_training
from benchmarks.engines import DEVICE
from benchmarks.results import Row, time_ratio
from benchmarks.session import Entrant, Session
from benchmarks.suites.training import step_job
from benchmarks.workloads import LSTM, MLP, RESNET, VGG


def steps(session: Session) -> Iterator[Row]:
    engines, resnet = session.among("lamina-jax", "jax"), RESNET
    if len(engines) < 2:
        return
    if DEVICE != "cpu":
        engines, resnet = engines + session.among("torch"), replace(RESNET, batch=32)
    for workload in session.select([MLP, VGG, LSTM, resnet]):
        with session.attempt(f"the JAX backend on {workload.name}"):
            timings = session.race(
                {name: Entrant(session.worker(name), step_job, (workload,)) for name in engines}
            )
            check_training(workload, {name: timing.trace for name, timing in timings.items()})
            yield time_ratio(f"{workload.name}, {DEVICE}", timings, *engines[:2], at_most=1.1)
