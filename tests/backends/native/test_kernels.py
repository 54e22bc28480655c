"""Every primitive against the NumPy backend, on generated shapes."""

import numpy as np
import pytest

from lamina.engine import ops
from lamina.engine.composites.gru import gru
from lamina.engine.composites.lstm import lstm
from lamina.engine.context import Random
from lamina.engine.ir import PRIMITIVES
from lamina.engine.numpy_api.elementwise import apply
from lamina.engine.primitives.elementwise import ELEMENTWISE

ARITY = dict.fromkeys(["add", "sub", "mul", "div", "pow", "max", "min", "lt", "le", "eq"], 2)
ARITY["where"] = 3
SPECIAL = np.array([0, -0.0, 1, -1, 0.5, -2.5, 3, np.inf, -np.inf, np.nan])


def test_elementwise_at_special_values(trial):
    grids = SPECIAL[:, None, None], SPECIAL[:, None], SPECIAL
    for op in (op for op in ELEMENTWISE if op.name != "quotient"):
        trial.check(lambda *x, op=op: apply(op, *x), *grids[: ARITY.get(op.name, 1)])


def test_generated_chains_with_broadcasts_and_several_results(trial):
    tame = ["neg", "abs", "tanh", "sigmoid", "sin", "atan", "add", "sub", "mul", "max", "where"]
    for _ in range(25):
        shape = trial.shape(trial.pick(0, 1, 2, 3), trial.pick(5, 40))
        arrays = [trial.normal(*shape)]
        arrays += [trial.normal(*(trial.pick(1, n) for n in shape[i:])) for i in (0, 0, 1)]

        def chain(*values):
            values = list(values)
            for _ in range(trial.size(14, 1)):
                op = trial.pick(*tame)
                operands = [trial.pick(*values, values[-1]) for _ in range(ARITY.get(op, 1))]
                values.append(apply(PRIMITIVES[op], *operands))
            return [values[-1], trial.pick(*values), np.sum(trial.pick(*values) ** 2)]

        trial.check(chain, *arrays)


def test_each_operand_may_be_the_one_in_the_accumulator(trial):
    arrays = [np.round(trial.normal(77) * 2) for _ in range(3)]
    for op, arity in ARITY.items():
        for held in range(arity):

            def function(*x, op=op, held=held):
                return apply(PRIMITIVES[op], *(abs(v) if i == held else v for i, v in enumerate(x)))

            trial.check(function, *arrays[:arity])


def test_elementwise_on_strided_operands(trial):
    def function(x, y):
        return x.T * y[::-1, 1::2] + y[:, :1]

    for rows, columns in [(3, 5), (130, 7), (2, 1500), (300, 250)]:
        trial.check(function, trial.normal(columns, rows), trial.normal(rows, 2 * columns))
        trial.check(lambda x: np.tanh(x[:, 1:]) * x[:, :-1], trial.normal(rows, columns))


def test_random_draws(trial):
    def function(x):
        random = Random(batch=x.shape[0])
        shared = random.uniform(x.shape)
        return [shared, x * (shared < 0.5), x + random.uniform(x.shape[1:]), random.uniform(())]

    for shape in [(1, 1), (0, 3), (5, 13), (300, 171)]:
        trial.check(function, trial.normal(*shape))


def test_reductions(trial):
    shapes = [trial.shape(trial.pick(1, 2, 3, 4)) for _ in range(20)]
    for shape in [*shapes, (70001,), (3, 30001), (2001, 37), (20, 50, 70)]:
        axes = tuple(axis for axis in range(len(shape)) if trial.pick(0, 1)) or (0,)
        x = trial.normal(*shape)
        trial.check(lambda x, axes=axes: x.sum(axes), x)
        if x.size:
            x.flat[trial.size(x.size - 1) % x.size] = trial.pick(np.nan, 0.0)
            trial.check(lambda x, axes=axes: x.max(axes), x)


@pytest.mark.parametrize("function", [ops.softmax, ops.log_softmax])
def test_softmax(trial, function):
    for shape in [(0, 3), (1, 1), (9, 3), (33, 16), (5, 17), (2, 3, 77), (2, 3001), (1500, 10)]:
        x = trial.normal(*shape) * 5 + 100
        trial.check(function, x, gradients=[0])
    for columns in (3, 40):
        x = trial.normal(3, columns)
        x[0, 1], x[1, 2] = -np.inf, np.nan
        trial.check(function, x)


