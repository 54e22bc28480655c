"""Classes or quantities from a pretrained model: a linear head first, and then all the layers.

Kumar et al. 2022, arXiv:2202.10054: behind a head that is fitted already, fine-tuning improves the
features, where a random head would first distort them.
"""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from lamina.data import Examples
from lamina.data.texts.schema import TextSchema
from lamina.engine.ops import softmax
from lamina.layers.output import Output
from lamina.model import Graph
from lamina.recipes.holdout import calibration, given_weights, labels_of, split, unwatched
from lamina.recipes.job import Job, Trained
from lamina.recipes.pretrained.probe import Head, fit_head, is_clear
from lamina.recipes.pretrained.runs import TRAINING_COST, Run, frozen_in_part, longest, own_rate
from lamina.training.history import History
from lamina.training.listeners.base import Listener, Logs

HEAD = "classifier"
# A run gets about this many updates, within the bounds on its epochs.
STEPS, FEWEST_EPOCHS, MOST_EPOCHS, FEWEST_STEPS = 900, 2, 6, 8
# The peak rates, as multiples of the model's own steady one and of the size of the head's weights.
PEAK, HEAD_PEAK = 2.0, 2e-3
# Less sure of itself, the head leaves a gradient on the examples that it already gets right.
SOFTENING = 0.6
# The held-out examples are learnt last, mixed with this many times as many others, at a lower rate.
REVISED, LAST_EPOCHS, LAST_PEAK = 1, 2, 0.3
# That is undone if it adds more than this share of the error of the head alone.
NEGLIGIBLE = 0.01


def train(job: Job, trunk: Graph) -> Trained:
    """Give the trunk a head for `job.examples`. The result is never worse than the head alone."""
    problem, everything = job.problem, job.examples
    job.announce()
    if columns := isinstance(everything.schema, TextSchema) and everything.schema.columns:
        job.say(f"The model reads {' and '.join(map(repr, columns))}, and no other column.")
    examples, held_out, uses_all = split(job)
    output = Output(problem.outputs, loss=None if problem.classifies else "mse", name=HEAD)
    net = trunk.append(output)
    net.schema = everything.schema
    job.announce_size(net, len(everything if uses_all else examples))

    features = _Features(job, trunk)
    held_out, held_x = features.of(held_out, 0.2)
    examples, x = features.of(examples, 0.7)
    start, head = time.perf_counter(), _fitted(job, x, examples)
    head_seconds = time.perf_counter() - start
    _install(net, head)
    choice = _Choice(job, net, held_out, head(held_x))
    job.say(
        f"The head alone: {choice.figure(choice.baseline)} on {len(held_out):,} held-out examples."
    )

    tuning = _Tuning(job, net, features.seconds)
    # Checking the last step takes about as long as training on the held-out examples once more.
    last = len(held_out) * ((1 + REVISED) * LAST_EPOCHS + 1) if uses_all else 0
    history = tuning.fit(examples, held_out, choice, last)
    if not uses_all or (choice.factor is None and job.seconds_left < 1.5 * head_seconds):
        return Trained(net, history, examples, held_out)
    evaluation = net.evaluate(held_out)
    assert examples.rows is not None and held_out.rows is not None
    both = replace(everything, rows=np.concatenate([examples.rows, held_out.rows]))
    if choice.factor is None:
        _install(net, _fitted(job, np.concatenate([x, held_x]), both))
    else:
        revised, unrevised = np.split(examples.rows, [REVISED * len(held_out)])
        learnt, checked = (
            replace(both, rows=np.concatenate([others, held_out.rows]))
            for others in (revised, unrevised[: len(held_out)])
        )
        tolerance = NEGLIGIBLE * float(_errors(job, held_out, choice.baseline).mean())
        if not tuning.finish(learnt, checked, choice.factor, tolerance):
            return Trained(net, history, examples, held_out)
    return Trained(net, history, both, evaluation=evaluation)


