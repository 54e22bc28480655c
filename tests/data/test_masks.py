"""Folders of images and masks."""

import numpy as np
import pytest
from PIL import Image, ImageFilter
from sklearn import metrics

import lamina as lm

REGIONS = np.zeros((4, 32, 48), np.uint8)
for number, region in enumerate(REGIONS):
    region[4 + number : 20, 8 : 30 + number] = 1


def folder(root, mask, name="{}.png", parts=("images", "masks")):
    for part in parts:
        (root / part).mkdir()
    for number, region in enumerate(REGIONS):
        Image.fromarray(region * 200).save(root / parts[0] / f"cell_{number}.png")
        mask(region).save(root / parts[1] / name.format(f"cell_{number}"))
    return root


def white(region):
    return Image.fromarray(region * 255)


def coloured(region):
    return Image.fromarray(np.uint8([[0, 0, 0], [128, 0, 0]])[region])


def cut_out(region):
    return Image.fromarray(np.uint8([[0, 0, 0, 0], [0, 0, 0, 255]])[region])


@pytest.mark.parametrize(
    ("mask", "name", "classes"),
    [
        (white, "{}.png", ("0", "255")),
        (white, "{}_mask.PNG", ("0", "255")),
        (white, "mask-{}.jpg", ("0", "255")),
        (lambda region: white(region).convert("RGB"), "{}.bmp", ("0", "255")),
        (lambda region: white(region).convert("1"), "{}.tif", ("0", "255")),
        (lambda region: white(region).resize((96, 64), 0), "{}.png", ("0", "255")),
        (Image.fromarray, "{}.png", ("0", "1")),
        (lambda region: Image.fromarray(region + 1), "{}.png", ("1", "2")),
        (lambda region: Image.fromarray(region * np.uint16(700)), "{}.png", ("0", "700")),
        (coloured, "{}.png", ("0", "#800000")),
        (lambda region: coloured(region).quantize(), "{}.gif", ("0", "#800000")),
        (cut_out, "{}.png", ("transparent", "0")),
    ],
)
def test_masks_as_tools_save_them_give_the_same_labels(tmp_path, mask, name, classes):
    examples = lm.data.read(folder(tmp_path, mask, name, ("Images", "Masks")))
    assert examples.schema.classes == classes
    np.testing.assert_array_equal(examples.labels, REGIONS)
    np.testing.assert_array_equal(examples.arrays().x[..., 0], REGIONS * 200)


def test_blurred_edges_of_black_and_white_masks_are_no_classes(tmp_path):
    folder(tmp_path, lambda region: white(region).filter(ImageFilter.GaussianBlur(0.6)))
    assert np.mean(lm.data.masks(tmp_path).labels == REGIONS) > 0.99


def test_a_fault_names_its_file(tmp_path):
    folder(tmp_path, white)
    schema = lm.data.masks(tmp_path).schema
    coloured(REGIONS[1]).save(tmp_path / "masks/cell_1.png")
    with pytest.raises(lm.DataError, match=r"cell_1\.png has pixels of #800000"):
        schema.load(tmp_path).arrays()
    white(REGIONS[1].T).save(tmp_path / "masks/cell_1.png")
    with pytest.raises(lm.DataError, match=r"cell_1\.png is 32x48, but its image is 48x32"):
        lm.data.masks(tmp_path)
    (tmp_path / "masks/cell_1.png").unlink()
    with pytest.raises(lm.DataError, match=r"cell_1\.png has no mask"):
        lm.data.masks(tmp_path)


def test_coloured_jpeg_masks_are_refused(tmp_path):
    with pytest.raises(lm.DataError, match="Save them as PNG"):
        lm.data.masks(folder(tmp_path, coloured, "{}.jpg"))


def test_dice_and_iou_are_those_of_the_formulas(tmp_path):
    examples = lm.data.masks(folder(tmp_path, white))
    layers = [lm.Conv2D(2, 3, padding="same"), lm.LossLayer("dice")]
    net = lm.Sequential(layers, lm.Image(32, 48, 1), normalizer=lm.ImageScaler(), seed=1)
    net.schema = examples.schema
    a, y = net.predict(tmp_path), np.eye(2)[REGIONS]
    dice = (2 * (a * y).sum((1, 2)) + 1) / ((a + y).sum((1, 2)) + 1)
    result = net.evaluate(tmp_path)
    assert result.loss == pytest.approx(32 * 48 * (1 - dice.mean()), 1e-4)
    truth = REGIONS.ravel()
    assert result.iou == pytest.approx(
        metrics.jaccard_score(truth, a.argmax(-1).ravel(), average="macro")
    )
    assert result.baseline_iou == pytest.approx(
        metrics.jaccard_score(truth, 0 * truth, average="macro")
    )
