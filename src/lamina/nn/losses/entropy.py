"""Cross-entropies. After softmax or the sigmoid they are computed from the logits.

So they need no clipping, and a confident mistake keeps its full loss and gradient. `clip` gives
DL4J's score, in which probabilities are kept that far from 0 and 1.
"""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY
from functools import partial
from typing import Annotated

import numpy as np

from lamina.engine import Array, ops
from lamina.engine.composites.cross_entropy import classes_behind, cross_entropy
from lamina.nn.activations import Activation, Sigmoid, Softmax, softplus
from lamina.nn.losses.joint import log_sum_exp
from lamina.nn.losses.separable import SeparableLoss, floored_log
from lamina.validation import Limit, NonNegative

Clip = Annotated[float, Limit(ge=0, le=0.5)]
Share = Annotated[float, Limit(ge=0, le=1)]

# With fewer classes than this, vectors are better filled from several rows at once.
_MANY_CLASSES = 32


class ProbabilityLoss(SeparableLoss, abstract=True):
    """A loss that reads probabilities.

    Attributes:
        from_logits: The loss applies the softmax or sigmoid itself, and the output stays logits.
    """

    _: KW_ONLY
    from_logits: bool = False


class LogLoss(ProbabilityLoss, abstract=True):
    """A loss that reads only the logarithm of the output."""

    default_activation = "softmax"

    _: KW_ONLY
    clip: Clip = 0.0

    def log_terms(self, y: Array, log_a: Array) -> Array:
        """`terms`, given ln(a)."""
        return -y * log_a

    def softmax_terms(self, y: Array, log_a: Array) -> Array:
        """`log_terms` for an output of softmax, the only kind that DL4J's cross-entropy clips."""
        if self.clip:
            log_a = _clip_value(log_a, math.log(self.clip), math.log1p(-self.clip))
        return self.log_terms(y, log_a)

    def terms(self, y: Array, a: Array) -> Array:
        return self.log_terms(y, floored_log(a))

    def fused(
        self, y: Array, z: Array, activation: Activation, present: Array | None
    ) -> Array | None:
        if type(activation) is Softmax:
            if (rows := self._of_many_classes(y, z, present)) is not None:
                return rows
            return self._total(self.softmax_terms, y, ops.log_softmax(z), present)
        if type(activation) is Sigmoid:
            return self._total(self.log_terms, y, -softplus(-z), present)
        return None

    def _of_many_classes(self, y: Array, z: Array, present: Array | None) -> Array | None:
        """The losses of labels that came as class indices, with no probabilities stored."""
        many = isinstance(z.shape[-1], int) and z.shape[-1] >= _MANY_CLASSES
        by_row = present is None or present.shape[-1] == 1
        if not (many and by_row and self.built_in) or self.clip or y.shape != z.shape:
            return None
        if (classes := classes_behind(y)) is None:
            return None
        (rows,) = cross_entropy.apply(z, classes)
        if self.weights is not None:
            rows = rows * ops.gather(np.array(self.weights), classes)
        return rows if present is None else np.where(present.reshape(present.shape[:-1]), rows, 0)


class CategoricalLoss(LogLoss, abstract=True):
    """The cross-entropy of one class per row.

    Attributes:
        label_smoothing: The share of each label that is spread evenly over all classes.
        focal: The g of the focal loss, which weighs each term by (1 - a)^g, so that easy examples
            count less (Lin et al. 2017, arXiv:1708.02002). It is usually 2.
    """

    _: KW_ONLY
    label_smoothing: Share = 0.0
    focal: NonNegative = 0.0

    def log_terms(self, y: Array, log_a: Array) -> Array:
        if share := self.label_smoothing:
            y = y * (1 - share) + share / y.shape[-1]
        return _focused(-y * log_a, lambda: np.exp(log_a), self.focal)

    def _of_many_classes(self, y: Array, z: Array, present: Array | None) -> Array | None:
        if self.label_smoothing or self.focal:
            return None
        return super()._of_many_classes(y, z, present)


def _focused(terms: Array, right: Callable[[], Array], power: float) -> Array:
    """Weighs the terms by how far the probability of the `right` answer is from 1."""
    return terms * np.maximum(1 - right(), 1e-12) ** power if power else terms


