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


def classifier():
    return lm.Sequential([lm.Output(2)], lm.Image(8, 12, 3), seed=0, normalizer=lm.Standardize())


@pytest.mark.parametrize("names", [["1", "2"], ["1", "x"], ["-1", "0"]])
def test_numbered_classes_keep_their_meaning(names, x):
    indices, named, plain = np.arange(40) % 2, classifier(), classifier()
    data = augment(x, np.array(names)[indices])
    named.fit(data, batch_size=1)
    plain.fit(augment(x, indices), batch_size=1)
    assert_array_equal(named.params, plain.params)
    expected = plain.evaluate(augment(x, indices), batch_size=1)
    assert named.evaluate(data, batch_size=1).loss == expected.loss


def test_a_share_is_held_out_as_it_is_and_classes_are_balanced(x):
    y, net, by_hand = np.arange(40) % 4 // 3, classifier(), classifier()
    history = net.fit(augment(x, y, crop=2), validation=0.2, class_weight="balanced")
    train, test = lm.data.from_arrays(x, y).split(0.2, seed=0)
    weights = {0: 32 / 2 / 24, 1: 32 / 2 / 8}
    assert history == by_hand.fit(augment(train, crop=2), validation=test, class_weight=weights)


@pytest.mark.parametrize("form", ["indices", "one-hot", "sigmoid"])
def test_pixels_are_balanced_by_those_that_count(form, x):
    mask, counted = x[..., 0] > 0.8, x[..., 1] > 0.3
    y = np.eye(2)[mask * 1] if form == "one-hot" else mask * 1
    share, found = mask[counted].mean(), []
    for weights in "balanced", [0.5 / (1 - share), 0.5 / share]:
        layers = [lm.Conv2D(1 if form == "sigmoid" else 2, 1), lm.LossLayer()]
        net = lm.Sequential(layers, lm.Image(8, 12, 3), seed=0)
        found.append(net.fit(augment(x, y), label_mask=counted, class_weight=weights).loss)
    assert_allclose(*found, rtol=1e-6)
