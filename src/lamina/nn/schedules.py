"""Schedules: learning rates, and other numbers, that change as training goes on.

A schedule is evaluated in Python before each step, and its value is an input of that step. Below,
i is the number of finished iterations or, with `per="epoch"`, of finished epochs.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY
from numbers import Real
from typing import Annotated, Any, Literal

from lamina.errors import ConfigError
from lamina.parts import Part
from lamina.validation import Coerce, Count, Natural, NonNegative, Positive


class Schedule(Part, family="schedule"):
    """A number that depends on how far training has come. Subclasses define `value`.

    Example:
        >>> import lamina as lm
        >>> lm.StepSchedule(0.1, decay=0.5, step=10, per="epoch").value(iteration=4000, epoch=25)
        0.025
    """

    def value(self, iteration: int, epoch: int) -> float:
        """The number to use after `iteration` updates and `epoch` passes over the data."""
        raise ConfigError(f"{type(self).__name__} needs a method value(self, iteration, epoch).")

    def has_ended(self, iteration: int, epoch: int) -> bool:
        """Whether it has decayed to 0 for good by then. Such a schedule defines `partway`."""
        return False

    def partway(self, share: float) -> float:
        """The value after that share of its whole length."""
        raise NotImplementedError

    def repeated(self, iteration: int, epoch: int) -> float:
        """The value if it started again each time that it ends."""
        return self.value(iteration, epoch)

    @classmethod
    def of(cls, value: Any) -> Any:
        """As `Part.of`; a dict with no "type" maps iterations to values."""
        if isinstance(value, Mapping) and "type" not in value:
            return MapSchedule(dict(value))
        return super().of(value)

    @classmethod
    def adapt(cls, value: Any) -> Any:
        """A number stays fixed, and a function is called with the iteration."""
        if isinstance(value, Real):
            return Fixed(float(value))
        if callable(value):
            return FunctionSchedule(value)
        raise ConfigError(f"Expected a schedule, a number or a function, got {value!r}.")


ScheduleLike = Annotated[
    float | Schedule | Mapping[int, float] | Callable[[int], float], Coerce(Schedule.of)
]


class Fixed(Schedule):
    """The same number throughout."""

    constant: NonNegative

    def value(self, iteration: int, epoch: int) -> float:
        return self.constant

    def __repr__(self) -> str:
        return repr(self.constant)


class FunctionSchedule(Schedule, abstract=True):
    """A plain function of the iteration."""

    function: Callable[[int], float]

    def value(self, iteration: int, epoch: int) -> float:
        value = self.function(iteration)
        if not (isinstance(value, Real) and 0 <= float(value) < math.inf):
            raise ConfigError(
                f"The schedule {self.function!r} returned {value!r} at iteration {iteration}. "
                "It must return a finite number that is not negative."
            )
        return float(value)


class CountedSchedule(Schedule, abstract=True):
    """A function of one counter, which `per` chooses."""

    _: KW_ONLY
    per: Literal["iteration", "epoch"] = "iteration"

    def value(self, iteration: int, epoch: int) -> float:
        return self.at(epoch if self.per == "epoch" else iteration)

    def has_ended(self, iteration: int, epoch: int) -> bool:
        return (epoch if self.per == "epoch" else iteration) >= self._end

    def partway(self, share: float) -> float:
        return self.at(int(share * self._end))

    def repeated(self, iteration: int, epoch: int) -> float:
        return self.at(int((epoch if self.per == "epoch" else iteration) % self._end))

    @property
    def _end(self) -> float:
        return math.inf

    def at(self, i: int) -> float:
        """The value when the counter is `i`."""
        raise NotImplementedError


class MapSchedule(CountedSchedule, named="map"):
    """The entry of `values` with the largest key that is at most i."""

    values: dict[Natural, NonNegative]

    def check(self) -> None:
        if 0 not in self.values:
            raise ConfigError("MapSchedule: values needs an entry for 0, where training starts.")

    def at(self, i: int) -> float:
        return self.values[max(start for start in self.values if start <= i)]


class ExponentialSchedule(CountedSchedule, named="exponential"):
    """initial * gamma^i."""

    initial: NonNegative
    gamma: NonNegative

    def at(self, i: int) -> float:
        return self.initial * self.gamma**i


class InverseSchedule(CountedSchedule, named="inverse"):
    """initial / (1 + gamma * i)^power."""

    initial: NonNegative
    gamma: NonNegative
    power: float = 1.0

    def at(self, i: int) -> float:
        return self.initial * math.pow(1 + self.gamma * i, -self.power)


class StepSchedule(CountedSchedule, named="step"):
    """initial * decay^floor(i / step)."""

    initial: NonNegative
    decay: NonNegative
    step: Positive

    def at(self, i: int) -> float:
        return self.initial * self.decay ** math.floor(i / self.step)


class PolySchedule(CountedSchedule, named="poly"):
    """final + (initial - final) * (1 - i / steps)^power, and `final` from `steps` on.

    DL4J has a plus for the minus, so that its rate grows until it drops to 0.
    """

    initial: NonNegative
    power: float
    steps: Count
    final: NonNegative = 0.0

    @property
    def _end(self) -> float:
        return math.inf if self.final else self.steps

    def at(self, i: int) -> float:
        share = math.pow(1 - i / self.steps, self.power) if i < self.steps else 0.0
        return self.final + (self.initial - self.final) * share


class SigmoidSchedule(CountedSchedule, named="sigmoid"):
    """initial / (1 + exp(-gamma * (i - midpoint))), which falls if `gamma` is negative."""

    initial: NonNegative
    gamma: float
    midpoint: int

    def at(self, i: int) -> float:
        z = self.gamma * (i - self.midpoint)
        return self.initial * math.exp(min(z, 0)) / (1 + math.exp(-abs(z)))


class CycleSchedule(CountedSchedule, named="cycle"):
    """The one-cycle policy (Smith 2018, arXiv:1803.09820), repeated every `length` counts.

    The value climbs in a straight line from `initial` to `peak` and returns. Over the cycle's last
    `annealing` counts it is multiplied by `decay` at each.
    """

    initial: NonNegative
    peak: NonNegative
    length: Count
    annealing: Natural = 0
    decay: Positive = 0.1

    def check(self) -> None:
        if self.annealing > self.length:
            raise ConfigError(
                f"CycleSchedule: annealing ({self.annealing}) is a part of the cycle, "
                f"so it cannot exceed length ({self.length})."
            )

    def at(self, i: int) -> float:
        position, climb = i % self.length, (self.length - self.annealing) // 2
        if position < 2 * climb:
            return self.peak - (self.peak - self.initial) * abs(position - climb) / climb
        return self.initial * self.decay ** (position + self.annealing - self.length)


class CosineSchedule(CountedSchedule, named="cosine"):
    """A linear warm-up, then half a cosine from `peak` down to `final`, reached at `steps`.

    Loshchilov and Hutter 2017, arXiv:1608.03983. `steps` includes the warm-up, as in Optax. The
    warm-up is peak * (i + 1) / warmup, where Optax starts at 0 and so wastes the first update.
    """

    peak: NonNegative
    steps: Count
    warmup: Natural = 0
    final: NonNegative = 0.0

    def check(self) -> None:
        if self.warmup >= self.steps:
            raise ConfigError(
                f"CosineSchedule: steps ({self.steps}) includes the warm-up, "
                f"so it must exceed warmup ({self.warmup})."
            )

    @property
    def _end(self) -> float:
        return math.inf if self.final else self.steps

    def at(self, i: int) -> float:
        if i < self.warmup:
            return self.peak * (i + 1) / self.warmup
        progress = min((i - self.warmup) / (self.steps - self.warmup), 1)
        return self.final + (self.peak - self.final) * (1 + math.cos(math.pi * progress)) / 2


class RampSchedule(Schedule, named="ramp"):
    """Another schedule with a linear warm-up: base * min(1, (iteration + 1) / steps)."""

    base: ScheduleLike
    steps: Count

    def value(self, iteration: int, epoch: int) -> float:
        base: Schedule = Schedule.of(self.base)
        return base.value(iteration, epoch) * min(1, (iteration + 1) / self.steps)

    def has_ended(self, iteration: int, epoch: int) -> bool:
        return bool(Schedule.of(self.base).has_ended(iteration, epoch))

    def partway(self, share: float) -> float:
        return float(Schedule.of(self.base).partway(share))

    def repeated(self, iteration: int, epoch: int) -> float:
        return float(Schedule.of(self.base).repeated(iteration, epoch))


class ComplementSchedule(Schedule, named="complement"):
    """1 - base: turns a schedule of the share kept, as DL4J's dropout has, into a rate."""

    base: ScheduleLike

    def value(self, iteration: int, epoch: int) -> float:
        base: Schedule = Schedule.of(self.base)
        return 1 - base.value(iteration, epoch)
