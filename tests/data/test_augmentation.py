"""Labels that lie on an image move with it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lamina as lm
from lamina.data import augment


@pytest.fixture
def x(rng):
    return rng.random((40, 8, 12, 3), np.float32)


def varied(*given, **options):
    return next(augment(*given, **{"crop": 4} | options).batches(40))


@pytest.mark.parametrize(
    "label_of",
    [
        lambda x: x.argmax(-1),
        lambda x: np.eye(6, dtype="f")[x.argmax(-1) + 2],
        lambda x: 1 - x,
        lambda x: x.reshape(len(x), -1),
        lambda x: x.repeat(2, 1).repeat(2, 2),
    ],
    ids=["classes", "one-hot", "image", "flattened", "enlarged"],
)
def test_per_pixel_labels_follow(x, label_of):
    batch = varied(x, label_of(x))
    assert not np.array_equal(batch.x, x)
    assert_array_equal(batch.y, label_of(batch.x))


def test_channels_first_is_moved_as_channels_last_is(x):
    first = np.moveaxis(x, -1, 1)
    batch = varied(lm.Batch(first, first[:, :2], label_mask=first[:, 0] > 0.5))
    expected = np.moveaxis(varied(x).x, -1, 1)
    assert_array_equal(batch.x, expected)
    assert_array_equal(batch.y, expected[:, :2])
    assert_array_equal(batch.label_mask, expected[:, 0] > 0.5)


def test_a_coarse_map_is_shifted_by_its_own_pixels(x):
    coarse = x[:, ::4, ::4]
    batch = varied(coarse.repeat(4, 1).repeat(4, 2), coarse)
    assert_array_equal(batch.y.repeat(4, 1).repeat(4, 2), batch.x)
    with pytest.raises(lm.ShapeError, match="crop=0, or at least 4"):
        varied(x, coarse, crop=3)


def test_named_arrays_move_together_and_others_stay(x):
    numbers = np.arange(80.0).reshape(40, 2)
    batch = varied({"a": x, "b": 2 * x, "age": numbers}, {"mask": x[..., 0], "size": numbers})
    assert_array_equal(batch.x["b"], 2 * batch.x["a"])
    assert_array_equal(batch.y["mask"], batch.x["a"][..., 0])
    assert_array_equal([batch.x["age"], batch.y["size"]], [numbers, numbers])


def test_labels_that_do_not_lie_on_the_image_stay(x, rng):
    one_hot, text = np.eye(96)[:40], rng.random((40, 5, 26))
    assert_array_equal(varied(x, one_hot).y, one_hot)
    assert_array_equal(varied(x, text, labels="fixed").y, text.astype(varied(x, one_hot).y.dtype))
    for unclear in (text, rng.random((40, 96))):
        with pytest.raises(lm.ShapeError, match="labels='pixels' or labels='fixed'"):
            varied(x, unclear)


def test_yolo_boxes_still_frame_their_objects():
    x, y = np.zeros((40, 32, 48, 1)), np.zeros((40, 4, 6, 6))
    x[:, 10:19, 5:12] = 1
    y[:, 1, 1] = 5 / 8, 10 / 8, 12 / 8, 19 / 8, 0, 1
    assert not varied(x, 0 * y, crop=7).y.any()
    batch = varied(x, y, crop=7)
    for image, grid in zip(batch.x[..., 0], batch.y, strict=True):
        rows, columns = np.nonzero(image)
        box = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]) / 8
        expected = np.zeros_like(grid)
        expected[int((box[1] + box[3]) / 2), int((box[0] + box[2]) / 2)] = *box, 0, 1
        assert_allclose(grid, expected)
