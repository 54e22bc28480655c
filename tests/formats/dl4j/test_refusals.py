"""A file that is not a valid DL4J model gets an error that says what it is, and what is wrong."""

import json
import tracemalloc
import zipfile

import numpy as np
import pytest
from formats.dl4j.models import CONFIGURATION, layer_of, zipped

import lamina as lm
from lamina.formats import limits
from lamina.formats.dl4j.arrays import array_bytes

KERAS_JSON = {"class_name": "Sequential", "config": {"layers": []}, "keras_version": "2.2.4"}


def assert_refused(path, message):
    """Without having set aside the memory that the file asked for."""
    tracemalloc.start()
    try:
        with pytest.raises(lm.FormatError, match=message) as caught:
            lm.load(path)
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()
    assert path.name in str(caught.value)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:-5], r"coefficients.bin in .* is truncated.*92 bytes, but 87"),
        (lambda data: data[:30], "coefficients.bin in .* is truncated"),
        (lambda data: b"", "coefficients.bin in .* is truncated"),
        (lambda data: array_bytes(np.zeros((1, 22))), "holds 22 parameters.*needs 23"),
        (lambda data: array_bytes(np.zeros(24)), "holds 24 parameters.*needs 23"),
        (lambda data: array_bytes(np.arange(23)), "not real numbers"),
        (lambda data: b"0.5, 0.25, 0.125", "coefficients.bin in .* is not an ND4J array"),
        (lambda data: data + bytes(1 << 20), "coefficients.bin in .* bytes, and the limit is"),
    ],
    ids=["cut", "header", "empty", "fewer", "more", "integers", "text", "padded"],
)
def test_coefficients_that_do_not_fit(entries, tmp_path, change, message):
    entries["coefficients.bin"] = change(entries["coefficients.bin"])
    assert_refused(zipped(tmp_path / "model.zip", entries), message)


def test_a_model_without_coefficients(entries, tmp_path):
    del entries["coefficients.bin"]
    assert_refused(zipped(tmp_path / "model.zip", entries), "DL4J model without coefficients.bin")


def test_a_zip_that_is_cut_short(entries, tmp_path):
    path = zipped(tmp_path / "model.zip", entries)
    path.write_bytes(path.read_bytes()[:-100])
    assert_refused(path, "the zip is truncated")


def test_a_changed_weight_fails_the_zips_checksum(entries, tmp_path):
    path = tmp_path / "model.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(CONFIGURATION, json.dumps(entries[CONFIGURATION]))
        archive.writestr("coefficients.bin", array_bytes(np.full(23, 1.5, "f4")))
    path.write_bytes(path.read_bytes().replace(b"\x3f\xc0\0\0", b"\x3f\xc0\0\1", 1))
    assert_refused(path, "coefficients.bin in .* damaged.*CRC")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps(KERAS_JSON).encode(), "is a Keras model"),
        (b"2 3\nthe \0\0\x80\x3f", "word vectors, not a network"),
        (b"the 0.418 -0.24968 0.1\n", "word vectors, not a network"),
        (b"B64:dGhl 0.418 -0.24968 0.1\n", "word vectors, not a network"),
        ({"config.json": {}, "syn0.txt": b"", "codes.txt": b""}, "word vectors, not a network"),
        ({"photo.jpg": b"", "notes.txt": b""}, "not one DL4J model.*'photo.jpg', 'notes.txt'"),
        ({}, "not one DL4J model.*holds nothing"),
        ({CONFIGURATION: {"port": 80}}, "JSON, but not a DL4J network"),
        ({CONFIGURATION: b'{"confs": ['}, "not valid JSON"),
        (b"---\nbackpropType: Standard\n", "in YAML.*toJson"),
        (b"\xac\xed\0\5sr", "Java-serialised object"),
        (array_bytes([1.0]), "an ND4J array, not a model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"", "is empty"),
        (bytes.fromhex("1c000000 00000000 00001200 1e000000 04000800"), "SameDiff graph"),
        (bytes.fromhex("20000000 00000000 18002200 00000400 08000c00"), "SameDiff graph"),
        ({"samediff.fb": b"", "trainingConfig.json": {}}, "SameDiff graph"),
        (b"\x08\x08\x12\x06lamina", "ONNX model"),
        (b"\0\nNORMALIZER\0\0\0\1", "a DL4J normalizer.*normalizer_file="),
        ({f"a/{CONFIGURATION}": {}, f"b/{CONFIGURATION}": {}}, "in 2 folders"),
    ],
)
def test_a_file_of_another_kind(tmp_path, content, message):
    path = tmp_path / "model.zip"
    zipped(path, content) if isinstance(content, dict) else path.write_bytes(content)
    assert_refused(path, message)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("gradientNormalization", "ClipSoftly", "gradientNormalization = 'ClipSoftly'"),
        ("nin", 3, r"takes \(batch, 3\), but it gets \(batch, 4\)"),
        ("nout", -1, "units"),
    ],
)
def test_a_value_that_cannot_be_followed_names_its_layer(entries, tmp_path, key, value, message):
    layer_of(entries, 1)[key] = value
    assert_refused(zipped(tmp_path / "model.zip", entries), rf"layer 1 \(DenseLayer\).*{message}")


