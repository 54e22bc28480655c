"""One training step, from NumPy input to the loss as a float."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from benchmarks.checks import check_training
from benchmarks.engines import ENGINES, Engine
from benchmarks.networks import Workload
from benchmarks.results import Row, speed_against_peers, summary, time_ratio
from benchmarks.session import Entrant, Session
from benchmarks.workers import Job
from benchmarks.workloads import OTHER_SHAPES, STANDARD, TINY, VGG


def step_job(engine: Engine, workload: Workload) -> Job:
    step, parameters = engine.trainer(workload)
    return Job(partial(step, *workload.data()), parameters)


def standard(session: Session) -> Iterator[Row]:
    rows = list(_steps(session, STANDARD, lambda workload: 3 if workload is TINY else 1.2))
    feedforward = [row for row in rows if row.name in ("tiny", "mlp", "lenet", "vgg")]
    yield from rows
    yield from summary("geometric mean", rows, len(STANDARD), at_least=1.6)
    yield from summary("geometric mean of the first four", feedforward, 4, at_least=1)
    yield from summary("lowest", rows, len(STANDARD), at_least=0.8, of=min)


def other_shapes(session: Session) -> Iterator[Row]:
    rows = list(_steps(session, OTHER_SHAPES, lambda workload: 1))
    yield from rows
    yield from summary("geometric mean", rows, len(OTHER_SHAPES), at_least=1.4)


def _steps(
    session: Session, workloads: Iterable[Workload], target: Callable[[Workload], float]
) -> Iterator[Row]:
    engines = [name for name in session.engines if ENGINES[name].trains]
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
