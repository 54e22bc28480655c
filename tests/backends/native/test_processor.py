"""Threads and instruction sets: the settings, and the pool's behaviour."""

import math
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import parity
import pytest

from lamina import ConfigError
from lamina.backends import native
from lamina.backends.base import PlanCache
from lamina.backends.native.processor import cpu_quota


def threaded_sums():
    """A function of a seed, whose plan uses three threads, and whose rounding would show it."""
    native.set_threads(3)
    program, buffers, _ = parity.trace(
        lambda x: [np.tanh(x).sum(), (x @ x[:64]).sum(0)], [np.zeros((2000, 64))]
    )
    plan = parity.plan([program], buffers)

    def sums(seed):
        key, x, *results = (buffer.copy() for buffer in buffers.values())
        x[:] = np.random.default_rng(seed).random(x.shape)
        plan.run(key, x, *results)
        return b"".join(y.tobytes() for y in results)

    return sums


def in_new_process(code):
    prelude = f"import runpy; sums = runpy.run_path({__file__!r})['threaded_sums']()\n"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", prelude + code]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr


def test_threads_that_share_a_plan_get_the_serial_answers():
    sums, seeds = threaded_sums(), list(range(8)) * 8
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(sums, seeds)) == [sums(seed) for seed in seeds]


BUSY = """
import os, threading
def forever():
    while True:
        sums(1)
expected = sums(0)
threading.Thread(target=forever, daemon=True).start()
"""


def test_the_process_can_exit_in_the_middle_of_runs():
    in_new_process(f"{BUSY}assert sums(0) == expected")


@pytest.mark.posix
def test_the_pool_survives_a_fork():
    in_new_process(f"""{BUSY}
for _ in range(5):
    if not (child := os.fork()):
        os._exit(sums(0) != expected)
    assert os.waitpid(child, 0)[1] == 0
""")


@pytest.mark.skipif(sys.platform != "linux", reason="reads threads' states from /proc")
def test_idle_workers_go_to_sleep():
    def running():
        states = (path.read_text() for path in Path("/proc/self/task").glob("*/stat"))
        return sum(state.rpartition(")")[2].split()[0] == "R" for state in states)

    threaded_sums()(0)
    deadline = time.monotonic() + 10
    while running() > 1:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_setting_beats_the_environment_and_drops_old_plans(monkeypatch):
    monkeypatch.setenv("LAMINA_THREADS", "5")
    monkeypatch.setenv("LAMINA_ISA", native.instruction_sets()[-1].upper())
    assert native.get_threads() == 5
    assert native.get_instruction_set() == native.instruction_sets()[-1]
    cache = PlanCache()
    cache.put("key", "plan")
    native.set_threads(np.int64(7))
    native.set_instruction_set(native.instruction_sets()[0])
    assert native.get_threads() == 7
    assert native.get_instruction_set() == native.instruction_sets()[0]
    assert cache.get("key") is None


@pytest.mark.parametrize("bad", [0, -1, 1.5, True, "many", 10**6])
def test_bad_settings_are_named(monkeypatch, bad):
    with pytest.raises(ConfigError, match="whole number from 1"):
        native.set_threads(bad)
    with pytest.raises(ConfigError, match=native.instruction_sets()[0]):
        native.set_instruction_set(bad)
    monkeypatch.setenv("LAMINA_THREADS", str(bad))
    with pytest.raises(ConfigError, match="LAMINA_THREADS"):
        native.get_threads()


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="the system has no affinity")
def test_the_default_follows_affinity(monkeypatch):
    monkeypatch.delenv("LAMINA_THREADS", raising=False)
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        assert native.get_threads() == 1
    finally:
        os.sched_setaffinity(0, cores)


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("", {}, math.inf),
        ("0::/\n", {"cpu.max": "max 100000\n"}, math.inf),
        ("0::/a/b\n", {"a/cpu.max": "250000 100000\n", "a/b/cpu.max": "400000 100000\n"}, 2.5),
        (
            "3:cpu,cpuacct:/x\n",
            {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "9"},
            math.inf,
        ),
        ("3:cpu,cpuacct:/x\n", {"cpu/cpu.cfs_quota_us": "27", "cpu/cpu.cfs_period_us": "9"}, 3),
    ],
)
def test_container_quotas(tmp_path, groups, files, cores):
    paths = {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{n}": t for n, t in files.items()}
    for name, text in paths.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cpu_quota(tmp_path) == cores


def test_the_peak_is_in_gigaflops():
    native.set_threads(1)
    assert 0.01 < native.measured_peak() < 1000
