"""The options that all layers share: training, penalties, constraints and noise."""

from collections.abc import Sequence
from typing import Any

from lamina.errors import FormatError
from lamina.formats.dl4j import missing
from lamina.formats.dl4j.json_object import TAG, Json, JsonObject
from lamina.formats.dl4j.links import Inexpressible, ignored, key, keys, nested
from lamina.formats.dl4j.tables.randomness import WEIGHT_NOISES, Initialization
from lamina.formats.dl4j.tables.table import ClassTable, Entry
from lamina.formats.dl4j.tables.updaters import SCHEDULES, UPDATERS
from lamina.network.slots import Slot
from lamina.nn import constraints as c
from lamina.nn.gradient_normalization import ClipL2, ClipValue, RenormalizeL2
from lamina.nn.initializers import Constant, Ones
from lamina.nn.penalties import WeightDecay
from lamina.nn.schedules import Fixed
from lamina.nn.updaters import NoOp

_ON = key("on", "params", default=(), read=tuple, write=list)
_AXES = key("axes", "dimensions", read=lambda axes: tuple(axes) or None, write=list)

CONSTRAINTS = ClassTable(
    c.Constraint,
    "org.deeplearning4j.nn.conf.constraint.",
    missing.MissingConstraint.placeholder_for,
)
CONSTRAINTS.add(
    Entry("MaxNormConstraint", c.MaxNorm, _ON, _AXES, keys(max="maxNorm", epsilon="epsilon")),
    Entry(
        "MinMaxNormConstraint",
        c.MinMaxNorm,
        _ON,
        _AXES,
        keys(min="min", max="max", rate="rate", epsilon="epsilon"),
    ),
    Entry("NonNegativeConstraint", c.NonNegative, _ON, ignored("dimensions", "epsilon")),
    Entry("UnitNormConstraint", c.UnitNorm, _ON, _AXES, ignored("epsilon")),
)

_REGULARIZERS = "org.nd4j.linalg.learning.regularization."
# The class, and its key for the coefficient: Lamina's option.
PENALTIES = {
    "L1Regularization": ("l1", "l1"),
    "L2Regularization": ("l2", "l2"),
    "WeightDecay": ("coeff", "weight_decay"),
}
_PENALTY_LISTS = {"regularization": "", "regularizationBias": "bias_"}
GRADIENT_RULES: dict[str, tuple[type[Any], str]] = {
    "RenormalizeL2PerLayer": (RenormalizeL2, "layer"),
    "RenormalizeL2PerParamType": (RenormalizeL2, "parameter"),
    "ClipL2PerLayer": (ClipL2, "layer"),
    "ClipL2PerParamType": (ClipL2, "parameter"),
    "ClipElementWiseAbsoluteValue": (ClipValue, "layer"),
}
_LINKS = [
    nested("init", "weightInitFn", Initialization),
    nested("updater", "iupdater", UPDATERS),
    nested("bias_updater", "biasUpdater", UPDATERS),
    nested("weight_noise", "weightNoise", WEIGHT_NOISES),
    key("bias_init", "biasInit", read=lambda value: value or None),
]
KEYS = (
    *("weightInitFn", "iupdater", "biasUpdater", "weightNoise", "biasInit", "gainInit"),
    *("gradientNormalization", "gradientNormalizationThreshold", "constraints", *_PENALTY_LISTS),
)


def read_options(source: JsonObject) -> Json:
    """The options of a layer that has parameters."""
    options = {name: value for link in _LINKS for name, value in link.read(source).items()}
    constraints = [_read_constraint(one, source) for one in source.get("constraints", ())]
    for name, prefix in _PENALTY_LISTS.items():
        for penalty in (JsonObject(one, source.context) for one in source.get(name, ())):
            if penalty.short not in PENALTIES:
                reason = f"Lamina has nothing like the regulariser {penalty.java!r:.200}."
                penalty.context.warn(f"It predicts, but cannot be trained. {reason}")
                constraints.append(missing.MissingConstraint(reason, on="all"))
                continue
            coefficient, option = PENALTIES[penalty.short]
            value = SCHEDULES.read(penalty.child(coefficient))
            if option == "weight_decay":
                value = WeightDecay(value, penalty.get("applyLR"))
            earlier = options.get(prefix + option)
            options[prefix + option] = value if earlier is None else _added(earlier, value)
    if found := source.choice("gradientNormalization", {"None": None} | GRADIENT_RULES, "None"):
        rule, per = found
        threshold = source.get("gradientNormalizationThreshold", 1.0)
        options["gradient_normalization"] = rule(
            *[threshold] * (rule is not RenormalizeL2), per=per
        )
    return options | {"constraints": constraints or None}


