"""Where DL4J's releases read the same bytes differently. The numbers are those of each release."""

import struct

import numpy as np
import pytest
from formats.dl4j.models import CONFIGURATION, entries_of, zipped

import lamina as lm
from lamina.formats.dl4j.arrays import array_bytes

ROW, VECTOR = (1, -1), (-1,)
SINCE_BETA7 = {"timeDistributedFormat": None}
BETA7 = SINCE_BETA7 | {"rnnDataFormat": "NCW"}


def conv1d(folder, keys, kernel, shape, date=(2025, 1, 1), **options):
    """Whether its weights are read with the kernel's axis first."""
    layer = {"@class": "Convolution1DLayer", "nin": 2, "nout": 3, "stride": [1, 1]}
    layer |= {"kernelSize": kernel, "activationFn": "identity"} | keys
    values = np.arange(3.0 + 6 * kernel[0])
    entries = {
        CONFIGURATION: {"confs": [{"layer": layer}]},
        "coefficients.bin": array_bytes(values.reshape(shape)),
    }
    x = np.random.default_rng(0).normal(size=(1, 2, kernel[0]))
    net = lm.load(zipped(folder / "model.zip", entries, date), **options)
    net.export(folder / "again.zip")
    np.testing.assert_allclose(lm.load(folder / "again.zip").predict(x), net.predict(x))
    y = net.predict(x)[0, :, 0] - values[:3]
    new = np.allclose(y, np.einsum("kio,ik->o", values[3:].reshape(-1, 2, 3), x[0]))
    assert new or np.allclose(y, np.einsum("oik,ik->o", values[3:].reshape(3, 2, -1), x[0]))
    return new


def test_a_1d_convolution_is_read_in_the_order_that_its_file_shows(tmp_path):
    assert not conv1d(tmp_path, {}, [4, 1], ROW)
    assert conv1d(tmp_path, BETA7, [4, 4], ROW, date=(2020, 6, 1))
    assert conv1d(tmp_path, BETA7, [1, 1], VECTOR)


@pytest.mark.parametrize("date", [(2020, 6, 1), (2024, 1, 1)])
@pytest.mark.parametrize("kernel", [[4, 1], [1, 1]])
def test_a_1d_convolution_of_beta7_or_m1_needs_its_version(tmp_path, kernel, date):
    with pytest.raises(lm.FormatError, match=r"1D convolution.*dl4j_version=.*--dl4j-version"):
        conv1d(tmp_path, BETA7, kernel, ROW, date)
    assert not conv1d(tmp_path, BETA7, kernel, ROW, date, dl4j_version="1.0.0-beta7")
    assert conv1d(tmp_path, BETA7, kernel, ROW, date, dl4j_version="m1.1")


def test_no_version_is_needed_where_the_order_makes_no_difference(tmp_path):
    layer = {"@class": "Convolution1DLayer", "nin": 1, "nout": 1, "stride": [1, 1]}
    layer |= {"kernelSize": [3, 1], "activationFn": "identity"} | BETA7
    entries = {
        CONFIGURATION: {"confs": [{"layer": layer}]},
        "coefficients.bin": array_bytes([[0.5, 1, 2, 3]]),
    }
    assert lm.load(zipped(tmp_path / "model.zip", entries)).predict([[[1, 10, 100]]]) == 321.5


def standardize_bytes(*statistics):
    """Means and deviations of the inputs, and perhaps of the labels."""
    head = b"\0\nNORMALIZER\0\0\0\1\0\x0bSTANDARDIZE" + struct.pack("?", len(statistics) > 2)
    return head + b"".join(array_bytes(np.array([row], "f4")) for row in statistics)


CONSTANT_SECOND_COLUMN = standardize_bytes([2, 0], [1, 1e-5])


def adder(folder, keys, shape, normalizer=CONSTANT_SECOND_COLUMN):
    """A model that adds its two scaled inputs."""
    layer = {"@class": "OutputLayer", "nin": 2, "nout": 1, "activationFn": "identity"}
    entries = {
        CONFIGURATION: {"confs": [{"layer": layer | {"lossFn": "MSE"} | keys}]},
        "coefficients.bin": array_bytes(np.array([1, 1, 0], "f4").reshape(shape)),
    }
    return zipped(
        folder / "m.zip", entries | ({"normalizer.bin": normalizer} if normalizer else {})
    )


