"""Lamina: declared neural networks, traced once and run in one native call."""

import sys

from lamina.layers.dropout import (
    AlphaDropout,
    Dropout,
    GaussianDropout,
    GaussianNoise,
    SpatialDropout,
)
from lamina.layers.embedding import Embedding, PositionEmbedding
from lamina.layers.merging import Add, Average, L2Distance, Maximum, Merge, Multiply, Subtract
from lamina.nn import activations, initializers, losses, noise
from lamina.nn.activations import Activation
from lamina.nn.constraints import Constraint, MaxNorm, MinMaxNorm, NonNegative, UnitNorm
from lamina.nn.distributions import (
    Bernoulli,
    Composite,
    Distribution,
    Exponential,
    Gaussian,
    LossDistribution,
)
from lamina.nn.gradient_normalization import ClipL2, ClipValue, GradientNormalization, RenormalizeL2
from lamina.nn.initializers import Initializer
from lamina.nn.losses import Loss
from lamina.nn.noise import Noise
from lamina.nn.penalties import WeightDecay
from lamina.nn.schedules import (
    CosineSchedule,
    CycleSchedule,
    ExponentialSchedule,
    InverseSchedule,
    MapSchedule,
    PolySchedule,
    RampSchedule,
    Schedule,
    SigmoidSchedule,
    StepSchedule,
)
from lamina.nn.updaters import (
    AdaBelief,
    AdaDelta,
    AdaGrad,
    Adam,
    AdaMax,
    AdamW,
    AMSGrad,
    Nadam,
    Nesterovs,
    NoOp,
    RmsProp,
    Sgd,
    Updater,
)
from lamina.nn.weight_noise import (
    AdditiveWeightNoise,
    DropConnect,
    MultiplicativeWeightNoise,
    WeightNoise,
)

# So that `from lamina.losses import MSE` works as well as `lm.losses.MSE`.
for _module in (activations, initializers, losses, noise):
    sys.modules[_module.__name__.replace(".nn.", ".")] = _module

__all__ = [
    "AMSGrad",
    "Activation",
    "AdaBelief",
    "AdaDelta",
    "AdaGrad",
    "AdaMax",
    "Adam",
    "AdamW",
    "Add",
    "AdditiveWeightNoise",
    "AlphaDropout",
    "Average",
    "Bernoulli",
    "ClipL2",
    "ClipValue",
    "Composite",
    "Constraint",
    "CosineSchedule",
    "CycleSchedule",
    "Distribution",
    "DropConnect",
    "Dropout",
    "Embedding",
    "Exponential",
    "ExponentialSchedule",
    "Gaussian",
    "GaussianDropout",
    "GaussianNoise",
    "GradientNormalization",
    "Initializer",
    "InverseSchedule",
    "L2Distance",
    "Loss",
    "LossDistribution",
    "MapSchedule",
    "MaxNorm",
    "Maximum",
    "Merge",
    "MinMaxNorm",
    "MultiplicativeWeightNoise",
    "Multiply",
    "Nadam",
    "Nesterovs",
    "NoOp",
    "Noise",
    "NonNegative",
    "PolySchedule",
    "PositionEmbedding",
    "RampSchedule",
    "RenormalizeL2",
    "RmsProp",
    "Schedule",
    "Sgd",
    "SigmoidSchedule",
    "SpatialDropout",
    "StepSchedule",
    "Subtract",
    "UnitNorm",
    "Updater",
    "WeightDecay",
    "WeightNoise",
    "activations",
    "initializers",
    "losses",
    "noise",
]