def _added(a: Any, b: Any) -> Any:
    """DL4J's builder enters a network's weight decay twice in each layer, and applies both."""
    if isinstance(a, WeightDecay) and a.scaled == b.scaled:
        return a.with_fields(coefficient=_added(a.coefficient, b.coefficient))
    if isinstance(a, Fixed) and isinstance(b, Fixed):
        return Fixed(a.constant + b.constant)
    raise FormatError(f"it has two penalties of one kind, {a} and {b}, which Lamina cannot add.")


def _read_constraint(value: Json, layer: JsonObject) -> Any:
    constraint = CONSTRAINTS.read(JsonObject(value, layer.context))
    if isinstance(constraint, missing.Missing):
        return constraint.with_fields(on="all")
    if not isinstance(constraint, c.NormConstraint) or constraint.axes is None:
        return constraint
    # DL4J has held biases as matrices of one row, and 1D kernels with a last axis of size 1.
    if all(key.endswith("b") for key in constraint.on):
        return constraint.with_fields(axes=None)
    if layer.short == "Convolution1DLayer":
        return constraint.with_fields(axes=tuple(axis for axis in constraint.axes if axis != 3))
    return constraint


def updater_for(slot: Slot) -> Any:
    """The updater that a written file gives a parameter. Under NoOp, what is frozen stays so."""
    return NoOp(subtract_gradient=True) if slot.param.frozen or slot.is_statistic else slot.updater


def write_options(slots: Sequence[Slot], keys: Sequence[str], same_diff: bool) -> Json:
    """The options of a layer whose parameters are these slots, and have these keys in Java."""
    trained = [slot for slot in slots if not (slot.param.frozen or slot.is_statistic)]
    options = trained[0].options if trained else {}
    updaters = {slot.param.role == "bias": UPDATERS.write(updater_for(slot)) for slot in trained}
    updater = updaters.get(False) or UPDATERS.write(NoOp(subtract_gradient=True))
    written = {
        "updater" if same_diff else "iupdater": updater,
        "biasUpdater": None if updaters.get(True) == updater else updaters.get(True),
        "constraints": _write_constraints(slots, keys) if trained else None,
        **{name: _write_penalties(options, prefix) for name, prefix in _PENALTY_LISTS.items()},
        **_write_gradient_rule(options.get("gradient_normalization")),
    }
    noise = options.get("weight_noise")
    if same_diff and noise:
        raise Inexpressible("weight noise on this kind of layer")
    if same_diff:
        return written | {"weightInit": "XAVIER"}
    start = options.get("bias_init")
    return written | {
        "weightInitFn": Initialization.write(options.get("init")),
        "weightNoise": noise and WEIGHT_NOISES.write(noise),
        "biasInit": start.value if isinstance(start, Constant) else float(isinstance(start, Ones)),
        "gainInit": 1.0,
    }


def _write_constraints(slots: Sequence[Slot], keys: Sequence[str]) -> list[Json] | None:
    written = []
    for slot, name in zip(slots, keys, strict=True):
        for constraint in () if slot.is_statistic else slot.constraints:
            if isinstance(constraint, missing.Missing):
                return [constraint.original()]
            if isinstance(constraint, c.NormConstraint):
                axes = (axis % len(slot.param.shape) for axis in constraint.axes or slot.axes)
                constraint = constraint.with_fields(axes=tuple(axes))
            written.append(CONSTRAINTS.write(constraint.with_fields(on=(name,))))
    return written or None


def _write_penalties(options: Any, prefix: str) -> list[Json]:
    written = []
    for java, (coefficient, option) in PENALTIES.items():
        value = options.get(prefix + option)
        if isinstance(value, WeightDecay):
            fields = {coefficient: SCHEDULES.write(value.coefficient), "applyLR": value.scaled}
            written.append({TAG: _REGULARIZERS + java} | fields)
        elif value is not None:
            written.append({TAG: _REGULARIZERS + java, coefficient: SCHEDULES.write(value)})
    return written


def _write_gradient_rule(rule: Any) -> Json:
    names = (
        name
        for name, (kind, per) in GRADIENT_RULES.items()
        if type(rule) is kind and (kind is ClipValue or rule.per == per)
    )
    if (name := "None" if rule is None else next(names, None)) is None:
        raise Inexpressible(repr(rule))
    threshold = getattr(rule, "threshold", 1.0)
    return {"gradientNormalization": name, "gradientNormalizationThreshold": threshold}
