"""Run programs on the native backend and on the NumPy one, which defines the right answer."""

import numpy as np

from lamina import backends
from lamina.engine.differentiate import differentiate
from lamina.engine.dims import bind_shape, symbol
from lamina.engine.ir import KEY, Program, Write
from lamina.engine.primitives import sources
from lamina.engine.simplify import simplify
from lamina.engine.tensor import Tensor, tracing, value_of

# Of the largest expected value: the rounding of a sum is in proportion to its terms.
TOLERANCE = {np.float32: 2e-5, np.float64: 1e-12}


def plan(stages, names, dtype=np.float32, backend="native", sizes=None, **settings):
    chosen = backends.create(backend, backends.Settings(np.dtype(dtype), **settings))
    return chosen.plan(stages, list(names), sizes or {})


def trace(function, arrays, dtype=np.float32, gradients=()):
    """A program that writes what `function` returns, the buffers for it, and its sizes.

    Empty axes are symbolic, as they are in a network. The gradients of the arrays numbered in
    `gradients` are written too, for random gradients of the results.
    """
    generator, sizes = np.random.default_rng(0), {"empty": 0}
    buffers = {KEY: np.array([7, 1, 3, 2], np.uint32)}

    def read(array, shape):
        buffers[name := f"x{len(buffers)}"] = np.array(array, dtype, order="C")
        return sources.read(name, 0, shape)

    inputs = [read(x, tuple(n or symbol("empty") for n in np.shape(x))) for x in arrays]
    with tracing(dtype):
        returned = function(*map(Tensor, inputs))
        results = [value_of(y) for y in (returned if isinstance(returned, list) else [returned])]
        if gradients:
            draws = [generator.normal(size=bind_shape(y.shape, sizes)) for y in results]
            seeds = [(y, read(draw, y.shape)) for y, draw in zip(results, draws, strict=True)]
            results += filter(None, differentiate(seeds, [inputs[i] for i in gradients]))
    for i, y in enumerate(results):
        buffers[f"y{i}"] = np.full(bind_shape(y.shape, sizes), 77, dtype)
    return simplify(Program(Write(f"y{i}", 0, y) for i, y in enumerate(results))), buffers, sizes


def assert_same_effect(stages, buffers, dtype=np.float32, sizes=None, **settings):
    """Both backends leave the buffers alike. Returns the native plan."""
    plans, outcomes = [], []
    for backend in ("native", "numpy"):
        copies = [buffer.copy() for buffer in buffers.values()]
        plans.append(plan(stages, buffers, dtype, backend, sizes, **settings))
        outcomes.append([np.array(plans[-1].run(*copies), float), *copies])
    for name, found, expected in zip(["finished", *buffers], *outcomes, strict=True):
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        np.testing.assert_allclose(found, expected, 0, TOLERANCE[dtype] * scale, err_msg=name)
    return plans[0]


def assert_agree(function, *arrays, dtype=np.float32, gradients=(), **settings):
    """Both backends give the same results, and gradients if asked. Returns the native plan."""
    program, buffers, sizes = trace(function, arrays, dtype, gradients)
    return assert_same_effect([program], buffers, dtype, sizes, **settings)


def kernel_names(native_plan):
    return [name for _, name in native_plan.kernels()]


def assert_no_overlap(native_plan):
    """No two tensors that are alive together share a byte, and all lie within their workspace."""
    memory, live = native_plan.memory(), []
    for new in sorted(native_plan.placements(), key=lambda placement: placement.first):
        assert 0 <= new.offset <= memory[new.kind] - new.size
        live = [old for old in live if old.last >= new.first]
        for old in live:
            apart = old.offset + old.size <= new.offset or new.offset + new.size <= old.offset
            assert apart or old.kind != new.kind, (old, new)
        live.append(new)
