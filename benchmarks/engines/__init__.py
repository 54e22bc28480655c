"""The engines that are compared. To add a peer, subclass `Engine` and list it in `ENGINES`.

An engine's module is imported only in its own process.
"""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.engines import jvm
from benchmarks.networks import Workload

LEARNING_RATE = 1e-3
DEVICE = os.environ.get("BENCHMARK_DEVICE", "cpu")  # Or "cuda", for the suite "jax" alone.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Or ONNX Runtime would report to its makers.


class Trainer(NamedTuple):
    step: Callable[[np.ndarray, np.ndarray | None], float]  # One Adam step; gives the loss before.
    parameters: int  # The trainable ones, as the engine counts them.


class Engine:
    """Builds workloads, starting from their `weights()`. It implements what it is compared on."""

    def __init__(self, threads: int) -> None:
        self.threads = threads

    def trainer(self, workload: Workload) -> Trainer:
        raise NotImplementedError

    def predictor(self, workload: Workload, folder: Path) -> Callable[[], np.ndarray]:
        """A call that predicts on the workload's data. `folder` holds exported models."""
        return self.onnx_predictor(onnx_path(workload, folder), {"x": onnx_input(workload)})

    def onnx_predictor(
        self, path: Path, inputs: Mapping[str, np.ndarray]
    ) -> Callable[[], np.ndarray]:
        """A call that gives the first output of an ONNX file."""
        raise NotImplementedError

    def save(self, workload: Workload, folder: Path) -> str:
        """Saves the network. Returns a program that loads it and sets `output` from array `x`."""
        raise NotImplementedError


@dataclass(frozen=True)
class Listing:
    location: str  # module:class
    packages: tuple[str, ...]  # Their versions go in the report.
    trains: bool = True  # Whether it enters the races of training steps.
    environment: Mapping[str, str] = field(default_factory=dict)
    build: Callable[[], str | None] = lambda: (
        None
    )  # Gives the reason if the engine cannot run here.
    version: str = ""  # Of an engine that is not a Python package.


# Without these, glibc gives each large tensor's pages back, and the next step faults them in again.
_KEEP_PAGES = {"MALLOC_TRIM_THRESHOLD_": str(1 << 32), "MALLOC_MMAP_THRESHOLD_": str(1 << 30)}
_IN_JAVA = {"environment": _KEEP_PAGES, "build": jvm.build, "version": jvm.VERSION}

ENGINES = {
    "lamina": Listing("benchmarks.engines.lamina_engine:Lamina", ("lamina", "numpy")),
    "torch": Listing("benchmarks.engines.torch_engine:Eager", ("torch",), environment=_KEEP_PAGES),
    "torch-compile": Listing(
        "benchmarks.engines.torch_engine:Compiled", ("torch",), environment=_KEEP_PAGES
    ),
    "jax": Listing("benchmarks.engines.jax_engine:Jax", ("jax", "optax")),
    "dl4j": Listing("benchmarks.engines.dl4j_engine:DL4J", (), **_IN_JAVA),
    "dl4j-serial": Listing("benchmarks.engines.dl4j_engine:Serial", (), **_IN_JAVA),
    "lamina-jax": Listing(
        "benchmarks.engines.lamina_jax_engine:LaminaOnJax", ("lamina", "jax"), trains=False
    ),
    "onnxruntime": Listing(
        "benchmarks.engines.onnxruntime_engine:OnnxRuntime", ("onnxruntime",), trains=False
    ),
    "openvino": Listing("benchmarks.engines.openvino_engine:OpenVino", ("openvino",), trains=False),
}


def onnx_input(workload: Workload) -> np.ndarray:
    """The workload's data as PyTorch's exports take it: images have their channels first."""
    x, _ = workload.data()
    return np.ascontiguousarray(x.transpose(0, 3, 1, 2)) if x.ndim == 4 else x


def onnx_path(workload: Workload, folder: Path) -> Path:
    return folder / f"{workload.name}-{workload.batch}.onnx"
