"""An epoch of fine-tuning the whole encoder under a new head, with Adam and the model's dropout."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from benchmarks.checks import MismatchError
from benchmarks.results import Row, speed_against_peers
from benchmarks.session import Session, Timing
from benchmarks.suites.memory import memory_ratio, peak_bytes
from benchmarks.suites.pretrained import sources
from benchmarks.workers import Trace, Worker

RATE = 1e-4


def rows(session: Session) -> Iterator[Row]:
    data = sources.folder_of(sources.ENCODER), *sources.labelled_texts(session.queries)
    engines, epochs = session.among("lamina", "torch"), 2 if session.rounds <= 3 else 3
    runs = {name: session.worker(name).call(_train, name, epochs, *data) for name in engines}
    for name, (_, losses, _) in runs.items():
        if not losses[-1] < losses[0]:
            raise MismatchError(f"{name}'s loss did not fall: {losses}")
    for title, kept, target in ("first", slice(1), None), ("later", slice(1, None), 2):
        timings = {name: Timing(run[0][kept], Trace(None, 0, 0)) for name, run in runs.items()}
        yield speed_against_peers(f"MiniLM: fine-tuning, {title} epoch", timings, target)
    session.close()
    peaks = {name: run[2] for name, run in runs.items()}
    if "torch" in peaks:
        # Its settings for speed make it hoard memory.
        with Worker("torch", session.threads, tuned=False) as worker:
            peaks["torch"] = worker.call(_train, "torch", 1, *data)[2]
    row = memory_ratio("MiniLM: fine-tuning, peak memory", {k: v[1] for k, v in peaks.items()})
    yield replace(row, at_most=0.7)
    growth = {name: after - before for name, (before, after) in peaks.items()}
    yield memory_ratio("MiniLM: fine-tuning, its growth after import", growth)


def _train(engine, name: str, epochs: int, *data) -> tuple[list, list, tuple[int, int]]:
    """Each epoch's seconds and loss, and the peak memory after the imports and at the end."""
    if name == "torch":
        from transformers import BertModel  # noqa: F401
    before, seconds, losses = peak_bytes(), [], []
    epoch = (_lamina if name == "lamina" else _transformers)(*data)
    for _ in range(epochs):
        start = time.perf_counter()
        losses.append(epoch())
        seconds.append(time.perf_counter() - start)
    return seconds, losses, (before, peak_bytes())


def _lamina(folder, texts, labels) -> Callable[[], float]:
    import lamina as lm

    net = lm.pretrained(folder, updater=lm.Adam(RATE), seed=0).append(lm.Output(sources.CLASSES))
    return lambda: net.fit(texts, labels, batch_size=sources.BATCH, progress=False).loss[-1]


def _transformers(folder, texts, labels) -> Callable[[], float]:
    import torch
    from torch.nn import functional
    from transformers import BertModel

    model = BertModel.from_pretrained(folder, add_pooling_layer=False, attn_implementation="sdpa")
    head = torch.nn.Linear(model.train().config.hidden_size, sources.CLASSES)
    optimizer = torch.optim.Adam([*model.parameters(), *head.parameters()], RATE, fused=True)
    batches, random = sources.sorted_batches(folder, texts), np.random.default_rng(0)

    def step(rows, inputs) -> float:
        inputs = {name: torch.from_numpy(x) for name, x in inputs.items()}
        sums = (model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(1)
        logits = head(functional.normalize(sums))
        loss = functional.cross_entropy(logits, torch.from_numpy(labels[rows]))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return lambda: float(np.mean([step(*batches[at]) for at in random.permutation(len(batches))]))
