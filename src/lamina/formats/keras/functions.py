"""Keras's activations, regularisers and constraints."""

from typing import Any

from lamina.formats.keras.config import Config, Findings, UnsupportedError, request
from lamina.nn import activations as a
from lamina.nn import constraints as c

_EPSILON = 1e-7

ACTIVATIONS: dict[str, a.Activation] = {
    "elu": a.ELU(),
    "exponential": a.Exponential(),
    "gelu": a.GELU("exact"),
    "hard_sigmoid": a.HardSigmoid(1 / 6),
    "hard_silu": a.HardSwish(),
    "hard_swish": a.HardSwish(),
    "hard_tanh": a.HardTanh(),
    "leaky_relu": a.LeakyReLU(0.2),
    "linear": a.Identity(),
    "log_softmax": a.LogSoftmax(),
    "mish": a.Mish(),
    "relu": a.ReLU(),
    "relu6": a.ReLU6(),
    "selu": a.SELU(),
    "sigmoid": a.Sigmoid(),
    "silu": a.Swish(),
    "softmax": a.Softmax(),
    "softplus": a.Softplus(),
    "softsign": a.Softsign(),
    "swish": a.Swish(),
    "tanh": a.Tanh(),
}


def rectifier(config: Config) -> a.Activation:
    """The function of a layer that is only an activation. Keras takes such a layer as one, too."""
    if config.kind == "LeakyReLU":
        return a.LeakyReLU(config.get("negative_slope", config.get("alpha", 0.3)))
    if config.kind == "ELU":
        return a.ELU(config.get("alpha", 1.0))
    if config.kind == "ThresholdedReLU":
        return a.ThresholdedReLU(config.get("theta", 1.0))
    options = (
        config.get("max_value", None),
        config.get("negative_slope", 0),
        config.get("threshold", 0),
    )
    return a.ReLU6() if options == (6, 0, 0) else a.ReLU(*options)


RECTIFIERS = ("ELU", "LeakyReLU", "ReLU", "ThresholdedReLU")


def activation(described: Any, findings: Findings) -> a.Activation:
    config = Config(described)
    if config.kind in RECTIFIERS:
        return rectifier(config)
    if (supplied := findings.supplied(config.kind)) is not None:
        return a.Activation.of(supplied)
    name = config.kind.removesuffix("_v2")  # As TensorFlow calls tf.nn.softmax.
    if name == "hard_sigmoid" and findings.version < (3,):
        return a.HardSigmoid()
    if name not in ACTIVATIONS:
        raise UnsupportedError(
            f"its activation {name!r:.60} is unknown. {request(name, 'function')}"
        )
    return ACTIVATIONS[name]


def penalty(described: Any) -> tuple[float, float]:
    """Lamina's l1 and l2, which multiplies half the sum of squares."""
    if not described:
        return 0.0, 0.0
    config = Config(described)
    if config.kind not in ("L1", "L2", "L1L2", "L1L2Regularizer", "WeightRegularizer"):
        raise UnsupportedError(f"the regulariser {config.kind:.60}")
    return config.get("l1", 0.0), 2 * config.get("l2", 0.0)


def constraint(described: Any, key: str, axes: tuple[int, ...] | None) -> c.Constraint:
    """`axes` gives Keras's axis for each of the parameter's, if they differ."""
    config = Config(described)
    if config.kind == "NonNeg":
        return c.NonNegative(on=(key,))
    given = config.get("axis", 0)
    over = tuple(given) if isinstance(given, list) else (given,)
    over = tuple(axes.index(axis % len(axes)) for axis in over) if axes else over
    if config.kind == "UnitNorm":
        return c.UnitNorm(on=(key,), axes=over)
    if config.kind == "MaxNorm":
        most = config.get("max_value", config.get("m", 2))
        return c.MaxNorm(most, on=(key,), axes=over, epsilon=_EPSILON)
    if config.kind == "MinMaxNorm":
        bounds = config["min_value"], config["max_value"], config["rate"]
        return c.MinMaxNorm(*bounds, on=(key,), axes=over, epsilon=_EPSILON)
    raise UnsupportedError(f"the constraint {config.kind:.60}")
