"""The two ways in which the engine calls users' code."""

from collections.abc import Callable, Sequence
from typing import Any

from lamina.engine import dims
from lamina.engine.context import Context
from lamina.engine.foreign.host import on_host
from lamina.engine.foreign.probing import repeatable, trace_pure
from lamina.engine.foreign.results import impure, returned, wrong_shape
from lamina.engine.foreign.trees import aligned, tensors_in, with_leaves
from lamina.engine.ir import Value
from lamina.engine.primitives import markers, moves
from lamina.engine.tensor import Array, Tensor, Untraceable, same
from lamina.errors import ConfigError, LaminaError, ShapeError


@dims.structural
def call(
    function: Callable[..., Any],
    args: Sequence[Any],
    *,
    label: str,
    like: Array,
    backward: Callable[..., Any] | None = None,
    traceable: bool = True,
    exact: bool = True,
    wrt: int = 1,
) -> Array:
    """`function(*args)`, whatever it does to its arguments and whatever it returns.

    Args:
        function: Users' code.
        args: Tensors, tuples or dicts of them, and perhaps a `Context`.
        label: Names the code in messages.
        like: The result is broadcast to this tensor's shape.
        backward: Users' gradient. It takes `args` less the context, then the result's gradient,
            and returns the gradient of the last of those arguments.
        traceable: False skips the attempt to trace.
        exact: False lets a traced result have any shape, and broadcasts no other.
        wrt: If more than 1, `backward` returns the gradients of that many last arguments.
    """
    args = with_leaves(args, (x.copy() for x in tensors_in(args)))
    if not tensors_in(args):
        return function(*args)
    (result,) = _run(lambda *a: [function(*a)], args, [like.shape], label, traceable, exact)
    if backward is None:
        return Tensor(result)
    arrays = [x for x in args if not isinstance(x, Context)]
    shapes = [x.shape for x in tensors_in(arrays[-wrt:])]

    def gradients(*given: Any) -> list[Any]:
        found = backward(*given)
        return list(aligned(arrays[-wrt:], found if wrt > 1 else [found], label))

    def rule(epsilon: Value, *values: Value) -> Sequence[Value | None]:
        given = [*with_leaves(arrays, map(Tensor, values)), Tensor(epsilon)]
        found = _run(gradients, given, shapes, f"the backward of {label}", traceable, exact=True)
        return [*[None] * (len(values) - len(found)), *found]

    return Tensor(markers.custom_gradient(result, [x.value for x in tensors_in(arrays)], rule))


def pure(method: Callable[..., Any], *args: Any) -> Any:
    """`method(*args)`, for a part that must be traced, such as an updater or a kind of noise.

    Users' own run twice, so that what NumPy draws at random is not taken for a constant.
    """
    if is_ours(method):
        return method(*args)
    label, again = method.__qualname__, repeatable(args)
    try:
        first, second = method(*again()), method(*again())
    except Untraceable as reason:
        raise ConfigError(f"{label} cannot be traced ({reason}). Use plain NumPy.") from reason
    if not all(
        same(a.value, b.value) for a, b in zip(tensors_in(first), tensors_in(second), strict=True)
    ):
        raise impure(label, ", where it gets a context")
    return returned(first, label)


def is_ours(method: Callable[..., Any]) -> bool:
    return method.__module__.startswith("lamina.")


def _run(
    function: Callable[..., list[Any]],
    args: Sequence[Any],
    shapes: Sequence[dims.Shape],
    label: str,
    traceable: bool,
    exact: bool,
) -> Sequence[Value]:
    reason = "it sets traceable = False"
    if traceable:
        try:
            results = trace_pure(function, args, label)
        except LaminaError:
            raise
        except dims.SizeDependent as cause:
            raise dims.SizeDependent(f"{label} depends on the size of its input.") from cause
        except Exception as error:
            # A real fault in the code shows again, with real data, when it is called.
            reason = str(error) if isinstance(error, Untraceable) else f"tracing raised {error!r}"
        else:
            if not exact:
                return results
            return [_fitted(y, shape, label) for y, shape in zip(results, shapes, strict=True)]
    return on_host(function, args, shapes, label, reason, exact)


def _fitted(result: Value, shape: dims.Shape, label: str) -> Value:
    if result.shape == (*shape, 1):
        return moves.reshape(result, shape)
    try:
        return moves.broadcast(result, shape)
    except ShapeError:
        raise wrong_shape(label, result.shape, shape) from None
