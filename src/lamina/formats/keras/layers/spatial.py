"""Convolution, pooling, padding, cropping and resizing."""

import re
from typing import Any

import numpy as np

from lamina.formats.keras.config import UnsupportedError, plain
from lamina.formats.keras.draft import Value, Variable
from lamina.formats.keras.layers.table import LayerCall, bias, converts
from lamina.layers import convolution, depthwise, pooling, resizing
from lamina.layers.array_function import ArrayFunction
from lamina.layers.global_pooling import GlobalAvgPool, GlobalMaxPool
from lamina.nn.activations import LogSoftmax, PositionSoftmax, Softmax

_PADDINGS = {name: name for name in ("valid", "same", "causal")}


def _ranks(pattern: str, ranks: str = "123") -> str:
    return " ".join(name.replace("#", rank) for name in pattern.split() for rank in ranks)


def _rank(call: LayerCall) -> int:
    return int(re.sub(r"\D", "", call.source.kind))


def _per_axis(value: Any) -> Any:
    value = plain(value)
    return tuple(map(_per_axis, value)) if isinstance(value, list) else value


def _input(call: LayerCall) -> Value:
    """A series of images goes through a 3D layer as a volume."""
    return call.arranged(call.channels_first, series=False)


def _padding(call: LayerCall, kernel: Any, stride: Any) -> str:
    padding = call.config.choice("padding", _PADDINGS, "valid")
    centred = np.all(np.mod(kernel, 2)) and np.all(np.equal(stride, 1))
    if padding == "same" and call.findings.theano and not centred:
        raise UnsupportedError(
            "Theano's padding='same' is supported for odd kernels with no stride"
        )
    return padding


def _window(call: LayerCall) -> dict[str, Any]:
    config = call.config
    if "nb_row" in config.json:
        kernel = config["nb_row"], config["nb_col"]
    elif "kernel_dim1" in config.json:
        kernel = tuple(config[f"kernel_dim{axis}"] for axis in "123")
    else:
        kernel = _per_axis(config["kernel_size"])
    config.ignore("lora_alpha")
    if config.get("lora_rank", None):
        call.trains_otherwise("the LoRA")
    stride, activation = _per_axis(config.get("strides", 1)), call.activation()
    if call.channels_first and isinstance(activation, Softmax | LogSoftmax):
        if isinstance(activation, LogSoftmax):
            raise UnsupportedError("log_softmax with channels_first is not supported")
        activation = PositionSoftmax()  # Keras takes the last axis, whichever that is.
    return {
        "kernel": kernel,
        "stride": stride,
        "padding": _padding(call, kernel, stride),
        "dilation": _per_axis(config.get("dilation_rate", 1)),
        "activation": activation,
        "bias": bool(bias(call)),
    }


def _kernel(call: LayerCall, name: str = "kernel", key: str = "W") -> Variable:
    """Keras's kernel, (*window, a, b), as (b, a, *window). Theano's convolutions mirror it."""
    rank, keras_1 = _rank(call), call.findings.version < (2,)
    axes = (rank + 1, rank, *range(rank))
    if keras_1 and call.channels_first:
        axes = tuple(range(rank + 2))
    mirrored = tuple(range(2, rank + 2)) if call.findings.theano else ()

    def convert(w: np.ndarray) -> dict[str, np.ndarray]:
        if keras_1 and rank == 1:  # A kernel of two axes, in one of two orders.
            as_today = w.shape[:2] == (call.config["kernel_size"], 1)
            w = w[:, 0] if as_today else w[..., 0].T
        return {key: np.flip(w.transpose(axes), mirrored)}

    return Variable(name, key, axes, convert)


@converts(_ranks("Conv#D Convolution#D"), "`Conv1D`, `Conv2D`, `Conv3D`")
def _conv(call: LayerCall) -> Value:
    kind, groups = getattr(convolution, f"Conv{_rank(call)}D"), call.config.get("groups", 1)
    layer = kind(call.config["filters"], groups=groups, **_window(call))
    return call.add(layer, _input(call), variables=[_kernel(call), *bias(call)])


@converts(
    _ranks("Conv#DTranspose"),
    "`ConvTranspose1D` and its like",
    'no `output_padding`, and no stride beyond the kernel unless `padding="same"`',
)
def _conv_transpose(call: LayerCall) -> Value:
    call.config.choice("groups", {1: 1}, 1)
    kind = getattr(convolution, f"ConvTranspose{_rank(call)}D")
    layer = kind(call.config["filters"], **_window(call))
    if (padding := call.config.get("output_padding", None)) is not None and (
        np.any(plain(padding)) or layer.padding != "valid"
    ):
        raise UnsupportedError(f"output_padding={padding} is not supported")
    if layer.padding == "valid" and padding is None and any(np.less(layer.extents, layer.strides)):
        raise UnsupportedError("a stride beyond the kernel is not supported")
    return call.add(layer, _input(call), variables=[_kernel(call), *bias(call)])


