"""Files of every released format version open, whole, for ever."""

import io
import zipfile
from pathlib import Path

import numpy as np
import pytest
from formats.samples.raw_models import MODELS

import lamina as lm

FOLDERS = sorted((Path(__file__).parent / "samples").glob("version-*"))
every_version = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


@every_version
def test_a_trained_model_keeps_all_that_it_knew(folder):
    net = lm.load(folder / "fruit.lamina")
    assert (net.iteration, net.epoch, net.metadata) == (4, 1, {"about": "fruit"})
    assert net.schema.classes == ("apple", "pear")

    rows = np.arange(12)
    x = np.column_stack([100 + 7 * rows, np.eye(3)[[1, 0, 2]][rows % 3]])  # green, red, yellow
    p = net.param_table
    hidden = np.tanh((x - x.mean(0)) / x.std(0) @ p["hidden_W"] + p["hidden_b"])
    normed = (hidden - p["1_mean"]) / np.sqrt(p["1_var"] + 1e-5) * p["1_gamma"] + p["1_beta"]
    odds = np.exp(normed @ p["2_W"] + p["2_b"])
    expected = odds / odds.sum(1, keepdims=True)
    np.testing.assert_allclose(net.predict(folder / "fruit.csv"), expected, atol=1e-5)


@every_version
def test_a_checkpoint_resumes_its_run(folder):
    net = lm.load(folder / "fruit.lamina")
    net.fit(folder / "fruit.csv", epochs=2, batch_size=4, resume=folder / "fruit.lamina")
    np.testing.assert_allclose(net.params, np.load(folder / "fruit-final.npy"), atol=1e-5)


@every_version
def test_every_layer_predicts_as_it_did(folder, tmp_path):
    with zipfile.ZipFile(folder / "catalogue.zip") as archive:
        names = [name[:-4] for name in archive.namelist() if name.endswith(".npz")]
        assert len(names) > 100
        for name in names:
            x = dict(np.load(io.BytesIO(archive.read(f"{name}.npz"))))
            expected = x.pop("prediction")
            (tmp_path / "net").write_bytes(archive.read(f"{name}.lamina"))
            found = lm.load(tmp_path / "net").predict(x)
            np.testing.assert_allclose(found, expected, 1e-9, 1e-12, err_msg=name)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("folder", FOLDERS[1:], ids=lambda folder: folder.name)
def test_models_read_raw_data_as_they_did(folder, name, tmp_path):
    with zipfile.ZipFile(folder / "raw-models.zip") as archive:
        net = lm.load(archive.extract(f"{name}.lamina", tmp_path))
        expected = np.load(archive.extract(f"{name}.npy", tmp_path))
    np.testing.assert_allclose(MODELS[name][1](net), expected, 1e-4, 1e-5)


def test_a_program_resumes_its_checkpoint_with_the_defaults_that_it_started_with():
    """Version 1 trained this network for two epochs, and saved it after the first."""
    x, y = np.random.default_rng(0).normal(size=(12, 3)), np.arange(12) % 4
    hidden = lm.Dense(4, activation="tanh", updater=lm.RmsProp())
    output = lm.Output(1, loss="poisson", activation="softplus")
    net = lm.Sequential([hidden, output], 3, updater=lm.Nadam(0.01), seed=1)
    net.fit(x, y, epochs=2, batch_size=4, resume=FOLDERS[0] / "defaults.lamina")
    np.testing.assert_allclose(net.params, np.load(FOLDERS[0] / "defaults-final.npy"), atol=1e-5)
