"""Users' code: traced if it can be and is pure, and otherwise called while the program runs."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lamina.engine import dims
from lamina.engine.context import Context, Random
from lamina.engine.ir import Value
from lamina.engine.primitives import markers, moves
from lamina.engine.tensor import Array, Tensor, Untraceable, same, tensor
from lamina.errors import ConfigError, LaminaError, ShapeError
from lamina.memory import workspace

# Stand-ins for symbolic sizes. Primes, since real layers seldom have them as widths.
_PRIMES = (7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47)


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
    args = _replace(args, (x.copy() for x in _leaves(args)))
    if not _leaves(args):
        return function(*args)
    (result,) = _run(lambda *a: [function(*a)], args, [like.shape], label, traceable, exact)
    if backward is None:
        return Tensor(result)
    arrays = [x for x in args if not isinstance(x, Context)]
    shapes = [x.shape for x in _leaves(arrays[-wrt:])]

    def gradients(*given: Any) -> list[Any]:
        found = backward(*given)
        return list(_aligned(arrays[-wrt:], found if wrt > 1 else [found], label))

    def rule(epsilon: Value, *values: Value) -> Sequence[Value | None]:
        given = [*_replace(arrays, map(Tensor, values)), Tensor(epsilon)]
        found = _run(gradients, given, shapes, f"the backward of {label}", traceable, exact=True)
        return [*[None] * (len(values) - len(found)), *found]

    return Tensor(markers.custom_gradient(result, [x.value for x in _leaves(arrays)], rule))


def pure(method: Callable[..., Any], *args: Any) -> Any:
    """`method(*args)`, for a part that must be traced, such as an updater or a kind of noise.

    Users' own run twice, so that what NumPy draws at random is not taken for a constant.
    """
    if is_ours(method):
        return method(*args)
    label, again = method.__qualname__, _repeatable(args)
    try:
        first, second = method(*again()), method(*again())
    except Untraceable as reason:
        raise ConfigError(f"{label} cannot be traced ({reason}). Use plain NumPy.") from reason
    if not all(
        same(a.value, b.value) for a, b in zip(_leaves(first), _leaves(second), strict=True)
    ):
        raise _impure(label, ", where it gets a context")
    return _returned(first, label)


def is_ours(method: Callable[..., Any]) -> bool:
    return method.__module__.startswith("lamina.")


def _repeatable(args: Sequence[Any]) -> Callable[[], list[Any]]:
    """Gives copies of the arguments each time, with the random draws wound back."""
    randoms = [(x.random, x.random.site) for x in args if isinstance(x, Context)]

    def again() -> list[Any]:
        for random, site in randoms:
            random.site = site
        return _replace(args, (x.copy() for x in _leaves(args)))

    return again


def _impure(label: str, advice: str) -> ConfigError:
    return ConfigError(
        f"{label} computes something different each time that it runs, and traced code runs "
        f"only once. Draw random numbers from `context.random`{advice}."
    )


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
            results = _traced(function, args, label)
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
    return _on_host(function, args, shapes, label, reason, exact)


def _traced(function: Callable[..., list[Any]], args: Sequence[Any], label: str) -> list[Value]:
    """Trace twice, to catch impure code, and at other sizes too if the code asked for one."""
    taken = {size for x in _leaves(args) for size in x.shape}
    free = [prime for prime in _PRIMES if prime not in taken]
    again = _repeatable(args)

    def once(probe: dims.Probe) -> list[Value]:
        with dims.probing(probe):
            return [tensor(_returned(y, label)).value for y in function(*again())]

    first = once(probe := dims.Probe(free[::2]))
    if not all(map(same, first, once(dims.Probe(free[::2])))):
        raise _impure(label, ", or set `traceable = False`")
    if probe.given and not all(map(same, first, once(dims.Probe(free[1::2])))):
        raise dims.SizeDependent
    return first


def _returned(result: Any, label: str) -> Any:
    if result is None:
        raise ConfigError(f"{label} returned None. It must return its result.")
    return result


def _fitted(result: Value, shape: dims.Shape, label: str) -> Value:
    if result.shape == (*shape, 1):
        return moves.reshape(result, shape)
    try:
        return moves.broadcast(result, shape)
    except ShapeError:
        raise _wrong_shape(label, result.shape, shape) from None


def _wrong_shape(label: str, got: Any, wanted: Any) -> ShapeError:
    return ShapeError(f"{label} returned shape {got}, where {wanted} is needed.")


def _on_host(
    function: Callable[..., list[Any]],
    args: Sequence[Any],
    shapes: Sequence[dims.Shape],
    label: str,
    reason: str,
    exact: bool,
) -> Sequence[Value]:
    leaves = _leaves(args)
    seeds = [x.random.uniform((2,)) for x in args if isinstance(x, Context)]
    inputs = [x.value for x in leaves + seeds] + [_sizes(shape) for shape in shapes]
    skeleton, count = _replace(args, (_SLOT for _ in leaves)), len(leaves)

    def on_arrays(*arrays: Any) -> list[Any]:
        given = _replace(skeleton, iter(arrays[:count]))
        for i, x in enumerate(given):
            if isinstance(x, Context):
                given[i] = Context(x.training, x.mask, _HostRandom(arrays[count]), x.scheduled)
        with workspace("working"):
            results = [np.asarray(_returned(y, label)) for y in function(*given)]
        sizes = arrays[len(arrays) - len(shapes) :]
        return [_checked(y, shape, label, exact) for y, shape in zip(results, sizes, strict=True)]

    return markers.host_call(on_arrays, inputs, shapes, label, reason)


def _sizes(shape: dims.Shape) -> Value:
    """The shape as a vector, after a 0 that keeps it from being empty."""
    return moves.concat([tensor(size).reshape(1).value for size in (0, *shape)], 0)


def _checked(result: Any, sizes: Any, label: str, exact: bool) -> Any:
    shape = tuple(int(size) for size in sizes[1:])
    if result.dtype.kind not in "biuf":
        raise ConfigError(f"{label} returned values of type {result.dtype}, not real numbers.")
    if not exact and result.shape != shape:
        raise ShapeError(
            f"{_wrong_shape(label, result.shape, shape)} It is not traced, so it must say how it "
            "changes the shape, in a method output_shape(self, shape)."
        )
    try:
        return np.broadcast_to(result[..., 0] if result.shape == (*shape, 1) else result, shape)
    except ValueError:
        raise _wrong_shape(label, result.shape, shape) from None


class _HostRandom(Random):
    """`context.random` for code that runs on real arrays, seeded by the program's own draws."""

    def __init__(self, seed: Any) -> None:
        self._generator = np.random.default_rng((seed * 2**24).astype(np.int64))

    def uniform(self, shape: Sequence[Any]) -> Array:
        return self._generator.uniform(2**-24, 1 - 2**-24, shape)


