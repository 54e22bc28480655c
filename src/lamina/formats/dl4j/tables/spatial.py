"""Layers that slide a window or resize, in one to three dimensions, with capsules and YOLO."""

import math
from collections.abc import Sequence
from typing import Any

from lamina.formats.dl4j.json_object import Json, JsonObject
from lamina.formats.dl4j.links import Inexpressible, Link, ignored, implied, key, keys, nested
from lamina.formats.dl4j.tables.functions import (
    LOSSES,
    NAMED_ACTIVATION,
    activation,
    read_inline_array,
    write_inline_array,
)
from lamina.formats.dl4j.tables.layer_table import IMAGE, LAYERS, SERIES, Order
from lamina.formats.dl4j.tables.layer_table import LayerEntry as Entry
from lamina.formats.dl4j.tables.layers import same_width
from lamina.layers import capsules, convolution, depthwise, global_pooling, pooling, resizing
from lamina.layers.blocks import SpaceToBatch, SpaceToDepth
from lamina.layers.local_response import LocalResponseNorm
from lamina.layers.locally_connected import LocallyConnected1D, LocallyConnected2D
from lamina.layers.signal import ExampleShape
from lamina.layers.yolo import Yolo2Output
from lamina.nn.activations import Identity, LeakyReLU, ReLU

# The keys that the upgrade of an old file adds, since M2.1's own form has none for these facts.
KERNEL_FIRST = "#kernelFirst"
PATCHES_BY_COLUMN = "#patchesByColumn"

_2D = Order("cnn2dDataFormat")
_3D = Order("dataFormat", "NCDHW", "NDHWC")
_FORMAT, _DATA_FORMAT = Order("format"), Order("dataFormat")
_MODES = {"Truncate": None, "Strict": None, "Same": "same"}


def _per_axis(value: Any, rank: int) -> Any:
    """Java's list as Lamina takes it. A 1D layer's has an unused second element."""
    values = tuple(value[:rank]) if isinstance(value, list) else (value,)
    return values[0] if len(set(values)) == 1 else values


def _window(rank: int, kernel: str = "kernelSize", mode: str = "convolutionMode") -> Link:
    def reader(source: JsonObject) -> Json:
        causal = {"Causal": "causal"} if source.short == "Convolution1DLayer" else {}
        amounts = _per_axis(source.get("padding", 0), rank)
        return {
            "kernel": _per_axis(source.get(kernel), rank),
            "stride": _per_axis(source.get("stride"), rank),
            "padding": source.choice(mode, _MODES | causal, "Truncate") or amounts or "valid",
            "dilation": _per_axis(source.get("dilation", 1), rank),
            "loose_mask": rank == 1,
        }

    def writer(layer: Any) -> Json:
        named = isinstance(layer.padding, str)
        margins = [(0, 0)] * rank if named else layer.margins("padding")
        convolves = isinstance(layer, convolution.Conv1D)
        if any(a != b for a, b in margins) or (layer.padding == "causal" and not convolves):
            raise Inexpressible(f"padding={layer.padding!r}")
        # As in M2.1, a 1D convolution's kernel is repeated.
        padded = rank == 1
        return {
            kernel: [*layer.kernels, *[layer.kernels[0] if convolves else 1] * padded],
            "stride": [*layer.strides, *[1] * padded],
            "padding": [*(before for before, _ in margins), *[0] * padded],
            "dilation": [*layer.per_axis("dilation"), *[1] * padded],
            mode: layer.padding.title() if named and layer.padding != "valid" else "Truncate",
        }

    return Link(("kernel", "stride", "padding", "dilation", "loose_mask"), reader, writer)


_FILTERS, _MULTIPLIER = key("filters", "nout"), key("multiplier", "depthMultiplier")
_AFFINE = [
    activation(),
    key("bias", "hasBias"),
    ignored("convolutionType", "cnn2dDataFormat", "mode"),
]


def _kernel_first(read: Any) -> Link:
    """The writer moves the weights' axes where they are not stored as DL4J stores them."""
    return Link(("kernel_first",), lambda source: {"kernel_first": read(source)}, lambda layer: {})


