"""A network used as a layer does what it does alone."""

import logging

import numpy as np
import pytest

import lamina as lm


def build(layers, given, **options):
    net = lm.Sequential(layers, given, **{"seed": 0, "dtype": "float64", **options})
    net.params += np.linspace(0.1, 0.2, len(net.params))
    return net


@pytest.fixture
def data(rng):
    return rng.normal(size=(8, 4)), rng.integers(3, size=8)


def test_it_brings_its_weights_into_the_place_of_a_named_layer(data):
    inner = build([lm.Dense(5, "tanh"), lm.Dense(4)], 4)
    outer = build([lm.Dense(4, name="body")], 4).replace("body", inner)
    np.testing.assert_allclose(outer.predict(data[0]), inner.predict(data[0]))


def test_a_new_width_before_it_reinitialises_only_what_reads_that():
    net = build([lm.Dense(4), build([lm.Dense(5), lm.Dense(2)], 4)], 3)
    wider = net.replace(0, lm.Dense(7))
    assert wider.param_table["1_0_W"].shape == (7, 5)
    for key in ("1_0_b", "1_1_W", "1_1_b"):
        np.testing.assert_array_equal(wider.param_table[key], net.param_table[key])


@pytest.mark.parametrize("first", [False, True])
def test_it_keeps_its_axis_order_inside_a_network_of_the_other(first, rng, tmp_path):
    def arranged(images, first):
        return np.moveaxis(images, -1, 1) if first else images

    layers = [lm.Conv2D(2, 2), lm.Dense(12), lm.Reshape((2, 2, 3))]
    inner = build(layers, lm.Image(3, 4, 2, channels_first=first))
    outer = lm.Sequential([inner], lm.Image(3, 4, 2, channels_first=not first), dtype="float64")
    outer.save(tmp_path / "outer.lamina")
    x = rng.normal(size=(2, 3, 4, 2))
    y = inner.predict(arranged(x, first))
    expected = np.moveaxis(y, 1, -1) if first else np.moveaxis(y, -1, 1)
    for net in (outer, lm.load(tmp_path / "outer.lamina")):
        np.testing.assert_allclose(net.predict(arranged(x, not first)), expected)
    with pytest.raises(lm.FormatError, match="another axis order"):
        outer.export(tmp_path / "outer.zip")


def test_its_normalizer_applies_as_it_did(rng):
    images, y = rng.normal(3, 2, size=(9, 2, 3, 2)), np.eye(3)[np.arange(9) % 3]
    normalizer = lm.Standardize(labels=True).fitted(images.reshape(9, -1), y)
    for loss in ("mse", "cross_entropy"):
        inner = build([lm.Output(3, loss=loss)], lm.Image(2, 3, 2), normalizer=normalizer)
        outer = lm.Sequential([inner], lm.Image(2, 3, 2), dtype="float64")
        np.testing.assert_allclose(outer.predict(images), inner.predict(images))
    with pytest.raises(lm.ConfigError, match="not fitted"):
        lm.Sequential([build([lm.Dense(2)], 4, normalizer=lm.Standardize())], 4)


def test_options_go_by_its_own_layers_and_keys(data):
    options = {
        "updater": lm.Sgd(0.5),
        "gradient_normalization": lm.RenormalizeL2(per="layer"),
        "constraints": lm.UnitNorm(on=("W",)),
    }
    inner = build([lm.Dense(5, "tanh"), lm.Output(3)], 4, **options)
    outer = lm.Sequential([inner], 4, dtype="float64")
    assert outer.step(*data) == pytest.approx(inner.step(*data))
    np.testing.assert_allclose(outer.params, inner.params)
    np.testing.assert_allclose(np.linalg.norm(outer.param_table["0_1_W"], axis=0), 1)


@pytest.mark.parametrize("which", [(), (0,)])
def test_a_new_learning_rate_keeps_each_updater(which, data):
    plain = build([lm.Dense(5, "tanh")], 4, updater=lm.Sgd(9))
    net = lm.Sequential([build([plain, lm.Output(3)], 4)], 4, dtype="float64")
    net.set_learning_rate(0.25, *which)
    before = net.params.copy()
    net.step(*data)
    moved = before - net.params
    np.testing.assert_allclose(moved[:25], 0.25 * net.gradients[:25])
    np.testing.assert_allclose(moved[25:], 0.25 * np.sign(net.gradients[25:]), rtol=1e-3)


def test_one_whose_layers_are_all_frozen_is_frozen(data, caplog):
    caplog.set_level(logging.INFO, "lamina")
    net = build([build([lm.Dense(4)], 4).freeze(), lm.Output(3)], 4)
    assert net[0].step(*data) == net.loss(*data)
    assert net.iteration == 0 and "training it changes nothing" in caplog.text


def test_a_stopped_gradient_inside_it_is_reported(data):
    inner = build([lm.Dense(4), lm.Dense(4), lm.Output(3)], 4)
    with pytest.warns(UserWarning, match=r"reaches layer 0 \(Dense\)\. "):
        build([lm.Dense(4), inner.freeze(0, backprop=False)], 4).step(*data)
    with pytest.warns(UserWarning, match=r"reaches layer 0 \(\[Dense, Frozen"):
        build([inner.freeze(1, backprop=False)], 4).step(*data)
    build([inner.freeze(0, backprop=False)], 4).step(*data)
