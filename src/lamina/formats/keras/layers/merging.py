"""Layers of several inputs: merging, and attention."""

import functools
from collections.abc import Sequence

import numpy as np

from lamina.formats.keras.config import UnsupportedError, plain
from lamina.formats.keras.draft import Value, Variable
from lamina.formats.keras.layers.table import LayerCall, converts
from lamina.layers import merging
from lamina.layers.array_function import ArrayFunction
from lamina.layers.attention import MultiHeadAttention
from lamina.layers.base import Layer
from lamina.layers.scaling import ScaleBy
from lamina.layers.scored_attention import ScoredAttention


def _alike(call: LayerCall, inputs: Sequence[Value]) -> list[Value]:
    """In one axis order. Keras spreads a vector along the last axis, whichever that is."""
    same_rank = len({len(x.shape) for x in inputs}) == 1
    first = same_rank and next((x for x in inputs if x.step.layer), inputs[0]).shape.channels_first
    series = None if any(len(x.shape) > 1 for x in inputs) else False
    return [call.draft.arranged(x, first, False if len(x.shape) == 1 else series) for x in inputs]


def joined(call: LayerCall, layer: Layer, inputs: Sequence[Value]) -> Value:
    """A step stays if all masks have it or, since Keras 3.4, if any input has it."""
    masks, by_any = {x.masks for x in inputs}, call.findings.version >= (3, 4)
    if by_any and len(masks) > 1 and isinstance(layer, merging.Multiply):
        raise UnsupportedError("its inputs have different masks, which is not supported")
    y = call.add(layer, *inputs, mask="drops" if by_any and frozenset() in masks else "passes")
    if len(masks - {frozenset()}) > 1:
        y.step.joins = "any" if by_any else "all"
    if by_any and isinstance(layer, merging.Multiply) and y.masks:
        y.step.mask_use = "skips"
    return y


def elementwise(call: LayerCall, kind: str) -> Value:
    return joined(call, getattr(merging, kind)(), _alike(call, call.inputs))


@converts("Add Average Maximum Multiply Subtract", "the same")
def _elementwise(call: LayerCall) -> Value:
    return elementwise(call, call.source.kind)


@converts("Minimum", "`ArrayFunction`")
def _minimum(call: LayerCall) -> Value:
    if len({len(x.shape) for x in call.inputs}) > 1:
        raise UnsupportedError("its inputs differ in their number of axes")
    return joined(call, ArrayFunction("minimum"), call.inputs)


def concatenated(call: LayerCall, axis: int) -> Value:
    inputs = _alike(call, call.inputs)
    shape = inputs[0].shape
    axis %= len(shape) + 1
    channels = axis == shape.channel_axis % (len(shape) + 1)
    if not channels and any(x.masks for x in inputs):
        raise UnsupportedError("joining masked series along time is not supported")
    return joined(call, merging.Merge(None if channels else axis), inputs)


@converts("Concatenate", "`Merge`", "masked series only along the features")
def _concatenate(call: LayerCall) -> Value:
    return concatenated(call, call.config.get("axis", -1))


@converts("Merge", "`Merge`, `Add` and their like", "Keras 1's, in a functional model")
def _old_merge(call: LayerCall) -> Value:
    config = call.config
    config.ignore("concat_axis", "dot_axes", "mode_type", "output_shape_type", "output_mask_type")
    kinds = {"concat": "", "sum": "Add", "mul": "Multiply", "ave": "Average", "max": "Maximum"}
    kind = config.choice("mode", kinds)
    return elementwise(call, kind) if kind else concatenated(call, config["concat_axis"])


@converts("Dot", "`ArrayFunction`", "vectors and matrices")
def _dot(call: LayerCall) -> Value:
    inputs, given = call.inputs, plain(call.config["axes"])
    axes = given if isinstance(given, list) else [given] * 2
    axes = [axis % (len(x.shape) + 1) for axis, x in zip(axes, inputs, strict=True)]
    if call.config.get("normalize", False):
        floor = 1e-12 if call.findings.version < (3,) else 1e-14
        inputs = [
            call.before("unit", ArrayFunction("unit", keywords={"axis": axis, "floor": floor}), x)
            for axis, x in zip(axes, inputs, strict=True)
        ]
    if any(len(x.shape) > 2 for x in inputs):
        raise UnsupportedError("inputs of more than three axes are not supported")
    return call.add(ArrayFunction("dot", keywords={"axes": axes}), *inputs)


