"""Identities that steer differentiation, and the call out to Python."""

from collections.abc import Callable, Sequence
from typing import Any

from lamina.engine.dims import Shape
from lamina.engine.ir import (
    Backward,
    Primitive,
    Value,
    same_dtype,
    same_shape,
)
from lamina.errors import ConfigError

STOP_GRADIENT = Primitive("stop_gradient", same_shape, differentiable=False, dtype=same_dtype)
CUSTOM_GRADIENT = Primitive("custom_gradient", same_shape)
HOST_CALL = Primitive("host_call", lambda *_, shapes, **__: list(shapes))

MARKERS = (STOP_GRADIENT, CUSTOM_GRADIENT)
"""These return their first input, and are removed before a backend sees the program."""


def custom_gradient(
    y: Value, inputs: Sequence[Value], rule: Callable[..., Sequence[Value | None]]
) -> Value:
    """`y`, whose gradient g reaches `inputs` as `rule(g, *inputs)` and by no other way.

    A loop's body is traced again for its gradient, so a rule that may be used in one must take its
    values from its arguments.
    """
    return CUSTOM_GRADIENT(STOP_GRADIENT(y), *inputs, rule=rule)


@CUSTOM_GRADIENT.gradient
def _(backward: Backward) -> list[Value | None]:
    return [None, *backward.node.attrs["rule"](backward.gradient, *backward.node.inputs[1:])]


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
    return HOST_CALL.emit(*inputs, shapes=tuple(shapes), **attrs)


@HOST_CALL.gradient
def _(backward: Backward) -> list[Value | None]:
    node = backward.node
    raise ConfigError(
        f"{node.scope.layer}: {node.attrs['label']} cannot be traced ({node.attrs['reason']}), so "
        "it predicts but has no gradient. To train through it, write it in plain NumPy, or make it "
        "a subclass of lm.Activation, lm.Loss or lm.Layer with a `backward` method."
    )
