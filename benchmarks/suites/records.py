"""One row of a table, given as a dict, through the default model's predictor."""

import csv
import datetime
import itertools
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.results import Row
from benchmarks.session import Entrant, Session
from benchmarks.workers import Job

TARGET_SECONDS = 200e-6
ROWS = 600
WORDS = (
    "the parcel arrived late and broken but support was quick friendly refund still waiting for "
    "my order great value would buy again never poor quality works well"
)


def one_row(session: Session) -> Iterator[Row]:
    for name, text in {"9 columns": False, "and free text": True}.items():
        with session.attempt(name):
            worker = session.worker("lamina")
            forms = {"record": False, "array": True}
            timings = session.race({k: Entrant(worker, _job, (text, v)) for k, v in forms.items()})
            seconds = {form: timing.seconds for form, timing in timings.items()}
            yield Row(name, seconds["record"] / TARGET_SECONDS, seconds, at_most=1)


def _job(engine, text: bool, encoded: bool) -> Job:
    import lamina as lm
    from lamina.data.tables.records import encode_records

    random = np.random.default_rng(0)
    records = [_record(random, text) for _ in range(ROWS)]
    with tempfile.TemporaryDirectory() as folder:
        with (path := Path(folder, "loans.csv")).open("w", newline="") as file:
            writer = csv.DictWriter(file, list(records[0]))
            writer.writeheader()
            writer.writerows(records)
        with warnings.catch_warnings(action="ignore"):  # Of the gaps that it fills.
            net = lm.train(path, label="status", epochs=1, progress=False)
    predictor = net.predictor()
    requests = itertools.cycle(
        [encode_records(net.schema, r) for r in records] if encoded else records
    )
    return Job(lambda: predictor(next(requests)))


def _record(random: np.random.Generator, text: bool) -> dict:
    amount = round(random.lognormal(7, 1), 2)
    return {
        "amount": amount,
        "rate": None if random.random() < 0.1 else round(random.uniform(1, 20), 1),
        "age": int(random.integers(18, 80)),
        "term": int(random.integers(6, 60)),
        "income": round(random.normal(5e4, 1e4)),
        "purpose": str(random.choice(["car", "house", "study", "travel"])),
        "region": str(random.choice(["north", "south", "east", ""])),
        "shop": f"shop {random.integers(60)}",
        "opened": str(datetime.date(2020, 1, 1) + datetime.timedelta(int(random.integers(1400)))),
        **(
            {"note": " ".join(random.choice(WORDS.split(), random.integers(6, 14)))} if text else {}
        ),
        "status": "good" if amount + random.normal(0, 300) > 1100 else "bad",
    }
