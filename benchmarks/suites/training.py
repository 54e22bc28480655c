"""One training step, from NumPy input to the loss as a float."""

from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import replace
from functools import partial

from benchmarks.checks import check_training
from benchmarks.engines import ENGINES, Engine
from benchmarks.networks import Workload
from benchmarks.results import Row, speed_against_peers, summary, time_ratio
from benchmarks.session import Entrant, Session
from benchmarks.workers import Job
from benchmarks.workloads import GPT, LONG, MODERN, OTHER_SHAPES, SPARSE, STANDARD, TINY, VGG

IN_JAVA = ("dl4j", "dl4j-serial")


def step_job(engine: Engine, workload: Workload) -> Job:
    step, parameters = engine.trainer(workload)
    return Job(partial(step, *workload.data()), parameters)


def modern(session: Session) -> Iterator[Row]:
    rows = list(_steps(session, MODERN, lambda each: 1.5 if each in (GPT, LONG) else 1.3, IN_JAVA))
    yield from rows
    yield from summary("geometric mean", rows, len(MODERN), at_least=1.8)


def standard(session: Session) -> Iterator[Row]:
    rows = list(_steps(session, STANDARD, lambda workload: 3 if workload is TINY else 1.2))
    yield from rows
    yield from summary("geometric mean", rows, len(STANDARD), at_least=2)


def other_shapes(session: Session) -> Iterator[Row]:
    rows = list(_steps(session, OTHER_SHAPES, lambda workload: 1))
    yield from rows
    yield from summary("geometric mean", rows, len(OTHER_SHAPES), at_least=1.4)


def sparse(session: Session) -> Iterator[Row]:
    return _steps(session, [SPARSE], lambda workload: 2, (*IN_JAVA, "jax", "torch-compile"))


def _steps(
    session: Session,
    workloads: Iterable[Workload],
    target: Callable[[Workload], float],
    without: Container[str] = (),
) -> Iterator[Row]:
    engines = [name for name in session.engines if ENGINES[name].trains and name not in without]
    for workload in session.select(workloads) if engines else ():
        with session.attempt(workload.name):
            timings = session.race(
                {name: Entrant(session.worker(name), step_job, (workload,)) for name in engines}
            )
            check_training(workload, {name: timing.trace for name, timing in timings.items()})
            row = speed_against_peers(workload.name, timings, target(workload))
            yield replace(row, flops=workload.step_flops() / timings[engines[0]].seconds)


def frozen(session: Session) -> Iterator[Row]:
    for workload in session.select([VGG]):
        worker = session.worker("lamina")
        timings = session.race(
            {
                "frozen": Entrant(worker, _frozen_step_job, (workload,)),
                "unfrozen": Entrant(worker, step_job, (workload,)),
            }
        )
        yield time_ratio(workload.name, timings, "unfrozen", "frozen", at_least=2.5)


def _frozen_step_job(engine, workload: Workload) -> Job:
    net = engine.network(workload).freeze(*range(len(workload.layers) - 1))
    return Job(partial(net.step, *workload.data()))
