"""`predictor()` against ONNX Runtime."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path

from benchmarks.checks import check_outputs
from benchmarks.engines import Engine
from benchmarks.networks import Workload
from benchmarks.results import Row, speed_against_peers, summary
from benchmarks.session import Entrant, Session
from benchmarks.workers import Job
from benchmarks.workloads import STANDARD

BATCHES = (1, 64)


def predictors(session: Session) -> Iterator[Row]:
    engines, rows = session.among("lamina", "onnxruntime"), []
    for workload, batch in product(session.select(STANDARD), BATCHES) if engines else ():
        name = f"{workload.name}, batch {batch}"
        arguments = replace(workload, batch=batch), session.folder
        with session.attempt(f"predictor on {name}"):
            if "onnxruntime" in engines:
                session.worker("torch").call(_export, *arguments)
            timings = session.race(
                {each: Entrant(session.worker(each), _predict_job, arguments) for each in engines}
            )
            check_outputs({engine: timing.trace.last for engine, timing in timings.items()})
            rows.append(speed_against_peers(name, timings, at_least=1))
    yield from rows
    yield from summary("geometric mean", rows, len(STANDARD) * len(BATCHES), at_least=1.3)


def _export(engine, workload: Workload, folder: Path) -> None:
    engine.export(workload, folder)


def _predict_job(engine: Engine, workload: Workload, folder: Path) -> Job:
    return Job(engine.predictor(workload, folder))
