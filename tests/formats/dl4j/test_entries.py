"""Nothing in a model's zip is lost, or goes wrong unnoticed."""

import pickle
from contextlib import suppress

import numpy as np
import pytest
from formats.dl4j.models import entries_of, layer_of, load_quietly, zipped

import lamina as lm
from lamina.formats.dl4j.arrays import array_bytes

EXTRA = {"means.bin": bytes(range(256)), "objects/labels": b"\xac\xed\0\5t", "é/empty": b""}


def through_a_native_file(net, folder):
    net.save(folder / "model.lamina")
    return lm.load(folder / "model.lamina")


@pytest.mark.parametrize(
    "change",
    [
        lambda net, folder: net,
        through_a_native_file,
        lambda net, folder: pickle.loads(pickle.dumps(net)),
        lambda net, folder: net.freeze(0).replace(2, lm.Output(5)).with_options(seed=1),
    ],
    ids=["directly", "saved", "pickled", "edited"],
)
def test_an_applications_entries_are_written_back(entries, tmp_path, change):
    net = lm.load(zipped(tmp_path / "model.zip", entries | EXTRA))
    change(net, tmp_path).export(tmp_path / "back.zip")
    written = entries_of(tmp_path / "back.zip")
    assert {name: written[name] for name in written.keys() - entries.keys()} == EXTRA


def test_a_java_normalizer_goes_back_unless_it_is_replaced(entries, tmp_path):
    java = b"\xac\xed\0\5sr\0\x11com.example.Scaler"
    path = zipped(tmp_path / "model.zip", entries | {"normalizer.bin": java})
    load_quietly(path).export(tmp_path / "back.zip")
    assert entries_of(tmp_path / "back.zip")["normalizer.bin"] == java
    load_quietly(path).with_options(normalizer=lm.ImageScaler()).export(tmp_path / "back.zip")
    assert lm.load(tmp_path / "back.zip").normalizer == lm.ImageScaler()


def test_extra_entries_that_inflate_hugely_are_refused(entries, tmp_path):
    path = zipped(tmp_path / "model.zip", entries | dict.fromkeys("ab", bytes(33 << 20)))
    with pytest.raises(lm.FormatError, match="69,206,016 bytes in other entries"):
        lm.load(path)


@pytest.mark.parametrize("bit", [1, 8, 64])
def test_a_flipped_bit_in_the_directory_is_refused_or_changes_nothing(entries, tmp_path, bit):
    path = zipped(tmp_path / "model.zip", entries)
    data, sound = path.read_bytes(), lm.load(path)
    for position in range(data.index(b"PK\1\2"), len(data)):
        path.write_bytes(data[:position] + bytes([data[position] ^ bit]) + data[position + 1 :])
        with suppress(lm.FormatError):
            net = lm.load(path)
            assert net.normalizer == sound.normalizer, position
            np.testing.assert_array_equal(net.params, sound.params)


def test_weights_that_are_not_finite_are_named(entries, tmp_path):
    values = np.r_[np.zeros(17), np.nan, np.inf, np.zeros(4)]
    path = zipped(tmp_path / "model.zip", entries | {"coefficients.bin": array_bytes(values)})
    with pytest.warns(UserWarning, match="2 of its 23 weights are NaN or infinite, in 2_W"):
        lm.load(path).save(tmp_path / "model.lamina")
    with pytest.warns(UserWarning, match="NaN or infinite"):
        lm.load(tmp_path / "model.lamina")


def test_an_updater_state_that_is_not_finite_is_dropped(entries, tmp_path):
    entries["updaterState.bin"] = array_bytes(np.full(46, np.nan))
    with pytest.warns(UserWarning, match="fresh state"):
        net = lm.load(zipped(tmp_path / "model.zip", entries))
    net.step([[1, 2]], [0])
    assert np.isfinite(net.params).all()


@pytest.mark.parametrize(
    ("name", "custom", "full_name"),
    [
        ("ActorCriticLoss", {}, "org.deeplearning4j.rl4j.network.ac.ActorCriticLoss"),
        ("Focal", {"Focal": "com.example.Focal"}, "com.example.Focal"),
    ],
)
def test_an_old_files_foreign_loss_is_written_with_its_package(
    entries, tmp_path, name, custom, full_name
):
    layer_of(entries, 2)["lossFn"] = {name: {"numOutputs": 3}}
    load_quietly(zipped(tmp_path / "model.zip", entries), custom).export(tmp_path / "back.zip")
    written = layer_of(entries_of(tmp_path / "back.zip"), 2)["lossFn"]
    assert written == {"@class": full_name, "numOutputs": 3}


def test_a_class_whose_package_is_unknown_is_not_written(entries, tmp_path):
    layer_of(entries, 2)["lossFn"] = {"Focal": {}}
    net = load_quietly(zipped(tmp_path / "model.zip", entries))
    with pytest.raises(lm.FormatError, match=r'layer 2.*custom=\{"Focal": "com.example.Focal"\}'):
        net.export(tmp_path / "back.zip")
