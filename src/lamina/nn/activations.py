"""Activation functions. Each can be given as an object or by its name, such as "leaky_relu".

Gradients are derived from these forms, so each is written to have the right slope at 0 and to stay
finite far from it.
"""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal

import numpy as np

from lamina.engine import Array, Context, foreign, gating, ops
from lamina.errors import ConfigError
from lamina.parts import Part
from lamina.validation import Coerce

__all__ = [
    "ELU",
    "GELU",
    "SELU",
    "Activation",
    "Cube",
    "Exponential",
    "HardSigmoid",
    "HardSwish",
    "HardTanh",
    "Identity",
    "LeakyReLU",
    "LogSoftmax",
    "Mish",
    "PositionSoftmax",
    "RReLU",
    "RationalTanh",
    "ReLU",
    "ReLU6",
    "RectifiedTanh",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "Softsign",
    "Swish",
    "Tanh",
    "ThresholdedReLU",
]

SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805


class Activation(Part, family="activation"):
    """A function of a layer's output that keeps its shape.

    A subclass defines `forward(self, x)` or `forward(self, x, context)` in plain NumPy. The
    gradient is derived, unless it also defines `backward(self, x, epsilon)`, which turns the
    gradient of the result into that of `x`. With `traceable = False` both run on real arrays at
    every step.
    """

    traceable: ClassVar[bool] = True

    def forward(self, x: Array, /) -> Array:
        """The activated values."""
        raise ConfigError(f"{type(self).__name__} needs a method forward(self, x).")

    @classmethod
    def adapt(cls, value: Any) -> Any:
        """A function of x is an activation, and None is the identity."""
        if value is None:
            return Identity()
        return FunctionActivation(value) if callable(value) else super().adapt(value)


ActivationLike = Annotated[str | Activation | Callable[..., Any], Coerce(Activation.of)]


class FunctionActivation(Activation, abstract=True):
    """A plain function, used as an activation."""

    function: Callable[..., Any]

    def forward(self, x: Array) -> Array:
        return self.function(x)


def activate(activation: ActivationLike, x: Array, context: Context) -> Array:
    """Apply an activation. Users' own go through the engine's checks on foreign code."""
    part = Activation.of(activation)
    function: Callable[..., Array] = part.forward
    label = type(part).__name__
    if isinstance(part, FunctionActivation):
        function, label = part.function, getattr(part.function, "__name__", repr(part.function))
    elif part.built_in:
        return function(x, context) if _takes_context(function) else function(x)

    def own(x: Array) -> Array:
        return foreign.call(
            function,
            (x, context) if _takes_context(function) else (x,),
            label=f"activation {label}",
            like=x,
            backward=getattr(part, "backward", None),
            traceable=part.traceable,
        )

    mask = context.mask
    if mask is None or mask.shape != x.shape[: mask.ndim]:
        return own(x)
    # Masked steps are zeros, where users' code may give NaN. That must reach no gradient.
    present = mask.reshape(*mask.shape, *[1] * (x.ndim - mask.ndim))
    y = own(np.where(present, x, ops.custom_gradient(x, x, lambda g, _: _finite(g))))
    return np.where(present, y, _finite(y))


def _finite(x: Array) -> Array:
    return np.where(np.isfinite(x), x, 0)


def _takes_context(function: Callable[..., Any]) -> bool:
    try:
        second = list(inspect.signature(function).parameters.values())[1]
    except (IndexError, ValueError):  # Compiled functions may have no signature.
        return False
    required = second.default is second.empty and second.kind is second.POSITIONAL_OR_KEYWORD
    return required or second.name == "context"


def softplus(x: Array) -> Array:
    """ln(1 + exp(x)), without overflow."""
    y = np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))
    # The kinks of the two terms cancel, but their derived slopes at 0 would not add up to 1/2.
    return ops.custom_gradient(y, x, lambda g, x: g * ops.sigmoid(x))


class Identity(Activation, aliases=("linear",)):
    """x."""

    def forward(self, x: Array) -> Array:
        return x


class Sigmoid(Activation, aliases=("logistic",)):
    """1 / (1 + exp(-x))."""

    def forward(self, x: Array) -> Array:
        return ops.sigmoid(x)


