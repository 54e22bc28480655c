"""What is written for networks that were declared here. Live DL4J judges the same networks."""

import numpy as np
import pytest
from conformance.native import LAYER_CASES, NETWORKS, batch_for, sandwiched
from formats.dl4j.models import CONFIGURATION, entries_of, zipped

import lamina as lm


def assert_same_outputs(net, other, x):
    found = [one.predict(x) for one in (net, other)]
    for pair in zip(*(y.values() if isinstance(y, dict) else [y] for y in found), strict=True):
        np.testing.assert_allclose(*(y.ravel() for y in pair), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_comes_back_and_trains_on_alike(tmp_path, rng, name):
    net = NETWORKS[name]().with_options(backend="numpy")
    x, y = batch_for(net, rng)
    x, y = dict(zip(net.inputs, x, strict=True)), dict(zip(net.outputs, y, strict=True))
    net.step(x, y)
    net.export(tmp_path / "model.zip")
    again = lm.load(tmp_path / "model.zip", backend="numpy")
    assert again.iteration == 1
    for one in (net, again):
        one.step(x, dict(zip(one.outputs, y.values(), strict=True)))
    assert_same_outputs(net, again, x)


@pytest.mark.parametrize("case", LAYER_CASES.values(), ids=LAYER_CASES)
def test_each_layer_comes_back_or_is_refused_by_name(tmp_path, case):
    net = sandwiched(case).with_options(backend="numpy")
    try:
        net.export(tmp_path / "model.zip")
    except lm.FormatError as error:
        assert str(error).startswith(("layer ", "input "))
        assert "DL4J cannot express" in str(error)
        assert not list(tmp_path.iterdir())
    else:
        assert_same_outputs(net, lm.load(tmp_path / "model.zip", backend="numpy"), case.inputs())


def test_a_refusal_names_the_layer_and_the_cause(tmp_path):
    net = lm.Sequential([lm.LSTM(2), lm.GRU(2, name="memory")], lm.Series(2))
    with pytest.raises(lm.FormatError, match=r"layer 1 'memory' \(GRU\): DL4J cannot express GRU"):
        net.export(tmp_path / "model.zip")


def test_layers_without_parameters_have_the_keys_that_dl4js_parser_expects(tmp_path):
    layers = [lm.Frozen(lm.Dense(2)), lm.Dropout(0.5), lm.LossLayer("mse")]
    lm.Sequential(layers, 2).export(tmp_path / "model.zip")
    confs = entries_of(tmp_path / "model.zip")[CONFIGURATION]["confs"]
    frozen, *others = (conf["layer"] for conf in confs)
    assert list(frozen)[-2:] == ["layerName", "underlying"]
    for layer in others:
        assert all(layer[key] for key in ("iupdater", "weightInitFn", "activationFn"))


def steps_under_a_steady_gradient(net, count):
    """How far each parameter moves in the last of `count` updates."""
    for _ in range(count):
        before = net.params.copy()
        net.step(np.ones((1, 1)), np.full((1, 1), 1e6))
    return net.params - before


@pytest.mark.parametrize("updater", [lm.Adam, lm.AMSGrad, lm.AdaMax, lm.Nadam])
def test_a_layer_that_joined_late_goes_on_at_its_rate_under_dl4js_count(tmp_path, updater):
    layers = [lm.Frozen(lm.Dense(1)), lm.Output(1, loss="mse")]
    net = lm.Sequential(layers, 1, updater=updater(1e-6), init="ones", dtype="float64")
    steps_under_a_steady_gradient(net, 300)
    net = net.unfreeze(0)
    steps_under_a_steady_gradient(net, 2)
    net.export(tmp_path / "model.zip")
    steps = steps_under_a_steady_gradient(lm.load(tmp_path / "model.zip"), 1)
    look_ahead = 0.9 + 0.1 / (1 - 0.9**3) if updater is lm.Nadam else 1  # DL4J's, at update 3.
    np.testing.assert_allclose(steps, 1e-6 * look_ahead, rtol=1e-2)


def test_without_a_stored_state_the_first_step_is_the_rate(tmp_path):
    net = lm.Sequential([lm.Output(1, loss="mse")], 1, updater=lm.Adam(1e-6), dtype="float64")
    net.export(tmp_path / "model.zip")
    entries = entries_of(tmp_path / "model.zip")
    entries[CONFIGURATION]["iterationCount"] = 5000
    del entries["updaterState.bin"]
    net = lm.load(zipped(tmp_path / "model.zip", entries))
    net.export(tmp_path / "back.zip")
    for one in (net, lm.load(tmp_path / "back.zip")):
        assert one.iteration == 5000
        np.testing.assert_allclose(steps_under_a_steady_gradient(one, 1), 1e-6, rtol=1e-6)


def test_a_new_head_starts_at_its_rate_under_dl4js_count(tmp_path):
    layers = [lm.Dense(1), lm.Output(1, loss="mse")]
    net = lm.Sequential(layers, 1, updater=lm.Adam(1e-6), init="ones", dtype="float64")
    steps_under_a_steady_gradient(net, 300)
    net.freeze(0).cut(0).append(lm.Output(1, loss="mse", name="new")).export(tmp_path / "model.zip")
    steps = steps_under_a_steady_gradient(lm.load(tmp_path / "model.zip"), 1)
    np.testing.assert_allclose(steps, [0, 0, 1e-6, 1e-6], rtol=1e-6)
