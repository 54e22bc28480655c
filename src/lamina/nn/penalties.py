"""Weight decay. The network does its arithmetic, with that of the L1 and L2 penalties."""

from collections.abc import Mapping
from typing import Annotated, Any

from lamina.nn.schedules import Schedule, ScheduleLike
from lamina.parts import Part
from lamina.validation import Coerce


class WeightDecay(Part, family="weight decay"):
    """Adds coefficient * w to the updater's step, times the learning rate if `scaled`.

    Loshchilov and Hutter 2019, arXiv:1711.05101. An L2 penalty is added to the gradient instead,
    where an adaptive updater rescales it.
    """

    coefficient: ScheduleLike
    scaled: bool = True

    @classmethod
    def of(cls, value: Any) -> Any:
        """`value` itself, the decay that a dict describes, or one with `value` as coefficient."""
        if isinstance(value, cls):
            return value
        if isinstance(value, Mapping) and "coefficient" in value:
            return cls(**{name: option for name, option in value.items() if name != "type"})
        return cls(Schedule.of(value))


# The family has this one member.
WeightDecay.members[WeightDecay.saved_as] = WeightDecay

WeightDecayLike = Annotated[float | Schedule | WeightDecay, Coerce(WeightDecay.of)]