@converts("CustomScaleLayer", "`ScaleBy` and `Add`", "InceptionResNetV2's")
def _scaled_sum(call: LayerCall) -> Value:
    shortcut, branch = _alike(call, call.inputs)
    return call.add(
        merging.Add(), shortcut, call.before("scale", ScaleBy(call.config["scale"]), branch)
    )


def _projection(role: str, group: str, biased: bool) -> list[Variable]:
    """Keras's kernels are (inputs, heads, size), and the output's (heads, size, units)."""

    def kernel(w: np.ndarray) -> dict[str, np.ndarray]:
        return {f"W{role}": w.reshape(-1, w.shape[-1]) if role == "o" else w.transpose(1, 2, 0)}

    return [
        Variable("kernel", f"W{role}", None, kernel, group=group),
        Variable("bias", f"b{role}", None, lambda b: {f"b{role}": b.ravel()}, group=group),
    ][: 1 + biased]


@converts(
    "MultiHeadAttention",
    "`MultiHeadAttention`",
    "series; `value_dim` equal to `key_dim`; no `attention_mask` or scores",
)
def _attention(call: LayerCall) -> Value:
    config, size = call.config, call.config["key_dim"]
    config.ignore("query_shape", "key_shape", "value_shape", "flash_attention")
    config.choice("value_dim", {size: size}, size)
    units = np.ravel(plain(config.get("output_shape", []))).tolist()
    layer = MultiHeadAttention(
        config["num_heads"],
        units=units[0] if units else None,
        head_size=size,
        bias=config.get("use_bias", True),
        dropout=config.get("dropout", 0.0) if call.is_random() else 0.0,
        causal=bool(call.named.pop("use_causal_mask", False)),
    )
    given = dict(zip(("query", "value", "key"), call.inputs, strict=False))
    given |= {role: x for role in ("query", "value", "key") if (x := call.named.pop(role, None))}
    roles = given["query"], given.get("key", given["value"]), given["value"]
    over_time = plain(config.get("attention_axes", [1])) in (1, [1])
    if units[1:] or not over_time or any(len(x.shape) != 2 for x in roles):
        raise UnsupportedError("only attention over the steps of a series of vectors is supported")
    if call.findings.version >= (3, 16) and any(x.masks for x in roles):
        # It then erases the masks of its inputs, so that later layers read the masked steps.
        raise UnsupportedError("with a mask, its results in Keras 3.16 depend on Keras's backend")
    if config.get("kernel_constraint", None) or config.get("bias_constraint", None):
        call.trains_otherwise("the constraint")
    groups = {"q": "query_dense", "k": "key_dense", "v": "value_dense", "o": "output_dense"}
    variables = [one for role in groups for one in _projection(role, groups[role], layer.bias)]
    sources = [call.draft.arranged(x) for x in (roles[:1] if len(set(roles)) == 1 else roles)]
    y = call.add(layer, *sources, mask="skips", variables=variables)
    y.step.masks, y.step.unknown_if_masked = sources[0].masks, True
    return y


@converts("Attention AdditiveAttention", "the same attention", "series; no scores")
def _scored_attention(call: LayerCall) -> Value:
    config, additive = call.config, call.source.kind == "AdditiveAttention"
    causal = call.named.pop("use_causal_mask", False), config.get("causal", False)
    mode = config.choice("score_mode", {"dot": "dot", "concat": "concat"}, "dot")
    layer = ScoredAttention(
        scaled=config.get("use_scale", False),
        causal=any(causal),
        dropout=config.get("dropout", 0.0) if call.is_random() else 0.0,
    ).with_fields(score="additive" if additive else mode)
    query, value, *key = (call.draft.arranged(x) for x in call.inputs)
    if any(len(x.shape) != 2 for x in (query, value, *key)):
        raise UnsupportedError("only attention over the steps of a series of vectors is supported")
    if key and key[0].masks not in (value.masks, frozenset()):
        raise UnsupportedError("its keys have another mask than its values, which is not supported")
    variables = [
        Variable(name, name, None, functools.partial(_as_vector, name))
        for name in ["scale"] * layer.scaled + ["gain"] * (layer.score == "concat")
    ]
    y = call.add(layer, query, *key or [value], value, mask="skips", variables=variables)
    y.step.masks = query.masks
    return y


def _as_vector(key: str, w: np.ndarray) -> dict[str, np.ndarray]:
    return {key: w.ravel()}
