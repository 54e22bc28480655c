"""The groups of measurements. Each is a function from a session to rows."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from benchmarks.results import Row
from benchmarks.session import Session
from benchmarks.suites import (
    bfloat16,
    cluster,
    imports,
    inference,
    int8,
    jax_backend,
    language,
    memory,
    overheads,
    pretrained,
    records,
    scaling,
    sequences,
    serving,
    startup,
    texts,
    training,
)
from benchmarks.suites.series import anomalies, forecasts
from benchmarks.suites.tables import timing


class Suite(NamedTuple):
    title: str  # Says what the ratio is.
    run: Callable[[Session], Iterator[Row]]
    needs_lamina: bool = True


SUITES = {
    "modern": Suite("Training step: speed over the fastest peer's", training.modern, False),
    "latency": Suite("One prediction: speed over the faster peer's", inference.latency, False),
    "training": Suite(
        "Training classic networks: speed over the fastest peer's", training.standard, False
    ),
    "shapes": Suite("Other shapes: speed over the fastest peer's", training.other_shapes, False),
    "inference": Suite(
        "Classic networks' predictions: speed over the faster peer's", inference.classic, False
    ),
    "imports": Suite(
        "Imported ONNX files: speed over the faster peer's", imports.predictions, False
    ),
    "sparse": Suite("sparse=True: speed over PyTorch's SparseAdam", training.sparse, False),
    "sequences": Suite("Transformers: the first figure over the others", sequences.costs),
    "language": Suite(
        "A character GPT to one validation loss: speed over PyTorch's", language.character_gpt
    ),
    "pretrained": Suite(
        "Pretrained text models: speed over the peer's, or memory over the second figure",
        pretrained.text_models,
    ),
    "serving": Suite(
        "lamina serve: requests per second over FastAPI and ONNX Runtime's",
        serving.requests_per_second,
    ),
    "tables": Suite("The default for tables: time over its target", timing.against_targets),
    "texts": Suite("The default for text: each figure over its target", texts.against_scikit_learn),
    "bfloat16": Suite("bfloat16: speed or accuracy over float32's", bfloat16.against_float32),
    "int8": Suite("int8: speed over float32's or the peer's", int8.predictions),
    "forecasts": Suite("Forecasts: error over AutoETS's", forecasts.against_autoets),
    "anomalies": Suite(
        "Anomalies: score over IsolationForest's", anomalies.against_isolation_forest
    ),
    "frozen": Suite("Only the output layer trainable: speed over unfrozen", training.frozen),
    "fit": Suite("fit, per step: time over a bare step's", overheads.fit),
    "records": Suite("Predicting one table row: time over 200 µs", records.one_row),
    "plan": Suite("Planning a new batch size: time over 50 ms", overheads.plan),
    "threads": Suite("Two threads: speed over one's", scaling.threads),
    "scaling": Suite("Ten times the size: time or memory over the original's", scaling.tenfold),
    "cluster": Suite("Two one-thread workers on Ray: speed over one's", cluster.workers),
    "jax": Suite("The JAX backend: time over hand-written JAX's", jax_backend.steps, False),
    "startup": Suite("Start to first prediction: speed over PyTorch's", startup.first_prediction),
    "memory": Suite("Memory in training: the first figure over the second", memory.training),
}