def test_moves(trial):
    def function(x):
        for _ in range(4):
            axis, move = trial.pick(*range(x.ndim)), trial.pick("turn", "cut", "join", "fold")
            if move == "turn":
                x = x.transpose(*map(int, trial.random.permutation(x.ndim)))
            elif move == "cut":
                x = x[(*[np.s_[:]] * axis, trial.pick(np.s_[::-1], np.s_[::2], np.s_[::-2]))]
            elif move == "join":
                x = np.concatenate([x, x * 2], axis)
            else:
                x = x.reshape(*trial.pick(x.shape[::-1], (x.shape[0], x.size // x.shape[0], 1)))
        return x

    for shape in [*(trial.shape(3, least=1) for _ in range(30)), (40, 50, 70)]:
        trial.check(function, trial.normal(*shape), gradients=[0])
    trial.check(lambda x: np.concatenate([x, x], 1).T, trial.normal(0, 3), gradients=[0])


def test_gather_and_scatter_add(trial):
    for count, columns in [(0, 3), (1, 1), (11, 5), (700, 65)]:
        indices = trial.random.integers(-2, 12, (count, 2)).astype(float)
        indices[:1, :1], indices[1:2, :1] = np.nan, 1e30
        trial.check(ops.gather, trial.normal(9, columns), indices, gradients=[0])
        turned = trial.normal(columns, 9)
        trial.check(lambda table, i: ops.gather(table.T, i), turned, indices, gradients=[0])


def window(trial, rank):
    """A generated window, and spatial sizes that it fits."""
    kernel, stride, dilation = (trial.shape(rank, most, 1) for most in (4, 3, 2))
    padding = tuple((trial.size(k - 1) % k, trial.size(k - 1) % k) for k in kernel)
    extra = trial.shape(rank, 12 // rank)
    sizes = [(k - 1) * d + 1 + more for k, d, more in zip(kernel, dilation, extra, strict=True)]
    return ops.Window(kernel, stride, padding, dilation), sizes


def square(kernel, stride=1, padding=0):
    return ops.Window((kernel,) * 2, (stride,) * 2, ((padding, padding),) * 2, (1, 1))


def test_pooling(trial):
    cases = [(*window(trial, trial.pick(1, 2, 3)), trial.size(3)) for _ in range(12)]
    cases += [(square(2, 2), (16, 16), 9), (square(2, 2), (7, 9), 2), (square(3, 3, 1), (7, 7), 2)]
    for geometry, sizes, batch in cases:
        # Whole numbers, so that windows hold ties.
        x = np.round(trial.normal(batch, *sizes, trial.size(35, 1)) * 2)

        def function(x, geometry=geometry):
            kinds = [(x, "max"), (x, "sum"), (np.maximum(x, 0), "max")]
            return [ops.pool(operand, kind, geometry) for operand, kind in kinds]

        trial.check(function, x, gradients=[0])


def test_max_pooling_keeps_nan_and_infinities(trial):
    x = trial.normal(2, 9, 9, 19)
    for value in np.nan, np.inf, -np.inf:
        x[trial.random.random(x.shape) < 0.04] = value
    trial.check(lambda x: [ops.pool(x, "max", each) for each in (square(2, 2), square(3, 1, 1))], x)


def test_batch_norm(trial):
    for shape in [(0, 3), (1, 5), (7, 1), (4, 5, 3, 21), (35, 64), (1900, 33)]:
        x, gamma, beta = trial.normal(*shape), trial.normal(shape[-1]), trial.normal(shape[-1])
        trial.check(lambda *x: ops.batch_norm(*x, 1e-3), x, gamma, beta)
        for activation in (np.negative, lambda y: np.maximum(y, 0)):

            def function(*x, activation=activation):
                return activation(ops.batch_norm(*x, 1e-3)[0])

            trial.check(function, x, gamma, beta, gradients=trial.pick([0, 1, 2], [0], [1, 2]))


def test_batch_norm_with_a_max_pool(trial):
    thirds = ops.Window((3,), (3,), ((0, 0),), (1,))
    cases = [(square(2, 2), (0, 2, 2, 3)), (square(2, 2), (3, 4, 6, 5)), (thirds, (5, 9, 37))]
    cases += [
        (square(2, 2), (7, 20, 20, 19)),
        (square(2, 2), (2, 5, 4, 6)),
        (square(2), (2, 4, 4, 6)),
    ]
    for geometry, shape in cases:
        # Ties within windows, and scales of every sign.
        x, beta = np.round(trial.normal(*shape) * 2), trial.normal(shape[-1])
        gamma = trial.normal(shape[-1]) * (np.arange(shape[-1]) != 1)
        for rectified in (False, True):

            def function(x, gamma, beta, geometry=geometry, rectified=rectified):
                y = ops.batch_norm(x * 2, gamma, beta, 1e-3)[0]
                return ops.pool(np.maximum(y, 0) if rectified else y, "max", geometry)

            trial.check(function, x, gamma, beta, gradients=trial.pick([0, 1, 2], [0], [1], []))


def test_matrix_products(trial):
    shapes = [trial.shape(3, 70) for _ in range(14)]
    for m, k, n in [*shapes, (130, 300, 70), (1, 500, 333)]:
        x, w, b = trial.normal(m, k), trial.normal(n, k), trial.normal(n)
        trial.check(
            lambda x, w, b: np.maximum(x @ w.T + b, 0) @ w + x, x, w, b, gradients=[0, 1, 2]
        )
        batched = trial.normal(3, m, k), trial.normal(3, k, n)
        trial.check(lambda a, b: a[::-1] @ b, *batched, gradients=[0, 1])


def test_convolutions(trial):
    cases = [(*window(trial, trial.pick(1, 2, 3)), trial.size(3), 9) for _ in range(8)]
    cases += [
        (square(3, 1, 1), (12, 9), 5, 40),
        (square(5), (12, 12), 4, 24),
        (square(1), (5, 5), 2, 30),
    ]
    for geometry, sizes, batch, most in cases:
        groups, inputs, filters = trial.pick(1, 1, 3), trial.size(most, 1), trial.size(most, 1)
        x = trial.normal(batch, *sizes, groups * inputs)
        w, b = (
            trial.normal(groups * filters, inputs, *geometry.kernel),
            trial.normal(groups * filters),
        )

        def function(x, w, b, geometry=geometry, groups=groups):
            return ops.conv(np.maximum(x, 0), w, geometry, groups) + b

        trial.check(function, x, w, b, gradients=[0, 1, 2])


RECURRENCES = [(0, 2, 3), (2, 0, 3), (1, 1, 1), (3, 4, 5), (7, 3, 19), (16, 5, 48)]


@pytest.mark.parametrize("reverse", [False, True])
def test_gru(trial, reverse):
    for batch, time, units in RECURRENCES:
        masked, reset = trial.pick(False, True), trial.pick(False, True)
        used = trial.pick(np.s_[:], np.s_[:1], np.s_[1:])

        def function(z, rw, h, bias, mask, options=(masked, reset, used)):
            masked, reset, used = options
            mask = mask if masked else None
            return gru.apply(z * 0.5, rw.T, h, mask, bias, reset=reset, reverse=reverse)[used]

        shapes = (batch, time, 3 * units), (3 * units, units), (batch, units), (units,)
        arrays = [trial.normal(*shape) * 0.4 for shape in shapes]
        trial.check(function, *arrays, trial.normal(batch, time) < 0.5, gradients=range(4))


@pytest.mark.parametrize("reverse", [False, True])
def test_lstm(trial, reverse):
    for batch, time, units in RECURRENCES:
        masked, peeping, reset = (trial.pick(False, True) for _ in range(3))
        used = trial.pick(np.s_[:], np.s_[:1], np.s_[1:2])

        def function(z, rw, h, c, peepholes, mask, options=(masked, peeping, reset, used)):
            masked, peeping, reset, used = options
            optional = mask if masked else None, peepholes if peeping else None
            y, *state = lstm.apply(z * 0.5, rw.T, h, c, *optional, reset=reset, reverse=reverse)
            return [y, *state][used]

        shapes = (
            (batch, time, 4 * units),
            (4 * units, units),
            (batch, units),
            (batch, units),
            (3, units),
        )
        arrays = [trial.normal(*shape) * 0.4 for shape in shapes]
        trial.check(function, *arrays, trial.normal(batch, time) < 0.5, gradients=range(5))


def test_scan(trial):
    def function(x, first, second, w):
        def step(states, inputs):
            # The states change places, so neither may be updated before both are read.
            new = np.tanh(states[0] @ w + inputs[0])
            return [states[1] @ w + states[1], new], [new * 2, states[0]]

        states, outputs = ops.scan(step, [first, second], [x])
        return states + outputs

    for batch, time, units in [(0, 2, 3), (2, 0, 3), (1, 1, 1), (3, 5, 4), (9, 3, 21)]:
        shapes = (batch, time, units), (batch, units), (batch, units), (units, units)
        trial.check(function, *(trial.normal(*shape) * 0.3 for shape in shapes), gradients=range(4))
