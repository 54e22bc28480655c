"""Lamina: declared neural networks, traced once and run in one native call."""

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

__all__ = [
    "AMSGrad",
    "Activation",
    "AdaBelief",
    "AdaDelta",
    "AdaGrad",
    "AdaMax",
    "Adam",
    "AdamW",
    "AdditiveWeightNoise",
    "Bernoulli",
    "ClipL2",
    "ClipValue",
    "Composite",
    "Constraint",
    "CosineSchedule",
    "CycleSchedule",
    "Distribution",
    "DropConnect",
    "Exponential",
    "ExponentialSchedule",
    "Gaussian",
    "GradientNormalization",
    "Initializer",
    "InverseSchedule",
    "Loss",
    "LossDistribution",
    "MapSchedule",
    "MaxNorm",
    "MinMaxNorm",
    "MultiplicativeWeightNoise",
    "Nadam",
    "Nesterovs",
    "NoOp",
    "Noise",
    "NonNegative",
    "PolySchedule",
    "RampSchedule",
    "RenormalizeL2",
    "RmsProp",
    "Schedule",
    "Sgd",
    "SigmoidSchedule",
    "StepSchedule",
    "UnitNorm",
    "Updater",
    "WeightDecay",
    "WeightNoise",
    "activations",
    "initializers",
    "losses",
    "noise",
]
