"""What a loss is, and how one is applied to an output layer."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar

import numpy as np

from lamina.engine import Array, Context, dims, foreign
from lamina.errors import ConfigError
from lamina.nn.activations import Activation, ActivationLike, activate
from lamina.parts import Part
from lamina.validation import Coerce


class Loss(Part, family="loss"):
    """How wrong each row of an output is.

    A subclass defines `forward(self, y, output)` in plain NumPy. The gradient is derived, unless it
    also defines `backward(self, y, output)`, the gradient of each row's loss with respect to that
    row of `output`. With `traceable = False` both run on real arrays at every step.
    """

    traceable: ClassVar[bool] = True
    default_activation: ClassVar[str] = "identity"
    # Whether it compares by ratios or logarithms, so that its labels must not be shifted.
    relative: ClassVar[bool] = False

    def forward(self, y: Array, output: Array) -> Array:
        """One value per row, from the labels and the activated output."""
        raise ConfigError(f"{type(self).__name__} needs a method forward(self, y, output).")

    def label_width(self, outputs: int) -> int:
        """The width of a label for this many outputs. A `ConfigError` if the loss has none."""
        return outputs

    def masked(self, y: Array, output: Array, present: Array) -> Array:
        """`forward` over those entries of `y` where `present`, which broadcasts to it, is true."""
        return self.forward(np.where(present, y, 0), np.where(present, output, 0))

    def fused(
        self, y: Array, z: Array, activation: Activation, present: Array | None
    ) -> Array | None:
        """The rows' losses straight from the preactivation `z`, if there is a stabler form so."""
        return None

    @classmethod
    def adapt(cls, value: Any) -> Any:
        """A function of (y, output) is a loss."""
        return FunctionLoss(value) if callable(value) else super().adapt(value)


LossLike = Annotated[str | Loss | Callable[..., Any], Coerce(Loss.of)]


class FunctionLoss(Loss, abstract=True):
    """A plain function, used as a loss."""

    function: Callable[..., Any]

    def forward(self, y: Array, output: Array) -> Array:
        return self.function(y, output)


def row_losses(
    loss: LossLike,
    y: Array,
    preactivation: Array,
    activation: ActivationLike,
    context: Context,
    present: Array | None = None,
) -> Array:
    """The loss of each row, shaped like `y` less its last axis.

    `present` masks rows or, if it is shaped like `y`, single outputs. Labels that it leaves out
    affect no other value and no gradient. The value of a row that is left out means nothing.
    """
    part, activation = Loss.of(loss), Activation.of(activation)
    part.label_width(preactivation.shape[-1])
    if present is not None:
        present = (present if present.ndim == y.ndim else present[..., None]) > 0
    if not part.built_in or isinstance(part, FunctionLoss):
        return _foreign_rows(part, y, activate(activation, preactivation, context), present)
    if (rows := part.fused(y, preactivation, activation, present)) is not None:
        return rows
    output = activate(activation, preactivation, context)
    return part.forward(y, output) if present is None else part.masked(y, output, present)


def _foreign_rows(loss: Loss, y: Array, output: Array, present: Array | None) -> Array:
    if present is not None:
        y, output = np.where(present, y, 0), np.where(present, output, 0)
    named = loss.function if isinstance(loss, FunctionLoss) else type(loss)
    own, shape = getattr(loss, "backward", None), y.shape[:-1]
    # Each step or pixel is a row, so that code written for vectors serves series and images too.
    y, output = (x.reshape(dims.product(shape), x.shape[-1]) for x in (y, output))
    rows = foreign.call(
        loss.forward,
        (y, output),
        label=f"loss {getattr(named, '__name__', repr(named))}",
        like=y[..., 0],
        backward=own and (lambda y, output, epsilon: own(y, output) * epsilon[..., None]),
        traceable=loss.traceable,
    )
    return np.reshape(rows, shape)
