"""DL4J in a JVM, which restores the workload from a zip that Lamina writes.

It gets the channels-first arrays that suit it. They cross to Java once, before the timing starts,
so a step costs it only a line of text each way.
"""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import lamina as lm
from benchmarks import networks
from benchmarks.engines import LEARNING_RATE, Engine, Trainer, jvm
from benchmarks.engines.lamina_engine import Lamina
from benchmarks.networks import Workload

# Its OpenBLAS is too old to know recent processors, and would use its oldest kernels on them.
_BLAS_KERNELS = {"avx512": "SkylakeX", "avx2": "Haswell"}
# ND4J and OpenBLAS each have a pool of threads, and one that spins keeps the other from the cores.
_NO_SPINNING = {"OMP_WAIT_POLICY": "passive", "OPENBLAS_THREAD_TIMEOUT": "4"}


def channels_first(workload: Workload) -> lm.Sequential:
    """The workload's network, computing the same on inputs whose channels come first."""
    net = Lamina.network(workload)
    (given,) = net.inputs.values()
    turned = lm.Sequential(
        [view.layer for view in net],
        given.with_fields(channels_first=True),
        updater=lm.Adam(LEARNING_RATE),
        params=net.params,
    )
    for view, (layer, shape) in zip(turned, workload.walk(), strict=True):
        if isinstance(layer, networks.Dense) and len(shape) == 3:
            rows = view.param_table["W"]
            rows[...] = np.moveaxis(rows.reshape(*shape, -1), 2, 0).reshape(rows.shape)
    return turned


class DL4J(Engine):
    def __init__(self, threads):
        super().__init__(threads)
        tuning = _NO_SPINNING | {"OMP_NUM_THREADS": str(threads)}
        if jvm.vectors():
            tuning["OPENBLAS_CORETYPE"] = _BLAS_KERNELS[jvm.vectors()]
        # It ends when this process does, which closes its input.
        self._java = subprocess.Popen(
            jvm.command(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | tuning,
            text=True,
            bufsize=1,
        )

    def trainer(self, workload):
        x, y = workload.data()
        with tempfile.TemporaryDirectory() as folder:
            channels_first(workload).export(Path(folder, "model.zip"))
            lm.dl4j.write_array(Path(folder, "x.bin"), np.moveaxis(x, -1, 1))
            if y is not None:
                rows = np.eye(workload.layers[-1].units, dtype=x.dtype)[y]
                lm.dl4j.write_array(Path(folder, "y.bin"), np.moveaxis(rows, -1, 1))
            parameters = int(self._ask(folder))
        return Trainer(lambda x, y: float(self._ask("")), parameters)

    def _ask(self, line: str) -> str:
        self._java.stdin.write(f"{line}\n")
        if not (answer := self._java.stdout.readline()):
            raise RuntimeError(f"Java ended with the status {self._java.wait()}")
        return answer


class Serial(DL4J):
    """On one thread, which is the faster choice where a step is many small operations."""

    def __init__(self, threads):
        super().__init__(1)
