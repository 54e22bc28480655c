"""timm's ResNets (He et al. 2015, arXiv:1512.03385), under the names that timm gives the layers."""

from typing import Annotated

from lamina.formats.hub.config import HubConfig
from lamina.formats.hub.declaration import Declaration, tensor
from lamina.formats.hub.timm import models
from lamina.layers.batch_norm import BatchNorm
from lamina.layers.convolution import Conv2D
from lamina.layers.dense import ActivationLayer
from lamina.layers.merging import Add
from lamina.layers.pooling import MaxPool2D
from lamina.validation import Limit

# A block's convolutions, as (kernel, multiple of the stage's width).
_BASIC, _BOTTLENECK = ((3, 1), (3, 1)), ((1, 1), (3, 1), (1, 4))
ARCHITECTURES = {
    "resnet18": (_BASIC, (2, 2, 2, 2)),
    "resnet34": (_BASIC, (3, 4, 6, 3)),
    "resnet50": (_BOTTLENECK, (3, 4, 6, 3)),
    "resnet101": (_BOTTLENECK, (3, 4, 23, 3)),
    "resnet152": (_BOTTLENECK, (3, 8, 36, 3)),
}
_Depth = Annotated[int, Limit(ge=1, le=64)]


def declare(architecture: str, arguments: HubConfig, classes: int) -> Declaration:
    block, depths = ARCHITECTURES[architecture]
    depths = arguments.get("layers", tuple[_Depth, _Depth, _Depth, _Depth], depths)
    arguments.ignore("zero_init_last")
    arguments.assume(output_stride=32, cardinality=1, base_width=64, channels=[64, 128, 256, 512])
    arguments.assume(stem_width=64, stem_type="", replace_stem_pool=False, act_layer="relu")
    arguments.assume(block_reduce_first=1, down_kernel_size=1, avg_down=False, block_args={})
    arguments.assume(drop_path_rate=0, drop_block_rate=0)
    graph = Declaration(unused=["*.num_batches_tracked"])

    def normalised(
        names: tuple[str, str], x: str, filters: int, kernel: int, stride: int, activation: str
    ) -> str:
        convolution = Conv2D(filters, kernel, stride, kernel // 2, bias=False)
        x = graph.add(names[0], convolution, x, W=tensor(f"{names[0]}.weight"))
        return graph.add(
            names[1], BatchNorm(activation=activation), x, **models.batch_norm(names[1])
        )

    x, channels = normalised(("conv1", "bn1"), models.INPUT, 64, 7, 2, "relu"), 64
    x = graph.add("maxpool", MaxPool2D(3, 2, 1), x)
    strided = [kernel for kernel, _ in block].index(3) + 1
    for stage, depth in enumerate(depths):
        width = 64 << stage
        for number in range(depth):
            name, shortcut = f"layer{stage + 1}.{number}", x
            stride, outputs = 2 if stage and not number else 1, width * block[-1][1]
            for i, (kernel, multiple) in enumerate(block, 1):
                names = f"{name}.conv{i}", f"{name}.bn{i}"
                activation = "relu" if i < len(block) else "identity"
                step = stride if i == strided else 1
                x = normalised(names, x, width * multiple, kernel, step, activation)
            if stride > 1 or outputs != channels:
                names = f"{name}.downsample.0", f"{name}.downsample.1"
                shortcut = normalised(names, shortcut, outputs, 1, stride, "identity")
            x = graph.add(f"{name}.add", Add(), x, shortcut)
            x, channels = graph.add(name, ActivationLayer("relu"), x), outputs
    models.pool(graph, x, arguments, needed=bool(classes))
    models.classifier(graph, "fc", arguments, classes)
    return graph
