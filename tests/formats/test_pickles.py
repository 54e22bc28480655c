"""Pickles: those of a release train on to its numbers, and new ones name no internal module."""

import copy
import pickle
import pickletools
import zipfile
from pathlib import Path

import numpy as np
import pytest

import lamina as lm

ARCHIVES = sorted((Path(__file__).parent / "samples").glob("version-*/pickles.zip"))


@pytest.fixture(scope="module", params=ARCHIVES, ids=lambda path: path.parent.name)
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pickles")
    with zipfile.ZipFile(request.param) as archive:
        archive.extractall(folder)
    return folder


def samples(folder, at_least):
    paths = sorted(folder.glob("*.pickle"))
    assert len(paths) >= at_least
    for path in paths:
        expected = np.load(path.with_suffix(".npy"), allow_pickle=True).item()
        yield path.stem, pickle.loads(path.read_bytes()), expected


def test_every_layer_predicts_and_trains_on(folder):
    for name, net, expected in samples(folder / "layers", 100):
        found = net.predict(expected["x"])
        np.testing.assert_allclose(found, expected["prediction"], 1e-9, 1e-12, err_msg=name)
        for _ in range(2 * expected["trains"]):
            net.step(expected["x"], expected["y"])
        np.testing.assert_allclose(net.params, expected["params"], 1e-7, 1e-9, err_msg=name)


def test_networks_still_read_raw_data(folder):
    for name, (net, history), expected in samples(folder / "readers", 3):
        data = folder / "data" / name
        assert len(history["loss"]) == 2
        np.testing.assert_allclose(net.predict(data), expected["prediction"], 1e-9, err_msg=name)
        net.fit(data, batch_size=4)
        np.testing.assert_allclose(net.params, expected["params"], 1e-7, 1e-9, err_msg=name)


def test_estimators_answer_as_they_did(folder):
    for name, model, expected in samples(folder / "estimators", 3):
        found = getattr(model, expected["method"])(expected["x"])
        np.testing.assert_allclose(found, expected["result"], 1e-9, err_msg=name)


class Shift(lm.Layer):
    def forward(self, p, x, context):
        return x + self.offset


def cube(x):
    return x**3


def test_a_pickle_names_only_the_public_class_and_the_users_own_code(rng):
    shift = Shift()
    shift.offset = 0.5
    layers = [lm.Dense(4, activation=cube), shift, lm.BatchNorm(), lm.Output(2)]
    net = lm.Sequential(layers, 3, normalizer=lm.Standardize(), backend="numpy")
    net.metadata = {"sizes": (1, 2), "folder": Path("data")}
    x, y = rng.normal(size=(8, 3)), ["a", "b"] * 4
    net.fit(x, y)
    net.compute_gradients(x, y)

    stored = pickle.dumps(net)
    texts = {text for _, text, _ in pickletools.genops(stored) if isinstance(text, str)}
    assert {text for text in texts if text.startswith("lamina")} == {"lamina.model"}
    twin = pickle.loads(stored)
    assert (twin.metadata, twin.schema.classes) == (net.metadata, ("a", "b"))
    for one in (net, twin):
        one.apply_gradients()
        one.step(x, y)
    np.testing.assert_array_equal(twin.params, net.params)


def test_a_network_that_no_file_could_hold_can_be_copied(rng):
    net, x = lm.Sequential(lm.Dense(2, activation=lambda x: 2 * x), 3), rng.normal(size=(2, 3))
    np.testing.assert_array_equal(copy.deepcopy(net).predict(x), net.predict(x))
