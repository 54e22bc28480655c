"""Fine-tuning without labels: a language model on text, and an embedding model on pairs."""

import math
import time
from typing import Any, TypeVar

import numpy as np

from lamina.data import Examples
from lamina.data.texts.corpus import Corpus
from lamina.data.texts.pairs import Pairs, pairs
from lamina.data.texts.schema import TextSchema
from lamina.errors import DataError
from lamina.evaluation.retrieval import Retrieval
from lamina.layers.output import LossLayer
from lamina.model import Graph
from lamina.nn.losses.contrastive import Contrastive
from lamina.recipes.job import Job, Trained
from lamina.recipes.pretrained.runs import Run, frozen_in_part, longest, own_rate
from lamina.recipes.text import corpus_of
from lamina.training.history import History
from lamina.training.listeners.base import Listener, Logs, Model

HELD_OUT, MOST_TEXTS_HELD_OUT, MOST_PAIRS_HELD_OUT = 0.1, 100, 1000
ADAPTERS_RATE = 1e-3
TEXTS_PER_STEP, PAIRS_PER_STEP = 8, 32
# A run gets about this many updates, within the bounds on its epochs.
STEPS, MOST_EPOCHS = 300, 4
# The metrics of an example take up to this many times as long as its loss.
EVALUATION_COST = 3

Data = TypeVar("Data", Examples, Pairs)


def language_model(job: Job, net: Graph, corpus: Corpus) -> Trained:
    """Train the network's adapters to predict each next token."""
    assert isinstance(net.schema, TextSchema)
    examples, held_out = _split(job, corpus.examples(net.schema), net, MOST_TEXTS_HELD_OUT)
    job.say("Language model: learning each next token, with low-rank adapters.")
    run = Run.of(net, len(examples), 1, job.config.batch_size or TEXTS_PER_STEP, longest(examples))
    held_out, seconds = _affordable(job, net, held_out)
    history, before, after = _fit(job, net, examples, held_out, run, ADAPTERS_RATE, seconds)
    marks = held_out.stores.label_mask
    counts = held_out.lengths if marks is None else held_out.arrays().label_mask.sum(axis=1)
    before, after = (math.exp(loss / np.mean(np.asarray(counts))) for loss in (before, after))
    job.say(f"Perplexity on the held-out text: {before:,.2f} before, and {after:,.2f} now.")
    return Trained(net, history, examples, held_out)


def embeddings(job: Job, trunk: Graph, corpus: Corpus) -> Trained:
    """Train all the layers so that the two texts of each pair lie close."""
    net = frozen_in_part(trunk.append(LossLayer(Contrastive(), name="contrastive")))
    examples, held_out = _split(job, _pairs(net, corpus), net, MOST_PAIRS_HELD_OUT)
    job.say("Embeddings: learning to put the two texts of each pair close together.")
    held_out, seconds = _affordable(job, net, held_out)
    # A batch cannot be cut into parts, since its pairs are each other's negatives.
    run = Run(len(examples), 1, job.config.batch_size or PAIRS_PER_STEP, 1)
    before = _retrieval(trunk, held_out).scores()["accuracy"]
    history, _, loss = _fit(job, net, examples, held_out, run, own_rate(trunk), seconds)
    trunk.params = net.params
    evaluation = _retrieval(trunk, held_out)
    evaluation.loss = loss
    job.say(f"Before fine-tuning, the accuracy on the held-out pairs was {before:.4f}.")
    method = "Looking for each text's partner among those of the held-out pairs"
    return Trained(trunk, history, examples.members, evaluation=evaluation, method=method)


def _pairs(net: Graph, corpus: Corpus) -> Pairs:
    if not all(isinstance(text, tuple) for text in corpus.texts):
        raise DataError(
            "The texts have no labels. Name their column with --label or, for pairs of texts that "
            "belong together, name both columns with --text."
        )
    assert net.schema is not None
    complete = [pair for pair in corpus.texts if all(str(text).strip() for text in pair)]
    return pairs(complete).encoded_by(net.schema)


