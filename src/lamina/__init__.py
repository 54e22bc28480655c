"""Lamina: declared neural networks, traced once and run in one native call."""

import importlib
from typing import TYPE_CHECKING

from lamina import activations, data, dl4j, evaluation, initializers, losses, memory, noise
from lamina.backends.native import set_threads
from lamina.data.batch import Batch, Steps
from lamina.data.normalizers import ImageScaler, MinMax, MultiNormalizer, Normalizer, Standardize
from lamina.distributed.cluster import Ray
from lamina.errors import (
    ConfigError,
    DataError,
    DivergedError,
    FormatError,
    LaminaError,
    ShapeError,
    WorkspaceError,
)
from lamina.execution.generation import Generated, Generation
from lamina.layers.adapters import Adapted
from lamina.layers.anomalies import AnomalyScores
from lamina.layers.attention import (
    AttentionVertex,
    LearnedSelfAttention,
    MultiHeadAttention,
    RecurrentAttention,
    SelfAttention,
)
from lamina.layers.autoencoders import VAE, AutoEncoder
from lamina.layers.bags import EmbeddingBag
from lamina.layers.base import Layer
from lamina.layers.batch_norm import BatchNorm
from lamina.layers.blocks import SpaceToBatch, SpaceToDepth
from lamina.layers.capsules import CapsuleLayer, CapsuleStrength, PrimaryCapsules
from lamina.layers.convolution import (
    Conv1D,
    Conv2D,
    Conv3D,
    ConvTranspose1D,
    ConvTranspose2D,
    ConvTranspose3D,
)
from lamina.layers.dense import ActivationLayer, Dense
from lamina.layers.depthwise import (
    DepthwiseConv1D,
    DepthwiseConv2D,
    SeparableConv1D,
    SeparableConv2D,
)
from lamina.layers.dropout import (
    AlphaDropout,
    Dropout,
    GaussianDropout,
    GaussianNoise,
    SpatialDropout,
)
from lamina.layers.embedding import Embedding, PositionEmbedding, SegmentEmbedding
from lamina.layers.forecasting import ForecastBlend
from lamina.layers.global_pooling import (
    GlobalAvgPool,
    GlobalMaxPool,
    GlobalPNormPool,
    GlobalSumPool,
    GlobalWeightedPool,
)
from lamina.layers.local_response import LocalResponseNorm
from lamina.layers.locally_connected import LocallyConnected1D, LocallyConnected2D
from lamina.layers.masking import Masking, MaskLayer, MaskZero
from lamina.layers.merging import Add, Average, L2Distance, Maximum, Merge, Multiply, Subtract
from lamina.layers.norms import GroupNorm, L2Normalize, LayerNorm, RMSNorm
from lamina.layers.output import LossLayer, Output
from lamina.layers.parameters import Param
from lamina.layers.patches import PatchSequence
from lamina.layers.pooling import (
    AvgPool1D,
    AvgPool2D,
    AvgPool3D,
    MaxPool1D,
    MaxPool2D,
    MaxPool3D,
    PNormPool1D,
    PNormPool2D,
    PNormPool3D,
    SumPool1D,
    SumPool2D,
    SumPool3D,
)
from lamina.layers.rearranging import (
    FoldTime,
    Permute,
    PoolHelper,
    ReshapeBatch,
    Stack,
    Subset,
    UnfoldTime,
    Unstack,
)
from lamina.layers.recurrent import GRU, LSTM, SimpleRNN
from lamina.layers.reshape import Flatten, Reshape
from lamina.layers.resizing import (
    Cropping1D,
    Cropping2D,
    Cropping3D,
    Upsampling1D,
    Upsampling2D,
    Upsampling3D,
    ZeroPadding1D,
    ZeroPadding2D,
    ZeroPadding3D,
)
from lamina.layers.scaling import ElementwiseMultiplication, PReLU, ScaleBy, ShiftBy
from lamina.layers.series import DuplicateToSeries, FirstStep, LastStep, RepeatVector, ReverseTime
from lamina.layers.special_outputs import CenterLossOutput, OneClassOutput
from lamina.layers.tabular import Blend, TableEnsemble, TableFeatures
from lamina.layers.topology import Shared
from lamina.layers.transformer import TransformerBlock
from lamina.layers.wrappers import Bidirectional, Frozen, LastTimeStep, TimeDistributed
from lamina.layers.yolo import Yolo2Output
from lamina.memory import detach, no_workspace, workspace, workspace_of
from lamina.model import Graph, Sequential, from_torch, load, pretrained
from lamina.network.inputs import Image, Series, Tokens, Vector, Volume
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
from lamina.recipes import schemas as _schemas  # noqa: F401
from lamina.training.listeners.base import STOP, Listener
from lamina.training.listeners.checkpoint import Checkpoint
from lamina.training.listeners.early_stopping import EarlyStopping
from lamina.training.listeners.tensorboard import TensorBoard
from lamina.training.report import Report

__version__ = "0.2.0"

