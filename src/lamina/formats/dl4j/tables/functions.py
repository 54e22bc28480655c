"""Activations, losses and the distributions of variational autoencoders."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lamina.formats.dl4j import custom, missing
from lamina.formats.dl4j.json_object import Json, JsonObject
from lamina.formats.dl4j.links import Link, choice, ignored, implied, key, keys, nested, preferred
from lamina.formats.dl4j.tables.table import NESTABLE, ClassTable, Entry
from lamina.nn import activations as a
from lamina.nn import distributions, losses

ACTIVATIONS = ClassTable(
    a.Activation, "org.nd4j.linalg.activations.impl.", custom.required(a.Identity())
)
ACTIVATIONS.add(
    Entry("ActivationCube", a.Cube),
    Entry("ActivationELU", a.ELU, key("alpha")),
    Entry(
        "ActivationGELU",
        a.GELU,
        choice("form", "precise", {False: "sigmoid", True: "dl4j_tanh"}, default=False),
    ),
    Entry("ActivationHardSigmoid", a.HardSigmoid),
    Entry("ActivationHardTanH", a.HardTanh),
    Entry("ActivationIdentity", a.Identity),
    Entry("ActivationLReLU", a.LeakyReLU, key("alpha")),
    Entry("ActivationMish", a.Mish),
    Entry("ActivationRationalTanh", a.RationalTanh),
    Entry("ActivationRectifiedTanh", a.RectifiedTanh),
    Entry(
        "ActivationReLU",
        a.ReLU,
        key("max_value", "max"),
        key("negative_slope", "negativeSlope", write=lambda slope: slope or None),
        key("threshold", write=lambda threshold: threshold or None),
    ),
    Entry("ActivationReLU6", a.ReLU6),
    Entry("ActivationRReLU", a.RReLU, keys(lower="l", upper="u"), implied(inference="floor")),
    Entry("ActivationSELU", a.SELU),
    Entry("ActivationSigmoid", a.Sigmoid),
    Entry("ActivationSoftmax", a.Softmax),
    Entry("ActivationSoftPlus", a.Softplus),
    Entry("ActivationSoftSign", a.Softsign),
    Entry("ActivationSwish", a.Swish),
    Entry("ActivationTanH", a.Tanh),
    Entry("ActivationThresholdedReLU", a.ThresholdedReLU, key("theta")),
)


def activation(field: str = "activation", name: str = "activationFn") -> Link:
    """A field that holds an activation."""
    return nested(field, name, ACTIVATIONS)


NAMED_ACTIVATION = choice(
    "activation",
    "activation",
    {
        "IDENTITY": a.Identity(),
        "RELU": a.ReLU(),
        "TANH": a.Tanh(),
        "SIGMOID": a.Sigmoid(),
        "CUBE": a.Cube(),
        "ELU": a.ELU(),
        "GELU": a.GELU(),
        "HARDTANH": a.HardTanh(),
        "SOFTMAX": a.Softmax(),
        "SOFTPLUS": a.Softplus(),
        "SOFTSIGN": a.Softsign(),
        "LEAKYRELU": a.ReLU(),
    },
)
"""The activations of layers that are built on SameDiff, which gives its leaky ReLU no slope."""


def read_inline_array(value: Any) -> NDArray[np.float64]:
    """An array within the JSON, in any of the forms that releases have used."""
    if not isinstance(value, dict):
        return np.array(value, float)
    if "dataBuffer" not in value:
        return np.array(value["data"], float).reshape(value["shape"])
    order: Any = str(value.get("orderingField", "c")).upper()
    return np.array(value["dataBuffer"], float).reshape(value["shapeField"], order=order)


def write_inline_array(values: Any) -> Json:
    """A row or matrix within the JSON."""
    array = np.atleast_2d(values)
    return {"dataType": "DOUBLE", "shape": list(array.shape), "data": array.ravel().tolist()}


_WEIGHTS = key(
    "weights", read=lambda v: tuple(read_inline_array(v).ravel().tolist()), write=write_inline_array
)
# The file states the layer's activation, which is all that this option decides.
_SOFTPLUS = Link(("softplus",), lambda source: {}, lambda part: {})
_SOFTMAX_CLIP = key("clip", "softmaxClipEps")

LOSSES = ClassTable(
    losses.Loss, "org.nd4j.linalg.lossfunctions.impl.", missing.MissingLoss.placeholder_for
)
LOSSES.add(
    # Unclipped, DL4J's formula divides 0 by 0 once a sigmoid saturates.
    Entry(
        "LossBinaryXENT",
        losses.BinaryCrossEntropy,
        _WEIGHTS,
        key("clip", "clipEps", write=lambda clip: clip or 1e-7),
    ),
    Entry("LossCosineProximity", losses.CosineProximity),
    Entry("LossFMeasure", losses.FMeasure, key("beta")),
    Entry("LossHinge", losses.Hinge),
    Entry("LossKLD", losses.KLDivergence, preferred(clip=1e-5)),
    Entry("LossL1", losses.L1, _WEIGHTS),
    Entry("LossL2", losses.L2, _WEIGHTS),
    Entry("LossMAE", losses.MAE, _WEIGHTS),
    Entry("LossMAPE", losses.MAPE, _WEIGHTS),
    Entry("LossMCXENT", losses.CrossEntropy, _WEIGHTS, _SOFTMAX_CLIP),
    Entry("LossMixtureDensity", losses.MixtureDensity, key("mixtures"), ignored("labelWidth")),
    Entry("LossMSE", losses.MSE, _WEIGHTS),
    Entry("LossMSLE", losses.MSLE, _WEIGHTS, _SOFTPLUS),
    Entry("LossMultiLabel", losses.MultiLabel),
    Entry("LossNegativeLogLikelihood", losses.NegativeLogLikelihood, _WEIGHTS, _SOFTMAX_CLIP),
    Entry("LossPoisson", losses.Poisson, _SOFTPLUS),
    Entry("LossSparseMCXENT", losses.SparseCrossEntropy, _WEIGHTS, _SOFTMAX_CLIP),
    Entry("LossSquaredHinge", losses.SquaredHinge),
    Entry("LossWasserstein", losses.Wasserstein),
)
NESTABLE.extend([ACTIVATIONS, LOSSES])


def _read_composite(source: JsonObject) -> Json:
    members = (JsonObject(one, source.context) for one in source.get("reconstructionDistributions"))
    parts = zip(source.get("distributionSizes"), map(RECONSTRUCTIONS.read, members), strict=True)
    return {"parts": tuple(parts)}


def _write_composite(composite: distributions.Composite) -> Json:
    sizes, members = zip(*composite.parts, strict=True)
    return {
        "distributionSizes": sizes,
        "reconstructionDistributions": [RECONSTRUCTIONS.write(member) for member in members],
        "totalSize": sum(sizes),
    }


def _write_loss_activation(part: Any) -> Json:
    chosen = a.Activation.of(part.activation or part.loss.default_activation)
    return {"activationFn": ACTIVATIONS.write(chosen)}


OUTPUT_ACTIVATION = Link(("activation",), activation().read, _write_loss_activation)
"""The activation of a part with a loss, which Lamina lets the loss choose."""

RECONSTRUCTIONS = ClassTable(
    distributions.Distribution,
    "org.deeplearning4j.nn.conf.layers.variational.",
    custom.required(distributions.Bernoulli()),
)
RECONSTRUCTIONS.add(
    Entry("BernoulliReconstructionDistribution", distributions.Bernoulli, activation()),
    Entry("GaussianReconstructionDistribution", distributions.Gaussian, activation()),
    Entry("ExponentialReconstructionDistribution", distributions.Exponential, activation()),
    Entry(
        "LossFunctionWrapper",
        distributions.LossDistribution,
        nested("loss", "lossFunction", LOSSES),
        OUTPUT_ACTIVATION,
    ),
    Entry(
        "CompositeReconstructionDistribution",
        distributions.Composite,
        Link(("parts",), _read_composite, _write_composite),
        ignored("totalSize"),
    ),
)
