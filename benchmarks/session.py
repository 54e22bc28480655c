"""One run: what was asked for, the engines' processes, and timing in alternating rounds."""

import statistics
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.networks import Workload
from benchmarks.workers import Job, Trace, Worker

# Long enough for the last engine's threads to stop spinning and go to sleep.
SETTLE_SECONDS = 0.03


class Entrant(NamedTuple):
    """A job to time: `make(engine, *arguments)`, in the worker."""

    worker: Worker
    make: Callable[..., Job]
    arguments: tuple[Any, ...]


class Timing(NamedTuple):
    rounds: list[float]
    trace: Trace

    @property
    def seconds(self) -> float:
        return statistics.median(self.rounds)


@dataclass
class Session:
    engines: list[str]
    only: list[str] | None
    threads: int
    rounds: int
    round_seconds: float
    folder: Path  # For saved and exported models.
    text: Path | None = None  # What the character GPT learns.
    queries: Path | None = None  # The labelled texts for pretrained models.
    failures: list[str] = field(default_factory=list)
    _workers: dict[tuple[str, int], Worker] = field(default_factory=dict)

    def select(self, workloads: Iterable[Workload]) -> list[Workload]:
        return [each for each in workloads if self.only is None or each.name in self.only]

    def among(self, *engines: str) -> list[str]:
        return [engine for engine in engines if engine in self.engines]

    def worker(self, engine: str, threads: int | None = None) -> Worker:
        key = engine, threads or self.threads
        if key not in self._workers:
            self._workers[key] = Worker(*key)
        return self._workers[key]

    def race(self, entrants: Mapping[str, Entrant]) -> dict[str, Timing]:
        """Builds the jobs side by side, then times them one at a time, taking turns."""
        loads = [
            each.worker.load(key, each.make, *each.arguments) for key, each in entrants.items()
        ]
        for load in loads:
            load.result()
        rounds: dict[str, list[float]] = {key: [] for key in entrants}
        for _ in range(self.rounds):
            for key, entrant in entrants.items():
                time.sleep(SETTLE_SECONDS)
                if min(rounds[key], default=0) < self.round_seconds:
                    # Wakes its threads and fills the caches, which a long call does not notice.
                    entrant.worker.time(key, self.round_seconds / 5)
                rounds[key].append(entrant.worker.time(key, self.round_seconds))
        return {key: Timing(rounds[key], each.worker.unload(key)) for key, each in entrants.items()}

    @contextmanager
    def attempt(self, label: str) -> Iterator[None]:
        """Reports a measurement that fails, and lets the run go on with fresh processes."""
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            self.failures.append(f"{label}: {type(error).__name__}: {error}")
            self.close()

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()
