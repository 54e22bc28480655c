"""A loop over the time axis, for recurrences that have no kernel of their own.

The inputs are `carries` initial states, then `sequences` arrays (N, T, ...), then constants. The
results are the final states, then arrays (N, T, ...). The `body` is a program for one step: it
reads input i (for a sequence, one step of it) from the buffer `in<i>`, and its write i, to
`out<i>`, is result i (the next state, or one step of an array). `reverse` runs from the last step.
Only the constants may be integers.
"""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, TypeAlias

from lamina.engine.differentiate import differentiate
from lamina.engine.dims import Shape
from lamina.engine.ir import (
    FLOAT,
    Backward,
    OpNode,
    Primitive,
    Program,
    Value,
    Write,
    ancestors,
)
from lamina.engine.primitives.elementwise import ADD
from lamina.engine.primitives.markers import STOP_GRADIENT
from lamina.engine.primitives.moves import broadcast, full, reshape, transpose
from lamina.engine.primitives.products import MATMUL, flipped, product_like
from lamina.engine.primitives.sources import CONSTANT, READ, read

Step: TypeAlias = Callable[[list[Value], list[Value]], tuple[Sequence[Value], Sequence[Value]]]


def _shapes(*inputs: Value, body: Program, carries: int, **_: Any) -> list[Shape]:
    time, steps = inputs[carries].shape[1], [y.shape for y in body.results]
    return steps[:carries] + [(shape[0], time, *shape[1:]) for shape in steps[carries:]]


SCAN = Primitive("scan", _shapes, dtype=lambda *_, **__: FLOAT)


def scan(
    step: Step,
    carries: Sequence[Value],
    sequences: Sequence[Value],
    reverse: bool = False,
    differentiable: bool = True,
) -> tuple[Sequence[Value], Sequence[Value]]:
    """Loop `step(states, one step of each sequence) -> (states, outputs)`.

    Whatever `step` computes without its arguments is computed once, before the loop.
    """
    count = len(carries)
    shapes = [x.shape for x in carries] + [x.shape[:1] + x.shape[2:] for x in sequences]
    arguments = [read(f"in{i}", 0, shape) for i, shape in enumerate(shapes)]
    states, outputs = step(arguments[:count], arguments[count:])
    states = [broadcast(new, old.shape) for new, old in zip(states, carries, strict=True)]
    # The gradient needs each step's incoming states. Where it is not taken, they are pruned.
    results = [*states, *outputs, *(arguments[:count] if differentiable else [])]

    inputs, inner = [*carries, *sequences], {x: x for x in arguments}

    def inside(x: Value) -> Value:
        if x not in inner:
            if x.node.op is CONSTANT:
                inner[x] = x.node.rebuilt([]).outputs[0]
            else:
                inner[x] = read(f"in{len(inputs)}", 0, x.shape, x.dtype)
                inputs.append(x)
        return inner[x]

    varying = set(arguments)
    for node in ancestors(results):
        if varying.intersection(node.inputs):
            varying.update(node.outputs)
            rebuilt = node.rebuilt([inside(x) for x in node.inputs])
            inner.update(zip(node.outputs, rebuilt.outputs, strict=True))
    body = Program(Write(f"out{i}", 0, inside(x)) for i, x in enumerate(results))
    done = SCAN.emit(*inputs, body=body, carries=count, sequences=len(sequences), reverse=reverse)
    return done[:count], done[count : count + len(outputs)]


def replay(body: Program, arguments: Sequence[Value]) -> list[Value]:
    """The results of one step, traced again on `arguments`."""

    def rule(node: OpNode, inputs: list[Value]) -> Sequence[Value]:
        if node.op is READ:
            return [arguments[int(node.attrs["buffer"].removeprefix("in"))]]
        return node.rebuilt(inputs, within).outputs

    within = arguments[0].node.scope
    return body.rewritten(rule).results


@SCAN.gradient
def _(backward: Backward) -> list[Value | None]:
    """A scan the other way, which recomputes each step from its incoming states.

    The gradient of a weight matrix is one product after the loop, over the rows of all the steps.
    """
    node = backward.node
    count, fixed = node.attrs["carries"], node.attrs["carries"] + node.attrs["sequences"]
    moving = [i for i in range(count, fixed) if backward.wanted[i]]
    constants = [i for i in range(fixed, len(node.inputs)) if backward.wanted[i]]
    weights = [i for i in constants if _is_weight(node.attrs["body"], f"in{i}")]
    summed = [i for i in constants if i not in weights]
    factors: dict[int, Sequence[Value]] = {}
    seeds = {i: g for i, g in enumerate(backward.gradients) if g and i >= count}

    def step(carried: list[Value], steps: list[Value]) -> tuple[list[Value], list[Value]]:
        # Aliases, so that a constant that was computed from another gets only its own gradient.
        arguments = [*steps[:fixed], *map(STOP_GRADIENT, node.inputs[fixed:])]
        results = replay(node.attrs["body"], arguments)
        pairs = zip([*range(count), *seeds], carried[:count] + steps[fixed:], strict=True)
        asked = [arguments[i] for i in [*range(count), *summed, *moving]]
        found = differentiate(
            [(results[i], g) for i, g in pairs], asked + [arguments[i] for i in weights]
        )
        given = [g or full(x.shape, 0) for g, x in zip(found, asked, strict=False)]
        for i, g in zip(weights, found[len(asked) :], strict=True):
            if g:
                factors[i] = flipped(g.node.inputs[0]), g.node.inputs[1]
        totals = [ADD(total, g) for total, g in zip(carried[count:], given[count:], strict=False)]
        return given[:count] + totals, [*given[len(carried) :], *chain(*factors.values())]

    initial = [backward.gradients[i] or full(node.inputs[i].shape, 0) for i in range(count)]
    initial += [full(node.inputs[i].shape, 0) for i in summed]
    sequences = [*node.outputs[len(node.outputs) - count :], *node.inputs[count:fixed]]
    final, stacked = scan(
        step, initial, [*sequences, *seeds.values()], not node.attrs["reverse"], False
    )
    found = dict(zip([*range(count), *summed, *moving], [*final, *stacked], strict=False))
    rows = [_all_rows(x) for x in stacked[len(moving) :]]
    for i, x, dy in zip(factors, rows[::2], rows[1::2], strict=True):
        found[i] = product_like(node.inputs[i], flipped(x), dy)
    return [found.get(i) for i in range(len(node.inputs))]


def _is_weight(body: Program, buffer: str) -> bool:
    """Whether the body's only use of this input is as the right factor of one matrix product."""
    reads = {n.outputs[0] for n in body.nodes if n.op is READ and n.attrs["buffer"] == buffer}
    uses = [
        (n.op, i, len(x.shape)) for n in body.nodes for i, x in enumerate(n.inputs) if x in reads
    ]
    return uses == [(MATMUL, 1, 2)] and reads.isdisjoint(body.results)


def _all_rows(series: Value) -> Value:
    """Step after step, which is how backends stack them."""
    batch, time, width = series.shape
    return reshape(transpose(series, (1, 0, 2)), (time * batch, width))
