import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import lamina as lm

X = np.linspace(-1, 1, 48).reshape(4, 4, 3)
Y = np.array(["cat", "dog", "dog", "eel"])


@pytest.fixture
def net():
    layers = [
        lm.TimeDistributed(lm.VAE(2, (3,), (3,))),
        lm.LastTimeStep(lm.LSTM(3, name="memory", input_dropout=0.2)),
        lm.BatchNorm(),
        lm.Output(3, l2={0: 0.1, 2: 0.01}),
    ]
    net = lm.Sequential(layers, lm.Series(3), normalizer=lm.Standardize())
    net.metadata = {"notes": ["é", None, 1.5], "@": {"deep": True}}
    net.pretrain(X)
    net.fit(X, Y, batch_size=3)
    return net


@pytest.fixture
def path(net, tmp_path):
    net.save(tmp_path / "net.lamina")
    return tmp_path / "net.lamina"


def test_a_loaded_network_goes_on_exactly_as_the_saved_one(net, path):
    loaded = lm.load(path.rename(path.with_suffix(".zip")))
    assert type(loaded) is lm.Sequential
    assert (loaded.metadata, loaded.normalizer) == (net.metadata, net.normalizer)
    assert (loaded.iteration, loaded.epoch, loaded.schema.classes) == (2, 1, ("cat", "dog", "eel"))
    for one in (net, loaded):
        one.pretrain(X)
        one.fit(X, Y, batch_size=3)
    assert loaded.params.tobytes() == net.params.tobytes()


def test_load_takes_options(net, path):
    loaded = lm.load(path, dtype="float64", backend="numpy", normalizer=None)
    assert loaded.params.dtype == np.float64
    np.testing.assert_allclose(loaded.predict(X), net.predict(X, normalize=False), atol=1e-6)


def test_no_damage_goes_unnoticed(net, path):
    whole = path.read_bytes()
    for at in range(0, len(whole), 37):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :])
        with pytest.raises(lm.FormatError):
            lm.load(path)
    for length in (0, 5, 20, len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(lm.FormatError, match=path.name):
            lm.load(path)


def test_a_newer_file_is_refused(path):
    path.write_bytes(path.read_bytes().replace(b'version\\":2', b'version\\":3'))
    with pytest.raises(lm.FormatError, match=r"version 3.*Upgrade"):
        lm.load(path)


def test_saving_again_on_any_backend_gives_the_same_bytes(path):
    for backend in ("native", "numpy"):
        lm.load(path, backend=backend).save(path.with_stem("again"))
        assert path.with_stem("again").read_bytes() == path.read_bytes()


def test_other_safetensors_are_told_apart(tmp_path):
    safetensors.numpy.save_file({"w": np.ones(3)}, tmp_path / "weights")
    with pytest.raises(lm.FormatError, match="no Lamina model"):
        lm.load(tmp_path / "weights")


def test_the_file_is_plain_safetensors_and_json(net, path):
    with safetensors.safe_open(path, "numpy") as file:
        np.testing.assert_array_equal(file.get_tensor("params"), net.params)
        document = json.loads(file.metadata()["lamina"])
    assert document["network"]["nodes"][2]["layer"] == {
        "@": "layer",
        "type": "batch_norm",
        "fields": {},
    }


def test_what_cannot_be_saved_leaves_the_old_file(net, path):
    before, net.metadata["when"] = path.read_bytes(), object()
    with pytest.raises(lm.FormatError, match="metadata"):
        net.save(path)
    assert path.read_bytes() == before and os.listdir(path.parent) == [path.name]


@pytest.mark.posix
@pytest.mark.parametrize("handler", ["SIG_IGN", "SIG_DFL"])
def test_a_full_disk_or_a_kill_leaves_the_old_file_whole(handler, path):
    """Past the limit, a write fails; or, by default, the process is killed in mid-write."""
    before = path.read_bytes()
    program = f"""
import resource, signal, lamina as lm
net = lm.Sequential([lm.Dense(100)], 100)
signal.signal(signal.SIGXFSZ, signal.{handler})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))
net.save({str(path)!r})
"""
    done = subprocess.run([sys.executable, "-B", "-c", program], capture_output=True, text=True)
    assert done.returncode == (1 if handler == "SIG_IGN" else -signal.SIGXFSZ)
    assert path.read_bytes() == before
    if handler == "SIG_IGN":
        assert f"File too large: '{path}'" in done.stderr
        assert os.listdir(path.parent) == [path.name]
