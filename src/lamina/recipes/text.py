"""Text without a pretrained model: a linear model on the tf-idf of word and character n-grams."""

import copy
import time
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lamina.data import Examples, Sheet, table
from lamina.data.conversion import is_frame, is_path
from lamina.data.ngrams import Terms, is_free_text
from lamina.data.readers.sources import reader_for
from lamina.data.readers.text import holds_documents, read_corpus
from lamina.data.tables.grids.grid import Grid
from lamina.data.tables.survey import Survey
from lamina.data.texts.corpus import Corpus, TextExamples
from lamina.data.texts.schema import BagSchema, TextSchema
from lamina.data.texts.tables import JSON_NAME, TextRoles, text_grid
from lamina.errors import ConfigError, DataError
from lamina.layers.bags import EmbeddingBag
from lamina.layers.base import Layer
from lamina.layers.output import LossLayer, Output
from lamina.layers.subgraph import Rescale
from lamina.model import Graph, Sequential
from lamina.network.inputs import Series
from lamina.nn.initializers import RandomNormal
from lamina.nn.schedules import CosineSchedule
from lamina.nn.updaters import Adam
from lamina.recipes.holdout import calibration, labels_of, split, unwatched
from lamina.recipes.job import Job, Trained
from lamina.recipes.problem import Problem
from lamina.recipes.settings import Settings
from lamina.training.history import History

# With more outputs than this, the terms reach them through a layer of this width.
WIDEST = 128
DROPOUT = 0.5
# Adam's usual epsilon would give the faintest gradient of a rare term a step of full size.
EPSILON = 1e-4
# A run gets about this many updates, within the bounds on its epochs.
STEPS, FEWEST_EPOCHS, MOST_EPOCHS = 400, 3, 30
# The lower the rate, the smaller the weights stay. They are tried until one is no better.
RATES = (0.15, 0.04, 0.01, 0.0025)


def suits(job: Job) -> bool:
    """Whether each example is one text and nothing else."""
    settings, data = job.settings, job.settings.data
    if settings.pretrained or len(settings.text or ()) > 1:
        return False
    return _is_collection(data) or _only_text(settings) is not None


def _is_collection(data: Any) -> bool:
    """Whether it is a folder of documents, or a file of JSON records."""
    if not is_path(data):
        return False
    path = Path(data).expanduser()
    return holds_documents(path) if path.is_dir() else bool(JSON_NAME.fullmatch(path.name))


def _only_text(settings: Settings) -> str | None:
    """The column of a table that holds its texts, if no other tells anything."""
    data, labels, named = settings.data, settings.label or (), settings.text or ()
    is_table_file = is_path(data) and Path(data).expanduser().exists() and reader_for(data) is table
    if not labels or not (is_table_file or is_frame(data) or isinstance(data, Sheet)):
        return None
    with warnings.catch_warnings(action="ignore"):  # Whoever reads all of it will warn.
        grid = text_grid(_sheet(settings), labels, labels)
        block = next(iter(grid.blocks()), None)
    if block is None or any(grid.find(name) is None for name in labels):
        return None
    unused = {*grid.locate(labels), *grid.locate(settings.ignore or ()), *grid.index}
    unused |= set(grid.locate([settings.weight] if settings.weight else []))
    chosen = grid.locate([*settings.columns, *named]) if settings.columns else range(len(block))
    typed = grid.locate([*(settings.categories or ()), *(settings.numbers or ())])
    used = [at for at in dict.fromkeys(chosen) if at not in unused]
    texts = {at for at in used if at not in typed and is_free_text(block[at].texts)}
    texts |= set(grid.locate(named))
    if len(texts) != 1:
        return None
    for at in set(used) - texts:
        (survey := Survey(grid.names[at])).add(block[at])
        if settings.columns or at in typed:
            return None
        if not survey.reason_to_leave_out(first=at == 0) and not _is_constant(grid, at):
            return None
    return grid.names[texts.pop()]


def _is_constant(grid: Grid, column: int) -> bool:
    values: set[str] = set()
    with warnings.catch_warnings(action="ignore"):
        for block in grid.blocks():
            values.update(block[column].texts)
            if len(values) > 1:
                return False
    return True


def _sheet(settings: Settings) -> Sheet:
    return replace(Sheet.of(settings.data), **settings.sheet_options)


