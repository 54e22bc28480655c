"""Functions between layers: `keras.ops` in Keras 3, and TensorFlow's in Keras 2.

Both go by their names in lower case, without underscores or a module.
"""

import functools
from typing import Any

import numpy as np

from lamina.formats.keras import functions
from lamina.formats.keras.config import UnsupportedError, plain
from lamina.formats.keras.draft import Value
from lamina.formats.keras.layers import core, merging
from lamina.formats.keras.layers.table import OPERATIONS, Converter, LayerCall, converts
from lamina.layers.array_function import ArrayFunction
from lamina.layers.rearranging import Permute
from lamina.layers.reshape import Reshape
from lamina.layers.scaling import ScaleBy, ShiftBy
from lamina.nn import activations

_ALIASES = {
    "addv2": "add",
    "biasadd": "add",
    "sub": "subtract",
    "mul": "multiply",
    "pow": "power",
    "truedivide": "divide",
    "truediv": "divide",
    "realdiv": "divide",
    "absolute": "abs",
    "neg": "negative",
    "concat": "concatenate",
    "clipbyvalue": "clip",
    "amax": "max",
    **{f"reduce{name}": name for name in ("mean", "sum", "max", "min")},
}


def operation(name: str) -> Converter:
    plain_name = name.split(".")[-1].replace("_", "").lower()
    if (found := OPERATIONS.get(_ALIASES.get(plain_name, plain_name))) is None:
        raise UnsupportedError(f"the operation {name!r:.60} is not supported")
    return found


def _argument(call: LayerCall, place: int, *names: str) -> Any:
    """Keras 3 keeps it among the operation's options, and Keras 2 among the call's."""
    found = [call.named.pop(name, None) for name in names]
    found += [plain(call.config.get(name, None)) for name in names]
    return next(
        (one for one in [*found, *call.arguments[place : place + 1]] if one is not None), None
    )


def _function(call: LayerCall, name: str, operands: list[Any], **keywords: Any) -> Value:
    inputs = [one for one in operands if isinstance(one, Value)]
    constants = tuple(None if isinstance(one, Value) else one for one in operands)
    return call.add(ArrayFunction(name, constants, keywords or None), *inputs)


def _binary(name: str, call: LayerCall) -> Value:
    if call.named.pop("data_format", None) not in (None, "NHWC"):
        _refuse("data_format")
    a, b = call.arguments[0], _argument(call, 1, "x2", "y", "b", "bias")
    if isinstance(a, Value) and isinstance(b, Value):
        if name in ("add", "subtract", "multiply") and len(a.shape) == len(b.shape):
            call.arguments = [a, b]
            masked = a.masks or b.masks
            return (
                _function(call, name, [a, b]) if masked else merging.elementwise(call, name.title())
            )
    elif name in ("add", "multiply") and isinstance(b, Value):
        a, b = b, a
    if isinstance(b, int | float) and name in ("add", "subtract"):
        return call.add(ShiftBy(b if name == "add" else -b), a)
    if isinstance(b, int | float) and b and name in ("multiply", "divide"):
        return call.add(ScaleBy(b if name == "multiply" else 1 / b), a)
    return _function(call, name, [a, b])


def _refuse(option: str) -> None:
    raise UnsupportedError(f"its {option} is not supported")


def _unary(name: str, call: LayerCall) -> Value:
    return _function(call, name, [call.x])


def _clip(call: LayerCall) -> Value:
    low = _argument(call, 1, "x_min", "clip_value_min")
    return _function(call, "clip", [call.x, low, _argument(call, 2, "x_max", "clip_value_max")])


def _reduction(name: str, call: LayerCall) -> Value:
    axis, keeps = _argument(call, 1, "axis"), bool(_argument(call, 2, "keepdims"))
    y = _function(call, name, [call.x], axis=axis, keepdims=keeps)
    if not keeps and np.size(axis) == len(call.x.shape):
        # A signal has an axis besides the batch, which would change how this one broadcasts.
        _refuse("result of one number per example (use keepdims=True)")
    return y