class CrossEntropy(
    CategoricalLoss, aliases=("categorical_cross_entropy", "categorical_crossentropy", "mcxent")
):
    """-sum(y ln a), for one class per row. Labels are class indices or rows of probabilities.

    It reads the activated output, where PyTorch's `CrossEntropyLoss` reads logits. `clip` applies
    after softmax only, and leaves the gradient as it is. A label row of zeros has no gradient;
    DL4J gives it one.
    """


class NegativeLogLikelihood(CategoricalLoss, aliases=("nll",)):
    """DL4J's second name for `CrossEntropy`. Unlike PyTorch's `NLLLoss` it reads probabilities."""


class SparseCrossEntropy(
    CategoricalLoss, aliases=("sparse_categorical_crossentropy", "sparse_mcxent")
):
    """`CrossEntropy`, under the name that DL4J and Keras need for labels that are class indices."""


class KLDivergence(LogLoss, aliases=("kld",)):
    """sum(y ln(y / a)), where 0 ln 0 is 0 (Kullback and Leibler 1951).

    `clip` keeps both y and a between it and 1, and leaves the gradient as it is. DL4J's is 1e-5.
    """

    def log_terms(self, y: Array, log_a: Array) -> Array:
        if not self.clip:
            return y * (floored_log(y) - log_a)
        clipped = np.clip(y, self.clip, 1)
        terms = clipped * (np.log(clipped) - np.clip(log_a, math.log(self.clip), 0))
        return ops.custom_gradient(terms, log_a, lambda g, _: -g * y)

    def softmax_terms(self, y: Array, log_a: Array) -> Array:
        return self.log_terms(y, log_a)


class BinaryCrossEntropy(ProbabilityLoss, aliases=("binary_crossentropy", "bce", "xent")):
    """-sum(y ln a + (1 - y) ln(1 - a)), for a yes or no per output.

    PyTorch and Keras take the mean over the outputs. With `clip`, the gradient too is evaluated at
    the clipped a, as in DL4J, and so fades once a sigmoid saturates. After softmax DL4J scores only
    the first term, though it differentiates both; here both count.

    Attributes:
        label_smoothing: The share of each label that is replaced by 1/2.
        focal: As for `CrossEntropy`, with the probability of the right answer.
    """

    default_activation = "sigmoid"

    _: KW_ONLY
    clip: Clip = 0.0
    label_smoothing: Share = 0.0
    focal: NonNegative = 0.0

    def terms(self, y: Array, a: Array) -> Array:
        if self.clip:
            a = _clip_value(a, self.clip, 1 - self.clip)
        return self._adjusted(_after_any, lambda a: a, y, a)

    def fused(
        self, y: Array, z: Array, activation: Activation, present: Array | None
    ) -> Array | None:
        forms = {Sigmoid: (_after_sigmoid, ops.sigmoid), Softmax: (_after_softmax, ops.softmax)}
        if self.clip or (form := forms.get(type(activation))) is None:
            return None
        return self._total(partial(self._adjusted, *form), y, z, present)

    def _adjusted(
        self,
        terms: Callable[[Array, Array], Array],
        probability: Callable[[Array], Array],
        y: Array,
        x: Array,
    ) -> Array:
        if share := self.label_smoothing:
            y = y * (1 - share) + share / 2
        return _focused(terms(y, x), lambda: 1 - y + (2 * y - 1) * probability(x), self.focal)


def _after_any(y: Array, a: Array) -> Array:
    return -y * floored_log(a) - (1 - y) * floored_log(1 - a)


def _after_sigmoid(y: Array, z: Array) -> Array:
    terms = np.maximum(z, 0) - y * z + np.log1p(np.exp(-np.abs(z)))
    return ops.custom_gradient(terms, z, lambda g, z: g * (ops.sigmoid(z) - y))


def _after_softmax(y: Array, z: Array) -> Array:
    log_a = ops.log_softmax(z)
    # Only one class can be likely. Its 1 - a would cancel, so the other classes are added up.
    unlikely = log_a < math.log(0.6)
    direct = np.log1p(-np.where(unlikely, np.exp(log_a), 0))
    log_rest = np.where(unlikely, direct, log_sum_exp(log_a, unlikely)[..., None])
    return -y * log_a - (1 - y) * log_rest


def _clip_value(x: Array, lowest: float, highest: float) -> Array:
    """Clips the value and lets the gradient through, or a confident mistake would stay."""
    return ops.custom_gradient(np.clip(x, lowest, highest), x, lambda g, _: g)
