"""Primitives declare their rules, and a composite's definition serves whatever has no kernel."""

import numpy as np
import pytest
from parity import trace
from tracing import check_gradient, traced

from lamina.engine import ops
from lamina.engine.composites.base import composite, inline
from lamina.engine.ir import Primitive, same_shape
from lamina.engine.tensor import Tensor

UNFINISHED = Primitive("unfinished", same_shape)


@composite(saved=1)
def scaled_rows(x, w, shift, *, eps):
    inverse = 1 / np.sqrt((x * x).sum(axis=-1, keepdims=True) + eps)
    y = (x * inverse) @ w
    return [y if shift is None else y + shift, inverse]


@composite()
def twice_scaled(x, w):
    return scaled_rows.apply(scaled_rows.apply(x, w, None, eps=1.0)[0], w, w[0], eps=1.0)


def looped(x, w):
    def step(state, now):
        return twice_scaled.apply(state[0] + now[0], w), []

    return ops.scan(step, [x[:, 0]], [x])[0][0]


def expected_rows(x, w, eps):
    return x / np.sqrt((x * x).sum(axis=-1, keepdims=True) + eps) @ w


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_composite_needs_nothing_but_its_definition(backend, rng):
    x, w = rng.normal(size=(2, 4, 3)), rng.normal(size=(3, 3))

    def function(x, w):
        return scaled_rows.apply(x, w, None, eps=0.5)[0]

    np.testing.assert_allclose(traced(function, x, w, backend=backend), expected_rows(x, w, 0.5))
    check_gradient(function, x, w, backend=backend)


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_composites_nest_in_each_other_and_in_loops(backend, rng):
    x, w = rng.normal(size=(2, 2, 3)), rng.normal(size=(3, 3))
    state = x[:, 0]
    for t in range(2):
        state = expected_rows(expected_rows(state + x[:, t], w, 1), w, 1) + w[0]
    np.testing.assert_allclose(traced(looped, x, w, backend=backend), state)
    check_gradient(looped, x, w, wrt=[1], backend=backend)


def test_an_inlined_gradient_does_not_repeat_the_forward_work(rng):
    arrays = rng.normal(size=(4, 3)), rng.normal(size=(3, 3))
    program, *_ = trace(lambda x, w: scaled_rows.apply(x, w, None, eps=0.5), arrays, gradients=[0])
    assert [node.op.name for node in inline(program, np.float32).nodes].count("sqrt") == 1


def test_a_missing_rule_raises():
    def function(x):
        return Tensor(UNFINISHED(x.value))

    with pytest.raises(NotImplementedError, match="unfinished has no gradient rule"):
        traced(function, np.ones(3), gradient=np.ones(3))
    for backend in ("numpy", "native"):
        with pytest.raises(NotImplementedError, match="has no rule for unfinished"):
            traced(function, np.ones(3), backend=backend)