def widened(entries, width):
    layer_of(entries, 0)["nout"] = layer_of(entries, 1)["nin"] = width
    layer_of(entries, 1)["nout"] = layer_of(entries, 2)["nin"] = width
    return entries


def test_billions_of_parameters(entries, tmp_path):
    path = zipped(tmp_path / "model.zip", widened(entries, 10**5))
    assert_refused(path, "10,000,700,003 parameters, and the limit is 1,073,741,824")


def test_many_parameters_that_the_bytes_do_not_bear_out(entries, tmp_path):
    path = zipped(tmp_path / "model.zip", widened(entries, 30_000))
    assert_refused(path, "holds 23 parameters.*needs 900,210,003")
    (tmp_path / "bare.json").write_text(json.dumps(entries[CONFIGURATION]))
    assert_refused(tmp_path / "bare.json", "900,210,003 parameters, and the limit is 200,000,000")


@pytest.mark.parametrize("entry", [CONFIGURATION, "coefficients.bin", "normalizer.bin"])
def test_an_entry_that_inflates_hugely(entries, tmp_path, entry):
    path = zipped(tmp_path / "model.zip", entries | {entry: bytes(65 << 20)})
    assert_refused(path, f"{entry} in .* would unpack to 68,157,440 bytes")


def test_a_zip_of_countless_entries(entries, tmp_path):
    path = zipped(tmp_path / "model.zip", entries | {f"{i:999}": b"" for i in range(1100)})
    assert_refused(path, "bytes of index, and the limit is")


def nested(layer):
    for _ in range(limits.MAX_DEPTH):
        layer = {"@class": "FrozenLayer", "layer": layer}
    return {"confs": [{"layer": layer}]}


def doubling(layer):
    layer = layer | {"@class": "LSTM"}
    for _ in range(30):
        layer = {"@class": "Bidirectional", "mode": "ADD", "fwd": layer}
    return {"confs": [{"layer": layer}]}


@pytest.mark.parametrize(
    ("configuration", "message"),
    [
        (nested, "nests deeper than the limit of 40"),
        (doubling, "more operations than the limit"),
        (lambda layer: {"confs": [{}] * 2001}, "2,001 layers, and the limit is 2,000"),
        (lambda layer: {"confs": [0] * 10**6}, "values, and the limit is 200,000"),
    ],
    ids=["nested", "doubling", "layers", "values"],
)
def test_a_configuration_past_the_limits(entries, tmp_path, configuration, message):
    (tmp_path / "bare.json").write_text(json.dumps(configuration(layer_of(entries, 0))))
    assert_refused(tmp_path / "bare.json", message)


def test_a_normalizer_whose_scale_overflows(entries, tmp_path):
    header = entries["normalizer.bin"][:16] + b"\0\x0dIMAGE_MIN_MAX"
    entries["normalizer.bin"] = header + np.array([0, 1e300, 1e-300], ">f8").tobytes()
    assert_refused(zipped(tmp_path / "model.zip", entries), "overflow")
