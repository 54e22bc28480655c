"""The networks that are measured."""

from dataclasses import replace

from benchmarks.networks import (
    BatchNorm,
    BidirectionalLstm,
    CausalConv,
    Classes,
    Conv,
    Dense,
    Embedding,
    GlobalAverage,
    Gru,
    Layer,
    LayerNorm,
    Lstm,
    MaxPool,
    PixelClasses,
    Positions,
    Relu,
    Relu6,
    Residual,
    Skip,
    Transformer,
    Upsample,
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


def _unbiased(filters: int, kernel: int, stride: int = 1, **options: bool) -> tuple[Layer, ...]:
    return Conv(filters, kernel, stride, kernel // 2, False, bias=False, **options), BatchNorm()


def _resnet18(classes: int) -> tuple[Layer, ...]:
    def block(width: int, stride: int) -> Layer:
        main = (*_unbiased(width, 3, stride), Relu(), *_unbiased(width, 3))
        return Residual(main, _unbiased(width, 1, stride) if stride > 1 else ())

    stages = ((64, 1), (128, 2), (256, 2), (512, 2))
    blocks = [block(width, stride) for width, first in stages for stride in (first, 1)]
    stem = (*_unbiased(64, 7, stride=2), Relu(), MaxPool(3, padding=1))
    return (*stem, *blocks, GlobalAverage(), Classes(classes))


def _mobile() -> tuple[Layer, ...]:
    """MobileNetV2's stages, with its numbers of blocks, strides and expansion of six."""
    layers, channels = [*_unbiased(16, 3, stride=2), Relu6()], 16
    for width, blocks, first in ((24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2)):
        for stride in (first, *[1] * (blocks - 1)):
            expand = (*_unbiased(6 * channels, 1), Relu6())
            mix = (*_unbiased(6 * channels, 3, stride, depthwise=True), Relu6())
            block = (*expand, *mix, *_unbiased(width, 1))
            layers += [Residual(block, relu=False)] if width == channels else block
            channels = width
    return (*layers, GlobalAverage(), Classes(10))


def _unet(width: int, *deeper: int) -> tuple[Layer, ...]:
    pair = (*_unbiased(width, 3), Relu()) * 2
    return (*pair, Skip((MaxPool(2), *_unet(*deeper), Upsample())), *pair) if deeper else pair


def _gpt(vocabulary: int, blocks: int) -> tuple[Layer, ...]:
    stack = [Transformer(heads=4, inner=512, causal=True)] * blocks
    return Embedding(vocabulary, 128), Positions(), *stack, LayerNorm(), Classes(vocabulary)


def _tcn_pair(dilation: int) -> Layer:
    shortcut = (CausalConv(64, 1),) if dilation == 1 else ()
    return Residual((CausalConv(64, 3, dilation),) * 2, shortcut)


def _ids(table: Embedding) -> tuple[Layer, ...]:
    return table, GlobalAverage(), Dense(128), Classes(2)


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

GPT = Workload("gpt", 16, (128,), _gpt(2000, blocks=4))
LONG = Workload("long", 2, (1024,), _gpt(256, blocks=2))
GRU = Workload("gru", 32, (100, 32), (Gru(128), Gru(128), GlobalAverage(), Classes(6)))
MOBILE = Workload("mobile", 16, (96, 96, 3), _mobile())
UNET = Workload(
    "unet", 8, (64, 64, 3), (*_unet(16, 32, 64, 128), Conv(3, 1, relu=False), PixelClasses())
)
MODERN = (
    GPT,
    LONG,
    GRU,
    Workload(
        "text",
        32,
        (100,),
        (Embedding(30_000, 128), BidirectionalLstm(64), GlobalAverage(), Classes(2)),
    ),
    Workload("ids", 256, (8,), _ids(Embedding(200_000, 64))),
    Workload("resnet", 16, (64, 64, 3), _resnet18(10)),
    MOBILE,
    UNET,
    Workload("tcn", 32, (256, 9), (*map(_tcn_pair, (1, 2, 4, 8)), GlobalAverage(), Classes(6))),
)
SPARSE = Workload("sparse", 256, (8,), _ids(Embedding(1_000_000, 32, sparse=True)))

MINILM = Workload(
    "minilm",
    1,
    (128,),
    (
        Embedding(30_522, 384),
        Positions(),
        LayerNorm(),
        *[Transformer(heads=12, inner=1536, causal=False)] * 6,
        GlobalAverage(),
    ),
)
SINGLE_EXAMPLES = (
    MINILM,
    replace(MINILM, name="query", input=(16,)),
    Workload("resnet18", 1, (224, 224, 3), _resnet18(1000)),
    replace(MOBILE, name="mobile224", batch=1, input=(224, 224, 3)),
    replace(GRU, name="gru-1", batch=1),
    replace(UNET, name="unet-1", batch=1, input=(256, 256, 3)),
)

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

ALL = (*STANDARD, *MODERN, SPARSE, *SINGLE_EXAMPLES, *OTHER_SHAPES, RESNET)
