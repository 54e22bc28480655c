"""The texts' embeddings, in float32."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from benchmarks.checks import check_outputs
from benchmarks.results import Row, speed_against_peers
from benchmarks.session import Entrant, Session
from benchmarks.suites.pretrained import sources
from benchmarks.workers import Job

Run = Callable[[dict[str, np.ndarray]], np.ndarray]


def rows(session: Session) -> Iterator[Row]:
    texts, _ = sources.labelled_texts(session.queries)
    entrants = {"lamina": Entrant(session.worker("lamina"), lamina_job, (texts,))}
    openers = {"onnxruntime": open_onnxruntime, "openvino": _openvino}
    for name in session.among(*openers):
        entrants[name] = Entrant(session.worker(name), peer_job, (texts, openers[name]))
    timings = session.race(entrants)
    check_outputs({name: timing.trace.last for name, timing in timings.items()})
    yield speed_against_peers(f"MiniLM: {len(texts)} embeddings", timings, at_least=1.3)


def lamina_job(engine, texts: list[str], precision: str | None = None) -> Job:
    import lamina as lm

    predictor = lm.pretrained(sources.folder_of(sources.ENCODER)).predictor(precision)
    return Job(lambda: predictor(texts))


def open_onnxruntime(path: Path, threads: int, optimized: bool = True) -> Run:
    import onnxruntime
    from onnxruntime.transformers.optimizer import optimize_model

    model = str(path)
    if optimized:  # Its own tool for transformers fuses more than a session does.
        model = optimize_model(model, "bert", opt_level=0).model.SerializeToString()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)[0]


def _openvino(path: Path, threads: int) -> Run:
    import openvino

    hints = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    model = openvino.Core().compile_model(path, "CPU", hints | {"INFERENCE_NUM_THREADS": threads})
    request = model.create_infer_request()
    return lambda inputs: request.infer(inputs, share_inputs=True, share_outputs=True)[0]


def peer_job(
    engine, texts: list[str], open_: Callable[[Path, int], Run], file: str = "model.onnx"
) -> Job:
    folder = sources.folder_of(sources.ENCODER_AS_ONNX, file)
    run = open_(folder / "onnx" / file, engine.threads)
    batches = sources.sorted_batches(folder, texts)
    places = np.argsort(np.concatenate([rows for rows, _ in batches]))

    def embeddings() -> np.ndarray:
        masks = (inputs["attention_mask"].astype(np.float32)[:, None] for _, inputs in batches)
        sums = np.concatenate([mask @ run(x) for mask, (_, x) in zip(masks, batches, strict=True)])
        return (sums / np.linalg.norm(sums, axis=-1, keepdims=True))[places, 0]

    return Job(embeddings)
