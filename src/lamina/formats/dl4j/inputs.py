"""The types of a network's inputs. A file holds none, so they are worked out from its layers.

What a layer needs is carried back to the inputs through the layers before it. A size that does not
follow for certain is left free, so that the network takes whatever DL4J took.
"""

from collections.abc import Callable
from dataclasses import fields, replace

from lamina.data.normalizers import Normalizer
from lamina.formats.dl4j.layer_table import Need, Op, Sizes
from lamina.formats.dl4j.steps import Step, Steps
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
_ALIKE = (merging.Elementwise, rearranging.Stack)


def infer_inputs(network: Steps, normalizer: Normalizer | None) -> dict[str, Input]:
    """The type of each input."""
    widths, needs = _known_widths(network), dict[str, Need]()
    for step in reversed(network.steps):
        need = needs.get(step.name, Need())
        for op in reversed(step.ops):
            need = _before(op, need)
        for source, own in zip(step.sources, _of_sources(step, need, widths), strict=True):
            needs[source] = _filled(needs.get(source, Need()), own)
    inputs = {}
    for index, name in enumerate(network.inputs):
        scaling = normalizer and normalizer.input_scaling(name, index)
        fitted = len(scaling.subtract) if scaling and len(scaling.subtract) > 1 else None
        inputs[name] = _input(_filled(needs.get(name, Need()), Need(width=fitted)))
    return inputs


def _known_widths(network: Steps) -> dict[str, int | None]:
    """The width of each step's output, where it does not depend on that of an input."""
    widths: dict[str, int | None] = {}
    for step in network.steps:
        passed = step.ops and isinstance(
            step.ops[-1].layer, SHAPE_KEEPING + _WIDTH_KEEPING + _ALIKE
        )
        stated = step.ops and getattr(step.ops[-1].layer, "units", None)
        widths[step.name] = widths.get(step.sources[0]) if passed else stated or None
    return widths


def _of_sources(step: Step, need: Need, widths: dict[str, int | None]) -> list[Need]:
    """What a step needs of each of its sources, given what it needs of the first."""
    layer = unwrapped(step.ops[-1].layer)[-1] if step.ops else None
    others = len(step.sources) - 1
    if isinstance(layer, merging.Merge):
        known = [widths.get(source) or 0 for source in step.sources]
        rest = need.channels - sum(known) if need.channels and known.count(0) == 1 else None
        return [_with_width(need, width or rest) for width in known]
    if isinstance(layer, (*_ALIKE, merging.L2Distance)):
        return [need] * (1 + others)
    if isinstance(layer, AttentionVertex):
        stated = map(step.nested()[-1].get, ("ninKeys", "ninValues"))
        return [need, *(Need.of((None,), width, first=True) for width in stated)]
    # The others read only a series' mask or length, or are the user's own.
    return [need, *[Need((None, None)) if layer and layer.built_in else Need()] * others]


def _with_width(need: Need, width: int | None) -> Need:
    return Need.of(need.extent, width, need.first) if need.sizes else Need(None, need.first, width)


def _before(op: Op, after: Need) -> Need:
    """What the input of `op` must be like, for its output to be like `after`."""
    layers = unwrapped(op.layer)
    layer, need = layers[-1], op.need
    if any(isinstance(one, LastTimeStep | TimeDistributed) for one in layers):
        after = Need(width=after.channels)
    if after.sizes and need.first is not None:
        # The layer that makes an array decides which of its axes are the channels.
        after = replace(after, first=need.first, width=None)
    if isinstance(layer, SHAPE_KEEPING + _ALIKE):
        return _filled(need, after)
    if isinstance(layer, merging.Merge):
        return _filled(Need(first=layer.axis == 1), after) if after.sizes else after
    if isinstance(layer, rearranging.Subset):
        return _with_width(after, None)
    if isinstance(layer, Reshape) and need.flat:
        return replace(need, sizes=layer.sizes, first=after.first is not False)
    if isinstance(layer, Flatten) and need.sizes is None:
        return Need(total=after.channels)
    if isinstance(layer, rearranging.Permute) and len(after.sizes or ()) == len(layer.order):
        return _filled(need, _unpermuted(layer.order, after))
    if isinstance(layer, _WIDTH_KEEPING):
        width = after.total if after.flat else after.channels
        extent = need.extent or (None,) * isinstance(layer, GlobalPool)
        need = _filled(need, Need.of(extent, width, need.first))
    if after.sizes and len(after.extent) == len(need.extent) and (growth := _growth(layer)):
        pairs = zip(after.extent, growth, strict=True)
        extent = tuple(None if None in pair else sum(pair) for pair in pairs)  # type: ignore[arg-type]
        need = _filled(need, Need.of(extent, None, need.first))
    return need


def _unpermuted(order: tuple[int, ...], after: Need) -> Need:
    sizes = after.sizes or ()
    channels = order[-1 if after.first is False else 0]
    return Need(tuple(sizes[order.index(axis)] for axis in sorted(order)), first=channels == 1)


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


def _filled(need: Need, other: Need) -> Need:
    """`need`, with what only `other` knows."""
    if need.sizes and other.sizes:
        if len(need.sizes) != len(other.sizes):
            return need
        need = replace(
            need, sizes=tuple(a or b for a, b in zip(need.sizes, other.sizes, strict=True))
        )
    names = (field.name for field in fields(Need))
    need = replace(need, **{n: getattr(other, n) for n in names if getattr(need, n) is None})
    need = replace(need, flat=need.flat or other.flat, tokens=need.tokens or other.tokens)
    if need.sizes and need.width and not need.channels:
        return replace(need, sizes=Need.of(need.extent, need.width, need.first).sizes)
    return need


def _input(need: Need) -> Input:
    first, extent, width = need.first is not False, need.extent, need.channels
    if need.tokens:
        return Tokens(channels_first=first)
    if not extent:
        return Vector(width or need.total)
    if len(extent) == 1:
        return Series(Vector(width), extent[0], channels_first=first, keeps_masked=True)
    kind: Callable[..., Input] = Image if len(extent) == 2 else Volume
    return kind(*extent, width, channels_first=first, accepts_flat=need.flat)
