"""How Lamina's step scales with threads and with the size of the problem."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.machine import usable_cores
from benchmarks.results import Row, time_ratio
from benchmarks.session import Entrant, Session
from benchmarks.suites.memory import measure, memory_ratio
from benchmarks.suites.training import step_job
from benchmarks.workloads import LENET, LSTM, STANDARD, VGG, chain

TENFOLD = {
    "depth": (chain(4, batch=128), chain(40, batch=128)),
    "batch": (LENET, replace(LENET, batch=640)),
    "series length": (LSTM, replace(LSTM, input=(500, 77))),
}


def threads(session: Session) -> Iterator[Row]:
    for workload in session.select(STANDARD) if usable_cores() >= 2 else ():
        with session.attempt(f"threads on {workload.name}"):
            timings = session.race(
                {
                    label: Entrant(session.worker("lamina", count), step_job, (workload,))
                    for label, count in (("two", 2), ("one", 1))
                }
            )
            target = 1.7 if workload is VGG else 1
            yield time_ratio(workload.name, timings, "one", "two", at_least=target)


def tenfold(session: Session) -> Iterator[Row]:
    for axis, (small, large) in TENFOLD.items():
        if not session.select([small]):
            continue
        name, sizes = f"{small.name}, {axis}", {"tenfold": large, "original": small}
        with session.attempt(name):
            worker = session.worker("lamina")
            timings = session.race(
                {label: Entrant(worker, step_job, (each,)) for label, each in sizes.items()}
            )
            yield time_ratio(f"{name}: time", timings, "tenfold", "original", at_most=11)
            growth = {label: measure(session, "lamina", each) for label, each in sizes.items()}
            yield memory_ratio(f"{name}: memory", growth, at_most=11)