class Softmax(Activation):
    """exp(x) / sum(exp(x)) over the features, for each example, time step or pixel."""

    def forward(self, x: Array) -> Array:
        return ops.softmax(x)


class LogSoftmax(Activation):
    """ln(softmax(x)), without overflow."""

    def forward(self, x: Array) -> Array:
        return ops.log_softmax(x)


class PositionSoftmax(Activation):
    """Softmax over the time steps of a series, or along each row of an image, in each channel.

    It is what DL4J's softmax computes in a hidden layer whose arrays have their channels first.
    """

    def forward(self, x: Array) -> Array:
        return np.swapaxes(ops.softmax(np.swapaxes(x, -1, -2)), -1, -2)


class Tanh(Activation):
    """The hyperbolic tangent."""

    def forward(self, x: Array) -> Array:
        return np.tanh(x)


class ReLU(Activation, named="relu"):
    """max(x, 0), with a slope of 0 at 0.

    Nair and Hinton 2010, "Rectified linear units improve restricted Boltzmann machines". With
    options, as in Keras: x from `threshold` up and negative_slope * (x - threshold) below it, then
    capped at `max_value`.
    """

    max_value: float | None = None
    negative_slope: float = 0.0
    threshold: float = 0.0

    def forward(self, x: Array) -> Array:
        if self.negative_slope or self.threshold:
            y = np.where(x < self.threshold, self.negative_slope * (x - self.threshold), x)
        else:
            y = np.maximum(x, 0)
        return y if self.max_value is None else np.minimum(y, self.max_value)


class ReLU6(Activation, named="relu6"):
    """min(max(x, 0), 6) (Krizhevsky 2010, "Convolutional deep belief networks on CIFAR-10")."""

    def forward(self, x: Array) -> Array:
        return np.minimum(np.maximum(x, 0), 6)


class LeakyReLU(Activation, named="leaky_relu", aliases=("leakyrelu", "lrelu")):
    """x, or alpha * x below 0. The default is that of DL4J, PyTorch and JAX; Keras's is larger.

    Maas et al. 2013, "Rectifier nonlinearities improve neural network acoustic models".
    """

    alpha: float = 0.01

    def forward(self, x: Array) -> Array:
        return np.where(x < 0, self.alpha * x, x)


class ThresholdedReLU(Activation, named="thresholded_relu", aliases=("thresholdedrelu",)):
    """x above `theta`, and 0 elsewhere (Konda et al. 2015, arXiv:1402.3337)."""

    theta: float = 1.0

    def forward(self, x: Array) -> Array:
        return np.where(x <= self.theta, 0, x)


class RReLU(Activation, named="rrelu"):
    """A leaky ReLU whose slope is drawn for each element, between `lower` and `upper`.

    Xu et al. 2015, arXiv:1505.00853. At inference the slope is the mean of the two. DL4J then
    computes max(x, that mean) instead, which `inference="floor"` selects.
    """

    lower: float = 1 / 8
    upper: float = 1 / 3
    inference: Literal["leaky", "floor"] = "leaky"

    def check(self) -> None:
        if self.lower > self.upper:
            raise ConfigError(f"RReLU: lower ({self.lower}) cannot exceed upper ({self.upper}).")

    def forward(self, x: Array, context: Context | None = None) -> Array:
        slope = (self.lower + self.upper) / 2
        if context is not None and context.training:
            slope = self.lower + (self.upper - self.lower) * context.random.uniform(x.shape)
        elif self.inference == "floor":
            return np.maximum(x, slope)
        return np.where(x < 0, slope * x, x)


class ELU(Activation):
    """x, or alpha * (exp(x) - 1) below 0 (Clevert et al. 2016, arXiv:1511.07289)."""

    alpha: float = 1.0

    def forward(self, x: Array) -> Array:
        return np.where(x < 0, self.alpha * np.expm1(np.minimum(x, 0)), x)


class SELU(Activation):
    """1.0507 * (x, or 1.6733 * (exp(x) - 1) below 0) (Klambauer et al. 2017, arXiv:1706.02515).

    With "lecun_normal" weights it keeps activations at a mean of 0 and a variance of 1.
    """

    def forward(self, x: Array) -> Array:
        below = np.expm1(np.where(x > 0, 0, x))  # A minimum would have no slope at 0.
        return SELU_SCALE * np.where(x > 0, x, SELU_ALPHA * below)


