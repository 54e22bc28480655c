"""Greedy tokens after a short prompt, with float32 weights. llama.cpp enters if it is on PATH."""

import shutil
from collections.abc import Iterator

from benchmarks.checks import MismatchError
from benchmarks.results import Row, speed_against_peers
from benchmarks.session import Entrant, Session
from benchmarks.suites.pretrained import llama_cpp, sources
from benchmarks.workers import Job

PROMPT, TOKENS = "Once upon a time, there was", 48


def rows(session: Session) -> Iterator[Row]:
    folder = sources.folder_of(sources.DECODER)
    makers = {"lamina": _lamina, "torch": _transformers}
    entrants = {
        name: Entrant(session.worker(name), makers[name], (folder,))
        for name in session.among(*makers)
    }
    timings = session.race(entrants)
    texts = {name: timing.trace.last for name, timing in timings.items()}
    if len(set(texts.values())) > 1:
        raise MismatchError(f"the engines wrote different texts: {texts}")
    title = f"SmolLM2: {TOKENS} tokens"
    yield speed_against_peers(f"{title}, against transformers", timings, at_least=2)
    if not shutil.which("llama-bench"):
        print("Skipping llama.cpp: llama-bench is not on PATH.", flush=True)
        return
    path, text = session.folder / "decoder.gguf", texts["lamina"]
    prompt_tokens = session.worker("lamina").call(llama_cpp.write, folder, path, PROMPT)
    # Its cache holds float16, so a late token may differ.
    if (theirs := llama_cpp.continuation(path, PROMPT, TOKENS, session.threads))[:40] != text[:40]:
        raise MismatchError(f"llama.cpp wrote {theirs!r}, and Lamina {text!r}")
    timing = llama_cpp.timing(path, prompt_tokens, TOKENS, session)
    pair = {"lamina": timings["lamina"], "llama.cpp": timing}
    yield speed_against_peers(f"{title}, against llama.cpp", pair, at_least=0.9)


def _lamina(engine, folder) -> Job:
    import lamina as lm

    predictor = lm.pretrained(folder).predictor()
    return Job(lambda: str(predictor.generate(PROMPT, TOKENS)))


def _transformers(engine, folder) -> Job:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    tokenizer = AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer(PROMPT, return_tensors="pt")

    @torch.inference_mode()
    def generate() -> str:
        (tokens,) = model.generate(**inputs, max_new_tokens=TOKENS, do_sample=False)
        return tokenizer.decode(tokens[inputs["input_ids"].shape[1] :])

    return Job(generate)
