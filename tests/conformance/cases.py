"""A model with a batch and DL4J's numbers for it, and how those may differ from ours."""

import re
import tarfile
import warnings
from typing import NamedTuple

import numpy as np
from conformance.record import RECORDED

import lamina as lm

with tarfile.open(RECORDED) as _archive:
    NAMES = sorted({name.partition("/")[0] for name in _archive.getnames()})

# Ten times tighter than the manual promises.
TOLERANCE = 1e-6
SCORE, GRADIENT, STEPS = "score", "gradient", "steps"


class Difference(NamedTuple):
    """In the cases that `pattern` matches, these records are not ours. The manual says why."""

    pattern: str
    records: set[str]


DIFFERENCES = {
    "other random numbers": Difference("random-.*|activation-RReLU", {SCORE, GRADIENT, STEPS}),
    "SameDiff doubles gradients": Difference(
        "(mask-(first-|second-)?|vertex-)?attention.*|local[12]d.*|capsules.*", {GRADIENT, STEPS}
    ),
    "an inexact backward pass": Difference(
        "activation-(ELU-alpha|GELU-precise)|lrn-.*|conv2d-softmax-NHWC"
        "|mask-(gaps|first|second)-graves-both-ways|mask-last-step-lstm|batch-norm-locked-gain",
        {GRADIENT, STEPS},
    ),
    "a channels-last pixel loss is scored along the wrong axis": Difference(
        "(?!flatten|global|yolo|vertex).*-NHWC", {SCORE}
    ),
    "the one-class objective": Difference("one-class", {SCORE, GRADIENT, STEPS}),
    "the label mask's default": Difference("mask-features-only", {SCORE, GRADIENT, STEPS}),
    "the divisor is the number of label rows": Difference("space-to-batch.*", {SCORE, STEPS}),
    "constraints apply twice": Difference("constraint-(MaxNorm|MinMaxNorm|conv2d.*|rate)", {STEPS}),
    "binary cross-entropy after softmax": Difference("loss-BinaryXENT-softmax", {SCORE}),
    "statistics are clipped": Difference("batch-norm-clipped", {STEPS}),
    "frozen weights move": Difference("frozen-penalty", {STEPS}),
    "penalties land on shifted weights": Difference("penalty-depthwise.*", {STEPS}),
    "the polynomial schedule grows": Difference("schedule-Poly", {STEPS}),
    "truncation restarts from a zero state": Difference("truncated", {STEPS}),
}


def differing(name):
    """The records of a case that Lamina does not reproduce."""
    matching = (one.records for one in DIFFERENCES.values() if re.fullmatch(one.pattern, name))
    return set().union(*matching)


def assert_close(actual, expected, tolerance=TOLERANCE):
    """Relative to the largest expected value."""
    scale = np.abs(expected).max(initial=1e-9)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, strict=True)


class Case:
    """A folder that the judge has replayed."""

    def __init__(self, folder, model="model.zip"):
        self.folder, self.net = folder, lm.load(folder / model)
        batch = lm.dl4j.read_dataset(folder / "data.bin")
        inputs, outputs = list(self.net.inputs), self.net.outputs
        self.x, self.mask = _named(batch.x, inputs), _named(batch.mask, inputs)
        self.y = None if folder.name == "one-class" else _named(batch.y, outputs)
        self.masks = {"mask": self.mask, "label_mask": _named(batch.label_mask, outputs)}

    def has(self, record):
        """DL4J runs a few layers forwards only."""
        return (self.folder / f"{record}.bin").exists()

    def recorded(self, record):
        return lm.dl4j.read_array(self.folder / f"{record}.bin")

    def outputs(self, net=None):
        """As DL4J gives them: it does not scale them back."""
        net = net or self.net
        found = net.predict(self.x, mask=self.mask)
        found = list(found.values()) if isinstance(found, dict) else [found]
        scalings = [
            net.normalizer and net.normalizer.label_scaling("", i) for i in range(len(found))
        ]
        return [s.apply(y) if s else y for y, s in zip(found, scalings, strict=True)]

    def score_and_gradient(self):
        """DL4J's score has the penalties, and its gradient is summed over the batch."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*no gradient reaches")
            score = self.net.compute_gradients(self.x, self.y, **self.masks) + self.net.penalty()
        rows = len(next(iter(self.x.values())) if isinstance(self.x, dict) else self.x)
        return score, self.net.gradients * (1 if self.folder.name == "option-summed" else rows)

    def train(self, steps):
        for _ in range(steps):
            self.net.step(self.x, self.y, **self.masks)

    def places(self, *suffixes):
        """Which elements of the flat vector belong to parameters whose keys end so."""
        kept = self.net.params.copy()
        self.net.params[:] = 0
        for key, view in self.net.param_table.items():
            view[...] = key.endswith(suffixes)
        found, self.net.params[:] = self.net.params == 1, kept
        return found

    def assert_outputs(self):
        for index, output in enumerate(self.outputs()):
            assert_close(output, self.recorded(f"output{index}"))

    def assert_params(self, record, log_scale):
        """With `log_scale`, DL4J holds log10 of a standard deviation for each variance."""
        expected = self.recorded(record).ravel()
        logarithms = self.places("_var") & log_scale
        expected[logarithms] = 100 ** expected[logarithms]
        assert_close(self.net.params, expected)

    def assert_training(self, log_scale):
        skipped = differing(self.folder.name)
        if not self.has("after3"):
            return
        score, gradient = self.score_and_gradient()
        if SCORE not in skipped:
            assert_close(score, self.recorded("score")[0])
        if GRADIENT not in skipped:
            # DL4J passes the change of a statistic off as its gradient.
            trained = ~self.places("_mean", "_var", "_cL")
            assert_close(gradient[trained], self.recorded("gradient").ravel()[trained])
        if STEPS not in skipped:
            self.train(3)
            self.assert_params("after3", log_scale)


def _named(arrays, names):
    if not isinstance(arrays, tuple):
        return arrays
    return {name: array for name, array in zip(names, arrays, strict=True) if array is not None}