@converts(_ranks("DepthwiseConv#D", "12"), "the same")
def _depthwise(call: LayerCall) -> Value:
    call.config.ignore("groups")
    multiplier = call.config.get("depth_multiplier", 1)
    layer = getattr(depthwise, call.source.kind)(multiplier=multiplier, **_window(call))
    mirrored = tuple(range(_rank(call))) if call.findings.theano else ()
    kernel = Variable("depthwise", "W", None, lambda w: {"W": np.flip(w, mirrored)})
    return call.add(layer, _input(call), variables=[kernel, *bias(call)])


@converts(_ranks("SeparableConv#D", "12"), "the same")
def _separable(call: LayerCall) -> Value:
    call.config.ignore("groups")
    kind, multiplier = getattr(depthwise, call.source.kind), call.config.get("depth_multiplier", 1)
    layer = kind(call.config["filters"], multiplier=multiplier, **_window(call))
    kernels = [_kernel(call, "depthwise"), _kernel(call, "pointwise", "pW")]
    return call.add(layer, _input(call), variables=[*kernels, *bias(call)])


@converts(_ranks("MaxPooling#D AveragePooling#D"), "`MaxPool1D`, `AvgPool1D` and their like")
def _pool(call: LayerCall) -> Value:
    config, prefix = call.config, "Max" if call.source.kind.startswith("Max") else "Avg"
    kernel = _per_axis(config["pool_size"])
    stride = _per_axis(config.get("strides", kernel))
    kind = getattr(pooling, f"{prefix}Pool{_rank(call)}D")
    layer = kind(kernel, stride, _padding(call, kernel, stride))
    return call.add(layer, _input(call))


@converts(_ranks("GlobalMaxPooling#D GlobalAveragePooling#D"), "`GlobalMaxPool`, `GlobalAvgPool`")
def _global_pool(call: LayerCall) -> Value:
    kind = GlobalMaxPool if "Max" in call.source.kind else GlobalAvgPool
    layer = kind(keep_axes=bool(call.config.get("keepdims", False)))
    skips = kind is GlobalAvgPool and _rank(call) == 1
    y = call.add(layer, _input(call), mask="skips" if skips else "drops")
    y.step.masks = frozenset()
    return y


@converts(_ranks("ZeroPadding#D Cropping#D"), "the same")
def _border(call: LayerCall) -> Value:
    kind = call.source.kind
    amounts = _per_axis(call.config["cropping" if kind.startswith("Crop") else "padding"])
    if kind == "ZeroPadding2D" and np.shape(amounts) == (4,):  # Keras 1.
        amounts = amounts[:2], amounts[2:]
    return call.add(getattr(resizing, kind)(amounts), _input(call))


def _resized(call: LayerCall, sizes: list[int], linear: bool) -> Value:
    if call.channels_first:
        sizes = [call.x.shape.outside[0], *sizes]
    return call.add(ArrayFunction("resize", keywords={"sizes": sizes, "linear": linear}))


_LINEAR = {"nearest": False, "bilinear": True}


@converts(
    _ranks("UpSampling#D"), "`Upsampling1D` and its like", "nearest, or bilinear at a fixed size"
)
def _upsampling(call: LayerCall) -> Value:
    layer = getattr(resizing, f"Upsampling{_rank(call)}D")(_per_axis(call.config["size"]))
    if not call.config.choice("interpolation", _LINEAR, "nearest"):
        return call.add(layer, _input(call))
    sizes = call.x.shape.outside[call.channels_first :][:2]
    if None in sizes or (call.findings.version < (3,) and not call.findings.tf_keras):
        raise UnsupportedError("bilinear upsampling needs a fixed size, and tf.keras or Keras 3")
    return _resized(call, np.multiply(sizes, layer.per_axis("size")).tolist(), True)


@converts("Resizing", "`ArrayFunction`", "nearest or bilinear, from a fixed size")
def _resizing(call: LayerCall) -> Value:
    config = call.config
    config.ignore("fill_mode", "fill_value")
    sizes, linear = [config["height"], config["width"]], config.choice("interpolation", _LINEAR)
    if list(call.x.shape.outside[call.channels_first :][:2]) != sizes:
        return _resized(call, sizes, linear)
    config.ignore("crop_to_aspect_ratio", "pad_to_aspect_ratio", "antialias")
    return call.add(resizing.Cropping2D(0), _input(call))


@converts("CenterCrop", "`Cropping2D`", "from a fixed size that is no smaller")
def _center_crop(call: LayerCall) -> Value:
    wanted, x = (call.config["height"], call.config["width"]), _input(call)
    spare = [(size or 0) - kept for size, kept in zip(x.shape[:2], wanted, strict=True)]
    if min(spare) < 0:
        raise UnsupportedError("it needs images of a fixed size that is no smaller than its own")
    return call.add(resizing.Cropping2D(tuple((n // 2, n - n // 2) for n in spare)), x)
