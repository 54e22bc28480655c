"""`lamina serve` on all-MiniLM-L6-v2, beside a plain FastAPI handler around ONNX Runtime.

Each server is a process of its own, and this one sends it a text at a time on 32 connections. The
peer runs with one thread for each request and with all threads, and the faster counts.
"""

import json
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np

from benchmarks.checks import MismatchError
from benchmarks.results import Row
from benchmarks.session import Session
from benchmarks.suites.pretrained import sources
from benchmarks.suites.serving.load import CONNECTIONS, answers, server

ROUNDS = 3
# The least cosine between an answer and ONNX Runtime's for that text alone.
FLOAT_COSINE, INT8_COSINE = 0.99999, 0.98


def requests_per_second(session: Session) -> Iterator[Row]:
    if session.only or "onnxruntime" not in session.engines:
        return
    texts = sources.labelled_texts(session.queries)[0][: 320 if session.rounds < 7 else None]
    bodies = [json.dumps({"inputs": [text]}).encode() for text in texts]
    lamina = [sys.executable, "-m", "lamina", "serve", str(sources.folder_of(sources.ENCODER))]
    peer = [
        sys.executable,
        "-m",
        f"{__name__}.peer",
        str(sources.folder_of(sources.ENCODER_AS_ONNX)),
    ]
    peers = {f"onnxruntime, {n} per request": [*peer, str(n)] for n in {1, session.threads}}
    commands = peers | {
        "lamina": [*lamina, "--port", "0"],
        "lamina int8": [*lamina, "--port", "0", "--precision", "int8"],
    }
    seconds: dict[str, list[float]] = {name: [] for name in commands}
    with ExitStack() as stack:
        ports = {
            name: stack.enter_context(server(command, session.threads))[1]
            for name, command in commands.items()
        }
        expected = None
        for _ in range(1 + ROUNDS):
            for name, port in ports.items():
                time.sleep(0.3)  # The last server's threads stop spinning.
                start = time.perf_counter()
                found = answers(port, bodies)
                seconds[name].append((time.perf_counter() - start) / len(bodies))
                vectors = np.array([json.loads(body)["outputs"][0] for body in found])
                expected = vectors if expected is None else expected
                _check(name, vectors, expected)
    medians = {name: statistics.median(rounds[1:]) for name, rounds in seconds.items()}
    fastest = min(peers, key=medians.__getitem__)
    for name, precision, target in ("lamina", "float32", 2), ("lamina int8", "int8", None):
        ratios = [a / b for a, b in zip(seconds[fastest][1:], seconds[name][1:], strict=True)]
        yield Row(
            f"MiniLM in {precision}, {CONNECTIONS} connections: time per request",
            medians[fastest] / medians[name],
            {name: medians[name]} | {one: medians[one] for one in peers},
            at_least=target,
            spread=(min(ratios), max(ratios)),
            loses=medians[fastest] < medians[name],
        )


def _check(name: str, vectors: np.ndarray, expected: np.ndarray) -> None:
    """Both have length 1, so this bounds the cosine, and the length too."""
    least = INT8_COSINE if "int8" in name else FLOAT_COSINE
    cosines = 1 - ((vectors - expected) ** 2).sum(axis=1) / 2
    if not (cosines >= least).all():
        raise MismatchError(f"{name}: answer {cosines.argmin()} has a cosine of {cosines.min()}.")
