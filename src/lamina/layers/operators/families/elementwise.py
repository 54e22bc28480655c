"""Arithmetic, comparisons, logic, casts and activations."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lamina.engine import Array, ops
from lamina.engine.primitives.elementwise import EXP
from lamina.engine.primitives.moves import REDUCE
from lamina.engine.tensor import Tensor, tensor
from lamina.errors import ConfigError
from lamina.layers.base import LayerContext
from lamina.layers.operators.constants import fixed, number
from lamina.layers.operators.matching import matched
from lamina.layers.operators.registry import operator
from lamina.nn.activations import GELU


def _unary(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    return lambda x: function(x)


def _binary(function: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    return lambda a, b: function(*matched(a, b))


def _variadic(function: Callable[[Array, Array], Array]) -> Callable[..., Array]:
    return lambda *operands: functools.reduce(function, operands)


_UNARY: dict[str, Callable[[Array], Array]] = {
    "Abs": np.abs,
    "Neg": np.negative,
    "Sign": np.sign,
    "Reciprocal": np.reciprocal,
    "Ceil": np.ceil,
    "Floor": np.floor,
    "Round": np.rint,
    "Sqrt": np.sqrt,
    "Erf": ops.erf,
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Log1p": np.log1p,
    "Sin": np.sin,
    "Cos": np.cos,
    "Tan": np.tan,
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Asin": np.arcsin,
    "Acos": np.arccos,
    "Atan": np.arctan,
    "Asinh": np.arcsinh,
    "Atanh": np.arctanh,
    "Tanh": np.tanh,
    "Sigmoid": ops.sigmoid,
    "Not": np.logical_not,
    "IsNaN": np.isnan,
    "Acosh": lambda x: np.log(x + np.sqrt((x - 1) * (x + 1))),
    "Relu": lambda x: np.maximum(x, 0),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Softsign": lambda x: x / (1 + abs(x)),
    "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "HardSwish": lambda x: x * np.clip(x * (1 / 6) + 0.5, 0, 1),
}
_BINARY: dict[str, Callable[[Array, Array], Array]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Xor": np.logical_xor,
    "PRelu": lambda x, slope: np.where(x < 0, x * slope, x),
}
_VARIADIC: dict[str, Any] = {"Sum": np.add, "Max": np.maximum, "Min": np.minimum}

for _name, _function in _UNARY.items():
    operator(_name)(_unary(_function))
for _name, _pairwise in _BINARY.items():
    operator(_name)(_binary(_pairwise))
for _name, _pairwise in _VARIADIC.items():
    operator(_name)(_variadic(_pairwise))


@operator("Log")
def log(x: Array) -> Array:
    """A sum of exponentials whose largest is 1, as in a log-softmax, keeps the others' digits."""
    node = tensor(x).value.node
    if node.op is not REDUCE or node.attrs["kind"] != "sum" or node.inputs[0].node.op is not EXP:
        return np.log(x)
    terms: Array = Tensor(node.inputs[0])
    ones = (terms == 1).sum(node.attrs["axes"], keepdims=True)
    excess = (terms - (terms == 1)).sum(node.attrs["axes"], keepdims=True) + (ones - 1)
    return np.where(ones > 0, np.log1p(np.where(ones > 0, excess, 0)), np.log(x))


@operator("Identity")
def identity(x: Array, *, detached: int = 0) -> Array:
    """`detached`, which is not ONNX's, stops the gradient, as PyTorch's `detach` does."""
    return ops.stop_gradient(x) if detached else x


@operator("Cast")
def cast(x: Array, *, to: int = 0, saturate: int = 1, round_mode: str = "up") -> Array:
    """Every result is converted to its declared type. The options are for 8-bit floats."""
    return x


@operator("Dropout")
def dropout(
    x: Array,
    ratio: Any = 0.5,
    training_mode: Any = None,
    *,
    seed: int = 0,
    follows_mode: int = 0,
    context: LayerContext,
) -> list[Array]:
    """With `follows_mode`, which is not ONNX's, it drops values while the network trains."""
    enabled = follows_mode if training_mode is None else number(training_mode, "training mode")
    keep = 1 - (0.5 if ratio is None else number(ratio, "ratio")) if enabled else 1
    if keep != 1 and not follows_mode:
        raise ConfigError("it drops values at random. Export the model in evaluation mode.")
    if keep == 1 or not context.training:
        return [x, np.ones_like(x, bool)]
    kept = context.random.uniform(x.shape) < keep
    return [np.where(kept, x * (1 / keep if keep else 0), 0), kept]


