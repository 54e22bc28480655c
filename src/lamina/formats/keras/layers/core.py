"""Dense layers, activations, noise, normalisation, shapes, embeddings and preprocessing."""

from typing import Any

import numpy as np

from lamina.formats.keras import functions
from lamina.formats.keras.config import UnsupportedError, plain
from lamina.formats.keras.draft import Value, Variable
from lamina.formats.keras.layers.table import LayerCall, bias, converts
from lamina.layers import dropout
from lamina.layers.array_function import ArrayFunction
from lamina.layers.base import Layer
from lamina.layers.batch_norm import BatchNorm
from lamina.layers.convolution import Conv2D, Conv3D
from lamina.layers.dense import ActivationLayer, Dense
from lamina.layers.embedding import Embedding
from lamina.layers.masking import Masking
from lamina.layers.norms import GroupNorm, LayerNorm
from lamina.layers.rearranging import Permute
from lamina.layers.reshape import Flatten, Reshape
from lamina.layers.scaling import LayerScale, PReLU, ScaleBy, ShiftBy
from lamina.layers.series import RepeatVector
from lamina.layers.subgraph import Rescale
from lamina.nn.activations import Activation, LogSoftmax, Softmax


def _channels_last(call: LayerCall) -> Value:
    """The input of a layer that works on the last axis."""
    return call.arranged(series=False) if len(call.x.shape) == 1 else call.arranged()


def _axes(call: LayerCall, default: Any = -1) -> list[int]:
    given = plain(call.config.get("axis", default))
    listed = given if isinstance(given, list) else [given]
    return sorted(axis % (len(call.x.shape) + 1) for axis in listed)


def _no_adapters(call: LayerCall) -> None:
    call.config.ignore("lora_alpha")
    if call.config.get("lora_rank", None):
        call.trains_otherwise("the LoRA")


@converts("Dense TimeDistributedDense", "`Dense`; on an image, a pointwise convolution")
def _dense(call: LayerCall) -> Value:
    config, biases, activation = call.config, bias(call), call.activation()
    units = config.get("units", None) or config["output_dim"]
    _no_adapters(call)
    x = _channels_last(call)
    if (rank := len(x.shape) - 1) < 2:
        layer, kernel = Dense(units, activation, bias=bool(biases)), Variable("kernel", "W")
        return call.add(layer, x, mask="passes", variables=[kernel, *biases])
    pointwise = (Conv2D if rank == 2 else Conv3D)(
        units, 1, activation=activation, bias=bool(biases)
    )
    kernel = Variable("kernel", "W", (1, 0), lambda w: {"W": w.T[:, :, *[None] * rank]})
    return call.add(pointwise, x, mask="passes", variables=[kernel, *biases])


def activated(call: LayerCall, activation: Activation) -> Value:
    x = _channels_last(call) if isinstance(activation, Softmax | LogSoftmax) else call.x
    return call.add(ActivationLayer(activation), x, mask="passes")


@converts("Activation Identity", "`ActivationLayer`")
def _activation(call: LayerCall) -> Value:
    return activated(call, call.activation())


@converts(" ".join(functions.RECTIFIERS), "`ActivationLayer`")
def _rectifier(call: LayerCall) -> Value:
    return activated(call, functions.rectifier(call.config))


@converts("Softmax", "`ActivationLayer`", "one axis, and no mask")
def softmax(call: LayerCall) -> Value:
    axes = _axes(call)
    if len(axes) > 1 or axes == [0] or call.x.masks:
        raise UnsupportedError("a softmax with a mask, or over several axes, is not supported")
    if axes == [len(call.x.shape)]:
        return activated(call, Softmax())
    return call.add(ArrayFunction("softmax", keywords={"axis": axes[0]}))


@converts("PReLU", "`PReLU`")
def _prelu(call: LayerCall) -> Value:
    layer = PReLU(tuple(plain(call.config.get("shared_axes", []))))
    return call.add(layer, mask="passes", variables=[Variable("alpha", "W")])


@converts("ActivityRegularization", "`ActivationLayer`", "predicts only")
def _activity(call: LayerCall) -> Value:
    if any([call.config.get("l1", 0), call.config.get("l2", 0)]):
        call.trains_otherwise("the penalty")
    return call.add(ActivationLayer("identity"), mask="passes")


def _noise(call: LayerCall, layer: Layer, x: Value) -> Value:
    y = call.add(layer, x, mask="passes")
    y.step.frozen = not call.is_random()
    return y


