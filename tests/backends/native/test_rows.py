"""Layer norm, the softmax loss, chains inside products, and skipping padded rows."""

import math

import numpy as np
import parity
import pytest

import lamina as lm
from lamina.backends import native
from lamina.engine import ops
from lamina.engine.composites.cross_entropy import cross_entropy
from lamina.engine.composites.layer_norm import layer_norm

GATES = [*map(lm.activations.GELU, ("sigmoid", "tanh", "exact")), lm.activations.Swish()]


@pytest.mark.parametrize("centered", [True, False])
def test_layer_norm_with_a_residual_connection(trial, centered):
    def residual(x, gamma, beta):
        bias = beta if centered else None
        return x + layer_norm.apply(x, gamma, bias, eps=1e-3, centered=centered)[0]

    for rows, width in [(0, 5), (1, 1), (3, 7), (70, 131), (37, 1100)]:
        arrays = trial.normal(rows, width) + 3, trial.normal(width), trial.normal(width)
        plan = trial.check(residual, *arrays, gradients=(0, 1, 2))
    assert sorted(parity.kernel_names(plan)) == ["elementwise", "layer_norm", "layer_norm_grad"]


def test_cross_entropy(trial):
    for rows, width in [(0, 5), (2, 1), (9, 37), (21, 1203)]:
        z, classes = trial.normal(rows, width) * 5 + 1e3, trial.random.integers(-1, width + 1, rows)
        trial.check(lambda z, c: cross_entropy.apply(z, c.astype(int)), z, classes, gradients=(0,))


@pytest.mark.parametrize(
    "loss", ["cross_entropy", "kld", lm.losses.CrossEntropy(weights=range(40))]
)
def test_classes_give_the_loss_of_their_one_hot_rows(loss):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(3, 5, 4)), random.integers(40, size=(3, 5))
    mask = np.arange(5) < np.array([[5], [1], [3]])
    first, second = (
        lm.Sequential([lm.Output(40, loss=loss)], input=lm.Series(4), seed=0, updater=lm.Sgd(0.1))
        for _ in range(2)
    )
    assert first.step(x, y, mask=mask) == pytest.approx(second.step(x, np.eye(40)[y], mask=mask))
    np.testing.assert_allclose(first.params, second.params, atol=1e-5)


def test_a_large_vocabulary_keeps_one_copy_of_the_logits():
    net = lm.Sequential([lm.Output(8000)], input=4)
    assert net.memory(500).total_bytes < 2.2 * 500 * 8000 * 4  # The other is `predict`'s result.


def test_erf_plus_one(trial):
    x = np.concatenate([np.linspace(-6, 6, 4001), [1e30, -1e30, np.inf, -np.inf, np.nan]])
    program, buffers, _ = parity.trace(lambda x: 1 + ops.erf(x), [x], trial.dtype)
    parity.plan([program], buffers, trial.dtype).run(*buffers.values())
    expected = [math.erfc(-value) for value in x.astype(trial.dtype)]
    np.testing.assert_allclose(buffers["y0"], expected, 0, 2.5 * np.finfo(trial.dtype).eps)


@pytest.mark.parametrize("activation", GATES)
def test_a_gated_activation_runs_inside_the_products(trial, activation):
    def gated(x, gate, up, down):
        gate, up = x @ gate, x @ up
        return (activation.forward(gate) * up) @ down

    for rows, width, inner in [(1, 70, 9), (5, 900, 20), (130, 33, 277)]:
        weights = [trial.normal(width, inner) / width**0.5 for _ in range(2)]
        arrays = trial.normal(rows, width), *weights, trial.normal(inner, width)
        plan = trial.check(gated, *arrays, gradients=range(4))
    assert set(parity.kernel_names(plan)) == {"matmul"}


def test_padded_rows_are_never_read(trial):
    def network(x, mask, w, b, gamma, v):
        present = mask[:, :, None] != 0
        rows = np.where(present, x, 0).reshape(-1, x.shape[2])
        hidden = layer_norm.apply(np.tanh(rows @ w + b), gamma, None, eps=0.1, centered=True)[0]
        return np.where(present, (hidden @ v.T).reshape(x.shape) + x, 0)

    for batch, steps, width, inner in [(2, 3, 5, 4), (7, 101, 150, 99), (2, 5, 900, 30)]:
        for share in (0, 0.6, 1):
            mask = trial.random.random((batch, steps)) < share
            x = np.where(mask[..., None], trial.normal(batch, steps, width), np.nan)
            w, v = (trial.normal(width, inner) / width**0.5 for _ in range(2))
            arrays = x, mask, w, trial.normal(inner), trial.normal(inner), v
            trial.check(network, *arrays, gradients=(0, 2, 3, 4, 5))


@pytest.mark.parametrize(
    "options", [{"causal": True}, {"norm_first": False}, {"gated": True, "norm": "rms"}]
)
def test_a_padded_transformer_trains_as_on_the_numpy_backend(options):
    random = np.random.default_rng(0)
    x, y = random.integers(50, size=(2, 6, 11))
    native.set_threads(2)
    blocks = [lm.TransformerBlock(2, dropout=0.2, **options) for _ in range(2)]
    layers = [lm.Embedding(50, 24), *blocks, lm.LayerNorm(), lm.Output(50)]
    settings = {"input": lm.Tokens(), "seed": 0, "dtype": "float64", "updater": lm.Sgd(0.01)}
    fast, plain = (lm.Sequential(layers, backend=name, **settings) for name in ("native", "numpy"))
    for share in (0.8, 0.4):
        mask = random.random(x.shape) < share
        assert fast.step(x, y, mask=mask) == pytest.approx(plain.step(x, y, mask=mask), 1e-12)
    np.testing.assert_allclose(fast.params, plain.params, atol=1e-12)
    np.testing.assert_allclose(fast.predict(x, mask=mask), plain.predict(x, mask=mask), atol=1e-12)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", native.instruction_sets())
def test_few_rows_by_packed_weights(name, threads):
    native.set_instruction_set(name)
    native.set_threads(threads)
    layers = [lm.Dense(333, "silu", bias_init=0.1), lm.Dense(700, "relu"), lm.Dense(83)]
    net = lm.Sequential(layers, input=701, seed=0)
    predictor, x = net.predictor(), np.random.default_rng(0).normal(size=(48, 701))
    w, b = ([net[i].param_table[key].astype(float) for i in range(3)] for key in "Wb")
    z = x @ w[0] + b[0]
    expected = np.maximum(z / (1 + np.exp(-z)) @ w[1] + b[1], 0) @ w[2] + b[2]
    for rows in (1, 2, 7, 16, 48):
        np.testing.assert_allclose(predictor(x[:rows]), expected[:rows], atol=2e-5)