def _along_axis(name: str, call: LayerCall) -> Value:
    operands = call.arguments[0] if name == "stack" else [call.x]
    return _function(call, name, operands, axis=_argument(call, 1, "axis") or 0)


def _index(call: LayerCall) -> Value:
    def entry(one: Any) -> Any:
        if isinstance(one, dict):
            one = [one.get(part) for part in ("start", "stop", "step")]
        return one

    key = _argument(call, 1, "key", "slice_spec")
    if len(call.inputs) > 1:
        _refuse("index by a tensor")
    entries = key if isinstance(key, list) else [key]
    if any(isinstance(one, list) for one in entries):
        _refuse("index by a list")
    return _function(call, "index", [call.x], key=[entry(one) for one in entries])


def _reshape(call: LayerCall) -> Value:
    batch, *sizes = _argument(call, 1, "newshape", "shape")
    if batch != -1 or np.prod(sizes) != np.prod([size or 0 for size in call.x.shape]):
        _refuse("change of the number of examples")
    return call.add(Reshape(tuple(sizes)))


def _transpose(call: LayerCall) -> Value:
    batch, *order = _argument(call, 1, "axes", "perm") or [-1]
    if batch != 0:
        _refuse("move of the batch's axis")
    return call.add(Permute(tuple(order), channels_first=False))


def _cast(call: LayerCall) -> Value:
    if _argument(call, 1, "dtype") not in ("float32", "float64"):
        _refuse("cast to another type than float32 or float64")
    return call.add(ScaleBy(1))


def _activation(name: str, call: LayerCall) -> Value:
    found = functions.ACTIVATIONS[name]
    if name == "gelu" and _argument(call, 1, "approximate"):
        found = activations.GELU("tanh")
    elif (
        name == "leaky_relu"
        and (slope := _argument(call, 1, "negative_slope", "alpha")) is not None
    ):
        found = activations.LeakyReLU(slope)
    elif name == "softmax" and _argument(call, 1, "axis") not in (None, -1, len(call.x.shape)):
        _refuse("axis")
    y = core.activated(call, found)
    y.step.mask_use, y.step.masks = "drops", frozenset()
    return y


def _concatenate(call: LayerCall) -> Value:
    axis = _argument(call, 1, "axis")
    if not axis or len(call.inputs) != len(call.arguments[0]) or any(x.masks for x in call.inputs):
        _refuse("joining of constants, of masked series or along the batch")
    return merging.concatenated(call, axis)


for _converter, _names in (
    (_binary, "add subtract multiply divide power maximum minimum matmul"),
    (_unary, "negative abs square sqrt exp log log1p sin cos"),
    (_reduction, "sum mean max min"),
    (_along_axis, "expand_dims squeeze stack"),
    (
        _activation,
        "relu relu6 leaky_relu gelu selu sigmoid silu softmax softplus softsign tanh hard_silu",
    ),
):
    OPERATIONS.update(
        {n.replace("_", ""): functools.partial(_converter, n) for n in _names.split()}
    )
OPERATIONS.update(clip=_clip, getitem=_index, reshape=_reshape, transpose=_transpose, cast=_cast)
OPERATIONS.update(concatenate=_concatenate)


@converts("TFOpLambda SlicingOpLambda", "the operation")
def _tensorflow_function(call: LayerCall) -> Value | list[Value]:
    call.named.pop("name", None)
    return operation(call.config["function"])(call)


@converts("TensorFlowOpLayer", "the operation", "elementwise ones")
def _tensorflow_node(call: LayerCall) -> Value | list[Value]:
    name, constants = call.config["node_def"]["op"], call.config.get("constants", {})
    convert, operands = operation(name), list[Any](call.inputs)
    if set(call.config["node_def"].get("attr", ())) - {"T", "_cloned"}:
        raise UnsupportedError(f"the operation {name!r:.60} with attributes is not supported")
    for place in sorted(constants, key=int):
        operands.insert(int(place), plain(constants[place]))
    call.arguments = operands
    return convert(call)
