"""From the start of a process to its first prediction from a saved network."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.checks import check_outputs
from benchmarks.engines import ENGINES, Engine
from benchmarks.networks import Workload
from benchmarks.results import Row, speed_against_peers
from benchmarks.session import Session, Timing
from benchmarks.workers import Trace, confined
from benchmarks.workloads import LENET

PROGRAM = """
import numpy
x = numpy.ones({shape}, numpy.float32)
{predict}
print(output.tolist(), flush=True)
"""


def first_prediction(session: Session) -> Iterator[Row]:
    for workload in session.select([LENET]):
        programs = {
            engine: session.worker(engine).call(_program, workload, session.folder)
            for engine in session.among("lamina", "torch")
        }
        # This first run also fills the file cache and compiles the bytecode.
        outputs = {
            engine: run_program(session, engine, text)[1] for engine, text in programs.items()
        }
        check_outputs(outputs)
        timings = {engine: Timing([], Trace(None, each, each)) for engine, each in outputs.items()}
        for _ in range(session.rounds):
            for engine, text in programs.items():
                timings[engine].rounds.append(run_program(session, engine, text)[0])
        yield speed_against_peers(workload.name, timings, at_least=4)


def _program(engine: Engine, workload: Workload, folder: Path) -> str:
    return PROGRAM.format(shape=(1, *workload.input), predict=engine.save(workload, folder))


def run_program(session: Session, engine: str, program: str) -> tuple[float, np.ndarray]:
    """The time until the prediction is printed, which leaves out the exit, and the prediction."""
    command = [sys.executable, "-c", program]
    with confined(session.threads, ENGINES[engine].environment):
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            line = process.stdout.readline()
            seconds = time.perf_counter() - start
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return seconds, np.array(json.loads(line))
