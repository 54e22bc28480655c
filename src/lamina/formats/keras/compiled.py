"""What `compile` gave a model: its losses, and its optimiser."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from lamina.formats.dl4j.missing import MissingLoss
from lamina.formats.keras.config import Config, Findings, UnsupportedError, plain, request
from lamina.formats.keras.draft import Draft, Step, Value
from lamina.layers.base import Layer
from lamina.layers.dense import ActivationLayer, Dense
from lamina.layers.output import LossLayer, Output
from lamina.nn import losses, schedules, updaters
from lamina.nn.activations import Identity, Sigmoid, Softmax
from lamina.nn.gradient_normalization import ClipL2, ClipValue
from lamina.nn.losses.entropy import LogLoss, ProbabilityLoss
from lamina.nn.losses.separable import SeparableLoss

LOSSES: dict[str, type[losses.Loss]] = {
    "BinaryCrossentropy": losses.BinaryCrossEntropy,
    "BinaryFocalCrossentropy": losses.BinaryCrossEntropy,
    "CategoricalCrossentropy": losses.CrossEntropy,
    "CategoricalFocalCrossentropy": losses.CrossEntropy,
    "CosineSimilarity": losses.CosineProximity,
    "Hinge": losses.Hinge,
    "Huber": losses.Huber,
    "KLDivergence": losses.KLDivergence,
    "LogCosh": losses.LogCosh,
    "MeanAbsoluteError": losses.MAE,
    "MeanAbsolutePercentageError": losses.MAPE,
    "MeanSquaredError": losses.MSE,
    "MeanSquaredLogarithmicError": losses.MSLE,
    "Poisson": losses.Poisson,
    "SparseCategoricalCrossentropy": losses.SparseCrossEntropy,
    "SquaredHinge": losses.SquaredHinge,
}
_BY_PLAIN_NAME = {name.lower(): kind for name, kind in LOSSES.items()} | {
    "mse": losses.MSE,
    "mae": losses.MAE,
    "mape": losses.MAPE,
    "msle": losses.MSLE,
    **dict.fromkeys(("kld", "kullbackleiblerdivergence"), losses.KLDivergence),
    "bce": losses.BinaryCrossEntropy,
    "huberloss": losses.Huber,
    "cosineproximity": losses.CosineProximity,
}
_MEANS = ("auto", "sum_over_batch_size", "mean", "mean_with_sample_weight")


def add_losses(
    draft: Draft, outputs: Sequence[Value], keys: Sequence[str], compiled: Any, findings: Findings
) -> list[Step]:
    """The steps that end the network, with a loss each. `keys` are Keras's names of the outputs."""
    described, weights = (
        _per_output(plain((compiled or {}).get(key)), keys) for key in ("loss", "loss_weights")
    )
    ends: list[Step] = []
    for y, key, one, weight in zip(outputs, keys, described, weights, strict=True):
        if y.step.layer is None or y.step in ends:
            y = draft.add(key, ActivationLayer("identity"), [y], "passes")
        if one is not None:
            y = draft.arranged(y, series=False) if len(y.shape) == 1 else draft.arranged(y)
            loss = _loss(one, y.shape[-1], findings)
            ends.append(_with_loss(draft, y, loss, 1.0 if weight is None else weight, findings))
        elif not any(described) and len(outputs) == 1 and _looks_like_a_head(y):
            ends.append(_with_loss(draft, y, None, 1.0, findings))
        else:
            ends.append(y.step)
        if len(outputs) > 1 and ends[-1].name != key:
            # Outputs and labels go by Keras's names.
            for step in (*draft.steps, *draft.inputs):
                step.name = draft.unique(f"{key}_before") if step.name == key else step.name
            ends[-1].name = key
    return ends


def _per_output(given: Any, keys: Sequence[str]) -> list[Any]:
    if isinstance(given, dict) and "class_name" not in given:
        return (
            [given.get(key) for key in keys]
            if len(keys) > 1
            else list(given.values())[:1] or [None]
        )
    return given if isinstance(given, list) and len(given) == len(keys) else [given] * len(keys)


def _looks_like_a_head(y: Value) -> bool:
    """Without a stored loss, such a layer gets the one that suits it, and can be evaluated."""
    activation = getattr(y.step.layer, "activation", None)
    is_dense = type(y.step.layer) is Dense and isinstance(activation, Identity)
    return not y.shape.channels_first and (is_dense or isinstance(activation, Softmax | Sigmoid))