class _Features:
    """The trunk's outputs, and the `seconds` that an example takes."""

    def __init__(self, job: Job, trunk: Graph) -> None:
        self._job, self._trunk, self._spent, self._count = job, trunk, 0.0, 0

    @property
    def seconds(self) -> float:
        return self._spent / self._count

    def of(self, examples: Examples, share: float) -> tuple[Examples, np.ndarray]:
        """The examples, shuffled, as far as this `share` of the time left reaches; and theirs."""
        job, parts, done = self._job, [], 0
        examples = examples.subset(np.random.default_rng(job.seed).permutation(len(examples)))
        start, allowed = time.perf_counter(), share * job.seconds_left
        while done < len(examples) and (not done or time.perf_counter() - start < allowed):
            # Large parts are grouped by length better, and small ones keep to the time.
            size = len(examples) if allowed == np.inf else max(8, done // 4)
            parts.append(self._trunk.predict(examples.subset(slice(done, done + size))))
            done += len(parts[-1])
        self._spent, self._count = self._spent + time.perf_counter() - start, self._count + done
        if done < len(examples):
            job.say(f"The time limit leaves out {len(examples) - done:,} examples.")
        return examples.subset(slice(done)), np.concatenate(parts)


def _fitted(job: Job, x: np.ndarray, examples: Examples) -> Head:
    classes = job.problem.outputs if job.problem.classifies else 0
    has_cosine = isinstance(examples.schema, TextSchema) and examples.schema.separate
    seconds = job.seconds_left * 0.8
    return fit_head(x, *labels_of(job, examples), classes, job.seed, seconds, has_cosine)


def _install(net: Graph, head: Head) -> None:
    net[HEAD].param_table.update(W=head.weights, b=head.bias)


def _errors(job: Job, examples: Examples, predictions: np.ndarray) -> np.ndarray:
    """Squared errors. Of probabilities they are less noisy than accuracy, and as bounded."""
    y, weights = labels_of(job, examples)
    truth = y[:, None] == np.arange(predictions.shape[1]) if job.problem.classifies else y
    return np.asarray(((predictions - truth) ** 2).sum(axis=1) * weights)


class _Choice(Listener):
    """Ends a run on its own weights if they beat the head alone, and else on those of `net`.

    Attributes:
        baseline: The predictions of the head alone.
        factor: If the run's weights were kept, what calibrated their logits.
    """

    def __init__(self, job: Job, net: Graph, held_out: Examples, outputs: np.ndarray) -> None:
        self._job, self._net, self._held_out = job, net, held_out
        self._classifies, (self._y, self._weights) = (
            job.problem.classifies,
            labels_of(job, held_out),
        )
        self.baseline = softmax(outputs) if self._classifies else outputs
        self.factor: float | None = None

    def figure(self, predictions: np.ndarray) -> str:
        weights = given_weights(self._held_out)
        if self._classifies:
            return f"accuracy {np.average(predictions.argmax(axis=1) == self._y, 0, weights):.4f}"
        return f"RMSE {np.sqrt(np.average((predictions - self._y) ** 2, 0, weights).mean()):.4g}"

    def on_end(self, net: Any, logs: Logs) -> None:
        if logs["error"] is not None:
            return
        predictions, factor = net.predict(self._held_out), 1.0
        if self._classifies:
            factor = calibration(predictions, self._y, self._weights)[1]
            predictions = softmax(factor * np.log(predictions.clip(1e-30)))
        before, after = (
            _errors(self._job, self._held_out, p) for p in (self.baseline, predictions)
        )
        if better := is_clear(before - after):
            net[HEAD].params *= factor
            self.factor, self._net.params = factor, net.params
        else:
            net.params = self._net.params
        verdict = "Keeping that" if better else "That is no clear gain, so keeping the head alone"
        self._job.say(f"Fine-tuned: {self.figure(predictions)}. {verdict}.")


class _Tuning:
    """Runs on a copy of `net`, whose tables of tokens and batch norms are frozen."""

    def __init__(self, job: Job, net: Graph, seconds: float) -> None:
        self._job, self._net, self._seconds = job, net, seconds
        self._copy = frozen_in_part(net)
        if job.problem.classifies:
            self._copy[HEAD].params *= SOFTENING
        self._rate = PEAK * own_rate(net)
        self._head_rate = HEAD_PEAK * float(net[HEAD].param_table["W"].std())

    def fit(self, examples: Examples, held_out: Examples, choice: _Choice, last: int) -> History:
        """Leaves the time to train on `last` more examples."""
        job, config = self._job, self._job.config
        batch_size = config.batch_size or (32 if len(examples) > 2000 else 16)
        epochs = round(STEPS / examples.batch_count(batch_size))
        epochs = config.epochs or min(MOST_EPOCHS, max(FEWEST_EPOCHS, epochs))
        run = Run.of(self._copy, len(examples), epochs, batch_size, longest(examples))
        reserved = self._seconds * (TRAINING_COST * last + (epochs + 2) * len(held_out))
        self._run = run.within(0.9 * job.seconds_left - reserved, self._seconds)
        if self._run != run and self._run.steps < FEWEST_STEPS:
            job.say("The time limit leaves no room to fine-tune.")
            return job.fit(self._net, examples, 0, batch_size, held_out, resume=None)
        run = self._run
        job.say(run.forecast(self._seconds))
        self._set_rates(run, 1)
        data = job.varied(examples.subset(slice(run.examples)))
        options = {"accumulate": run.accumulate}
        return job.fit(self._copy, data, run.epochs, run.batch_size, held_out, [choice], **options)

    def finish(
        self, examples: Examples, checked: Examples, factor: float, tolerance: float
    ) -> bool:
        """Go on with these examples. Gives whether the result was kept, in `net`.

        No unseen example is left to judge by. So `checked` has the new examples, which must gain
        more than is lost on as many old ones that this step does not repeat, give or take
        a `tolerance` in the mean error.
        """
        job, run = self._job, self._run._replace(examples=len(examples), epochs=LAST_EPOCHS)
        job.say("Learning the held-out examples too.")
        self._copy = frozen_in_part(self._net)
        self._copy[HEAD].params /= factor
        self._set_rates(run, LAST_PEAK)
        data = job.varied(examples)
        unwatched(job).fit(self._copy, data, run.epochs, run.batch_size, accumulate=run.accumulate)
        self._copy[HEAD].params *= factor
        before, after = (_errors(job, checked, n.predict(checked)) for n in (self._net, self._copy))
        if kept := bool(after.mean() <= before.mean() + tolerance):
            self._net.params = self._copy.params
        else:
            job.say("That did more harm than good, so keeping the model as it was measured.")
        return kept

    def _set_rates(self, run: Run, share: float) -> None:
        self._copy.set_learning_rate(run.schedule(share * self._rate))
        self._copy.set_learning_rate(run.schedule(share * self._head_rate), HEAD)
