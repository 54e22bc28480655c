"""Work and memory that the arithmetic of batch norm makes unnecessary.

- Its input's gradient sums to zero over each channel, so a bias just before it has a gradient of
  "zeros", with no reduction.
- With or without a ReLU it is monotonic, so a max pool after it can pick its winners among the raw
  inputs, and only those need normalising. They are all that the gradient's totals depend on, too.
- Its input is kept for its gradient anyway, so its result need not be: "batch_norm_again" (x,
  gamma, beta, mean, var) makes that in one pass when the backward phase wants it. If that can wait
  until the gradient has read x, it takes the place of x.
- A cap on its ReLU, as in ReLU6, becomes the attribute "cap", of it and of its gradient.

So batch_norm gains a last output and batch_norm_grad a last input: the winners, or None. Where they
are there, the attribute "window" is the pool's, and y and dy are the pool's result and gradient.
"""

from collections.abc import Mapping

from lamina.backends.native.passes.operations import (
    BATCH_NORM_AGAIN,
    WRITE,
    ZEROS,
    Operation,
    pruned,
    readers,
)
from lamina.engine.ir import Scope, Value
from lamina.engine.primitives.elementwise import ELEMENTWISE, LT, MIN, WHERE
from lamina.engine.primitives.moves import BROADCAST, REDUCE, RESHAPE, SLICE, TRANSPOSE, number
from lamina.engine.primitives.normalization import BATCH_NORM, BATCH_NORM_GRAD
from lamina.engine.primitives.windows import POOL, POOL_GRAD

_VIEWS = (RESHAPE, TRANSPOSE, BROADCAST, SLICE)


def shorten_batch_norms(listed: list[Operation], results: list[Value]) -> list[Operation]:
    """Takes operations whose epilogues are attached."""
    listed = pruned(_with_caps(listed, results), results)
    reading = readers(listed)
    # A result is read from outside, which stops it from being optimised away.
    for y in results:
        reading[y].append(Operation(WRITE, [y], [], {}, y.node.scope))
    absorbed: set[Operation] = set()
    for operation in listed:
        if operation.op is BATCH_NORM:
            operation.outputs.append(None)
        elif operation.op is BATCH_NORM_GRAD:
            operation.inputs.append(None)
        elif operation.op is REDUCE and _sums_channels_of_gradient(operation):
            operation.op, operation.inputs = ZEROS, []
    for operation in listed:
        if operation.op is BATCH_NORM:
            absorbed.update(_absorb_pool(operation, reading))
    kept = [operation for operation in listed if operation not in absorbed]
    return _without_cached_results(kept, results)


def _with_caps(listed: list[Operation], results: list[Value]) -> list[Operation]:
    reading, absorbed = readers(listed), set()
    for norm in listed:
        if norm.op is not BATCH_NORM or not norm.attrs.get("relu"):
            continue
        y, mean = norm.outputs[:2]
        if not y or y in results or [each.op for each in reading[y]] != [MIN]:
            continue
        (minimum,) = reading[y]
        capped, limit = minimum.outputs[0], minimum.inputs[1]
        if not capped or not limit or limit.shape or not (cap := number(limit) or 0) > 0:
            continue
        absorbed.add(minimum)
        norm.outputs[0], norm.attrs = capped, {**norm.attrs, "cap": cap}
        for gradient in reading[mean] if mean else ():
            if gradient.op is BATCH_NORM_GRAD and gradient.inputs[5]:
                _pass_below_cap(gradient, capped, cap, reading)
    return [operation for operation in listed if operation not in absorbed]


def _pass_below_cap(
    gradient: Operation, capped: Value, cap: float, reading: Mapping[Value | None, list[Operation]]
) -> None:
    """Let it take g, if its dy is `where(capped < cap, g, 0)`."""
    for below in reading[capped]:
        if below.op is not LT or below.inputs[0] is not capped:
            continue
        for where in reading[below.outputs[0]]:
            if where.op is WHERE and (dy := where.outputs[0]) and dy is gradient.inputs[4]:
                condition, g, otherwise = dy.node.inputs
                is_gate = condition is below.outputs[0] and number(condition.node.inputs[1]) == cap
                if is_gate and number(otherwise) == 0 and g.shape == dy.shape:
                    gradient.inputs[4], gradient.attrs = g, {**gradient.attrs, "cap": cap}


