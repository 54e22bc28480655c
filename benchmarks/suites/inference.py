"""`predictor()` against ONNX Runtime and OpenVINO."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path

from benchmarks.checks import check_outputs
from benchmarks.engines import Engine
from benchmarks.networks import Workload
from benchmarks.results import Row, speed_against_peers, summary
from benchmarks.session import Entrant, Session
from benchmarks.workers import Job
from benchmarks.workloads import SINGLE_EXAMPLES, STANDARD

BATCHES = (1, 64)


def latency(session: Session) -> Iterator[Row]:
    rows = list(_races(session, {each.name: each for each in SINGLE_EXAMPLES}, at_least=1.15))
    yield from rows
    yield from summary("geometric mean", rows, len(SINGLE_EXAMPLES), at_least=1.5)


def classic(session: Session) -> Iterator[Row]:
    named = {f"{w.name}, batch {n}": replace(w, batch=n) for w, n in product(STANDARD, BATCHES)}
    rows = list(_races(session, named, at_least=1))
    yield from rows
    yield from summary("geometric mean", rows, len(named), at_least=1.3)


def _races(session: Session, workloads: Mapping[str, Workload], at_least: float) -> Iterator[Row]:
    engines = session.among("lamina", "onnxruntime", "openvino")
    for name, workload in workloads.items():
        if not (engines and session.select([workload])):
            continue
        arguments = workload, session.folder
        with session.attempt(f"predictor on {name}"):
            if engines != ["lamina"]:
                session.worker("torch").call(_export, *arguments)
            timings = session.race(
                {each: Entrant(session.worker(each), _predict_job, arguments) for each in engines}
            )
            outputs = {engine: timing.trace.last for engine, timing in timings.items()}
            if "lamina" in outputs and outputs["lamina"].ndim == 4:
                outputs["lamina"] = outputs["lamina"].transpose(0, 3, 1, 2)
            check_outputs(outputs)
            yield speed_against_peers(name, timings, at_least)


def _export(engine, workload: Workload, folder: Path) -> None:
    engine.export(workload, folder)


def _predict_job(engine: Engine, workload: Workload, folder: Path) -> Job:
    return Job(engine.predictor(workload, folder))
