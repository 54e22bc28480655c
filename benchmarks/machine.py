"""The hardware and software that a run used, and the processor's measured peak."""

import os
import platform
import re
import subprocess
from contextlib import suppress
from functools import partial
from importlib import metadata
from pathlib import Path

import numpy as np

from benchmarks.engines import DEVICE, ENGINES
from benchmarks.session import Session
from benchmarks.workers import Job, Worker

_PEAK_SIZE = 1536
_VECTOR_FLAGS = {"avx512f": "AVX-512", "avx2": "AVX2", "asimd": "NEON"}


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def describe(session: Session) -> dict[str, str]:
    versions = {"Python": platform.python_version()}
    for package in (name for engine in session.engines for name in ENGINES[engine].packages):
        with suppress(metadata.PackageNotFoundError):  # A source tree on the path has no metadata.
            versions[package] = metadata.version(package)
    versions |= {name: ENGINES[name].version for name in session.engines if ENGINES[name].version}
    return {
        "Hardware": f"{_processor()}, {platform.system()}; threads: {session.threads}",
        **({"GPU": _gpu()} if DEVICE == "cuda" else {}),
        "Versions": ", ".join(f"{name} {version}" for name, version in versions.items()),
        "Timing": f"median of {session.rounds} rounds of {session.round_seconds} s",
    }


def peak_flops(session: Session) -> float:
    """The best rate of a large float32 product in NumPy's BLAS."""
    with Worker(session.engines[0], session.threads) as worker:
        worker.load("peak", _large_product).result()
        seconds = min(worker.time("peak", 0) for _ in range(3 * session.rounds))
    return 2 * _PEAK_SIZE**3 / seconds


def _large_product(engine) -> Job:
    a, b, out = np.random.default_rng(0).random((3, _PEAK_SIZE, _PEAK_SIZE), np.float32)
    return Job(partial(np.matmul, a, b, out=out))


def _gpu() -> str:
    query = ["nvidia-smi", "--id=0", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    return subprocess.check_output(query, text=True).strip()


def _processor() -> str:
    path = Path("/proc/cpuinfo")
    text = path.read_text() if path.exists() else ""
    model = re.search(r"model name\s*: (.*)", text)
    vectors = [name for flag, name in _VECTOR_FLAGS.items() if flag in text.split()]
    return ", ".join([model[1] if model else platform.machine(), *vectors[:1]])