def _without_cached_results(listed: list[Operation], results: list[Value]) -> list[Operation]:
    reading, written = readers(listed), set(results)
    ordered = list(listed)
    for norm in listed:
        if norm.op is not BATCH_NORM or norm.scope.phase != "forward":
            continue
        y, mean, var, winners = norm.outputs
        # Only images and series are large enough to repay the extra pass.
        if not y or not mean or len(y.shape) < 3 or y in written:
            continue
        late = [each for each in reading[y] if each.scope.phase == "backward"]
        viewed = any(each.op in _VIEWS for each in reading[y])
        # A chain is built from nodes, and so cannot be handed another value.
        swappable = late and not any(each.op in (*ELEMENTWISE, REDUCE) for each in late)
        gradients = [each for each in reading[mean] if each.op is BATCH_NORM_GRAD]
        if swappable and gradients and not viewed:
            x, *factors = norm.inputs
            again, scope = BATCH_NORM_AGAIN(shape=y.shape), Scope(norm.scope.layer, "backward")
            for each in late:
                each.inputs = [again if value is y else value for value in each.inputs]
            inputs = [winners or x, *factors, mean, var]
            first = min(map(ordered.index, late))
            ordered.insert(first, Operation(BATCH_NORM_AGAIN, inputs, [again], norm.attrs, scope))
            _postpone(ordered, first, ordered.index(gradients[-1]))
    return ordered


def _postpone(ordered: list[Operation], first: int, last: int) -> None:
    """Move operation `first`, and what needs it, to after `last`, unless that needs it too."""
    staying: list[Operation] = []
    moving, made = [ordered[first]], set(ordered[first].outputs)
    for operation in ordered[first + 1 : last + 1]:
        if made.isdisjoint(operation.inputs):
            staying.append(operation)
        else:
            moving.append(operation)
            made.update(filter(None, operation.outputs))
    if ordered[last] in staying:
        ordered[first : last + 1] = staying + moving


def _sums_channels_of_gradient(reduce: Operation) -> bool:
    (x,), (y,) = reduce.inputs, reduce.outputs
    assert x and y
    per_channel = y.shape == (1,) * (len(x.shape) - 1) + x.shape[-1:]
    of_dx = x.node.op is BATCH_NORM_GRAD and x.index == 0
    return of_dx and per_channel and reduce.attrs["kind"] == "sum"


def _absorb_pool(
    norm: Operation, reading: Mapping[Value | None, list[Operation]]
) -> list[Operation]:
    """Returns the pool and its gradient, if `norm` and its gradient took over their work."""
    y, mean = norm.outputs[:2]
    if not y:
        return []
    pool, *others = reading[y]
    gradients = [each for each in reading[mean] if mean and each.op is BATCH_NORM_GRAD]
    if pool.op is not POOL or not is_tiling(pool, y) or len(others) != len(gradients) or others[1:]:
        return []
    (pooled,) = pool.outputs
    assert pooled
    winners = POOL(y, **pool.attrs)
    for spread, gradient in zip(others, gradients, strict=True):
        # Equal attributes also mean that the ReLU's gate went to batch_norm_grad.
        fits = spread.op is POOL_GRAD and spread.attrs == pool.attrs and spread.inputs[0] is y
        if not fits or reading[spread.outputs[0]] != [gradient]:
            return []
        x, gamma, _, _, dy, beta, _ = gradient.inputs
        gated_alike = bool(beta) == norm.attrs.get("relu", False)
        gated_alike &= gradient.attrs.get("cap") == norm.attrs.get("cap")
        if [x, gamma, dy] != [*norm.inputs[:2], *spread.outputs] or not gated_alike:
            return []
        gradient.inputs[4], gradient.inputs[6] = spread.inputs[1], winners
        gradient.attrs = {**gradient.attrs, "window": pool.attrs}
    norm.outputs[0], norm.outputs[3] = pooled, winners
    norm.attrs = {**norm.attrs, "window": pool.attrs}
    return [pool, *others]


def is_tiling(pool: Operation, x: Value) -> bool:
    """Whether it is a max pool with each element of `x` in exactly one full window."""
    window = pool.attrs
    sizes = zip(x.shape[1:-1], window["kernel"], strict=True)
    return (
        window["kind"] == "max"
        and window["stride"] == window["kernel"]
        and all(step == 1 for step in window["dilation"])
        and all(tuple(sides) == (0, 0) for sides in window["padding"])
        and all(isinstance(size, int) and size % kernel == 0 for size, kernel in sizes)
    )
