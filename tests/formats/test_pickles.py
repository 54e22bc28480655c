"""Pickles written by a release open, and train on to the numbers that the release gave."""

import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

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
