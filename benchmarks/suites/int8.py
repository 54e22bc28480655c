"""`predictor(precision="int8")` against float32, and against the peers' quantized models."""

import shutil
import subprocess
from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.checks import MismatchError
from benchmarks.results import Row, speed_against_peers, time_ratio
from benchmarks.session import Entrant, Session, Timing
from benchmarks.suites.pretrained import embedding, generation, llama_cpp, sources
from benchmarks.workers import Job

IMAGE_MODEL = "timm/resnet18.a1_in1k"
LEAST_COSINE = 0.99


def predictions(session: Session) -> Iterator[Row]:
    if session.only:
        return
    for part in _embeddings, _generation, _images:
        with session.attempt(f"int8{part.__name__}"):
            yield from part(session)
        session.close()


def _has_byte_dots() -> bool:
    """Whether the processor has VNNI or Arm's dot products, which raise the targets."""
    features = np._core._multiarray_umath.__cpu_features__
    return bool(features.get("AVX512VNNI") or features.get("ASIMDDP"))


def _both(session: Session, make, *arguments) -> dict[str, Entrant]:
    worker = session.worker("lamina")
    return {key: Entrant(worker, make, (*arguments, key)) for key in ("int8", "float32")}


def _over_float32(title: str, timings: dict[str, Timing], at_least: float | None) -> Row:
    pair = {key: timings[key] for key in ("int8", "float32")}
    return time_ratio(f"{title}, over float32", pair, "float32", "int8", at_least=at_least)


def _least_cosine(timings: dict[str, Timing]) -> float:
    a, b = (timings[key].trace.last for key in ("int8", "float32"))
    return float(np.min((a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)))


def _embeddings(session: Session) -> Iterator[Row]:
    texts, _ = sources.labelled_texts(session.queries)
    entrants = _both(session, embedding.lamina_job, texts)
    for name in session.among("onnxruntime"):
        # Its optimiser for transformers makes this file slower.
        opener = partial(embedding.open_onnxruntime, optimized=False)
        arguments = texts, opener, "model_quantized.onnx"
        entrants[name] = Entrant(session.worker(name), embedding.peer_job, arguments)
    timings, dots = session.race(entrants), _has_byte_dots()
    title = f"MiniLM: {len(texts)} embeddings"
    yield _over_float32(title, timings, 2 if dots else None)
    if peer := timings.get("onnxruntime"):
        pair = {"lamina": timings["int8"], "onnxruntime": peer}
        yield speed_against_peers(f"{title}, against ONNX Runtime", pair, 1.3 if dots else 1)
    yield Row("MiniLM: least cosine with float32", _least_cosine(timings), at_least=LEAST_COSINE)


def _generation(session: Session) -> Iterator[Row]:
    folder, tokens = sources.folder_of(sources.DECODER), generation.TOKENS
    timings = session.race(_both(session, _tokens_job, folder))
    if any(timing.trace.last != tokens for timing in timings.values()):
        raise MismatchError("a text ended early")
    title = f"SmolLM2: {tokens} tokens"
    yield _over_float32(title, timings, 2 if _has_byte_dots() else None)
    if not shutil.which("llama-bench"):
        print("Skipping llama.cpp: llama-bench is not on PATH.", flush=True)
        return
    plain, small = session.folder / "decoder.gguf", session.folder / "decoder-q8.gguf"
    prompt = session.worker("lamina").call(llama_cpp.write, folder, plain, generation.PROMPT)
    subprocess.run(["llama-quantize", plain, small, "Q8_0"], check=True, capture_output=True)
    pair = {
        "lamina": timings["int8"],
        "llama.cpp": llama_cpp.timing(small, prompt, tokens, session),
    }
    yield time_ratio(f"{title}, against llama.cpp's Q8_0", pair, "llama.cpp", "lamina")


def _tokens_job(engine, folder, precision: str) -> Job:
    import lamina as lm

    predictor = lm.pretrained(folder).predictor(precision)
    return Job(lambda: len(predictor.generate(generation.PROMPT, generation.TOKENS).tokens))


def _images(session: Session) -> Iterator[Row]:
    timings = session.race(_both(session, _image_job))
    if (cosine := _least_cosine(timings)) < LEAST_COSINE:
        raise MismatchError(f"the probabilities have a cosine of {cosine}")
    yield _over_float32("ResNet-18: one image", timings, None)


def _image_job(engine, precision: str) -> Job:
    from sklearn.datasets import load_sample_image

    import lamina as lm

    image = np.float32(load_sample_image("flower.jpg")[None, 100:324, 200:424])
    return Job(partial(lm.pretrained(IMAGE_MODEL).predictor(precision), image))