@pytest.mark.parametrize(
    ("keys", "shape", "version", "expected"),
    [
        ({}, ROW, None, 1e5),
        (SINCE_BETA7, ROW, "1.0.0-beta7", 1e5),
        (SINCE_BETA7, ROW, "1.0.0-M1.1", 1e5),
        (SINCE_BETA7, ROW, "1.0.0-M2", 1),
        (SINCE_BETA7, VECTOR, None, 1),
    ],
)
def test_a_constant_column_is_scaled_as_its_release_did(tmp_path, keys, shape, version, expected):
    net = lm.load(adder(tmp_path, keys, shape), dl4j_version=version)
    net.export(tmp_path / "again.zip")
    for one in (net, lm.load(tmp_path / "again.zip")):
        assert one.predict([[2, 1]]).item() == pytest.approx(expected)


def test_a_constant_label_is_scaled_back_by_1(tmp_path):
    path = adder(tmp_path, SINCE_BETA7, VECTOR, standardize_bytes([0, 0], [1, 1], [5], [1e-5]))
    assert lm.load(path).predict([[1, 0]]).item() == 6


def test_a_constant_column_of_an_uncertain_release_needs_its_version(tmp_path):
    with pytest.raises(
        lm.FormatError, match=r"m\.zip.*constant.*beta7 to 1\.0\.0-M2\. .*dl4j_version"
    ):
        lm.load(adder(tmp_path, SINCE_BETA7, ROW))
    assert lm.load(adder(tmp_path, SINCE_BETA7, ROW), normalizer=None).predict([[2, 1]]) == 3
    varying = standardize_bytes([2, 0], [1, 0.5])
    assert lm.load(adder(tmp_path, SINCE_BETA7, ROW, varying)).predict([[2, 1]]) == 2


@pytest.mark.parametrize(
    "normalizer",
    [
        lm.Standardize(mean=(3, 0), std=(2, 1e-8)),
        lm.Standardize(mean=(3, 0), std=(0, 1), labels=True, label_mean=(1,), label_std=(1e-7,)),
        lm.MinMax(-1, 1, min=(3, 0), max=(5, 1e-8)),
    ],
)
def test_a_spread_below_dl4js_floor_is_written_in_a_form_that_keeps_it(tmp_path, normalizer):
    net = lm.Sequential([lm.Output(1, loss="mse")], 2, normalizer=normalizer, dtype="float64")
    net.export(tmp_path / "model.zip")
    x = [[4, 2e-8], [3, -1e-8]]
    np.testing.assert_allclose(lm.load(tmp_path / "model.zip").predict(x), net.predict(x), 1e-12)


def test_a_normalizer_is_read_from_its_own_file(tmp_path):
    file = tmp_path / "scaler.bin"
    file.write_bytes(standardize_bytes([1, 0], [0.5, 0.25]))
    for inside in (None, CONSTANT_SECOND_COLUMN):
        net = lm.load(adder(tmp_path, SINCE_BETA7, ROW, inside), normalizer_file=file)
        assert net.predict([[2, 1]]).item() == 6


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\xac\xed\0\5sr\0\x11java.lang.Runtime", "is a Java object"),
        (b"mean,std\n1.5,2.5\n3.5,4.5\n", "is not a DL4J normalizer"),
        (CONSTANT_SECOND_COLUMN[:-3], "is truncated"),
    ],
)
def test_a_normalizer_file_that_cannot_be_used_is_refused(tmp_path, content, message):
    (tmp_path / "scaler.bin").write_bytes(content)
    with pytest.raises(lm.FormatError, match=message):
        lm.load(adder(tmp_path, {}, ROW, None), normalizer_file=tmp_path / "scaler.bin")


def test_options_that_cannot_apply_are_refused(tmp_path):
    path = adder(tmp_path, {}, ROW)
    with pytest.raises(lm.ConfigError, match=r"'beta9', which is not a release.*M2\.1"):
        lm.load(path, dl4j_version="beta9")
    with pytest.raises(lm.ConfigError, match="normalizer or normalizer_file"):
        lm.load(path, normalizer=None, normalizer_file="scaler.bin")
    lm.load(path, dl4j_version="0.9.1").save(tmp_path / "m.lamina")
    with pytest.raises(lm.ConfigError, match="normalizer_file applies to a DL4J model"):
        lm.load(tmp_path / "m.lamina", normalizer_file="scaler.bin")


def test_what_is_written_has_the_form_of_the_newest_release(tmp_path):
    lm.Sequential([lm.Output(2)], 2).export(tmp_path / "model.zip")
    (tmp_path / "params.bin").write_bytes(entries_of(tmp_path / "model.zip")["coefficients.bin"])
    assert lm.dl4j.read_array(tmp_path / "params.bin").shape == (6,)
