"""Identities that steer differentiation, and the call out to Python."""

from collections.abc import Callable, Sequence
from typing import Any

from lamina.engine.dims import Shape
from lamina.engine.ir import Node, Pull, Value, emit, gradient_of
from lamina.errors import ConfigError

MARKERS = ("stop_gradient", "custom_gradient")
"""These return their first input, and are removed before a backend sees the program."""


def stop_gradient(x: Value) -> Value:
    return emit("stop_gradient", [x], x.shape)


def custom_gradient(
    y: Value, inputs: Sequence[Value], rule: Callable[..., Sequence[Value | None]]
) -> Value:
    """`y`, whose gradient g reaches `inputs` as `rule(g, *inputs)` and by no other way.

    A loop's body is traced again for its gradient, so a rule that may be used in one must take its
    values from its arguments.
    """
    return emit("custom_gradient", [stop_gradient(y), *inputs], y.shape, rule=rule)


@gradient_of("custom_gradient")
def _(pull: Pull) -> list[Value | None]:
    return [None, *pull.node.attrs["rule"](pull.gradient, *pull.node.inputs[1:])]


def host_call(
    function: Callable[..., Sequence[Any]],
    inputs: Sequence[Value],
    shapes: Sequence[Shape],
    label: str,
    reason: str,
) -> tuple[Value, ...]:
    """Call `function(*arrays)` while the program runs.

    The arrays are private copies. It returns one array per result, which is cast, broadcast and
    copied to where the plan needs it. `label` names the code, and `reason` why it is not traced.
    """
    attrs = {"function": function, "label": label, "reason": reason}
    return Node("host_call", inputs, shapes, attrs).outputs


@gradient_of("host_call")
def _(pull: Pull) -> list[Value | None]:
    node = pull.node
    raise ConfigError(
        f"{node.scope.layer}: {node.attrs['label']} cannot be traced ({node.attrs['reason']}), so "
        "it predicts but has no gradient. To train through it, write it in plain NumPy, or make it "
        "a subclass of lm.Activation, lm.Loss or lm.Layer with a `backward` method."
    )