def _split(job: Job, data: Data, net: Graph, most: int) -> tuple[Data, Data]:
    """The data to train on, and the data by which the best weights are chosen."""
    settings = job.settings
    if settings.validation is None:
        share = settings.holdout or min(HELD_OUT, most / len(data))
        return data.split(share, job.seed)
    assert isinstance(net.schema, TextSchema)
    corpus = corpus_of(settings.with_fields(data=settings.validation, sheet=None), net.schema)
    return data, _pairs(net, corpus) if isinstance(data, Pairs) else corpus.examples(net.schema)


def _some(data: Data, count: int, seed: int) -> Data:
    rows = np.random.default_rng(seed).permutation(len(data))[:count]
    return data if count >= len(data) else data.subset(rows)


def _affordable(job: Job, net: Graph, held_out: Data) -> tuple[Data, float]:
    """As much of it as the time left can measure, and the seconds that an example takes."""
    sample = _some(held_out, 4, job.seed)
    net.loss(sample)  # The first call also plans.
    start = time.perf_counter()
    net.loss(sample)
    seconds = (time.perf_counter() - start) / len(sample)
    count = min(len(held_out), job.seconds_left / 20 / (EVALUATION_COST * seconds))
    return _some(held_out, max(len(sample), int(count)), job.seed), seconds


def _fit(
    job: Job, net: Graph, data: Data, held_out: Data, run: Run, peak: float, seconds: float
) -> tuple[History, float, float]:
    """Leave `net` with its best weights. Gives the held-out loss before and after, too."""
    spans = [slot.span for slot in net._blueprint.slots if not slot.param.frozen]
    trained = sum(span.stop - span.start for span in spans)
    job.say(f"Training {trained:,} of {len(net.params):,} parameters on {len(data):,} examples.")
    before = net.evaluate(held_out).loss
    epochs = job.config.epochs or min(MOST_EPOCHS, max(1, round(STEPS / run.steps)))
    reserved = (epochs + 1) * EVALUATION_COST * seconds * len(held_out)
    run = run._replace(epochs=epochs).within(0.9 * job.seconds_left - reserved, seconds)
    if not run.examples:
        job.say("The time limit leaves no room to fine-tune.")
        return History(), before, before
    job.say(run.forecast(seconds))
    net.set_learning_rate(run.schedule(peak))
    data, parts, best = _some(data, run.examples, job.seed), run.accumulate, _Best(spans, before)
    history = job.fit(net, data, run.epochs, run.batch_size, held_out, [best], accumulate=parts)
    if best.loss == before:
        job.say("No epoch did better on the held-out data, so the model is left as it was.")
    return history, before, best.loss


class _Best(Listener):
    """Ends a run on its best weights, which may be its first. It copies only the `spans`."""

    def __init__(self, spans: list[slice], loss: float) -> None:
        self._spans, self.loss, self._kept = spans, loss, list[np.ndarray]()

    def on_start(self, net: Model, logs: Logs) -> None:
        self._kept = [net.params[span].copy() for span in self._spans]

    def on_epoch(self, net: Model, logs: Logs) -> None:
        if logs["val_loss"] < self.loss:
            self.loss = logs["val_loss"]
            self.on_start(net, logs)

    def on_end(self, net: Model, logs: Logs) -> None:
        for span, kept in zip(self._spans, self._kept, strict=True):
            net.params[span] = kept

    def get_state(self) -> Any:
        return [self.loss, self._kept]

    def set_state(self, state: Any) -> None:
        self.loss, self._kept = state


def _retrieval(trunk: Graph, data: Pairs) -> Retrieval:
    assert data.encoded is not None
    members = data.members.arrays().x
    (queries, rows), (candidates, columns) = (np.unique(c, return_inverse=True) for c in members.T)
    right = np.zeros((len(queries), len(candidates)), bool)
    right[rows, columns] = True
    first, second = (trunk.predict(data.encoded.subset(ids)) for ids in (queries, candidates))
    return Retrieval().add(right, first @ (second / np.linalg.norm(second, axis=1)[:, None]).T)
