"""What `precision="bfloat16"` gains in speed, and what it costs in accuracy."""

import statistics
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.networks import Classes, Workload
from benchmarks.results import Row, time_ratio
from benchmarks.session import Entrant, Session
from benchmarks.workers import Job
from benchmarks.workloads import LSTM, MLP, VAE

PRECISIONS = {"bfloat16": "bfloat16", "float32": None}
EPOCHS, FOLDS = 10, 3

# The same hidden layers, on 8x8 digits: whole, or as a series of rows that ends with the answer.
ON_DIGITS = (
    replace(MLP, input=(64,)),
    replace(LSTM, input=(8, 8), layers=(*LSTM.layers[:-1], Classes(10))),
)


def against_float32(session: Session) -> Iterator[Row]:
    worker = session.worker("lamina")
    if not worker.call(_available):
        return
    for workload in session.select([MLP, LSTM, VAE]):
        timings = session.race(
            {key: Entrant(worker, _step_job, (workload, each)) for key, each in PRECISIONS.items()}
        )
        yield time_ratio(f"{workload.name}: step", timings, "float32", "bfloat16")
    for workload in session.select(ON_DIGITS):
        scores = {key: worker.call(_accuracy, workload, each) for key, each in PRECISIONS.items()}
        ratio = scores["bfloat16"] / scores["float32"]
        yield Row(f"{workload.name}: accuracy on digits", ratio, scores, "%")


def _available(engine) -> bool:
    from lamina.backends import native

    return native.has_bfloat16()


def _step_job(engine, workload: Workload, precision: str | None) -> Job:
    net = engine.network(workload, precision=precision)
    return Job(partial(net.step if workload.supervised else net[0].step, *workload.data()))


def _accuracy(engine, workload: Workload, precision: str | None) -> float:
    """Cross-validated, on scikit-learn's handwritten digits."""
    from sklearn.datasets import load_digits
    from sklearn.model_selection import KFold

    pixels, digits = load_digits(return_X_y=True)
    x = pixels.reshape(-1, *workload.input) / 16
    y = digits if x.ndim == 2 else np.repeat(digits[:, None], x.shape[1], axis=1)
    scores = []
    for train, test in KFold(FOLDS, shuffle=True, random_state=0).split(x):
        net = engine.network(workload, precision=precision)
        net.fit(x[train], y[train], epochs=EPOCHS, batch_size=workload.batch, progress=False)
        answers = net.predict(x[test]).reshape(len(test), -1, 10)[:, -1].argmax(axis=1)
        scores.append(float(np.mean(answers == digits[test])))
    return statistics.mean(scores)
