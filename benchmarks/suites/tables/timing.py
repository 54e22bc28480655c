"""The time that `lm.train` takes on real tables, from the frame to the model."""

import time
import warnings
from collections.abc import Iterator

from benchmarks.results import Row
from benchmarks.session import Session
from benchmarks.suites.tables.datasets import CLASSES, QUANTITY, Table

# Each with its target in seconds. The diamonds have little noise, so they train for longest.
TIMED = [
    (Table("modeldata", "lending_club", "Class", CLASSES), 20),
    (Table("ggplot2", "diamonds", "price", QUANTITY), 20),
    (Table("nycflights13", "flights", "arr_delay", QUANTITY, ("arr_time",), 100_000), 120),
]


def against_targets(session: Session) -> Iterator[Row]:
    for table, target in [] if session.only else TIMED[: 1 if session.rounds < 7 else None]:
        seconds = session.worker("lamina").call(_seconds, table)
        name = f"{table.name}, {table.most_rows:,} rows"
        yield Row(name, seconds / target, {"lamina": seconds}, at_most=1)


def _seconds(engine, table: Table) -> float:
    import lamina as lm

    train, _ = table.split()
    with warnings.catch_warnings(action="ignore"):
        start = time.perf_counter()
        lm.train(train, table.label, task=table.task, progress=False)
        return time.perf_counter() - start
