"""How a config says what a classifier's outputs mean, in both directions."""

from typing import Any, Literal

from lamina.formats.hub.config import HubConfig
from lamina.nn.activations import Activation, Identity, Sigmoid, Softmax

_PROBLEMS: dict[str, type[Activation]] = {
    "single_label_classification": Softmax,
    "multi_label_classification": Sigmoid,
    "regression": Identity,
}
_Problem: Any = Literal[tuple(_PROBLEMS)]


def activation_of(config: HubConfig, outputs: int) -> Activation:
    """The activation that `problem_type` calls for. The loss follows from it."""
    kind = _PROBLEMS[config.get("problem_type", _Problem, "single_label_classification")]
    return Sigmoid() if kind is Softmax and outputs == 1 else kind()


def problem_of(activation: Activation) -> str | None:
    """The `problem_type` of a classifier with this activation, if there is one."""
    return next((name for name, kind in _PROBLEMS.items() if type(activation) is kind), None)