def _convolution(java: str, part: Any, order: Order, *links: Link, **options: Any) -> Entry:
    shape: Json = {"ranks": part.rank + 1, "order": order, "width": "nin"}
    return Entry(f"layers.{java}", part, _window(part.rank), _AFFINE, links, **shape, **options)


LAYERS.add(
    _convolution(
        "Convolution1DLayer",
        convolution.Conv1D,
        Order("rnnDataFormat", "NCW", "NWC", trains_last=False),
        _FILTERS,
        _kernel_first(lambda source: source.get(KERNEL_FIRST)),
    ),
    _convolution("ConvolutionLayer", convolution.Conv2D, _2D, _FILTERS),
    _convolution("Convolution3D", convolution.Conv3D, _3D, _FILTERS),
    _convolution("Deconvolution2D", convolution.ConvTranspose2D, _2D, _FILTERS),
    _convolution(
        "Deconvolution3D", convolution.ConvTranspose3D, _3D, _FILTERS, _kernel_first(lambda _: True)
    ),
    _convolution(
        "DepthwiseConvolution2D", depthwise.DepthwiseConv2D, _2D, _MULTIPLIER, sized=same_width
    ),
    _convolution("SeparableConvolution2D", depthwise.SeparableConv2D, _2D, _FILTERS, _MULTIPLIER),
)


def _as_integer(value: float) -> int:
    if value != int(value):
        raise Inexpressible(f"p={value}, which is not an integer")
    return int(value)


def _pool(java: str, order: Order, kind: str, part: Any, *links: Link) -> Entry:
    unused = ignored("pnorm", "avgPoolIncludePadInDivisor", eps=1e-8)
    shape: Json = {"ranks": part.rank + 1, "order": order, "when": {"poolingType": kind}}
    return Entry(f"layers.{java}", part, _window(part.rank), unused, links, **shape)


_1D = Order("cnn2dDataFormat", trains_last=False)
_DIVISOR = key("count_padding", "avgPoolIncludePadInDivisor", default=True)
_POWER = key("p", "pnorm", write=_as_integer)

LAYERS.add(
    _pool("Subsampling1DLayer", _1D, "MAX", pooling.MaxPool1D),
    _pool("Subsampling1DLayer", _1D, "AVG", pooling.AvgPool1D, _DIVISOR),
    _pool("Subsampling1DLayer", _1D, "PNORM", pooling.PNormPool1D, _POWER),
    _pool("SubsamplingLayer", _2D, "MAX", pooling.MaxPool2D),
    _pool("SubsamplingLayer", _2D, "AVG", pooling.AvgPool2D, _DIVISOR),
    _pool("SubsamplingLayer", _2D, "PNORM", pooling.PNormPool2D, _POWER),
    _pool("Subsampling3DLayer", _3D, "MAX", pooling.MaxPool3D),
    _pool("Subsampling3DLayer", _3D, "AVG", pooling.AvgPool3D),
)


def _pooled(source: JsonObject) -> tuple[list[int], bool]:
    """The axes that are pooled, and whether they are all that follow channels which come first."""
    axes = sorted(source.get("poolingDimensions", ()))
    return axes, axes == list(range(2, 2 + len(axes)))


def _read_global(source: JsonObject) -> Json:
    axes, first = _pooled(source)
    usual = first or axes == list(range(1, 1 + len(axes)))
    return {
        "axes": None if usual else tuple(axis - 1 for axis in axes),
        "keep_axes": not source.get("collapseDimensions", True),
    }


def _write_global(layer: Any) -> Json:
    if layer.axes is not None:
        raise Inexpressible(f"axes={layer.axes}")
    return {"collapseDimensions": not layer.keep_axes}


class _GlobalEntry(Entry):
    """Its axis order shows only in the axes that it pools. With a mask, channels must be first."""

    takes_channels_last = False

    def spec(self, source: JsonObject) -> Any:
        axes, first = _pooled(source)
        spec = super().spec(source)
        return spec.of((None,) * len(axes), None, first) if axes else spec

    def shape_keys(self, layer: Any, inputs: Sequence[ExampleShape], first: bool) -> Json:
        return {} if first else {"poolingDimensions": list(range(1, len(inputs[0])))}


