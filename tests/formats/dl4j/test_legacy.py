"""What old releases wrote, where no recorded result covers it."""

import json

import numpy as np
import pytest
from formats.dl4j.models import CONFIGURATION, entries_of, layer_of, load_quietly, zipped

import lamina as lm
from lamina.formats.dl4j.arrays import array_bytes

X = np.array([[0.5, -1], [2, 0.25]])
W, B = np.array([[0.1, 0.3], [0.2, 0.4]]), np.array([0.5, 0.6])


def old_model(folder, kind, fields, conf=(), count=6, state=None):
    """One layer of 2 by 2 in the spelling of 0.7, whose parameters are 0.1, 0.2 and so on."""
    common = {"nin": 2, "nout": 2, "activationFunction": "identity", "lossFunction": "MSE"}
    layer = {kind: common | {"updater": "SGD", "learningRate": 0.1} | fields}
    entries = {
        CONFIGURATION: {"confs": [{"layer": layer, **dict(conf)}]},
        "coefficients.bin": array_bytes([np.arange(1, count + 1) / 10]),
    }
    return zipped(folder / "old.zip", entries | ({"updaterState.bin": state} if state else {}))


@pytest.mark.parametrize("updater", ["SGD", "ADAGRAD", "ADAM"])
@pytest.mark.parametrize(("used", "factor"), [(True, 0.99), (False, 1)])
def test_an_old_l2_acts_after_the_updater(tmp_path, updater, used, factor):
    """As in beta3, and in M2.1 on beta3's file: with no loss, 0.01 takes 1% off each weight."""
    fields = {"l2": 0.01, "updater": updater}
    net = lm.load(old_model(tmp_path, "output", fields, {"useRegularization": used}))
    net.export(tmp_path / "new.zip")
    for one in (net, lm.load(tmp_path / "new.zip")):
        one.step(np.zeros((4, 2)), np.tile(B, (4, 1)))
        np.testing.assert_allclose(one.param_table["0_W"], factor * W)


def test_an_old_dropout_is_the_share_that_is_kept(tmp_path):
    layer = lm.load(old_model(tmp_path, "output", {"dropOut": 0.8}))[0].layer
    assert layer.input_dropout == lm.noise.Plain(0.2)
    path = old_model(tmp_path, "output", {"dropOut": 0.8}, {"useDropConnect": True})
    assert lm.load(path)[0].layer.weight_noise == lm.DropConnect(0.2, rescale=False)


def test_an_old_learning_rate_policy_becomes_a_schedule(tmp_path):
    conf = {"learningRatePolicy": "Step", "lrPolicyDecayRate": 0.5, "lrPolicySteps": 3}
    layer = lm.load(old_model(tmp_path, "output", {"biasLearningRate": 0.4}, conf))[0].layer
    assert layer.updater == lm.Sgd(lm.StepSchedule(0.1, decay=0.5, step=3))
    assert layer.bias_updater == lm.Sgd(lm.StepSchedule(0.4, decay=0.5, step=3))


def test_old_state_of_adam_is_kept_parameter_by_parameter(tmp_path):
    state = array_bytes([np.arange(12.0)])
    lm.load(old_model(tmp_path, "output", {"updater": "ADAM"}, state=state)).export(
        tmp_path / "new.zip"
    )
    in_blocks = [[0, 1, 2, 3, 8, 9, 4, 5, 6, 7, 10, 11.0]]
    assert entries_of(tmp_path / "new.zip")["updaterState.bin"] == array_bytes(in_blocks)


def test_state_that_does_not_suit_the_updater_is_dropped_with_a_warning(tmp_path):
    path = old_model(tmp_path, "output", {"updater": "ADAM"}, state=array_bytes([np.ones(6)]))
    with pytest.warns(UserWarning, match="6 values that do not suit its updaters, which need 12"):
        np.testing.assert_allclose(lm.load(path).predict(X), X @ W + B)


@pytest.mark.parametrize(("visible_bias", "count"), [("vb", 8), ("bB", 6)])
def test_an_rbm_gives_its_hidden_units(tmp_path, visible_bias, count):
    fields = {"hiddenUnit": "BINARY", "visibleUnit": "GAUSSIAN", "k": 1, "sparsity": 0.0}
    path = old_model(tmp_path, "RBM", fields, {"variables": ["W", "b", visible_bias]}, count)
    with pytest.warns(UserWarning, match="RBMs"):
        np.testing.assert_allclose(lm.load(path).predict(X), 1 / (1 + np.exp(-X @ W - B)))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_bare_configuration_starts_from_its_own_seed(entries, tmp_path, encoding):
    layer_of(entries, 0)["layerName"] = "première"
    path = tmp_path / "bare.json"
    path.write_text(json.dumps(entries[CONFIGURATION], ensure_ascii=False), encoding)
    net = lm.load(path)
    assert net[0].name == "première"
    np.testing.assert_array_equal(net[1].params, load_quietly(tmp_path / "sound.zip")[1].params)


def test_a_key_that_dl4j_does_not_know_either_is_reported(entries, tmp_path):
    layer_of(entries, 1)["colour"] = "red"
    with pytest.warns(UserWarning, match="DenseLayer has the key 'colour'"):
        lm.load(zipped(tmp_path / "model.zip", entries))


@pytest.mark.parametrize(
    ("stated", "loss"), [("XENT", lm.losses.BinaryCrossEntropy()), ("MSE", lm.losses.MSE())]
)
def test_an_autoencoder_pretrains_on_its_stated_loss(tmp_path, stated, loss):
    fields = {"activationFunction": "sigmoid", "lossFunction": stated, "sparsity": 0.1}
    with pytest.warns(UserWarning, match="sparsity"):
        assert lm.load(old_model(tmp_path, "autoEncoder", fields, count=8))[0].layer.loss == loss


def test_beta6_names_the_axis_that_time_distributed_runs_along(tmp_path):
    inner = {"@class": "DenseLayer", "nin": 2, "nout": 2, "activationFn": "identity"}
    path = old_model(tmp_path, "TimeDistributed", {"underlying": inner, "timeAxis": 1})
    np.testing.assert_allclose(load_quietly(path).predict(X[None])[0], X @ W + B)


def test_an_old_max_pool_ignores_its_padding(tmp_path):
    window = {"poolingType": "MAX", "kernelSize": [2, 2], "stride": [2, 2], "padding": [1, 1]}
    (tmp_path / "old.json").write_text(json.dumps({"confs": [{"layer": {"subsampling": window}}]}))
    x = -np.arange(1.0, 5).reshape(1, 1, 2, 2)
    np.testing.assert_array_equal(lm.load(tmp_path / "old.json").predict(x), x)
