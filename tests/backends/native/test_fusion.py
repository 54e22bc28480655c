"""What fuses and what must not, seen in the kernels of plans that give the right answer."""

import numpy as np
import parity
import pytest
from parity import assert_agree, kernel_names

from lamina.backends.folding import fold_constants
from lamina.engine import ops
from lamina.engine.context import Random
from lamina.engine.ir import scope
from lamina.engine.recompute import recompute

SAME = ops.Window((3, 3), (1, 1), ((1, 1), (1, 1)), (1, 1))
HALVE = ops.Window((2, 2), (2, 2), ((0, 0), (0, 0)), (1, 1))


def relu(x):
    return np.maximum(x, 0)


@pytest.fixture
def arrays(rng):
    return lambda *shapes: [rng.normal(size=shape) for shape in shapes]


def test_a_chain_its_draws_and_its_total_are_one_kernel(arrays):
    def function(x, row):
        y = np.tanh(x * row) * (Random().uniform(x.shape) < 0.5)
        return [y, np.sum(y * y)]

    assert kernel_names(assert_agree(function, *arrays((9, 5), 5))) == ["elementwise"]


def test_a_chain_ends_where_something_else_needs_its_value(arrays):
    def function(x):
        y = np.exp(x)
        return y / y.sum(1, keepdims=True) + y / y.sum()

    names = kernel_names(assert_agree(function, *arrays((9, 5))))
    assert names.count("elementwise") == 2


def test_dense_layers_need_no_elementwise_pass_in_either_direction(arrays):
    def function(x, w, b):
        hidden = relu((x.reshape(12, 5) @ w.T).reshape(3, 4, 5) + b)
        return relu(hidden.reshape(12, 5) @ w.T + b) @ w.T

    plan = assert_agree(function, *arrays((3, 4, 5), (5, 5), 5))
    assert kernel_names(plan) == ["matmul"] * 3
    plan = assert_agree(
        lambda x, w, b: relu(x @ w + b) @ w, *arrays((9, 5), (5, 5), 5), gradients=[1, 2]
    )
    assert set(kernel_names(plan)) == {"matmul", "reduce"}


@pytest.mark.parametrize(
    "function",
    [
        lambda y, b: [y, relu(y)],
        lambda y, b: relu(y) + b,
        lambda y, b: relu(y + b) * (y + b),
        lambda y, b: y + y,
        lambda y, b: y + b[:, None],
        lambda y, b: y + b[:, None, None],
        lambda y, b: y.reshape(18, 2) + b[:2],
        lambda y, b: np.maximum(y, 0.1),
        lambda y, b: np.where(b > 0, y, 0),
        lambda y, b: (y @ np.eye(6)).reshape(-1),
    ],
)
def test_lookalikes_of_an_epilogue_keep_their_meaning(arrays, function):
    assert_agree(lambda x, b: function(x @ x, b), *arrays((6, 6), 6), gradients=[0, 1])


@pytest.mark.parametrize("normalized", [False, True])
def test_a_convolutional_block_needs_no_elementwise_pass(arrays, normalized):
    def function(x, w, b):
        y = ops.conv(x, w, SAME) + b
        return ops.pool(relu(ops.batch_norm(y, b, b, 1e-3)[0] if normalized else y), "max", HALVE)

    plan = assert_agree(function, *arrays((2, 6, 6, 3), (4, 3, 3, 3), 4), gradients=[0, 1])
    names = set(kernel_names(plan))
    assert not {"elementwise", "copy"} & names
    assert ({"pool", "pool_grad"} <= names) != normalized


def test_a_bias_before_batch_norm_has_a_zero_gradient_without_a_reduction(arrays):
    def function(x, bias, gamma):
        return ops.batch_norm(x + bias, gamma, gamma, 1e-3)[0]

    plan = assert_agree(function, *arrays((9, 5), 5, 5), gradients=[1])
    assert "reduce" not in kernel_names(plan)
    assert_agree(function, *arrays((9, 5), (9, 1), 5), gradients=[1])


def test_a_normalised_tensor_that_others_read_is_kept_whole(arrays):
    def function(x, gamma):
        y = relu(ops.batch_norm(x, gamma, gamma, 1e-3)[0])
        return [ops.pool(y, "max", HALVE), y]

    for gradients in ([], [0, 1]):
        assert_agree(function, *arrays((2, 4, 4, 3), 3), gradients=gradients)


@pytest.mark.parametrize(
    ("product", "shapes"),
    [
        (lambda x, w: x @ w.T, [(7, 3), (4, 3)]),
        (lambda x, w: ops.conv(x, w, SAME), [(2, 5, 5, 3), (4, 3, 3, 3)]),
    ],
)
def test_a_fixed_scale_and_shift_fold_into_fixed_weights(arrays, product, shapes):
    def function(x, w, bias, scale, shift):
        return relu(scale * (product(x, w) + bias) + shift)

    program, buffers, _ = parity.trace(function, arrays(*shapes, 4, 4, 4))
    fixed = {name: buffers[name].reshape(-1) for name in ("x2", "x3", "x4", "x5")}
    plan = parity.assert_same_effect([fold_constants(program, fixed, np.float32)], buffers)
    assert len(kernel_names(plan)) == 1


STEPS = [
    lambda x, y, w, b: relu(x),
    lambda x, y, w, b: x + b,
    lambda x, y, w, b: x + y,
    lambda x, y, w, b: np.tanh(x) * y,
    lambda x, y, w, b: np.where(y > 0, x, 0),
    lambda x, y, w, b: x - np.sum(y * y) / 500,
    lambda x, y, w, b: x.transpose(0, 2, 1, 3),
    lambda x, y, w, b: ops.conv(x, w, SAME),
    lambda x, y, w, b: (x.reshape(-1, 3) @ w[:, :, 0, 0]).reshape(x.shape),
    lambda x, y, w, b: ops.batch_norm(x, b, b, 0.5)[0],
    lambda x, y, w, b: np.tile(ops.pool(x, "max", HALVE), (1, 2, 2, 1)),
    lambda x, y, w, b: x * Random().uniform(x.shape),
]


def test_generated_graphs_keep_their_meaning(arrays, rng):
    def function(x, w, b):
        values = [x * b]
        for layer in range(rng.integers(2, 12)):
            x, y = (values[-1 - rng.integers(len(values)) * (rng.random() < p)] for p in (0.2, 1))
            with scope(str(layer)):
                values.append(STEPS[rng.integers(len(STEPS))](x, y, w * 0.3, b))
        return [values[-1], values[rng.integers(len(values))]][: rng.integers(1, 3)]

    for case in range(60):
        given = arrays((2, 4, 4, 3), (3, 3, 3, 3), 3)
        program, buffers, _ = parity.trace(function, given, np.float64, gradients=[0, 1, 2])
        if case % 3 == 1:
            program = recompute(program)
        elif case % 3 == 2:
            fixed = {name: buffers[name].reshape(-1) for name in ("x2", "x3")}
            program = fold_constants(program, fixed, np.float64)
        parity.assert_no_overlap(parity.assert_same_effect([program], buffers, np.float64))
