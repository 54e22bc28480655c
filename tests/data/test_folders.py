import gzip

import numpy as np
import pytest
from PIL import Image

from lamina import ConfigError, DataError
from lamina.data import images, read, read_idx, series
from lamina.data.pictures import ImageSchema
from lamina.data.readers.pixels import decode
from lamina.data.tables import spool


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content)
    else:
        content.save(path)
    return path


def test_subfolders_are_classes_and_litter_is_skipped(tmp_path, caplog):
    for name, shade in [("dog/1.PNG", 10), ("cat/deep/2.png", 20), ("cat/._2.png", 0)]:
        put(tmp_path / name, Image.new("L", (3, 2), shade))
    put(tmp_path / "cat/notes.txt", "hello")
    put(tmp_path / "cat/Thumbs.db", "")
    with caplog.at_level("INFO", "lamina"):
        examples = read(tmp_path)
    assert f"left out: 1, such as {tmp_path / 'cat/notes.txt'}" in caplog.text
    assert examples.schema == ImageSchema(2, 3, "grey", classes=("cat", "dog"))
    assert (examples.arrays().x[:, 0, 0, 0].tolist(), examples.labels.tolist()) == (
        [20, 10],
        [0, 1],
    )
    assert examples.schema.read([tmp_path / "dog/1.PNG"]).arrays().x.mean() == 10


@pytest.mark.parametrize(
    ("image", "pixel"),
    [
        (Image.new("L", (4, 4), 7), [7, 7, 7]),
        (Image.new("RGB", (4, 4), (255, 0, 0)).convert("P"), [255, 0, 0]),
        (Image.new("RGBA", (4, 4), (0, 0, 0, 0)), [255, 255, 255]),
        (Image.new("LA", (4, 4), (0, 204)), [51, 51, 51]),
        (Image.new("I;16", (4, 4), 257 * 100), [100, 100, 100]),
    ],
)
def test_every_mode_becomes_the_models(tmp_path, image, pixel):
    assert decode(put(tmp_path / "a.png", image), ImageSchema(2, 2))[0, 0].tolist() == pixel


def test_the_parts_of_a_split_are_not_taken_for_classes(tmp_path):
    for name in ("Train/cat/1.png", "Train/dog/1.png", "test/cat/1.png"):
        put(tmp_path / name, Image.new("L", (2, 2)))
    with pytest.raises(DataError, match=r"\(Train, test\) are parts of a split"):
        images(tmp_path)


def test_other_proportions_are_cut_or_stretched(tmp_path):
    pixels = np.zeros((20, 60), np.uint8)
    pixels[:, 10:50] = 200
    path = put(tmp_path / "a.png", Image.fromarray(pixels))
    assert decode(path, ImageSchema(10, 10, "grey")).min() == 200
    assert decode(path, ImageSchema(10, 10, "grey", crop=None)).min() == 0


def test_a_schema_without_classes_takes_the_datas(tmp_path):
    for name in ("dog/1.png", "cat/2.png"):
        put(tmp_path / name, Image.new("L", (3, 3)))
    for data in (tmp_path, images(tmp_path)):
        examples = ImageSchema(2, 2).read(data)
        assert examples.schema == ImageSchema(2, 2, classes=("cat", "dog"))
        assert (examples.arrays().x.shape, examples.labels.tolist()) == ((2, 2, 2, 3), [0, 1])


def test_a_table_beside_the_files_labels_them(tmp_path):
    for shade in (1, 2):
        put(tmp_path / f"{shade}.png", Image.new("L", (2, 2), shade))
    put(tmp_path / "labels.csv", "age;file\n2,5;2.png\n1,5;1.png\n")
    assert read(tmp_path, "age").labels.tolist() == [[1.5], [2.5]]
    put(tmp_path / "3.png", Image.new("L", (2, 2)))
    with pytest.raises(DataError, match=r"no row for .*3\.png"):
        read(tmp_path, "age")