LAYERS.add(
    *(
        _GlobalEntry(
            "layers.GlobalPoolingLayer",
            part,
            Link(("axes", "keep_axes"), _read_global, _write_global),
            _POWER if kind == "PNORM" else ignored("pnorm"),
            when={"poolingType": kind},
        )
        for kind, part in {
            "MAX": global_pooling.GlobalMaxPool,
            "AVG": global_pooling.GlobalAvgPool,
            "SUM": global_pooling.GlobalSumPool,
            "PNORM": global_pooling.GlobalPNormPool,
        }.items()
    )
)


def _margins(field: str, rank: int) -> Link:
    def read(amounts: list[int]) -> Any:
        if len(amounts) == rank:
            return tuple(amounts)
        return tuple(zip(amounts[::2], amounts[1::2], strict=True))

    def writer(layer: Any) -> Json:
        return {field: [amount for pair in layer.margins(field) for amount in pair]}

    return key(field, read=read)._replace(write=writer)


def _factors(field: str, name: str, rank: int) -> Link:
    def writer(layer: Any) -> Json:
        return {name: list(layer.per_axis(field)) * (2 if rank == 1 else 1)}

    return key(field, name, read=lambda value: _per_axis(value, rank))._replace(write=writer)


def _resizing(java: str, part: Any, order: Order | None = None) -> Entry:
    if issubclass(part, resizing.Upsampling):
        link = _factors("size", "size", part.rank)
    else:
        link = _margins(
            "padding" if issubclass(part, resizing.ZeroPadding) else "cropping", part.rank
        )
    return Entry(f"layers.{java}", part, link, ranks=part.rank + 1, order=order)


def _square_block(layer: SpaceToDepth) -> Json:
    height, width = layer.per_axis("block")
    if height != width:
        raise Inexpressible(f"block={layer.block}, which is not square")
    return {"blockSize": height}


LAYERS.add(
    _resizing("convolutional.Cropping1D", resizing.Cropping1D),
    _resizing("convolutional.Cropping2D", resizing.Cropping2D, _DATA_FORMAT),
    _resizing("convolutional.Cropping3D", resizing.Cropping3D),
    _resizing("Upsampling1D", resizing.Upsampling1D),
    _resizing("Upsampling2D", resizing.Upsampling2D, _FORMAT),
    _resizing("Upsampling3D", resizing.Upsampling3D, _3D),
    _resizing("ZeroPadding1DLayer", resizing.ZeroPadding1D),
    _resizing("ZeroPaddingLayer", resizing.ZeroPadding2D, _DATA_FORMAT),
    _resizing("ZeroPadding3DLayer", resizing.ZeroPadding3D),
    Entry(
        "layers.SpaceToDepthLayer",
        SpaceToDepth,
        key("block", "blockSize")._replace(write=_square_block),
        ranks=IMAGE,
        order=_DATA_FORMAT,
    ),
    Entry(
        "layers.SpaceToBatchLayer",
        SpaceToBatch,
        _factors("block", "blocks", 2),
        key("padding")._replace(write=lambda layer: {"padding": layer.margins("padding")}),
        ranks=IMAGE,
        order=_FORMAT,
    ),
    Entry(
        "layers.LocalResponseNormalization",
        LocalResponseNorm,
        keys(alpha="alpha", beta="beta", k="k"),
        key("size", "n", read=int),
        ranks=IMAGE,
        order=_DATA_FORMAT,
    ),
    Entry(
        "layers.objdetect.Yolo2OutputLayer",
        Yolo2Output,
        key(
            "priors",
            "boundingBoxes",
            None,
            lambda v: read_inline_array(v).tolist(),
            write_inline_array,
        ),
        keys(coordinate_weight="lambdaCoord", no_object_weight="lambdaNoObj"),
        nested("position_loss", "lossPositionScale", LOSSES),
        nested("class_loss", "lossClassPredictions", LOSSES),
        ranks=IMAGE,
        order=_FORMAT,
    ),
)


