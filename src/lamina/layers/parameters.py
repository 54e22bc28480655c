"""How a layer states its parameters, and the options that the network applies to them."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated, Any, Literal

from lamina.effort import spend
from lamina.nn.constraints import Constraint
from lamina.nn.gradient_normalization import GradientNormalizationLike
from lamina.nn.initializers import InitializerLike
from lamina.nn.penalties import WeightDecayLike
from lamina.nn.schedules import ScheduleLike
from lamina.nn.updaters import UpdaterLike
from lamina.nn.weight_noise import WeightNoiseLike
from lamina.parts import Part, fields
from lamina.validation import Coerce

Role = Literal["weight", "bias", "gain", "statistic"]


def _constraints(value: Any) -> tuple[Constraint, ...]:
    return tuple(map(Constraint.of, value if isinstance(value, list | tuple) else [value]))


Constraints = Annotated[
    str | Constraint | tuple[str | Constraint, ...] | list[str | Constraint], Coerce(_constraints)
]


class ParameterOptions(Part, abstract=True):
    """The options of a layer with parameters. None leaves the choice to the network.

    The plain options apply to weights, and those that start with `bias_` to biases. `updater`,
    `gradient_normalization` and `constraints` cover every trained parameter.
    """

    _: KW_ONLY
    init: InitializerLike | None = None
    updater: UpdaterLike | None = None
    l1: ScheduleLike | None = None
    l2: ScheduleLike | None = None
    weight_decay: WeightDecayLike | None = None
    gradient_normalization: GradientNormalizationLike | None = None
    constraints: Constraints | None = None
    weight_noise: WeightNoiseLike | None = None
    bias_init: InitializerLike | None = None
    bias_updater: UpdaterLike | None = None
    bias_l1: ScheduleLike | None = None
    bias_l2: ScheduleLike | None = None
    bias_weight_decay: WeightDecayLike | None = None

    def parameter_options(self) -> dict[str, Any]:
        """Those of these options that are set."""
        values = {name: getattr(self, name) for name in fields(ParameterOptions)}
        return {name: value for name, value in values.items() if value is not None}


@dataclass(frozen=True)
class Param:
    """One parameter of a layer.

    Attributes:
        shape: Its shape.
        init: Its first values: an initialiser or an array. By default a weight follows the `init`
            option, a bias `bias_init`, a gain starts at 1 and a statistic at 0.
        role: A "weight" is penalised and a "bias" is not, unless asked; a "gain" never is. A
            "statistic" is not trained. By default the keys "b" and "bias" are biases, and the rest
            weights.
        order: "C" or "F", its order in the flat vector.
        fans: (fan in, fan out), for initialisers. By default the last axis is the outputs.
        axes: The axes that feed one output unit, for constraints. By default all but the last.
        pretrain_only: Whether supervised training leaves it alone.
        lookup: Whether it is a table of which a step reads a few rows, by index. Its gradient is
            then kept as those rows, where that changes no result.
        sparse: For such a table, whether an update leaves the rows without a gradient alone.
    """

    shape: tuple[int, ...]
    init: Any = None
    _: KW_ONLY
    role: Role | None = None
    order: Literal["C", "F"] = "C"
    fans: tuple[float, float] | None = None
    axes: tuple[int, ...] | None = None
    pretrain_only: bool = False
    lookup: bool = False
    sparse: bool = False

    def __post_init__(self) -> None:
        spend()


@dataclass(frozen=True, kw_only=True)
class Declared(Param):
    """A parameter, with what the layers around it have added.

    Attributes:
        key: Its key in the layer that stated it, without the prefixes that wrappers add.
        owner: Where that layer lies among nested networks and lists, as their prefix.
        frozen: Whether it is inside `Frozen`.
        options: The options of the layers that it belongs to, the innermost winning.
        fallback: The options of a network that was used as a layer, which yield to all others.
    """

    key: str
    owner: str = ""
    frozen: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)
    fallback: Mapping[str, Any] = field(default_factory=dict)


def affine_parameters(
    inputs: int, outputs: int, bias: bool = True, prefix: str = "", pretrain_only: bool = False
) -> dict[str, Param]:
    """`W` (inputs, outputs) in column-major order, and `b`, as DL4J lays out a dense layer."""
    found = {f"{prefix}W": Param((inputs, outputs), order="F", pretrain_only=pretrain_only)}
    if bias:
        found[f"{prefix}b"] = Param((outputs,), role="bias", pretrain_only=pretrain_only)
    return found
