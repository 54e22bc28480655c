"""`predictor()` on imported ONNX files, against ONNX Runtime and OpenVINO, at a batch of one."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import imported
from benchmarks.checks import check_outputs
from benchmarks.engines import Engine
from benchmarks.results import Row, speed_against_peers, summary
from benchmarks.session import Entrant, Session
from benchmarks.workers import Job

EXPORTER = "dynamo"  # PyTorch's default.


def predictions(session: Session) -> Iterator[Row]:
    engines, rows = session.among("lamina", "onnxruntime", "openvino"), []
    names = [*imported.ARCHITECTURES, "minilm"]
    for name in names if engines else ():
        if session.only and name not in session.only:
            continue
        with session.attempt(f"predictor on imported {name}"):
            arguments = _model(session, name)
            timings = session.race(
                {each: Entrant(session.worker(each), _job, arguments) for each in engines}
            )
            check_outputs({engine: timing.trace.last for engine, timing in timings.items()})
            rows.append(speed_against_peers(name, timings, at_least=0.9))
    yield from rows
    yield from summary("geometric mean", rows, len(names), at_least=1.3)


def _model(session: Session, name: str) -> tuple[Path, dict[str, np.ndarray]]:
    if name == "minilm":
        return imported.minilm_path(), imported.minilm_inputs(batch=1, tokens=128)
    if not (path := imported.model_path(name, EXPORTER)).exists():
        session.worker("torch").call(_export, name)
    return path, {key: x[:1] for key, x in imported.inputs_of(name).items()}


def _export(_: Engine, name: str) -> None:
    from benchmarks.imported.export import export

    export(name, EXPORTER)


def _job(engine: Engine, path: Path, inputs: dict[str, np.ndarray]) -> Job:
    return Job(engine.onnx_predictor(path, inputs))
