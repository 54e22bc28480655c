"""Users' own Java classes."""

import numpy as np
import pytest
from formats.dl4j.models import (
    CONFIGURATION,
    CustomLayer,
    entries_of,
    layer_of,
    load_quietly,
    zipped,
)

import lamina as lm

X, Y = np.array([[0.5, -1], [2, 3]]), np.array([0, 2])


class Steep(lm.Activation):
    slope_factor: float = 1.0

    def forward(self, x):
        return np.tanh(self.slope_factor * x)


class Gain(lm.Layer):
    def parameters(self, shape):
        return {"W": lm.Param((shape[-1], 1)), "b": lm.Param((1,))}

    def forward(self, p, x, context):
        return 2 * (x @ p["W"] + p["b"])


class Halving(lm.Schedule):
    def value(self, iteration, epoch):
        return 0.5 ** (iteration + 1)


def logits(net, hidden, gain=1):
    p = net.param_table
    code = gain * (hidden((X - (0, 1)) / (1, 2) @ p["0_W"] + p["0_b"]) @ p["1_W"] + p["1_b"])
    return code @ p["2_W"] + p["2_b"]


def assert_predicts(net, hidden, gain=1):
    odds = np.exp(logits(net, hidden, gain))
    np.testing.assert_allclose(net.predict(X), odds / odds.sum(axis=1, keepdims=True), 1e-5)


@pytest.mark.parametrize(
    "custom",
    [
        {"com.example.Steep": Steep},
        {"Steep": Steep},
        {"Steep": Steep(3)},
        {"Steep": lambda json: Steep(json["slopeFactor"])},
    ],
    ids=["class", "short name", "part", "function of the JSON"],
)
def test_an_activation_is_supplied(entries, tmp_path, custom):
    layer_of(entries, 0)["activationFn"] = {"@class": "com.example.Steep", "slopeFactor": 3}
    net = lm.load(zipped(tmp_path / "model.zip", entries), custom=custom)
    assert_predicts(net, lambda z: np.tanh(3 * z))
    assert net.step(X, Y) > net.loss(X, Y)


def test_a_layer_is_supplied_and_takes_the_files_options(entries, tmp_path):
    layer_of(entries, 1).update({"@class": "com.example.Gain"})
    layer_of(entries, 1)["iupdater"] = {"@class": "Sgd", "learningRate": 0.25}
    del entries["updaterState.bin"]
    net = lm.load(zipped(tmp_path / "model.zip", entries), custom={"Gain": Gain})
    assert_predicts(net, np.tanh, gain=2)
    assert net[1].layer.updater == lm.Sgd(0.25)
    with pytest.raises(lm.FormatError, match=r"layer 1 \(Gain\): DL4J cannot express Gain"):
        net.export(tmp_path / "back.zip")


def test_one_error_lists_every_unknown_class_and_shows_the_call(entries, tmp_path):
    layer_of(entries, 0)["activationFn"] = {"@class": "com.example.Steep"}
    layer_of(entries, 1)["@class"] = "com.example.Gain"
    layer_of(entries, 1)["activationFn"] = {"@class": "com.example.Inner"}
    layer_of(entries, 2)["lossFn"] = {"@class": "com.example.Outer$Loss"}
    path = zipped(tmp_path / "model.zip", entries)
    with pytest.raises(lm.FormatError) as caught:
        lm.load(path)
    call = '"com.example.Steep": Steep, "com.example.Gain": Gain, "com.example.Inner": Inner, '
    assert f'lm.load(path, custom={{{call}"com.example.Outer$Loss": Loss}})' in str(caught.value)


def test_a_users_class_with_the_name_of_one_of_dl4js_is_not_taken_for_it(entries, tmp_path):
    layer_of(entries, 0)["activationFn"] = {"@class": "com.example.ActivationReLU"}
    with pytest.raises(lm.FormatError, match=r"com\.example\.ActivationReLU"):
        lm.load(zipped(tmp_path / "model.zip", entries))


def test_a_users_layer_may_hold_a_users_activation(entries, tmp_path):
    steep = {"@class": "com.example.Steep", "slopeFactor": 3}
    layer_of(entries, 0).update({"@class": "a.CustomLayer", "secondActivationFunction": steep})
    custom = {"CustomLayer": CustomLayer, "Steep": Steep}
    net = lm.load(zipped(tmp_path / "model.zip", entries), custom=custom)
    assert_predicts(net, lambda z: np.tanh(z * (1, 1, 3, 3)))


@pytest.mark.parametrize(("part", "message"), [(3, "must give"), (np.tanh, "lambda json: ")])
def test_a_part_of_the_wrong_kind_is_refused(entries, tmp_path, part, message):
    layer_of(entries, 0)["activationFn"] = {"@class": "com.example.Steep"}
    with pytest.raises(lm.FormatError, match=rf"custom\['com.example.Steep'\].*{message}"):
        lm.load(zipped(tmp_path / "model.zip", entries), custom={"Steep": part})


@pytest.mark.parametrize("key", ["lossFn", "iupdater", "idropout", "weightNoise"])
def test_without_what_only_training_needs_it_predicts(entries, tmp_path, key):
    layer_of(entries, 2)[key] = {"@class": "com.example.Mine", "setting": 7}
    with pytest.warns(UserWarning) as notes:
        net = lm.load(zipped(tmp_path / "model.zip", entries))
    assert 'custom={"com.example.Mine": Mine}' in str(notes[-1].message)
    assert_predicts(net, np.tanh)
    with pytest.raises(lm.FormatError, match=r'custom=\{"com.example.Mine": Mine\}'):
        net.fit(X, Y)
    net.export(tmp_path / "back.zip")
    assert layer_of(entries_of(tmp_path / "back.zip"), 2)[key] == layer_of(entries, 2)[key]
    net.save(tmp_path / "native.lamina")
    assert_predicts(lm.load(tmp_path / "native.lamina"), np.tanh)


def test_a_supplied_loss_and_schedule_train(entries, tmp_path):
    def spread(y, output):
        return ((output - y) ** 4).sum(axis=-1)

    rate = {"@class": "Sgd", "learningRateSchedule": {"@class": "com.example.Halving"}}
    layer_of(entries, 2).update(lossFn={"@class": "com.example.Spread"}, iupdater=rate)
    path, y = zipped(tmp_path / "model.zip", entries), np.eye(3)[Y]
    net = load_quietly(path, {"Spread": lambda json: spread, "Halving": Halving})
    assert net.compute_gradients(X, y) == pytest.approx(spread(y, net.predict(X)).mean())
    expected = net[2].params - 0.5 * net[2].gradients
    net.apply_gradients()
    np.testing.assert_allclose(net[2].params, expected, 1e-6)


def test_java_objects_are_named_and_left_out(entries, tmp_path):
    java = b"\xac\xed\0\5sr\0\x11java.lang.Runtime"
    entries |= dict.fromkeys(["objects/labels", "preprocessor.bin", "normalizer.bin"], java)
    with pytest.warns(UserWarning) as notes:
        net = lm.load(zipped(tmp_path / "model.zip", entries))
    assert net.normalizer is None
    assert "normalizer.bin is a Java object" in str(notes[0].message)
    assert "['preprocessor.bin']" in str(notes[1].message)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.zip", "sound.zip"]


def test_a_model_that_maximises_is_not_trained_the_wrong_way(entries, tmp_path):
    entries[CONFIGURATION]["confs"][0]["minimize"] = False
    net = load_quietly(zipped(tmp_path / "model.zip", entries))
    assert_predicts(net, np.tanh)
    with pytest.raises(lm.FormatError, match="maximises"):
        net.step(X, Y)
