"""Losses. Each can be given as an object or by its name, such as "cross_entropy".

A loss gives one value per row, which is an example, a time step or a pixel. In the formulas, y is
the label, a the activated output, and K the number of outputs.
"""

from lamina.nn.losses.base import Loss
from lamina.nn.losses.base import LossLike as LossLike
from lamina.nn.losses.base import row_losses as row_losses
from lamina.nn.losses.contrastive import Contrastive
from lamina.nn.losses.entropy import (
    BinaryCrossEntropy,
    CrossEntropy,
    KLDivergence,
    NegativeLogLikelihood,
    SparseCrossEntropy,
)
from lamina.nn.losses.joint import CosineProximity, FMeasure, MixtureDensity, MultiLabel, Quantile
from lamina.nn.losses.overlap import Dice
from lamina.nn.losses.separable import (
    L1,
    L2,
    MAE,
    MAPE,
    MSE,
    MSLE,
    Hinge,
    Huber,
    LogCosh,
    Poisson,
    SquaredHinge,
    Wasserstein,
)

__all__ = [
    "L1",
    "L2",
    "MAE",
    "MAPE",
    "MSE",
    "MSLE",
    "BinaryCrossEntropy",
    "Contrastive",
    "CosineProximity",
    "CrossEntropy",
    "Dice",
    "FMeasure",
    "Hinge",
    "Huber",
    "KLDivergence",
    "LogCosh",
    "Loss",
    "MixtureDensity",
    "MultiLabel",
    "NegativeLogLikelihood",
    "Poisson",
    "Quantile",
    "SparseCrossEntropy",
    "SquaredHinge",
    "Wasserstein",
]
