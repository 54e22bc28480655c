"""The networks that are measured."""

from dataclasses import replace

from benchmarks.networks import (
    BatchNorm,
    Classes,
    Conv,
    Dense,
    GlobalAverage,
    Layer,
    Lstm,
    MaxPool,
    Relu,
    Residual,
    Vae,
    Workload,
)


def _vgg_block(width: int) -> tuple[Layer, ...]:
    return (*(Conv(width, 3, padding=1, relu=False), BatchNorm(), Relu()) * 2, MaxPool(2))


def _separable(channels: int, filters: int) -> tuple[Layer, ...]:
    return Conv(channels, 3, padding=1, depthwise=True), Conv(filters, 1)


def _normed(filters: int, kernel: int, stride: int = 1) -> tuple[Layer, ...]:
    return Conv(filters, kernel, stride, kernel // 2, relu=False), BatchNorm()


def _resnet_stage(width: int, blocks: int, stride: int) -> tuple[Layer, ...]:
    def bottleneck(stride: int) -> tuple[Layer, ...]:
        narrow = (*_normed(width, 1), Relu(), *_normed(width, 3, stride), Relu())
        return (*narrow, *_normed(4 * width, 1))

    first = Residual(bottleneck(stride), _normed(4 * width, 1, stride))
    return (first, *[Residual(bottleneck(1))] * (blocks - 1))


def chain(depth: int, batch: int) -> Workload:
    """Equal dense layers."""
    return Workload("chain", batch, (256,), (*[Dense(256)] * depth, Classes(10)))


TINY = Workload("tiny", 32, (8,), (Dense(32), Dense(32), Classes(3)))
MLP = Workload("mlp", 128, (784,), (Dense(512), Dense(256), Classes(10)))
LENET = Workload(
    "lenet",
    64,
    (28, 28, 1),
    (Conv(20, 5), MaxPool(2), Conv(50, 5), MaxPool(2), Dense(500), Classes(10)),
)
VGG = Workload(
    "vgg", 64, (32, 32, 3), (*_vgg_block(32), *_vgg_block(64), *_vgg_block(128), Classes(10))
)
LSTM = Workload("lstm", 32, (50, 77), (Lstm(200), Lstm(200), Classes(77)))
VAE = Workload("vae", 128, (784,), (Vae(32, hidden=(256, 256)),))
RESNET = Workload(
    "resnet-50",
    2,
    (224, 224, 3),
    (
        *_normed(64, 7, stride=2),
        Relu(),
        MaxPool(3, padding=1),
        *_resnet_stage(64, 3, stride=1),
        *_resnet_stage(128, 4, stride=2),
        *_resnet_stage(256, 6, stride=2),
        *_resnet_stage(512, 3, stride=2),
        GlobalAverage(),
        Classes(1000),
    ),
)

STANDARD = (TINY, MLP, LENET, VGG, LSTM, VAE)

OTHER_SHAPES = (
    Workload("odd-widths", 100, (301,), (Dense(333), Dense(177), Classes(7))),
    replace(MLP, name="batch-1", batch=1),
    replace(MLP, name="batch-512", batch=512),
    Workload("conv-1x1", 32, (14, 14, 64), (Conv(128, 1), Conv(96, 1), MaxPool(2), Classes(10))),
    Workload(
        "conv-5x5",
        17,
        (27, 27, 3),
        (Conv(24, 5, padding=2), MaxPool(2), Conv(41, 5, padding=2), MaxPool(2), Classes(10)),
    ),
    Workload(
        "strided",
        32,
        (64, 64, 3),
        (*(Conv(width, 3, stride=2, padding=1) for width in (32, 64, 96)), Classes(10)),
    ),
    Workload(
        "depthwise",
        32,
        (16, 16, 32),
        (*_separable(32, 64), *_separable(64, 64), MaxPool(2), Classes(10)),
    ),
    Workload("short-series", 128, (5, 24), (Lstm(96), Classes(12))),
    Workload("long-series", 8, (400, 9), (Lstm(50), Classes(5))),
)