def _local_window(rank: int) -> Link:
    window = _window(rank, "kernel", "cm")

    def reader(source: JsonObject) -> Json:
        if (fields := dict(window.read(source)))["dilation"] != 1:
            raise source.unsupported("dilation", "DL4J applies it to the output's size alone")
        return fields

    def writer(layer: Any) -> Json:
        if set(layer.per_axis("dilation")) != {1}:
            raise Inexpressible(f"dilation={layer.dilation}")
        written = window.write(layer).items()
        return {name: value[0] if rank == 1 and name != "cm" else value for name, value in written}

    return Link(window.fields, reader, writer)


def _local_input(source: JsonObject) -> list[int]:
    size, width = source.get("inputSize"), source.get("nin")
    sizes = size if isinstance(size, list) else [size]
    return [*sizes, width] if source.get("format", None) == "NHWC" else [width, *sizes]


def _local_sizes(layer: Any, inputs: Sequence[ExampleShape], output: ExampleShape) -> Json:
    before, after = zip(*layer.window(inputs[0][:-1]).padding, strict=True)
    sizes = {"inputSize": inputs[0][:-1], "outputSize": output[:-1], "padding": before}
    if layer.rank == 1:
        sizes = {name: value[0] for name, value in (sizes | {"paddingR": after}).items()}
    else:
        sizes["paddingBr"] = after
    return sizes | {"featureDim": inputs[0][-1] * math.prod(layer.kernels)}


_LOCAL = [
    _FILTERS,
    NAMED_ACTIVATION,
    key("bias", "hasBias"),
    ignored("outputSize", "featureDim", "paddingR", "paddingBr"),
]
_LOCAL_SHAPE: Json = {"width": "nin", "sizes": _local_input, "sized": _local_sizes}
_BY_COLUMN = implied(column_major_patches=True)._replace(
    read=key("column_major_patches", PATCHES_BY_COLUMN).read
)


def _read_rectifier(source: JsonObject) -> Json:
    leak = source.get("leak", 0)
    rectifier = LeakyReLU(leak) if leak else ReLU()
    return {"activation": rectifier if source.get("useRelu", False) else Identity()}


def _write_rectifier(layer: Any) -> Json:
    if isinstance(layer.activation, LeakyReLU):
        return {"useRelu": True, "leak": layer.activation.alpha}
    if layer.activation not in (Identity(), ReLU()):
        raise Inexpressible(f"activation={layer.activation!r} in capsules")
    return {"useRelu": layer.activation == ReLU()}


def _capsule_inputs(layer: Any, inputs: Sequence[ExampleShape], output: ExampleShape) -> Json:
    return dict(zip(("inputCapsules", "inputCapsuleDimensions"), inputs[0].outside, strict=True))


def _capsule_count(layer: Any, inputs: Sequence[ExampleShape], output: ExampleShape) -> Json:
    """None on an image of free size, until the writer meets the layer that fixes it."""
    return {"capsules": output.outside[0]}


_CAPSULE = [key("dimensions", "capsuleDimensions"), key("bias", "hasBias")]

LAYERS.add(
    Entry(
        "layers.LocallyConnected1D",
        LocallyConnected1D,
        [_local_window(1), *_LOCAL],
        ranks=SERIES,
        **_LOCAL_SHAPE,
    ),
    Entry(
        "layers.LocallyConnected2D",
        LocallyConnected2D,
        [_local_window(2), *_LOCAL, _BY_COLUMN],
        ranks=IMAGE,
        order=_FORMAT,
        **_LOCAL_SHAPE,
    ),
    Entry(
        "layers.PrimaryCapsules",
        capsules.PrimaryCapsules,
        [_window(2), *_CAPSULE, key("channels"), implied(grouping="pixels"), ignored("capsules")],
        Link(("activation",), _read_rectifier, _write_rectifier),
        ranks=IMAGE,
        width="inputChannels",
        sized=_capsule_count,
    ),
    Entry(
        "layers.CapsuleLayer",
        capsules.CapsuleLayer,
        [*_CAPSULE, key("capsules"), key("routings")],
        sizes=lambda source: [source.get("inputCapsules"), source.get("inputCapsuleDimensions")],
        sized=_capsule_inputs,
    ),
    Entry("layers.CapsuleStrengthLayer", capsules.CapsuleStrength),
)