def corpus_of(
    settings: Settings, schema: TextSchema | None = None, columns: Sequence[str] = ()
) -> Corpus:
    """The texts to learn from, with their labels if they have any."""
    if isinstance(settings.data, Examples):
        raise ConfigError("Give the file, folder or frame of texts, and not examples.")
    if settings.flip or settings.crop or settings.size:
        raise ConfigError("--size, --flip and --crop are for images, and this is text.")
    columns = columns or settings.text or settings.columns or ()
    labels, ignore = settings.label or (), settings.ignore or ()
    roles = TextRoles(columns, labels, settings.task, ignore=ignore, weight=settings.weight)
    corpus = read_corpus(_sheet(settings), schema, roles)
    if settings.weight is None:
        return corpus
    if (weights := corpus.weights) is None:
        raise ConfigError("--weight needs a table of texts with a label for each. Leave it out.")
    if weights.min() < 0 or not weights.any():
        raise DataError("Each row needs a weight of at least 0, and some a weight above 0.")
    kept = np.flatnonzero(weights).tolist()
    texts, weights = [corpus.texts[row] for row in kept], weights[kept] / weights[kept].mean()
    return replace(corpus, texts=texts, labels=corpus.labels[kept], weights=weights)


def use_texts(job: Job, examples: TextExamples) -> None:
    """Make these labelled texts the job's examples."""
    if examples.source.per_token:
        raise DataError("Each word has a label here. Train a model for that with fit.")
    job.examples = examples
    labels = replace(examples.stores, x=np.zeros((len(examples), 1)))
    job.problem = Problem.of(Examples(labels, examples.schema))


def train(job: Job) -> Trained:
    """Choose the rate on held-out texts and measure the model there, and then fit it to all."""
    settings = job.settings
    column = None if _is_collection(settings.data) else _only_text(settings)
    corpus = corpus_of(settings, columns=[column] if column else ())
    if corpus.labels is None:
        raise DataError(
            f"{settings.data} has no labels. Name their column with --label, or sort the files "
            "into a subfolder for each class. For a language model, name one with --pretrained."
        )
    use_texts(job, corpus.examples(BagSchema(Terms.of_texts(corpus.documents()))))
    job.announce()
    examples, held_out, uses_all = split(job)
    rate, start = RATES[0], time.monotonic()
    net, history = _fitted(job, examples, rate, held_out)
    seconds = time.monotonic() - start
    loss, factor = _calibration(job, net, held_out)
    for lower in RATES[1:]:
        if job.seconds_left < 4 * seconds:
            break
        tried = _calibration(job, _fitted(unwatched(job), examples, lower)[0], held_out)
        if tried[0] >= loss:
            break
        rate, (loss, factor) = lower, tried
    if rate != RATES[0]:
        job.say("A lower rate does better on the held-out examples. Training with that.")
        net, history = _fitted(job, examples, rate, held_out, announce=False)
    net[-1 if job.problem.outputs > WIDEST else 0].params *= factor
    if not uses_all or job.seconds_left < 1.5 * seconds:
        return Trained(net, history, examples, held_out)
    evaluation, net = net.evaluate(held_out), _fitted(unwatched(job), job.examples, rate)[0]
    net[-1 if job.problem.outputs > WIDEST else 0].params *= factor
    return Trained(net, history, job.examples, evaluation=evaluation)


def _fitted(
    job: Job, data: Examples, rate: float, held_out: Examples | None = None, announce: bool = True
) -> tuple[Graph, History]:
    batch_size = job.config.batch_size or (128 if len(job.examples) > 2000 else 32)
    batches = data.batch_count(batch_size)
    epochs = job.config.epochs or min(MOST_EPOCHS, max(FEWEST_EPOCHS, round(STEPS / batches)))
    updater = Adam(CosineSchedule(rate, epochs * batches, epochs * batches // 20), epsilon=EPSILON)
    net = Sequential(_layers(job, data), Series(2), updater=updater, seed=job.seed)
    net.schema = data.schema
    if announce and held_out is not None:
        job.announce_size(net, len(data))
    learner = copy.copy(net)  # Its updater's state would triple the size of the model's file.
    history = job.fit(learner, data, epochs, batch_size, held_out)
    net.params = learner.params
    return net, history


def _layers(job: Job, data: Examples) -> list[Layer]:
    assert isinstance(data.schema, BagSchema)
    terms, outputs = len(data.schema.terms), job.problem.outputs
    bag = EmbeddingBag(terms, outputs, bias=True, dropout=DROPOUT, init="zeros")
    if not job.problem.classifies:
        y = np.reshape(np.asarray(data.labels, np.float64), (len(data), -1))
        units = Rescale(multiply=tuple(y.std(axis=0) + 1e-30), add=tuple(y.mean(axis=0)))
        return [bag, units, LossLayer("mse", loss_weight=1 / (y.var(axis=0).mean() or 1))]
    if outputs <= WIDEST:
        return [bag, LossLayer("cross_entropy")]
    slow = Adam(1e-3)
    return [
        bag.with_fields(width=WIDEST),
        Output(outputs, init=RandomNormal(std=0.2), updater=slow),
    ]


def _calibration(job: Job, net: Graph, held_out: Examples) -> tuple[float, float]:
    """The least loss that a multiple of the logits has, and that multiple."""
    if not job.problem.classifies:
        return net.loss(held_out), 1.0
    return calibration(net.predict(held_out), *labels_of(job, held_out))