def _loss(described: Any, width: int | None, findings: Findings) -> losses.Loss:
    config = Config(described)
    if (supplied := findings.supplied(config.kind)) is not None:
        loss: losses.Loss = losses.Loss.of(supplied)
        return loss
    config.ignore("fn")
    kind = _BY_PLAIN_NAME.get(config.kind.replace("_", "").lower())
    options: dict[str, Any] = {}
    if kind and issubclass(kind, ProbabilityLoss):
        options["from_logits"] = config.get("from_logits", False)
    if kind in (losses.CrossEntropy, losses.BinaryCrossEntropy):
        options["label_smoothing"] = config.get("label_smoothing", 0.0)
    if kind and "focal" in config.kind.lower():
        # The binary one uses alpha only with apply_class_balancing.
        options["focal"], alpha = config.get("gamma", 2.0), plain(config.get("alpha", 0.25))
        if kind is losses.CrossEntropy and width and width < 1 << 20:
            options["weights"] = tuple(alpha) if isinstance(alpha, list) else (alpha,) * width
    if kind is losses.Huber:
        options["delta"] = config.get("delta", 1.0)
    # Keras takes the mean over the outputs of all but these.
    if (
        kind
        and issubclass(kind, SeparableLoss)
        and not (kind.averaged or issubclass(kind, LogLoss))
    ):
        options["weights"] = (1 / width,) * width if width and 1 < width < 1 << 20 else None
    usual = config.get("reduction", "auto") in _MEANS, config.get("axis", -1) == -1
    unread = config.unread() + ["reduction"] * (not usual[0]) + ["axis"] * (not usual[1])
    unread += ["ignore_class"] * (config.json.get("ignore_class") == 0)
    if kind and not unread:
        found: losses.Loss = kind(**options)
        return found
    name = f"{config.kind!r:.60}" + (f" with {', '.join(unread)}" if kind else "")
    reason = f"Its loss {name} is not supported. {request(config.kind, 'loss')}."
    findings.warnings.append(f"It predicts, but cannot be trained or evaluated yet. {reason}")
    return MissingLoss(reason)


def _with_loss(
    draft: Draft, y: Value, loss: losses.Loss | None, weight: float, findings: Findings
) -> Step:
    """The loss takes over the last activation if it can, to be computed from the logits."""
    step, layer = y.step, Layer.of(y.step.layer)
    activation = getattr(layer, "activation", Identity())
    others = [one for one in draft.steps if one.shares is step]
    own = not (step.shares or others or any(y in one.sources for one in draft.steps))
    categorical = type(loss) in (losses.CrossEntropy, losses.SparseCrossEntropy)
    if categorical and not loss.from_logits and not isinstance(activation, Softmax):  # type: ignore[union-attr]
        findings.untrainable.append(f"the cross-entropy of {step.name!r}, which has no softmax")
    options: dict[str, Any] = {"loss": loss, "loss_weight": weight, "average": len(y.shape) > 1}
    if type(layer) is Dense and not (step.shares or others):
        options |= {"activation": activation, "zero_masked": not y.masks}
        step.layer = Output(**layer.given() | options)
        return step
    if type(layer) is ActivationLayer:
        step.layer = LossLayer(activation=activation, **options)
        return step
    if own and isinstance(activation, Softmax | Sigmoid) and "cell" not in dir(layer):
        step.layer = layer.with_fields(activation="identity")
    elif loss is None:
        return step
    else:
        activation = Identity()
    head = LossLayer(activation=activation, **options)
    return draft.add(f"{step.name}_loss", head, [y], "passes", y.shape).step


class Optimizer(NamedTuple):
    """The network's options for an optimiser.

    Attributes:
        paired: Whether the file has the first two slots of state side by side for each weight.
            Otherwise it has each slot for all weights in turn.
    """

    options: dict[str, Any]
    paired: bool = False


# The learning rates that an optimiser given by its name has are all this.
_DEFAULT_RATE = 1e-3
OPTIMIZERS = ("Adadelta", "Adagrad", "Adam", "Adamax", "AdamW", "Nadam", "RMSprop", "SGD")