_SLOT = object()


def _leaves(tree: Any) -> list[Any]:
    """The tensors in nested tuples, lists, dicts and contexts."""
    if isinstance(tree, Tensor):
        return [tree]
    if isinstance(tree, Context):
        return _leaves(tree.mask)
    if isinstance(tree, dict):
        tree = list(tree.values())
    return [x for item in tree for x in _leaves(item)] if isinstance(tree, tuple | list) else []


def _replace(args: Iterable[Any], leaves: Iterator[Any]) -> list[Any]:
    """`args` with its tensors replaced, in the order of `_leaves`."""

    def replaced(tree: Any) -> Any:
        if isinstance(tree, Tensor) or tree is _SLOT:
            return next(leaves)
        if isinstance(tree, Context):
            return dataclasses.replace(tree, mask=replaced(tree.mask))
        if isinstance(tree, dict):
            return {key: replaced(item) for key, item in tree.items()}
        return type(tree)(map(replaced, tree)) if type(tree) in (tuple, list) else tree

    return [replaced(x) for x in args]


def _aligned(wanted: Any, found: Any, label: str) -> Iterator[Any]:
    """The entries of `found` that stand where `wanted` has tensors. A missing key is zero."""
    if isinstance(wanted, dict):
        if not (isinstance(found, Mapping) and found.keys() <= wanted.keys()):
            raise ConfigError(
                f"The backward of {label} must return a dict of the gradients of {list(wanted)}, "
                "and the gradient of x."
            )
        yield from (found.get(key, 0.0) for key in wanted)
    elif isinstance(wanted, tuple | list):
        if not isinstance(found, tuple | list) or len(found) != len(wanted):
            raise ConfigError(
                f"The backward of {label} must return ({{key: gradient}}, gradient of x), with a "
                "tuple of gradients if x is a tuple."
            )
        for part, given in zip(wanted, found, strict=True):
            yield from _aligned(part, given, label)
    else:
        yield found
