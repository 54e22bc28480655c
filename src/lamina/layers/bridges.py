"""Layers that bridge what imported models may state and Lamina's layers leave implicit."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, replace
from typing import Any, ClassVar

from lamina.errors import ShapeError
from lamina.layers.axes import from_outside
from lamina.layers.base import Inputs, Layer, LayerContext, Parameters, run
from lamina.layers.parameters import Declared
from lamina.layers.signal import Signal
from lamina.layers.wrappers import Wrapper
from lamina.nn.schedules import Fixed
from lamina.validation import Natural, NonNegative


class AsSeries(Layer):
    """The same array, channels-last, whose axis 1 is time or, with `series=False`, is not."""

    needs_given_steps = True

    series: bool = True

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        (x,) = inputs
        if x.shape.series:
            context.needs_whole_series()
        return from_outside(x.shape.to_outside(x.value), False, self.series)


class AsState(Layer):
    """Its inputs as one state, which a recurrent layer starts from as `"<name>.state"`."""

    arity: ClassVar[tuple[int, int | None]] = (1, None)

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        if len({tuple(x.shape) for x in inputs}) > 1:
            raise ShapeError("the members of a state must have one shape.")
        return Signal(inputs[0].value, state=tuple(x.value for x in inputs))


class StateMember(Layer):
    """One array of the `"<name>.state"` that it reads: for an LSTM, 0 is h and 1 is c."""

    index: Natural

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        (x,) = inputs
        if self.index >= len(x.state):
            raise ShapeError(f"its input has no state with a member {self.index}.")
        return Signal(x.state[self.index], channels_first=x.channels_first)


class PerParameter(Wrapper):
    """A layer whose parameters do not all train alike.

    Attributes:
        fixed: The keys of those that never change.
        penalties: By key, the coefficients (l1, l2). Such a parameter counts as a weight.
    """

    _: KW_ONLY
    fixed: tuple[str, ...] = ()
    penalties: Mapping[str, tuple[NonNegative, NonNegative]] | None = None

    @property
    def reads_backwards(self) -> bool:
        return Layer.of(self.inner).reads_backwards

    def parameters(self, shape: Any) -> dict[str, Declared]:
        found = super().parameters(shape)
        for key, param in found.items():
            if key in self.fixed:
                found[key] = replace(param, frozen=True)
            elif self.penalties and key in self.penalties:
                own = dict(zip(("l1", "l2"), map(Fixed, self.penalties[key]), strict=True))
                found[key] = replace(param, role="weight", options={**param.options, **own})
        return found

    def apply(self, p: Parameters, inputs: Inputs, context: LayerContext) -> Signal:
        return run(self.inner, p, inputs, context)

    @property
    def title(self) -> str:
        return str(self.inner.title)
