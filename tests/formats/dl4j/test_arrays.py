import struct

import numpy as np
import pytest

import lamina as lm


def utf(text):
    return struct.pack(">H", len(text)) + text.encode()


def stored(shape, strides, kind, values):
    """An array's bytes, written out from the format's description."""
    header = [len(shape), *shape, *strides, 0, 1, 99]
    buffers = [("LONG", np.array(header, ">i8")), (kind, values)]
    return b"".join(
        utf("MIXED_DATA_TYPES") + struct.pack(">q", data.size) + utf(name) + data.tobytes()
        for name, data in buffers
    )


def read(tmp_path, data):
    (tmp_path / "array.bin").write_bytes(data)
    return lm.dl4j.read_array(tmp_path / "array.bin")


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "i8", "i4", "i2", "i1", "u1", "u4", "?"])
@pytest.mark.parametrize("shape", [(), (5,), (2, 3, 4), (0, 3)])
def test_an_array_comes_back_as_it_was(tmp_path, rng, dtype, shape):
    array = np.asarray(rng.integers(0, 100, shape[::-1])).astype(dtype).T
    lm.dl4j.write_array(tmp_path / "array.bin", array)
    np.testing.assert_array_equal(lm.dl4j.read_array(tmp_path / "array.bin"), array, strict=True)


def test_strides_decide_the_layout_and_the_order_letter_does_not(tmp_path):
    array = read(tmp_path, stored([2, 1, 3], [1, 99, 2], "FLOAT", np.arange(6, dtype=">f4")))
    assert array.tolist() == [[[0, 2, 4]], [[1, 3, 5]]]


def test_bfloat16_becomes_float32(tmp_path):
    array = read(tmp_path, stored([2], [1], "BFLOAT16", np.array([0x3FC0, 0xC000], ">u2")))
    np.testing.assert_array_equal(array, np.float32([1.5, -2]), strict=True)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (stored([6], [1], "FLOAT", np.zeros(6, ">f4"))[:-1], "truncated.*24 bytes, but 23"),
        (stored([7], [1], "FLOAT", np.zeros(6, ">f4")), "6 values do not fill"),
        (stored([2], [-1], "FLOAT", np.zeros(6, ">f4")), "do not fill"),
        (stored([2**40, 2], [0, 1], "FLOAT", np.zeros(6, ">f4")), "do not fill"),
        (stored([6], [1], "COMPRESSED", np.zeros(6, ">f4")), "COMPRESSED"),
        (b"\x93NUMPY\x01\x00", "not an ND4J array"),
    ],
    ids=["cut", "short", "backwards", "huge", "compressed", "npy"],
)
def test_a_damaged_array_is_refused(tmp_path, data, message):
    with pytest.raises(lm.FormatError, match=message):
        read(tmp_path, data)


def test_text_cannot_be_written(tmp_path):
    with pytest.raises(lm.FormatError, match="no arrays of type"):
        lm.dl4j.write_array(tmp_path / "array.bin", ["a"])


def test_arrays_of_old_releases(shared):
    folder = shared / "dl4j/fixtures/legacy"
    oldest = lm.dl4j.read_array(folder / "NDArray_javacpp.bin")
    np.testing.assert_allclose(oldest, np.arange(1, 121).reshape(2, 3, 4, 5))
    for kind in ("float", "double"):
        array = lm.dl4j.read_array(folder / f"NDArray_longshape_{kind}.bin")
        assert array.tolist() == [[1, 2, 3, 4, 5]]


def test_a_dataset_that_dl4j_saved(shared):
    batch = lm.dl4j.read_dataset(shared / "dl4j/fixtures/datasets/mnist/mnist-train-0.bin")
    assert batch.x.shape == (64, 784)
    assert batch.y.sum(axis=1).tolist() == [1] * 64
    assert batch.mask is None


def test_a_dataset_whose_labels_are_its_features(tmp_path):
    arrays = [stored([1, 2], [2, 1], "FLOAT", np.array(v, ">f4")) for v in ([3, 4], [1, 0])]
    (tmp_path / "data.bin").write_bytes(bytes([1 | 4 | 16 | 32]) + b"".join(arrays) + b"\xac\xed")
    with pytest.warns(UserWarning, match="metadata is a Java object"):
        batch = lm.dl4j.read_dataset(tmp_path / "data.bin")
    assert (batch.y.tolist(), batch.mask, batch.label_mask.tolist()) == ([[3, 4]], None, [[1, 0]])