@pytest.mark.parametrize(
    ("name", "options", "error", "message"),
    [
        ("cat/bad.jpg", {}, DataError, "bad.jpg cannot be read as an image"),
        ("cat/notes.txt", {"label": "age"}, DataError, "no labels.csv"),
        ("cat/notes.txt", {"decimal": ","}, ConfigError, "'decimal' does not apply"),
    ],
)
def test_mistakes_are_named(tmp_path, name, options, error, message):
    put(tmp_path / "cat/a.png", Image.new("L", (2, 2)))
    put(tmp_path / name, "no image")
    with pytest.raises(error, match=message):
        read(tmp_path, **options)


@pytest.mark.parametrize("in_memory", [0, 1000])
def test_series_are_matched_by_column_and_padded(tmp_path, monkeypatch, in_memory):
    monkeypatch.setattr(spool, "LARGEST_IN_MEMORY", in_memory)
    put(tmp_path / "run/a.csv", "time,x,z\n0,1,2\n1,3,4\n")
    put(tmp_path / "walk/b.csv", "Z;X\n6;5,5\n")
    examples = read(tmp_path)
    batch = examples.arrays()
    assert examples.schema.classes == ("run", "walk")
    assert batch.x.tolist() == [[[1, 2], [3, 4]], [[5.5, 6], [0, 0]]]
    assert (batch.mask.tolist(), batch.y.tolist()) == ([[1, 1], [1, 0]], [0, 1])


@pytest.mark.parametrize(("wide", "narrow"), ["ab", "ba"])
def test_a_column_that_some_series_lack_is_left_out_with_a_warning(tmp_path, wide, narrow):
    put(tmp_path / f"{wide}.csv", "x,z\n1.5,2\n")
    put(tmp_path / f"{narrow}.csv", "x\n1.5\n")
    with pytest.warns(UserWarning, match=f"'z' is left out, as .*{narrow}.csv lacks it"):
        assert series(tmp_path).arrays().x.tolist() == [[[1.5]], [[1.5]]]
    put(tmp_path / "summary.csv", "subject,age\nAnn,31\n")
    with pytest.raises(DataError, match=r"summary\.csv has no column"):
        series(tmp_path)


@pytest.mark.parametrize(("second", "labels"), [("up", [1, 0]), ("down", [[1, 0], [0, 0]])])
def test_a_label_column_labels_the_series_or_its_steps(tmp_path, second, labels):
    put(tmp_path / "a.csv", f"x,way\n1.5,up\n2,{second}\n")
    put(tmp_path / "b.csv", "x,way\n3,down\n")
    examples = series(tmp_path, "way")
    assert examples.schema.per_step == (second == "down")
    assert examples.arrays().y.tolist() == labels
    assert examples.schema.read(tmp_path).arrays().y.tolist() == labels


def test_idx_files_find_their_labels(tmp_path):
    pixels = tmp_path / "train-images-idx3-ubyte.gz"
    header = bytes([0, 0, 8, 3, 0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, 2])
    pixels.write_bytes(gzip.compress(header + bytes([1, 2, 3, 4])))
    labels = gzip.compress(bytes([0, 0, 11, 1, 0, 0, 0, 2, 1, 0, 0, 9]))
    (tmp_path / "train-labels-idx1-ubyte.gz").write_bytes(labels)
    assert read_idx(pixels).tolist() == [[[1, 2]], [[3, 4]]]
    batch = read(pixels).arrays()
    assert (batch.x.shape, batch.y.tolist()) == ((2, 1, 2, 1), [256, 9])
    pixels.write_bytes(header + bytes(3))
    with pytest.raises(DataError, match="19 bytes, but its header calls for 20"):
        read_idx(pixels)


def test_numpy_files_are_read_without_pickle(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.eye(2), kind=["b", "a"])
    assert read(tmp_path / "a.npz", "kind").labels.tolist() == [1, 0]
    np.save(tmp_path / "a.npy", np.eye(2))
    assert read(tmp_path / "a.npy").arrays().x.tolist() == [[1, 0], [0, 1]]
    np.save(tmp_path / "b.npy", np.array([{}], object))
    with pytest.raises(DataError, match="cannot be read as an array"):
        read(tmp_path / "b.npy")
