"""How far a fresh process's resident memory grows while it trains. It needs Linux's /proc."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.engines import Engine
from benchmarks.networks import Workload
from benchmarks.results import Row
from benchmarks.session import Session
from benchmarks.workers import Worker
from benchmarks.workloads import VGG, chain

STEPS = 5


def training(session: Session) -> Iterator[Row]:
    for workload in session.select([VGG]):
        engines = session.among("lamina", "torch")
        growth = {engine: measure(session, engine, workload) for engine in engines}
        row = memory_ratio(f"{workload.name}: growth after import", growth, at_most=0.6)
        yield replace(row, loses=min(growth.values()) < growth["lamina"])
        sizes = _planned_and_measured(session, workload, "all")
        yield memory_ratio(f"{workload.name}: memory(batch_size)", sizes, at_least=0.9, at_most=1.1)

    for workload in session.select([chain(32, batch=4096)]):
        sizes = {
            cache: _planned_and_measured(session, workload, cache) for cache in ("none", "all")
        }
        # The target is for the plan: measured growth also holds the gradients and Adam's state.
        for kind, target in ("planned", 0.5), ("measured", None):
            figures = {f'cache="{cache}"': each[kind] for cache, each in sizes.items()}
            yield memory_ratio(f'32 layers, cache="none": {kind}', figures, at_most=target)


def memory_ratio(name: str, figures: dict[str, float], **target: float | None) -> Row:
    """The first figure divided by the second, if there is one."""
    first, *others = figures.values()
    return Row(name, first / others[0] if others else None, figures, "B", **target)


def measure(session: Session, engine: str, workload: Workload) -> int:
    """The growth from after the engine's import, through building the network and training it."""
    # A peer's settings for speed make it hoard memory, so it is measured without them.
    with Worker(engine, session.threads, tuned=False) as worker:
        return worker.call(_growth_after_import, workload)


def _planned_and_measured(session: Session, workload: Workload, cache: str) -> dict[str, float]:
    with Worker("lamina", session.threads) as worker:
        return worker.call(_growth_after_building, workload, cache)


def _growth_after_import(engine: Engine, workload: Workload) -> int:
    return _growth(lambda: engine.trainer(workload).step, workload)


def _growth_after_building(engine, workload: Workload, cache: str) -> dict[str, float]:
    net = engine.network(workload, cache=cache)
    planned = net.memory(workload.batch).total_bytes
    return {"planned": planned, "measured": _growth(lambda: net.step, workload)}


def _growth(make_step: Callable[[], Callable[..., float]], workload: Workload) -> int:
    data = workload.data()
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak to what is resident now.
    before = peak_bytes()
    step = make_step()
    for _ in range(STEPS):
        step(*data)
    return peak_bytes() - before


def peak_bytes() -> int:
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
