"""Training on Ray's workers, on a cluster of this machine alone."""

import os
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from benchmarks.checks import MismatchError
from benchmarks.machine import usable_cores
from benchmarks.networks import Workload
from benchmarks.results import Row, time_ratio
from benchmarks.session import Session, Timing
from benchmarks.workers import Trace, Worker
from benchmarks.workloads import MLP, VGG

WARM_UP, STEPS = 2, 12
CROWD = 8  # Workers, when it is the caller's processor time that is measured.


def workers(session: Session) -> Iterator[Row]:
    for workload in session.select([VGG, MLP]) if usable_cores() >= 2 else ():
        # A process of its own, since Ray stays up for as long as that does.
        with session.attempt(f"workers on {workload.name}"), Worker("lamina", 2) as host:
            timings = host.call(_race, workload, session.rounds)
            each, target = timings.pop("a batch each"), 1.6 if workload is VGG else None
            yield time_ratio(f"{workload.name}, one batch", timings, "one", "two", at_least=target)
            timings = {"two": each, "one": timings["one"]}
            name = f"{workload.name}, a batch each"
            yield time_ratio(name, timings, "one", "two", at_least=target)
            if workload is VGG:
                yield Row("vgg, parts of a step", None, host.call(_parts, workload, session.rounds))


def _race(engine, workload: Workload, rounds: int) -> dict[str, Timing]:
    """The time for a batch's worth of examples, with one thread in each process."""
    import lamina as lm

    os.environ["RAY_ADDRESS"] = "local"
    lm.set_threads(1)
    with lm.Ray(2) as two, lm.Ray(1) as one:
        entrants = {"two": (two, 1), "one": (one, 1), "no cluster": (None, 1)}
        entrants["a batch each"] = two, 2
        times, losses = {key: [] for key in entrants}, {}
        for _ in range(rounds):
            for key, (cluster, batches) in entrants.items():
                sized = replace(workload, batch=batches * workload.batch)
                seconds, losses[key] = _fit(engine, sized, cluster, time.perf_counter)
                times[key].append(seconds / batches)
    # Batch norm sees only a worker's rows, so the first losses are close but not equal.
    if abs(losses["two"] / losses["no cluster"] - 1) > 0.05:
        raise MismatchError(f"the same weights gave different losses: {losses}")
    return {key: Timing(each, Trace(None, losses[key], None)) for key, each in times.items()}


def _parts(engine, workload: Workload, rounds: int) -> dict[str, float]:
    """What an estimate for more nodes is made from."""
    import lamina as lm

    net, (x, y) = engine.network(workload), workload.data()
    with lm.Ray(CROWD) as crowd:
        small = replace(workload, batch=CROWD)
        seconds = _fit(engine, small, crowd, time.process_time)[0]
    return {
        "gradients": _median_time(lambda: net.compute_gradients(x, y), rounds),
        "update": _median_time(net.apply_gradients, rounds),
        "caller's time per worker": seconds / CROWD,
    }


def _fit(engine, workload: Workload, cluster, clock: Callable[[], float]) -> tuple[float, float]:
    """The mean time of a step after warm-up, and the first loss."""
    import lamina as lm

    times, losses = [], []

    class Clock(lm.Listener):
        def on_step(self, net, logs):
            times.append(clock())
            losses.append(logs["loss"])

    data, options = workload.data(WARM_UP + STEPS), {"listeners": [Clock()], "progress": False}
    engine.network(workload).fit(*data, batch_size=workload.batch, cluster=cluster, **options)
    return (times[-1] - times[WARM_UP - 1]) / STEPS, losses[0]


def _median_time(call: Callable[[], object], rounds: int) -> float:
    times = []
    for _ in range(1 + rounds):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])
