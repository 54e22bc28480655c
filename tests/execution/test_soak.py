"""Memory stays flat over a long run. LAMINA_SOAK=1 runs all 10,000 shapes, which takes minutes."""

import os
import subprocess
import sys

import pytest

# Memory grows until the plan cache is full, which the short run brings about with a small cache.
SHAPES, WARM, CACHE_SHARE = (10_000, 4000, 1) if os.environ.get("LAMINA_SOAK") else (1000, 400, 16)

PROGRAM = f"""
import gc, mmap, numpy as np, lamina as lm
from lamina.execution.compiler import compiler_of

def resident():
    gc.collect()
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * mmap.PAGESIZE

net = lm.Sequential([lm.LastTimeStep(lm.LSTM(2)), lm.Output(2)], lm.Series(2), seed=0)
x, y = np.random.default_rng(0).normal(size=(100, 100, 2)), np.arange(100) % 2
net.step(x, y)
compiler_of(net._network).calls.capacity //= {CACHE_SHARE}
shapes = np.random.default_rng(0).permutation(10_000)[:{SHAPES}]
for done, shape in enumerate(shapes):
    if done == {WARM}:
        warm = resident()
    rows, length = 1 + shape // 100, 1 + shape % 100
    net.step(x[:rows, :length], y[:rows])
    for _ in range(100_000 // len(shapes)):
        net.step(x[:2, :2], y[:2])
print(resident() - warm)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the resident size from /proc")
def test_memory_stays_flat_over_many_steps_and_shapes():
    growth = int(subprocess.check_output([sys.executable, "-c", PROGRAM]))
    assert growth < 2 << 20