def optimizer(described: Any, findings: Findings, has_gains: bool) -> Optimizer:
    config = Config(described)
    if config.kind == "LossScaleOptimizer":
        config = Config(config["inner_optimizer"])
    name = config.kind.lower()
    # Keras 2.11 rewrote its optimisers, and kept the old ones as "legacy".
    new = "use_ema" in config.json or (isinstance(described, str) and findings.version >= (2, 11))
    rate = _schedule(config.get("learning_rate", 0.01 if name == "sgd" else _DEFAULT_RATE))
    if (decay := config.get("decay", 0)) and name == "nadam":
        config.json.setdefault("schedule_decay", decay)
    elif decay:
        if not isinstance(rate, schedules.Fixed):
            raise UnsupportedError("the optimiser's decay of a schedule")
        rate = schedules.InverseSchedule(rate.constant, decay)
    options: dict[str, Any] = {"updater": _updater(name, config, rate, new)}
    if weight_decay := config.get("weight_decay", 0.004 if described == "adamw" else 0):
        if not has_gains:
            options |= {"weight_decay": weight_decay, "bias_weight_decay": weight_decay}
        elif type(adam := options["updater"]) is updaters.Adam:
            options["updater"] = updaters.AdamW(
                **adam.given(), weight_decay=weight_decay, decay_all=True
            )
        else:
            raise UnsupportedError("the optimiser's weight_decay of normalisation layers")
    per: Any = "parameter" if findings.tf_keras or findings.version >= (2, 3) else "network"
    rules = [
        ClipL2(norm, per=per) if (norm := config.get("clipnorm", 0)) else None,
        ClipL2(norm, per="network") if (norm := config.get("global_clipnorm", 0)) else None,
        ClipValue(most) if (most := config.get("clipvalue", 0)) else None,
    ]
    if len(clipping := [rule for rule in rules if rule]) > 1:
        raise UnsupportedError("the optimiser's two kinds of clipping")
    config.ignore("ema_momentum", "ema_overwrite_frequency", "loss_scale_factor")
    if unread := config.unread():
        raise UnsupportedError(f"the optimiser's {', '.join(unread)}")
    options["gradient_normalization"] = clipping[0] if clipping else None
    return Optimizer(options, new and name != "rmsprop")


def _updater(name: str, config: Config, rate: schedules.Schedule, new: bool) -> updaters.Updater:
    epsilon = config.get("epsilon", 1e-7)
    if name == "sgd":
        momentum, lookahead = config.get("momentum", 0), config.get("nesterov", False)
        return (
            updaters.Nesterovs(rate, momentum, lookahead=lookahead)
            if momentum
            else updaters.Sgd(rate)
        )
    if name == "rmsprop":
        momentum, centered = config.get("momentum", 0), config.get("centered", False)
        inside = new or bool(momentum)
        rho = config.get("rho", 0.9)
        return updaters.RmsProp(
            rate, rho, epsilon, epsilon_inside=inside, momentum=momentum, centered=centered
        )
    if name == "adagrad":
        config.ignore("initial_accumulator_value")
        return updaters.AdaGrad(rate, epsilon, epsilon_inside=new)
    if name == "adadelta":
        scaled = None if rate == schedules.Fixed(1) else rate
        return updaters.AdaDelta(config.get("rho", 0.95), epsilon, learning_rate=scaled)
    moments = rate, config.get("beta_1", 0.9), config.get("beta_2", 0.999), epsilon
    if name in ("adam", "adamw"):
        return (updaters.AMSGrad if config.get("amsgrad", False) else updaters.Adam)(*moments)
    if name == "adamax":
        return updaters.AdaMax(*moments, adds_epsilon=True)
    if name == "nadam":
        config.ignore("schedule_decay")
        warm_up = 1.0 if new else config.json.get("schedule_decay", 0.004)
        return updaters.Nadam(*moments, momentum_decay=warm_up)
    raise UnsupportedError(f"the optimiser {config.kind:.60}")


SCHEDULES = (
    *("CosineDecay", "ExponentialDecay", "InverseTimeDecay"),
    *("PiecewiseConstantDecay", "PolynomialDecay"),
)


def _schedule(described: Any) -> schedules.Schedule:
    if isinstance(described, int | float):
        return schedules.Fixed(described)
    config = Config(plain(described))
    found: schedules.Schedule
    if config.kind not in SCHEDULES:
        raise UnsupportedError(f"the schedule {config.kind:.60}")
    if config.kind == "PiecewiseConstantDecay":
        starts = [0, *(math.floor(boundary) + 1 for boundary in config["boundaries"])]
        return schedules.MapSchedule(dict(zip(starts, config["values"], strict=True)))
    initial, steps = config["initial_learning_rate"], config["decay_steps"]
    if config.kind == "CosineDecay":
        config.ignore("warmup_steps")  # They count only with a warmup_target.
        found = schedules.CosineSchedule(initial, steps, final=initial * config.get("alpha", 0))
    elif config.kind == "PolynomialDecay":
        power, end = config.get("power", 1.0), config.get("end_learning_rate", 0)
        found = schedules.PolySchedule(initial, power, steps, final=end)
    elif config.kind == "InverseTimeDecay":
        found = schedules.InverseSchedule(initial, config["decay_rate"] / steps)
    elif config.get("staircase", False):
        found = schedules.StepSchedule(initial, config["decay_rate"], steps)
    else:
        found = schedules.ExponentialSchedule(initial, config["decay_rate"] ** (1 / steps))
    if unread := config.unread():
        raise UnsupportedError(f"the schedule's {', '.join(unread)}")
    return found
