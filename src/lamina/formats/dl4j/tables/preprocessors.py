"""Input preprocessors. Each is read as the few moves of values that it comes to."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from lamina.formats.dl4j import custom
from lamina.formats.dl4j.json_object import TAG, Json, JsonObject
from lamina.formats.dl4j.tables.layer_table import InputSpec, Op
from lamina.formats.dl4j.tables.table import is_official, read_nested
from lamina.layers.base import Layer
from lamina.layers.rearranging import FoldTime, Permute, UnfoldTime
from lamina.layers.reshape import Flatten, Reshape

_CONF, _KERAS = "org.deeplearning4j.nn.conf.preprocessor.", "org.deeplearning4j.preprocessors."
_PLANE = ("inputHeight", "inputWidth")
_SPACE = ("inputDepth", *_PLANE)


def _grid(source: JsonObject, keys: Sequence[str], first: bool = True) -> InputSpec:
    """The image or volume that a preprocessor states. It leaves a size open with 0."""
    width, *extent = (source.get(key, 0) or None for key in ("numChannels", *keys))
    return InputSpec.of(tuple(extent), width, first)


def _image(source: JsonObject) -> InputSpec:
    return _grid(source, _PLANE, source.choice("format", {"NCHW": True, "NHWC": False}, "NCHW"))


def _volume(source: JsonObject) -> InputSpec:
    return _grid(source, _SPACE, source.get("ncdhw", True))


def _unflatten(target: InputSpec) -> list[Op]:
    sizes: Any = target.sizes
    return [
        Op(
            Reshape(sizes, channels_first=target.first),
            InputSpec(total=math.prod(sizes), flat=True),
        )
    ]


def _series(source: JsonObject) -> InputSpec:
    first = source.choice("rnnDataFormat", {"NCW": True, "NWC": False}, "NCW")
    return InputSpec((None, None), first)


def _fold(source: JsonObject) -> list[Op]:
    return [Op(FoldTime(), _series(source))]


def _unfold(source: JsonObject) -> list[Op]:
    return [Op(UnfoldTime(), InputSpec(first=_series(source).first))]


def _reshape(source: JsonObject) -> list[Op]:
    def sizes(key: str) -> tuple[int, ...]:
        return tuple(source.get(key, ())[source.get("hasMiniBatchDimension", False) :])

    given, target = sizes("inputShape"), sizes("targetShape")
    stated = tuple(size if size > 0 else None for size in given) or None
    return [Op(Reshape(target), InputSpec(stated, total=math.prod(target)))]


def _permute(source: JsonObject) -> list[Op]:
    order = tuple(axis for axis in source.get("permutationIndices") if axis)
    return [Op(Permute(order), InputSpec((None,) * len(order)))]


def _flatten_series(source: JsonObject) -> list[Op]:
    return [
        Op(Flatten(), InputSpec((None, None), total=source.get("depth") * source.get("tsLength")))
    ]


def _composed(source: JsonObject) -> list[Op]:
    members = (JsonObject(one, source.context) for one in source.get("inputPreProcessors"))
    return [op for member in members for op in read_preprocessor(member)]


PREPROCESSORS: dict[str, Callable[[JsonObject], list[Op]]] = {
    "Cnn3DToFeedForwardPreProcessor": lambda s: [Op(Flatten(), _volume(s))],
    "CnnToFeedForwardPreProcessor": lambda s: [Op(Flatten(), _image(s))],
    "CnnToRnnPreProcessor": lambda s: [Op(Flatten(), _image(s)), *_unfold(s)],
    "ComposableInputPreProcessor": _composed,
    "FeedForwardToCnn3DPreProcessor": lambda s: _unflatten(_volume(s)),
    "FeedForwardToCnnPreProcessor": lambda s: _unflatten(_image(s)),
    "FeedForwardToRnnPreProcessor": _unfold,
    "KerasFlattenRnnPreprocessor": _flatten_series,
    "PermutePreprocessor": _permute,
    "ReshapePreprocessor": _reshape,
    "RnnToCnnPreProcessor": lambda s: [*_fold(s), *_unflatten(_image(s))],
    "RnnToFeedForwardPreProcessor": _fold,
    "TensorFlowCnnToFeedForwardPreProcessor": lambda s: [
        Op(Permute((2, 3, 1)), _grid(s, _PLANE)),
        Op(Flatten()),
    ],
}


def read_preprocessor(source: JsonObject) -> list[Op]:
    """The moves that a preprocessor makes. A user's own is supplied as a layer."""
    if custom.is_supplied(source):
        return [Op(custom.build(source, Layer, read_nested))]
    if is_official(source) and source.short in PREPROCESSORS:
        return PREPROCESSORS[source.short](source)
    return list(custom.required([])(source))


def folding(fold: bool, first: bool) -> Json:
    """Turns a series into rows, or the rows into a series again."""
    java = "RnnToFeedForwardPreProcessor" if fold else "FeedForwardToRnnPreProcessor"
    return {TAG: _CONF + java, "rnnDataFormat": "NCW" if first else "NWC"}


def reshaping(given: Sequence[int], target: Sequence[int], first: bool = True) -> list[Json]:
    """Gives each example another shape, with its values in the same order."""
    if 2 in (len(given), len(target)):
        sizes = {"inputShape": given, "targetShape": target, "hasMiniBatchDimension": False}
        return [{TAG: _KERAS + "ReshapePreprocessor"} | sizes]
    steps = []
    if len(given) > 1:
        steps.append(_cnn_preprocessor("Cnn{}ToFeedForwardPreProcessor", given, first))
    if len(target) > 1:
        steps.append(_cnn_preprocessor("FeedForwardToCnn{}PreProcessor", target, first=True))
    return steps


def _cnn_preprocessor(java: str, sizes: Sequence[int], first: bool) -> Json:
    channels, *extent = sizes if first else (sizes[-1], *sizes[:-1])
    deep = len(extent) == 3
    order = {"ncdhw": first} if deep else {} if first else {"format": "NHWC"}
    stated = dict(zip(_SPACE if deep else _PLANE, extent, strict=True))
    return {TAG: _CONF + java.format("3D" * deep), "numChannels": channels} | stated | order


def permuting(order: Sequence[int]) -> list[Json]:
    """Reorders the axes, two at a time: DL4J's backward pass is right only for a swap."""
    held, steps = list(range(1, len(order) + 1)), []
    for place, wanted in enumerate(order):
        if (found := held.index(wanted)) != place:
            held[place], held[found] = wanted, held[place]
            swap = list(range(len(order) + 1))
            swap[place + 1], swap[found + 1] = found + 1, place + 1
            steps.append({TAG: _KERAS + "PermutePreprocessor", "permutationIndices": swap})
    return steps


def composed(steps: Sequence[Json]) -> Json | None:
    """One preprocessor that takes these steps, if there are any."""
    if len(steps) < 2:
        return steps[0] if steps else None
    return {TAG: _CONF + "ComposableInputPreProcessor", "inputPreProcessors": list(steps)}
