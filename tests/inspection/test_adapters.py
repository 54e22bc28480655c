"""Low-rank adapters: what trains, what is stored, and folding them in."""

import numpy as np
import pytest

import lamina as lm
from lamina.execution.compiler import compiler_of


@pytest.fixture
def tuned(rng):
    layers = [
        lm.Embedding(20, 24, name="words"),
        lm.PositionEmbedding(6),
        lm.TransformerBlock(2, causal=True, name="block"),
        lm.LayerNorm(),
        lm.Shared("words", transpose=True),
        lm.LossLayer(),
    ]
    base = lm.Sequential(layers, lm.Tokens(), seed=0, updater=lm.Adam(0.02))
    net, x = base.with_adapters(rank=2), rng.integers(20, size=(16, 6))
    np.testing.assert_allclose(net.predict(x), base.predict(x), atol=1e-6)
    history = net.fit(x, (x + 1) % 20, epochs=15)
    assert history.loss[-1] < 0.8 * history.loss[0]
    return base, net, x


def test_only_the_adapters_of_matrices_train(tuned):
    base, net, _ = tuned
    added = net.param_table.keys() - base.param_table.keys()
    products = ("qkv", "out", "up", "down")
    assert added == {f"block_{name}_W_lora_{side}" for name in products for side in "AB"}
    for key, before in base.param_table.items():
        np.testing.assert_array_equal(net.param_table[key], before)


def test_a_step_forms_neither_a_sum_nor_a_gradient_the_size_of_a_matrix(rng):
    net = lm.Sequential([lm.Dense(31), lm.Dense(37), lm.Output(2)], 29).with_adapters(rank=2)
    trainer = lm.execution.updates.trainer.trainer_of(net._network)
    feed = trainer.feed(lm.Batch(rng.normal(size=(5, 29)), np.arange(5) % 2))
    program = compiler_of(net._network).traced_for(trainer.task, feed)[0].program
    large = [n for n in program.nodes if n.outputs[0].shape in ((31, 37), (37, 31))]
    assert {node.op.name for node in large} <= {"reshape", "transpose"}


def test_unfreezing_and_predictors_fold_them_in(tuned):
    base, net, x = tuned
    plain, table = net.unfreeze(), net.param_table
    assert [view.layer for view in plain] == [view.layer for view in base]
    expected = table["block_up_W"] + table["block_up_W_lora_A"] @ table["block_up_W_lora_B"]
    np.testing.assert_allclose(plain.param_table["block_up_W"], expected, atol=1e-6)
    for predict in (plain.predict, net.predictor(), net.with_adapters(rank=1).predict):
        np.testing.assert_allclose(predict(x), net.predict(x), atol=1e-5)
    assert net.predictor()._network.blueprint.size == len(base.params)


def test_a_saved_run_goes_on_and_holds_no_state_for_frozen_weights(tuned, tmp_path):
    base, net, x = tuned
    net.save(tmp_path / "net.lamina")
    assert (tmp_path / "net.lamina").stat().st_size < 1.6 * base.params.nbytes
    loaded = lm.load(tmp_path / "net.lamina")
    for one in (net, loaded):
        one.step(x, x)
    np.testing.assert_array_equal(loaded.params, net.params)


@pytest.mark.parametrize("suffix", [".zip", ".lamina"])
def test_exports_fold_them_in(suffix, rng, tmp_path):
    layers = [lm.Conv2D(4, 2, activation="tanh"), lm.Dense(5, "tanh"), lm.Output(3)]
    base = lm.Sequential(layers, lm.Image(4, 4, 2), updater=lm.Adam(0.05))
    net, x = base.with_adapters(0, 1, rank=2), rng.normal(size=(8, 4, 4, 2))
    net.fit(x, np.arange(8) % 3, epochs=5)
    net.export(tmp_path / f"net{suffix}")
    loaded = lm.load(tmp_path / f"net{suffix}")
    assert len(loaded.params) == len(base.params)
    np.testing.assert_allclose(loaded.predict(x), net.predict(x), atol=1e-5)


def test_layers_without_a_matrix_are_refused():
    with pytest.raises(lm.ConfigError, match="weight matrix"):
        lm.Sequential([lm.LayerNorm(), lm.Output(2)], 4).with_adapters(0)