__all__ = [
    "GRU",
    "LSTM",
    "STOP",
    "VAE",
    "AMSGrad",
    "Activation",
    "ActivationLayer",
    "AdaBelief",
    "AdaDelta",
    "AdaGrad",
    "AdaMax",
    "Adam",
    "AdamW",
    "Adapted",
    "Add",
    "AdditiveWeightNoise",
    "AlphaDropout",
    "Anomalies",
    "AnomalyScores",
    "AttentionVertex",
    "AutoEncoder",
    "Average",
    "AvgPool1D",
    "AvgPool2D",
    "AvgPool3D",
    "Batch",
    "BatchNorm",
    "Bernoulli",
    "Bidirectional",
    "Blend",
    "CapsuleLayer",
    "CapsuleStrength",
    "CenterLossOutput",
    "Checkpoint",
    "ClipL2",
    "ClipValue",
    "Composite",
    "ConfigError",
    "Constraint",
    "Conv1D",
    "Conv2D",
    "Conv3D",
    "ConvTranspose1D",
    "ConvTranspose2D",
    "ConvTranspose3D",
    "CosineSchedule",
    "Cropping1D",
    "Cropping2D",
    "Cropping3D",
    "CycleSchedule",
    "DataError",
    "Dense",
    "DepthwiseConv1D",
    "DepthwiseConv2D",
    "Distribution",
    "DivergedError",
    "DropConnect",
    "Dropout",
    "DuplicateToSeries",
    "EarlyStopping",
    "ElementwiseMultiplication",
    "Embedding",
    "EmbeddingBag",
    "Exponential",
    "ExponentialSchedule",
    "FirstStep",
    "Flatten",
    "FoldTime",
    "Forecast",
    "ForecastBlend",
    "FormatError",
    "Frozen",
    "Gaussian",
    "GaussianDropout",
    "GaussianNoise",
    "Generated",
    "Generation",
    "GlobalAvgPool",
    "GlobalMaxPool",
    "GlobalPNormPool",
    "GlobalSumPool",
    "GlobalWeightedPool",
    "GradientNormalization",
    "Graph",
    "GroupNorm",
    "Image",
    "ImageScaler",
    "Initializer",
    "InverseSchedule",
    "L2Distance",
    "L2Normalize",
    "LaminaError",
    "LastStep",
    "LastTimeStep",
    "Layer",
    "LayerNorm",
    "LearnedSelfAttention",
    "Listener",
    "LocalResponseNorm",
    "LocallyConnected1D",
    "LocallyConnected2D",
    "Loss",
    "LossDistribution",
    "LossLayer",
    "MapSchedule",
    "MaskLayer",
    "MaskZero",
    "Masking",
    "MaxNorm",
    "MaxPool1D",
    "MaxPool2D",
    "MaxPool3D",
    "Maximum",
    "Merge",
    "MinMax",
    "MinMaxNorm",
    "MultiHeadAttention",
    "MultiNormalizer",
    "MultiplicativeWeightNoise",
    "Multiply",
    "Nadam",
    "Nesterovs",
    "NoOp",
    "Noise",
    "NonNegative",
    "Normalizer",
    "OneClassOutput",
    "Output",
    "PNormPool1D",
    "PNormPool2D",
    "PNormPool3D",
    "PReLU",
    "Param",
    "PatchSequence",
    "Permute",
    "PolySchedule",
    "PoolHelper",
    "PositionEmbedding",
    "PrimaryCapsules",
    "RMSNorm",
    "RampSchedule",
    "Ray",
    "RecurrentAttention",
    "RenormalizeL2",
    "RepeatVector",
    "Report",
    "Reshape",
    "ReshapeBatch",
    "ReverseTime",
    "RmsProp",
    "ScaleBy",
    "Schedule",
    "SegmentEmbedding",
    "SelfAttention",
    "SeparableConv1D",
    "SeparableConv2D",
    "Sequential",
    "Series",
    "Sgd",
    "ShapeError",
    "Shared",
    "ShiftBy",
    "SigmoidSchedule",
    "SimpleRNN",
    "SpaceToBatch",
    "SpaceToDepth",
    "SpatialDropout",
    "Stack",
    "Standardize",
    "StepSchedule",
    "Steps",
    "Subset",
    "Subtract",
    "SumPool1D",
    "SumPool2D",
    "SumPool3D",
    "TableEnsemble",
    "TableFeatures",
    "TensorBoard",
    "TimeDistributed",
    "Tokens",
    "TransformerBlock",
    "UnfoldTime",
    "UnitNorm",
    "Unstack",
    "Updater",
    "Upsampling1D",
    "Upsampling2D",
    "Upsampling3D",
    "Vector",
    "Volume",
    "WeightDecay",
    "WeightNoise",
    "WorkspaceError",
    "Yolo2Output",
    "ZeroPadding1D",
    "ZeroPadding2D",
    "ZeroPadding3D",
    "activations",
    "anomalies",
    "data",
    "detach",
    "dl4j",
    "evaluation",
    "forecast",
    "from_torch",
    "initializers",
    "load",
    "losses",
    "memory",
    "no_workspace",
    "noise",
    "pretrained",
    "set_threads",
    "train",
    "workspace",
    "workspace_of",
]

# These are imported on use. scikit-learn is an extra, and takes a second to import.
if TYPE_CHECKING:
    from lamina import sklearn as sklearn
    from lamina.recipes.anomalies.recipe import anomalies
    from lamina.recipes.anomalies.result import Anomalies
    from lamina.recipes.choosing import train
    from lamina.recipes.forecasting.recipe import forecast
    from lamina.recipes.forecasting.result import Forecast
else:
    _RECIPES = {
        "Anomalies": "anomalies.result",
        "Forecast": "forecasting.result",
        "anomalies": "anomalies.recipe",
        "forecast": "forecasting.recipe",
        "train": "choosing",
    }

    def __getattr__(name):
        if name == "sklearn":
            return importlib.import_module("lamina.sklearn")
        if name in _RECIPES:
            return getattr(importlib.import_module(f"lamina.recipes.{_RECIPES[name]}"), name)
        raise AttributeError(f"module 'lamina' has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *_RECIPES})
