"""timm's MobileNetV3 (Howard et al. 2019, arXiv:1905.02244), under timm's names for the layers."""

from typing import Any, Literal, NamedTuple

from lamina.formats.hub.config import HubConfig
from lamina.formats.hub.declaration import Declaration, Tensors, tensor
from lamina.formats.hub.timm import models
from lamina.layers.batch_norm import BatchNorm
from lamina.layers.convolution import Conv2D
from lamina.layers.dense import Dense
from lamina.layers.depthwise import DepthwiseConv2D
from lamina.layers.global_pooling import GlobalAvgPool
from lamina.layers.merging import Add, Multiply
from lamina.nn.activations import HardSigmoid
from lamina.validation import Positive


class _Stage(NamedTuple):
    """Blocks of one width, one for each of `expansions`. Only the first has the stride."""

    channels: int
    kernel: int
    stride: int
    expansions: tuple[float, ...]
    excited: bool
    relu: bool


# Each size's stages, the width of its last convolution, and that of its head.
_SIZES = {
    "small": (
        (
            _Stage(16, 3, 2, (1,), True, True),
            _Stage(24, 3, 2, (4.5, 3.67), False, True),
            _Stage(40, 5, 2, (4, 6, 6), True, False),
            _Stage(48, 5, 1, (3, 3), True, False),
            _Stage(96, 5, 2, (6, 6, 6), True, False),
        ),
        576,
        1024,
    ),
    "large": (
        (
            _Stage(16, 3, 1, (1,), False, True),
            _Stage(24, 3, 2, (4, 3), False, True),
            _Stage(40, 5, 2, (3, 3, 3), True, True),
            _Stage(80, 3, 2, (6, 2.5, 2.3, 2.3), False, False),
            _Stage(112, 3, 1, (6, 6), True, False),
            _Stage(160, 5, 2, (6, 6, 6), True, False),
        ),
        960,
        1280,
    ),
}
ARCHITECTURES = (
    "mobilenetv3_small_050",
    *(
        f"{tf}mobilenetv3_{size}_{width}"
        for tf in ("", "tf_")
        for size in _SIZES
        for width in ("075", "100")
    ),
    *(f"tf_mobilenetv3_{size}_minimal_100" for size in _SIZES),
)


def declare(architecture: str, arguments: HubConfig, classes: int) -> Declaration:
    stages, last, hidden = _SIZES["small" if "small" in architecture else "large"]
    multiplier, minimal = int(architecture[-3:]) / 100, "minimal" in architecture
    from_tensorflow, usual = architecture.startswith("tf_"), "relu" if minimal else "hard_swish"
    eps = arguments.get("bn_eps", Positive, 1e-3 if from_tensorflow else 1e-5)
    same = arguments.get("pad_type", Literal["", "same"], "same" if from_tensorflow else "")
    arguments.assume(drop_path_rate=0, act_layer=usual)
    graph = Declaration(unused=["*.num_batches_tracked"])

    def padding(kernel: int, stride: int) -> Any:
        return "same" if same and stride > 1 else kernel // 2

    def normalize(name: str, activation: str) -> str:
        return graph.add(name, BatchNorm(eps=eps, activation=activation), **models.batch_norm(name))

    def pointwise(name: str, filters: int) -> None:
        graph.add(name, Conv2D(filters, 1, bias=False), W=tensor(f"{name}.weight"))

    channels = 16 if multiplier < 0.75 else _rounded(16 * multiplier)
    stem = Conv2D(channels, 3, 2, padding(3, 2), bias=False)
    graph.add("conv_stem", stem, models.INPUT, W=tensor("conv_stem.weight"))
    normalize("bn1", usual)
    for index, stage in enumerate(stages):
        activation, outputs = "relu" if stage.relu else usual, _rounded(stage.channels * multiplier)
        for number, expansion in enumerate(stage.expansions):
            at, shortcut = f"blocks.{index}.{number}", graph.last
            kernel, stride = 3 if minimal else stage.kernel, 1 if number else stage.stride
            inner, norms = _rounded(channels * expansion), (f"{at}.bn{i}" for i in (1, 2, 3))
            if index:
                pointwise(f"{at}.conv_pw", inner)
                normalize(next(norms), activation)
            depthwise = DepthwiseConv2D(kernel, stride, padding(kernel, stride), bias=False)
            weights = tensor(f"{at}.conv_dw.weight", lambda w: w.transpose(2, 3, 0, 1))
            graph.add(f"{at}.conv_dw", depthwise, W=weights)
            normalize(next(norms), activation)
            if stage.excited and not minimal:
                _squeeze_and_excite(graph, f"{at}.se", inner)
            pointwise(f"{at}.conv_pwl" if index else f"{at}.conv_pw", outputs)
            normalize(next(norms), "identity")
            if stride == 1 and channels == outputs:
                graph.add(at, Add(), graph.last, shortcut)
            channels = outputs
    pointwise(f"blocks.{len(stages)}.0.conv", _rounded(last * multiplier))
    models.pool(graph, normalize(f"blocks.{len(stages)}.0.bn1", usual), arguments, needed=True)
    graph.add("conv_head", Dense(hidden, usual), **_on_vectors("conv_head"))
    models.classifier(graph, "classifier", arguments, classes)
    return graph


def _squeeze_and_excite(graph: Declaration, name: str, channels: int) -> None:
    x, reduce, expand = graph.last, f"{name}.conv_reduce", f"{name}.conv_expand"
    graph.add(f"{name}.pool", GlobalAvgPool())
    graph.add(reduce, Dense(_rounded(channels / 4), "relu"), **_on_vectors(reduce))
    graph.add(expand, Dense(channels, HardSigmoid(1 / 6)), **_on_vectors(expand))
    graph.add(name, Multiply(), x, expand)


def _on_vectors(name: str) -> dict[str, Tensors]:
    """A dense layer, which timm stores as a convolution of one pixel."""
    return {
        "W": tensor(f"{name}.weight", lambda w: w.T[..., None, None]),
        "b": tensor(f"{name}.bias"),
    }


def _rounded(channels: float) -> int:
    """The nearest multiple of 8, or the next if that loses more than a tenth."""
    nearest = max(8, int(channels + 4) // 8 * 8)
    return nearest + 8 * (nearest < 0.9 * channels)
