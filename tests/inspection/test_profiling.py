import copy
import json

import numpy as np
import pytest

import lamina as lm
from lamina.inspection.profiling import profile_made_up


@pytest.fixture(autouse=True)
def few_runs(monkeypatch):
    monkeypatch.setattr("lamina.inspection.profiling._SECONDS", 0)


def chain(**options):
    layers = [lm.Dense(64, name="wide"), lm.BatchNorm(), lm.Dropout(0.5), lm.Output(3)]
    return lm.Sequential(layers, 100, seed=0, **options)


def flops(profile):
    return {(row.layer, row.phase): row.flops for row in profile.rows}


def test_a_step_is_split_by_layer_and_pass(rng):
    profile = chain().profile(rng.normal(size=(16, 100)), np.arange(16) % 3)
    rows = [(row.layer[:7], row.phase[0]) for row in profile.rows if row.layer != "checks"]
    assert rows[:4] == [(f"layer {i}", "f") for i in range(4)]
    assert rows[-2:] == [("layer 0", "b"), ("updater", "u")]
    product, wide = 2 * 16 * 100 * 64, "layer 0 'wide' (Dense)"
    assert flops(profile)[wide, "forward"] == pytest.approx(product, rel=0.02)
    assert flops(profile)[wide, "backward"] == pytest.approx(product, rel=0.02)
    assert profile.total.seconds == pytest.approx(sum(row.seconds for row in profile.rows))
    for row in profile.rows:
        assert row.gflops == pytest.approx(row.flops / row.seconds / 1e9)
        assert row.share_of_peak == pytest.approx(row.gflops / profile.peak_gflops)
    assert f"{profile.total.share_of_peak:.1%}" in str(profile).splitlines()[-1]
    assert json.loads(json.dumps(profile.to_dict()))["rows"][0]["layer"] == wide


def test_without_labels_it_is_a_prediction_of_the_whole_batch(rng):
    net = lm.Sequential([lm.Dense(2048), lm.Dense(1)], 8)
    profile = net.profile(rng.normal(size=(3000, 8)))
    assert {row.phase for row in profile.rows} == {"forward"}
    assert flops(profile)["layer 0 (Dense)", "forward"] == 2 * 3000 * 8 * 2048


def test_a_frozen_first_layer_has_no_backward_pass(rng):
    profile = chain().freeze(0).profile(lm.Batch(rng.normal(size=(4, 100)), np.zeros(4)))
    assert [phase for layer, phase in flops(profile) if "wide" in layer] == ["forward"]


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_the_network_is_left_as_it_was(backend, rng):
    net, x, y = chain(backend=backend), rng.normal(size=(8, 100)), np.arange(8) % 3
    net.step(x, y)
    net.compute_gradients(x, y)
    untouched = copy.deepcopy(net)
    net.profile(2 * x, y)
    for one in (net, untouched):
        one.apply_gradients()
        one.step(x, y)
    assert net.iteration == 3
    np.testing.assert_array_equal(net.params, untouched.params)


def test_a_truncated_step_counts_every_piece():
    layers, x = [lm.Dense(8), lm.Output(2, loss="mse")], np.ones((2, 12, 2))
    whole, cut = (lm.Sequential(layers, lm.Series(2), truncate=n).profile(x, x) for n in (12, 5))
    assert flops(cut)["layer 0 (Dense)", "forward"] == flops(whole)["layer 0 (Dense)", "forward"]


@pytest.mark.parametrize("y", [None, np.zeros(2)])
def test_bad_data_is_refused(y):
    with pytest.raises(lm.DataError, match="x has NaN"):
        chain().profile(np.full((2, 100), np.nan), y)


@pytest.mark.parametrize(
    ("layers", "input"),
    [
        ([lm.Embedding(9, 4), lm.GRU(3), lm.Output(2)], lm.Tokens()),
        ([lm.Conv2D(2, 3), lm.GlobalAvgPool(), lm.Output(1, loss="mape")], lm.Image(None, None, 1)),
        ([lm.VAE(2, (4,), (4,))], 5),
        ([lm.Dense(2)], 5),
    ],
)
def test_a_batch_can_be_made_up_for_any_kind_of_network(layers, input):
    profile = profile_made_up(lm.Sequential(layers, input)._network, 3, 7, training=True)
    assert profile.batch_size == 3
    assert {row.phase for row in profile.rows} == {"forward", "backward", "update"}
