"""Writes: in place where that is safe, and as if all reads came first where it is not."""

import numpy as np
import pytest
from parity import assert_no_overlap, assert_same_effect, kernel_names

from lamina.backends import native
from lamina.engine.ir import Program, Write
from lamina.engine.primitives import moves
from lamina.engine.primitives.elementwise import ADD, DIV, MUL, SQRT, SUB, TANH
from lamina.engine.primitives.products import MATMUL
from lamina.engine.primitives.sources import read


def adam(size):
    p, g, m, v = read("p", 0, size), read("g", 0, size), read("s", 0, size), read("s", *size, size)
    squared = MUL(g, g)
    guard = moves.reshape(moves.reduce(squared, "sum", [0]), ())
    m, v = ADD(MUL(m, 0.9), MUL(g, 0.1)), ADD(MUL(v, 0.99), MUL(squared, 0.01))
    p = SUB(p, DIV(MUL(m, 0.01), ADD(SQRT(v), 1e-8)))
    return Program([Write("p", 0, p), Write("s", 0, m), Write("s", *size, v)], guard)


@pytest.mark.parametrize("size", [1, 100, 50_001])
def test_an_update_is_one_pass_in_place(rng, size):
    buffers = {"p": rng.normal(size=size), "g": rng.normal(size=size), "s": rng.random(2 * size)}
    plan = assert_same_effect([adam((size,))], buffers, np.float64)
    assert kernel_names(plan) == ["elementwise", "guard", "elementwise"]
    assert sum(plan.memory().values()) < 2**17


@pytest.mark.parametrize("threads", [2, 3])
def test_an_update_that_threads_share_by_tensor_reaches_each_element_once(rng, threads):
    sizes = [70_001, 13, 150_000, 512, 40_000, 7]
    starts, size = np.cumsum([0, *sizes]).tolist(), sum(sizes)
    tensors = [(start, (count,)) for start, count in zip(starts, sizes, strict=False)]
    gradients = Program(Write("g", at, MUL(read("p", at, shape), 2)) for at, shape in tensors)
    buffers = {"p": rng.normal(size=size), "g": np.zeros(size), "s": rng.random(2 * size)}
    native.set_threads(threads)
    assert_same_effect([gradients, adam((size,))], buffers, np.float64)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_guard_stops_its_own_writes_and_later_stages(rng, bad):
    buffers = {"p": rng.normal(size=9), "g": np.full(9, bad), "s": rng.random(18), "n": np.zeros(2)}
    count = [Program([Write("n", i, ADD(read("n", i, ()), 1))]) for i in range(2)]
    plan = assert_same_effect([count[0], adam((9,)), count[1]], buffers, np.float64)
    before = buffers["p"].copy()
    assert not plan.run(*buffers.values())
    assert buffers["n"].tolist() == [1, 0]
    assert (buffers["p"] == before).all()


def test_a_result_that_the_guard_needs_is_not_written_early():
    y = MUL(read("x", 0, ()), 2)
    buffers = {"x": np.array([np.inf]), "y": np.zeros(1)}
    assert_same_effect([Program([Write("y", 0, y)], guard=y)], buffers, np.float64)


def test_generated_reads_and_writes_of_one_buffer(rng):
    side = 12
    size = side * side

    def somewhere():
        return int(rng.choice([0, size, 2 * size, rng.integers(2 * size)]))

    def some(values):
        return values[rng.integers(len(values))]

    steps = [
        ADD,
        lambda a, b: TANH(a),
        lambda a, b: moves.transpose(a, (1, 0)),
        lambda a, b: ADD(MATMUL(a, b), a),
        lambda a, b: MUL(a, moves.reduce(b, "max", [0])),
        lambda a, b: moves.slice_(a, (side - 1, 0), (-1, 1), a.shape),
    ]
    for _ in range(150):
        values = [read("b", somewhere(), (side, side)) for _ in range(3)]
        for _ in range(rng.integers(6)):
            values.append(some(steps)(some(values), some(values)))
        writes = [Write("b", somewhere(), some(values[-3:])) for _ in range(rng.integers(1, 4))]
        buffers = {"b": rng.normal(size=3 * size)}
        assert_no_overlap(assert_same_effect([Program(writes)] * 2, buffers, np.float64))
