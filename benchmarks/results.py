"""What a run measured, and whether each target was met."""

import json
import math
import statistics
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal, Self

from benchmarks.session import Timing


@dataclass(frozen=True)
class Row:
    """One measure. `value` is a ratio, or None where there was nothing to compare with."""

    name: str
    value: float | None
    figures: dict[str, float] = field(default_factory=dict)  # The first is the one under test.
    unit: Literal["s", "B", "%", ""] = "s"
    at_least: float | None = None
    at_most: float | None = None
    spread: tuple[float, float] | None = None  # The lowest and highest value in a round.
    flops: float | None = None  # Per second.
    loses: bool = False  # Whether a peer did better.

    @property
    def met(self) -> bool | None:
        if self.value is None or (self.at_least is None and self.at_most is None):
            return None
        return (self.at_least or 0) <= self.value <= (self.at_most or math.inf)


def time_ratio(name: str, timings: Mapping[str, Timing], over: str, under: str, **target) -> Row:
    """One entrant's time divided by another's."""
    ratios = [a / b for a, b in zip(timings[over].rounds, timings[under].rounds, strict=True)]
    value = timings[over].seconds / timings[under].seconds
    figures = {key: timing.seconds for key, timing in timings.items()}
    return Row(name, value, figures, spread=(min(ratios), max(ratios)), **target)


def speed_against_peers(name: str, timings: Mapping[str, Timing], at_least: float) -> Row:
    """How many times as fast as the fastest peer Lamina is."""
    peers = [key for key in timings if key != "lamina"]
    if not peers or "lamina" not in timings:
        return Row(name, None, {key: timing.seconds for key, timing in timings.items()})
    fastest = min(peers, key=lambda key: timings[key].seconds)
    loses = timings[fastest].seconds < timings["lamina"].seconds
    return time_ratio(name, timings, fastest, "lamina", at_least=at_least, loses=loses)


def summary(name: str, rows: Iterable[Row], count: int, at_least: float) -> list[Row]:
    """The geometric mean of `count` rows, or nothing if some are missing."""
    values = [row.value for row in rows if row.value is not None]
    if len(values) < count:
        return []
    return [Row(name, statistics.geometric_mean(values), at_least=at_least)]


@dataclass
class Results:
    machine: dict[str, str]
    peak_flops: float
    tables: dict[str, list[Row]] = field(default_factory=dict)  # By title.
    failures: list[str] = field(default_factory=list)

    def write(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")

    @classmethod
    def read(cls, path: Path) -> Self:
        saved = json.loads(path.read_text())
        tables = {title: [Row(**row) for row in rows] for title, rows in saved["tables"].items()}
        return cls(**saved | {"tables": tables})