@operator("Mean")
def mean(*operands: Array) -> Array:
    return functools.reduce(np.add, operands) / len(operands)


@operator("Div")
def divide(a: Array, b: Array) -> Array:
    """Integers are rounded towards zero."""
    if a.dtype.kind == "f":
        return a / b
    down = a // b
    return np.where(down < 0, -(-a // b), down)


@operator("Mod")
def modulo(a: Array, b: Array, *, fmod: int = 0) -> Array:
    if a.dtype.kind != "f":
        return a - divide(a, b) * b if fmod else a % b
    return a - (np.trunc(a / b) if fmod else np.floor(a / b)) * b


@operator("Pow")
def power(x: Array, exponent: Array) -> Array:
    if x.dtype.kind == "f":
        return x**exponent
    given = fixed(exponent)
    if given is not None and given.shape == () and given in range(1, 64):
        return x ** int(given)
    # A float's power may fall just short of the whole number that it stands for.
    result = x.astype(float) ** exponent
    return np.where(abs(result - np.rint(result)) < 1e-6 * abs(result), np.rint(result), result)


@operator("Where")
def where(condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition, a, b)


@operator("Clip")
def clip(x: Array, min: Any = None, max: Any = None) -> Array:
    return np.clip(x, min, max)


@operator("IsInf")
def is_infinite(x: Array, *, detect_negative: int = 1, detect_positive: int = 1) -> Array:
    return ((x == np.inf) & bool(detect_positive)) | ((x == -np.inf) & bool(detect_negative))


@operator("LeakyRelu")
def leaky_relu(x: Array, *, alpha: float = 0.01) -> Array:
    return np.where(x > 0, x, alpha * x)


@operator("ThresholdedRelu")
def thresholded_relu(x: Array, *, alpha: float = 1.0) -> Array:
    return np.where(x > alpha, x, 0)


@operator("Elu")
def elu(x: Array, *, alpha: float = 1.0) -> Array:
    return np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0)))


@operator("Selu")
def selu(x: Array, *, alpha: float = 1.67326319217681, gamma: float = 1.05070102214813) -> Array:
    return gamma * elu(x, alpha=alpha)


@operator("Celu")
def celu(x: Array, *, alpha: float = 1.0) -> Array:
    return np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0) / alpha))


@operator("HardSigmoid")
def hard_sigmoid(x: Array, *, alpha: float = 0.2, beta: float = 0.5) -> Array:
    return np.clip(alpha * x + beta, 0, 1)


@operator("Swish")
def swish(x: Array, *, alpha: float = 1.0) -> Array:
    return x * ops.sigmoid(alpha * x)


@operator("Gelu")
def gelu(x: Array, *, approximate: str = "none") -> Array:
    return GELU("tanh" if approximate == "tanh" else "exact").forward(x)


@operator("Shrink")
def shrink(x: Array, *, bias: float = 0.0, lambd: float = 0.5) -> Array:
    return np.where(abs(x) > lambd, x - np.sign(x) * bias, 0)


@operator("Softmax")
def softmax(x: Array, *, axis: int = -1) -> Array:
    return np.moveaxis(ops.softmax(np.moveaxis(x, axis, -1)), -1, axis)


@operator("LogSoftmax")
def log_softmax(x: Array, *, axis: int = -1) -> Array:
    shifted = x - ops.stop_gradient(x.max(axis, keepdims=True))
    return shifted - log(np.exp(shifted).sum(axis, keepdims=True))


@operator("Hardmax")
def hardmax(x: Array, *, axis: int = -1) -> Array:
    return np.moveaxis(ops.one_hot(np.argmax(x, axis), x.shape[axis]), -1, axis)


def _over_trailing_axes(function: Callable[[Array], Array]) -> Callable[..., Array]:
    """Before opset 13, these took all axes from `axis` on as one."""

    def flattened(x: Array, *, axis: int = 1) -> Array:
        return function(x.reshape(*x.shape[:axis], math.prod(x.shape[axis:]))).reshape(x.shape)

    return flattened


for _name, _function in {"Softmax": softmax, "LogSoftmax": log_softmax, "Hardmax": hardmax}.items():
    operator(_name, until=12)(_over_trailing_axes(_function))
