"""The types of a network's inputs. A file holds none, so they are worked out from its layers.

What a layer needs is carried back to the inputs through the layers before it. A size that does not
follow for certain is left free, so that the network takes whatever DL4J took.
"""

from collections.abc import Callable
from dataclasses import fields, replace

from lamina.data.normalizers import Normalizer
from lamina.formats.dl4j.reading.steps import Step, StepGraph
from lamina.formats.dl4j.tables.layer_table import InputSpec, Op, Sizes
from lamina.layers import merging, rearranging, resizing, series
from lamina.layers.attention import AttentionVertex
from lamina.layers.base import Layer
from lamina.layers.batch_norm import BatchNorm
from lamina.layers.convolution import ConvTranspose
from lamina.layers.dense import ActivationLayer
from lamina.layers.dropout import NoiseLayer
from lamina.layers.global_pooling import GlobalPool
from lamina.layers.local_response import LocalResponseNorm
from lamina.layers.masking import MaskLayer
from lamina.layers.norms import L2Normalize
from lamina.layers.output import LossLayer
from lamina.layers.pooling import Pool
from lamina.layers.reshape import Flatten, Reshape
from lamina.layers.scaling import PReLU, ScaleBy, ShiftBy
from lamina.layers.sliding import Sliding
from lamina.layers.wrappers import LastTimeStep, TimeDistributed, unwrapped
from lamina.network.inputs import Image, Input, Series, Tokens, Vector, Volume

SHAPE_KEEPING = (
    *(ActivationLayer, NoiseLayer, BatchNorm, LocalResponseNorm, PReLU, ScaleBy, ShiftBy),
    *(MaskLayer, L2Normalize, LossLayer, rearranging.Unstack, series.ReverseTime),
)
_WIDTH_KEEPING = (
    *(Pool, GlobalPool, resizing.Upsampling, resizing.Border, rearranging.PoolHelper),
    *(rearranging.FoldTime, rearranging.UnfoldTime, series.RepeatVector, series.LastStep),
    series.DuplicateToSeries,
)
_SAME_SHAPED_INPUTS = (merging.Elementwise, rearranging.Stack)


def infer_inputs(network: StepGraph, normalizer: Normalizer | None) -> dict[str, Input]:
    """The type of each input."""
    widths, specs = _known_widths(network), dict[str, InputSpec]()
    for step in reversed(network.steps):
        spec = specs.get(step.name, InputSpec())
        for op in reversed(step.ops):
            spec = _before(op, spec)
        for source, own in zip(step.sources, _of_sources(step, spec, widths), strict=True):
            specs[source] = _merged(specs.get(source, InputSpec()), own)
    inputs = {}
    for index, name in enumerate(network.inputs):
        scaling = normalizer and normalizer.input_scaling(name, index)
        fitted = len(scaling.subtract) if scaling and len(scaling.subtract) > 1 else None
        inputs[name] = _input(_merged(specs.get(name, InputSpec()), InputSpec(width=fitted)))
    return inputs


def _known_widths(network: StepGraph) -> dict[str, int | None]:
    """The width of each step's output, where it does not depend on that of an input."""
    widths: dict[str, int | None] = {}
    for step in network.steps:
        passed = step.ops and isinstance(
            step.ops[-1].layer, SHAPE_KEEPING + _WIDTH_KEEPING + _SAME_SHAPED_INPUTS
        )
        stated = step.ops and getattr(step.ops[-1].layer, "units", None)
        widths[step.name] = widths.get(step.sources[0]) if passed else stated or None
    return widths


def _of_sources(step: Step, spec: InputSpec, widths: dict[str, int | None]) -> list[InputSpec]:
    """What a step needs of each of its sources, given what it needs of the first."""
    layer = unwrapped(step.ops[-1].layer)[-1] if step.ops else None
    others = len(step.sources) - 1
    if isinstance(layer, merging.Merge):
        known = [widths.get(source) or 0 for source in step.sources]
        rest = spec.channels - sum(known) if spec.channels and known.count(0) == 1 else None
        return [_with_width(spec, width or rest) for width in known]
    if isinstance(layer, (*_SAME_SHAPED_INPUTS, merging.L2Distance)):
        return [spec] * (1 + others)
    if isinstance(layer, AttentionVertex):
        stated = map(step.nested()[-1].get, ("ninKeys", "ninValues"))
        return [spec, *(InputSpec.of((None,), width, first=True) for width in stated)]
    # The others read only a series' mask or length, or are the user's own.
    return [spec, *[InputSpec((None, None)) if layer and layer.built_in else InputSpec()] * others]


