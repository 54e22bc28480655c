"""Run a NumPy function through the engine, and check its gradient by finite differences."""

import numpy as np

from lamina import backends
from lamina.engine.differentiate import differentiate
from lamina.engine.dims import bind_shape, symbol
from lamina.engine.ir import KEY, Program, Write
from lamina.engine.primitives import moves, sources
from lamina.engine.simplify import simplify
from lamina.engine.tensor import Tensor, tracing, value_of

BATCH = symbol("batch")


def traced(function, *arrays, backend="numpy", dtype=np.float64, gradient=None):
    """`function(*arrays)`, traced with the first array's first axis as the symbolic batch.

    Other arrays whose first axis is as long share that symbol. With `gradient`, the result's
    gradient, this returns the gradients of the arrays instead.
    """
    arrays = [np.array(x, dtype, order="C") for x in arrays]
    batch = arrays[0].shape[:1]
    shapes = [(BATCH, *x.shape[1:]) if batch and x.shape[:1] == batch else x.shape for x in arrays]
    inputs = [sources.read(f"x{i}", 0, shape) for i, shape in enumerate(shapes)]
    with tracing(dtype):
        results = [value_of(function(*map(Tensor, inputs)))]
        if gradient is not None:
            seed = sources.read(f"x{len(arrays)}", 0, results[0].shape)
            arrays.append(np.array(gradient, dtype, order="C"))
            found = differentiate([(results[0], seed)], inputs)
            results = [g or moves.full(x.shape, 0) for g, x in zip(found, inputs, strict=True)]
    program = simplify(Program(Write(f"y{i}", 0, y) for i, y in enumerate(results)))
    sizes = {"batch": batch[0] if batch else 1}
    outputs = [np.empty(bind_shape(y.shape, sizes), dtype) for y in results]
    names = [f"x{i}" for i in range(len(arrays))] + [f"y{i}" for i in range(len(outputs))]
    settings = backends.Settings(np.dtype(dtype))
    plan = backends.create(backend, settings).plan([program], [*names, KEY], sizes)
    assert plan.run(*arrays, *outputs, np.array([1, 0, 0, 0], np.uint32))
    return outputs[0] if gradient is None else outputs


def finite_differences(function, array, step=1e-6):
    """The gradient of the scalar `function()` with respect to `array`, which it reads."""
    gradient = np.zeros(array.shape)
    for index in np.ndindex(array.shape):
        kept = array[index]
        array[index] = kept + step
        above = function()
        array[index] = kept - step
        gradient[index] = (above - function()) / (2 * step)
        array[index] = kept
    return gradient


def check_gradient(function, *arrays, wrt=None, backend="numpy"):
    """Compare the traced gradient of the arrays numbered in `wrt` (default: all) in float64."""
    arrays = [np.array(x, np.float64) for x in arrays]
    weights = np.random.default_rng(1).normal(size=traced(function, *arrays).shape)
    found = traced(function, *arrays, backend=backend, gradient=weights)
    for i in range(len(arrays)) if wrt is None else wrt:
        expected = finite_differences(
            lambda: (traced(function, *arrays) * weights).sum(), arrays[i]
        )
        np.testing.assert_allclose(found[i], expected, rtol=1e-5, atol=1e-7)