@converts("Dropout AlphaDropout GaussianDropout", "the same", "`noise_shape` predicts only")
def _dropout(call: LayerCall) -> Value:
    if call.config.get("noise_shape", None):
        call.trains_otherwise("the noise_shape")
    return _noise(call, getattr(dropout, call.source.kind)(call.config["rate"]), call.x)


@converts("SpatialDropout1D SpatialDropout2D SpatialDropout3D", "`SpatialDropout`")
def _spatial_dropout(call: LayerCall) -> Value:
    call.config.ignore("noise_shape")
    # Keras 2 leaves data_format out, so the layers before tell.
    stated = "data_format" in call.config.json or "dim_ordering" in call.config.json
    x = call.arranged(call.channels_first) if stated else call.x
    return _noise(call, dropout.SpatialDropout(call.config["rate"]), x)


@converts("GaussianNoise", "`GaussianNoise`")
def _gaussian_noise(call: LayerCall) -> Value:
    return _noise(call, dropout.GaussianNoise(call.config["stddev"]), call.x)


def _gains(call: LayerCall) -> tuple[list[Variable], list[str]]:
    """Those of gamma and beta that are learned, and the keys of the others."""
    has = {"gamma": call.config.get("scale", True), "beta": call.config.get("center", True)}
    return [Variable(key, key) for key in has if has[key]], [key for key in has if not has[key]]


@converts(
    "BatchNormalization BatchNormalizationV1 SyncBatchNormalization",
    "`BatchNorm`",
    "the first or the last axis; no `renorm`",
)
def _batch_norm(call: LayerCall) -> Value:
    config, rank, findings = call.config, len(call.x.shape), call.findings
    config.ignore("renorm_momentum", "renorm_clipping")
    (learned, absent), axes = _gains(call), _axes(call)
    if axes not in ([1], [rank]):
        raise UnsupportedError(f"axis={config['axis']} is not supported")
    if call.training:
        raise UnsupportedError("it is called with training=True, and so ignores its statistics")
    x = _channels_last(call) if axes == [rank] else call.arranged(True, series=False)
    keras_2 = findings.version < (3,)
    layer = BatchNorm(
        config.get("momentum", 0.99),
        config.get("epsilon", 1e-3),
        learned=bool(learned),
        unbiased=keras_2
        and (rank in (3, 4) if findings.tf_keras else findings.version >= (2, 1, 3)),
        fixed_statistics=call.training is False and call.source.trainable,
    )
    statistics = [Variable(key, key, trainable=False) for key in ("mean", "var")]
    fixed = absent if learned else []
    y = call.add(layer, x, mask="passes", variables=learned + statistics, fixed=fixed)
    if x.masks and keras_2:
        y.step.joins = "any"  # Masked steps count in the batch's statistics.
    return y


@converts("LayerNormalization", "`LayerNorm`", "the last axis")
def _layer_norm(call: LayerCall) -> Value:
    learned, absent = _gains(call)
    if _axes(call) != [len(call.x.shape)] or not learned:
        raise UnsupportedError("only the last axis is supported, with scale or center")
    layer = LayerNorm(call.config.get("epsilon", 1e-3), bias="beta" not in absent)
    fixed = [key for key in absent if key == "gamma"]
    return call.add(layer, _channels_last(call), mask="passes", variables=learned, fixed=fixed)


@converts("GroupNormalization", "`GroupNorm`", "the first or the last axis, and no mask")
def _group_norm(call: LayerCall) -> Value:
    (learned, absent), groups, axes = _gains(call), call.config.get("groups", 32), _axes(call)
    if axes not in ([1], [len(call.x.shape)]) or call.x.masks:
        raise UnsupportedError("only the first or the last axis is supported, without a mask")
    x = _channels_last(call) if axes == [len(call.x.shape)] else call.arranged(True, series=False)
    layer = GroupNorm(None if groups == -1 else groups, call.config.get("epsilon", 1e-3))
    y = call.add(layer, x, variables=learned, fixed=absent)
    y.step.frozen = y.step.frozen or not learned
    return y


@converts("UnitNormalization", "`ArrayFunction`")
def _unit_norm(call: LayerCall) -> Value:
    floor = 1e-12 if call.findings.version < (3,) else 1e-24
    layer = ArrayFunction("unit", keywords={"axis": _axes(call), "floor": floor})
    y = call.add(layer, mask="passes")
    y.step.joins = "any"
    return y


@converts("LayerScale", "`LayerScale`", "ConvNeXt's")
def _layer_scale(call: LayerCall) -> Value:
    call.config.ignore("projection_dim", "init_values")
    return call.add(LayerScale(), call.arranged(), variables=[Variable("gamma", "gamma")])