class GELU(Activation):
    """x * P(z < x) for a standard normal z, or an approximation of it.

    Hendrycks and Gimpel 2016, arXiv:1606.08415. The forms are:

    - "sigmoid": x * sigmoid(1.702 x), DL4J's default. It is within 0.021 of the exact function.
    - "tanh": x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3))) / 2, JAX's default; within 0.0005.
    - "exact": x * (1 + erf(x / sqrt(2))) / 2, as in PyTorch, Keras and BERT.
    - "dl4j_tanh": DL4J's `precise` form, which is the same but cubes the 0.044715 too.
    """

    form: Literal["sigmoid", "tanh", "exact", "dl4j_tanh"] = "sigmoid"

    def forward(self, x: Array) -> Array:
        if self.form == "sigmoid":
            return gating.self_gated(x, 1.702 * x, 1.702)
        if self.form == "exact":
            return gating.exact_gelu(x)
        return gating.tanh_gelu(x, 0.044715 if self.form == "tanh" else 0.044715**3)


class Swish(Activation, aliases=("silu",)):
    """x * sigmoid(x) (Ramachandran et al. 2017, arXiv:1710.05941)."""

    def forward(self, x: Array) -> Array:
        return gating.self_gated(x, x, 1)


class Mish(Activation):
    """x * tanh(softplus(x)) (Misra 2019, arXiv:1908.08681)."""

    def forward(self, x: Array) -> Array:
        return x * np.tanh(softplus(x))


class Softplus(Activation):
    """ln(1 + exp(x)), a smooth ReLU that is always positive."""

    def forward(self, x: Array) -> Array:
        return softplus(x)


class Softsign(Activation):
    """x / (1 + |x|)."""

    def forward(self, x: Array) -> Array:
        return x / (1 + np.abs(x))


class HardSigmoid(Activation, aliases=("hardsigmoid",)):
    """clip(slope * x + 0.5, 0, 1). PyTorch, JAX and Keras 3 have a slope of 1/6."""

    slope: float = 0.2

    def forward(self, x: Array) -> Array:
        return np.clip(self.slope * x + 0.5, 0, 1)


class HardSwish(Activation, aliases=("hardswish", "hard_silu")):
    """x * clip(x / 6 + 0.5, 0, 1) (Howard et al. 2019, arXiv:1905.02244)."""

    def forward(self, x: Array) -> Array:
        return x * np.clip(x * (1 / 6) + 0.5, 0, 1)


class HardTanh(Activation, aliases=("hardtanh",)):
    """clip(x, -1, 1)."""

    def forward(self, x: Array) -> Array:
        return np.clip(x, -1, 1)


class RationalTanh(Activation, aliases=("rationaltanh",)):
    """1.7159 * sign(y) * (1 - 1 / (1 + |y| + y^2 + 1.41645 y^4)), with y = 2x / 3.

    An approximation of LeCun's 1.7159 * tanh(2x / 3) (Kalinovskii and Spitsyn 2015,
    arXiv:1508.01292).
    """

    def forward(self, x: Array) -> Array:
        # The function is flat to the last digit at the clip, and y^4 still fits float32.
        y = np.clip(2 / 3 * x, -1e4, 1e4)
        size = np.abs(y)
        # One fraction, odd in y, because the form with sign(y) has a derived slope of 0 at 0.
        rest = 1 + size * (1 + 1.41645 * y * y)
        return 1.7159 * y / (size + 1 / rest)


class RectifiedTanh(Activation, aliases=("rectifiedtanh",)):
    """max(tanh(x), 0)."""

    def forward(self, x: Array) -> Array:
        return np.maximum(np.tanh(x), 0)


class Exponential(Activation):
    """exp(x), for rates and scales. It stops growing at x = 80, so as to fit float32."""

    def forward(self, x: Array) -> Array:
        return np.exp(np.minimum(x, 80))


class Cube(Activation):
    """x^3 (Chen and Manning 2014, "A fast and accurate dependency parser")."""

    def forward(self, x: Array) -> Array:
        return x * x * x