def _with_width(spec: InputSpec, width: int | None) -> InputSpec:
    return (
        InputSpec.of(spec.extent, width, spec.first)
        if spec.sizes
        else InputSpec(None, spec.first, width)
    )


def _before(op: Op, after: InputSpec) -> InputSpec:
    """What the input of `op` must be like, for its output to be like `after`."""
    layers = unwrapped(op.layer)
    layer, spec = layers[-1], op.spec
    if any(isinstance(one, LastTimeStep | TimeDistributed) for one in layers):
        after = InputSpec(width=after.channels)
    if after.sizes and spec.first is not None:
        # The layer that makes an array decides which of its axes are the channels.
        after = replace(after, first=spec.first, width=None)
    if isinstance(layer, SHAPE_KEEPING + _SAME_SHAPED_INPUTS):
        return _merged(spec, after)
    if isinstance(layer, merging.Merge):
        return _merged(InputSpec(first=layer.axis == 1), after) if after.sizes else after
    if isinstance(layer, rearranging.Subset):
        return _with_width(after, None)
    if isinstance(layer, Reshape) and spec.flat:
        return replace(spec, sizes=layer.sizes, first=after.first is not False)
    if isinstance(layer, Flatten) and spec.sizes is None:
        return InputSpec(total=after.channels)
    if isinstance(layer, rearranging.Permute) and len(after.sizes or ()) == len(layer.order):
        return _merged(spec, _unpermuted(layer.order, after))
    if isinstance(layer, _WIDTH_KEEPING):
        width = after.total if after.flat else after.channels
        extent = spec.extent or (None,) * isinstance(layer, GlobalPool)
        spec = _merged(spec, InputSpec.of(extent, width, spec.first))
    if after.sizes and len(after.extent) == len(spec.extent) and (growth := _growth(layer)):
        pairs = zip(after.extent, growth, strict=True)
        extent = tuple(None if None in pair else sum(pair) for pair in pairs)  # type: ignore[arg-type]
        spec = _merged(spec, InputSpec.of(extent, None, spec.first))
    return spec


def _unpermuted(order: tuple[int, ...], after: InputSpec) -> InputSpec:
    sizes = after.sizes or ()
    channels = order[-1 if after.first is False else 0]
    return InputSpec(tuple(sizes[order.index(axis)] for axis in sorted(order)), first=channels == 1)


def _growth(layer: Layer) -> Sizes:
    """How much larger than the output each axis of the input is, where that is the same always."""
    if isinstance(layer, Sliding) and not isinstance(layer, ConvTranspose):
        pairs = zip(layer.shrinkage, layer.strides, strict=True)
        return tuple(lost if stride == 1 else None for lost, stride in pairs)
    if isinstance(layer, resizing.Cropping):
        return tuple(map(sum, layer.margins("cropping")))
    if isinstance(layer, resizing.ZeroPadding):
        return tuple(-sum(pair) for pair in layer.margins("padding"))
    return ()


def _merged(spec: InputSpec, other: InputSpec) -> InputSpec:
    """`need`, with what only `other` knows."""
    if spec.sizes and other.sizes:
        if len(spec.sizes) != len(other.sizes):
            return spec
        spec = replace(
            spec, sizes=tuple(a or b for a, b in zip(spec.sizes, other.sizes, strict=True))
        )
    names = (field.name for field in fields(InputSpec))
    spec = replace(spec, **{n: getattr(other, n) for n in names if getattr(spec, n) is None})
    spec = replace(spec, flat=spec.flat or other.flat, tokens=spec.tokens or other.tokens)
    if spec.sizes and spec.width and not spec.channels:
        return replace(spec, sizes=InputSpec.of(spec.extent, spec.width, spec.first).sizes)
    return spec


def _input(spec: InputSpec) -> Input:
    first, extent, width = spec.first is not False, spec.extent, spec.channels
    if spec.tokens:
        return Tokens(channels_first=first)
    if not extent:
        return Vector(width or spec.total)
    if len(extent) == 1:
        return Series(Vector(width), extent[0], channels_first=first, keeps_masked=True)
    kind: Callable[..., Input] = Image if len(extent) == 2 else Volume
    return kind(*extent, width, channels_first=first, accepts_flat=spec.flat)