@converts(
    "StochasticDepth", "`ActivationLayer`, which changes nothing", "ConvNeXt's; predicts only"
)
def _stochastic_depth(call: LayerCall) -> Value:
    if call.config["drop_path_rate"]:
        call.trains_otherwise("the drop_path_rate")
    return call.add(ActivationLayer("identity"))


@converts("Flatten", "`Flatten`")
def _flatten(call: LayerCall) -> Value:
    x, rank = call.x, len(call.x.shape)
    if call.channels_first and rank > 1:
        x = call.before("order", Permute((*range(2, rank + 1), 1), channels_first=False), x)
    return call.add(Flatten(), x)


@converts("Reshape", "`Reshape`")
def _reshape(call: LayerCall) -> Value:
    return call.add(Reshape(tuple(plain(call.config["target_shape"])) or (1,)))


@converts("Permute", "`Permute`")
def _permute(call: LayerCall) -> Value:
    return call.add(Permute(tuple(plain(call.config["dims"])), channels_first=False))


@converts("RepeatVector", "`RepeatVector`")
def _repeat(call: LayerCall) -> Value:
    return call.add(RepeatVector(call.config["n"]), _channels_last(call))


@converts("Masking", "`Masking`")
def _masking(call: LayerCall) -> Value:
    if len(call.x.shape) != 2 or call.x.masks:
        raise UnsupportedError("only a series of vectors that has no mask yet is supported")
    return call.add(Masking(call.config.get("mask_value", 0.0)), call.arranged(), mask="makes")


@converts("Embedding", "`Embedding`, after `Masking` for `mask_zero`", "one series of tokens")
def _embedding(call: LayerCall) -> Value:
    config = call.config
    layer = Embedding(config["input_dim"], config["output_dim"], row_major=True)
    masks = config.get("mask_zero", False)
    _no_adapters(call)
    if config.get("dropout", 0):
        call.trains_otherwise("the dropout")
    if len(call.x.shape) != 1:
        raise UnsupportedError(f"tokens of shape {call.x.shape.outside} are not supported")
    x = call.arranged(series=not call.x.step.is_scalar)
    if masks and x.shape.series:
        x = call.before("mask", Masking(), x, mask="makes")
    name = "embeddings" if call.findings.version >= (2,) else "kernel"
    return call.add(layer, x, mask="passes", variables=[Variable(name, "W")])


@converts("Rescaling", "`ScaleBy` and `ShiftBy`, or `Rescale`")
def _rescaling(call: LayerCall) -> Value:
    scale, offset = plain(call.config["scale"]), plain(call.config.get("offset", 0.0))
    if np.ndim(scale) or np.ndim(offset):
        multiply, add = (tuple(np.ravel(one).tolist()) for one in (scale, offset))
        return call.add(Rescale(multiply=multiply, add=add), _channels_last(call), mask="passes")
    if not offset:
        return call.add(ScaleBy(scale), mask="passes")
    scaled = call.before("scale", ScaleBy(scale), call.x, mask="passes")
    return call.add(ShiftBy(offset), scaled, mask="passes")


@converts("Normalization", "`Rescale`", "no axis, the first or the last")
def _normalization(call: LayerCall) -> Value:
    config, axes = call.config, _axes(call, [])
    inverts = config.get("invert", False)

    def rescale(arrays: list[Any]) -> Layer:
        mean, variance = (np.ravel(one).astype(float) for one in arrays[:2])
        if not (variance >= 0).all():
            raise UnsupportedError("its variance is negative")
        means, deviation = tuple(mean.tolist()), np.maximum(np.sqrt(variance), 1e-7)
        if inverts:
            return Rescale(multiply=tuple(deviation.tolist()), add=means)
        return Rescale(means, tuple((1 / deviation).tolist()))

    if axes not in ([], [1], [len(call.x.shape)]):
        raise UnsupportedError(f"axis={config['axis']} is not supported")
    x = call.arranged(True) if axes == [1] and len(call.x.shape) > 1 else _channels_last(call)
    if (mean := config.get("mean", None)) is not None:
        return call.add(rescale([plain(mean), plain(config["variance"])]), x, mask="passes")
    stored = [Variable(name, name, trainable=False) for name in ("mean", "variance", "count")]
    y = call.add(Rescale(), x, mask="passes", variables=stored)
    y.step.from_weights, y.step.frozen = rescale, False
    return y
