"""Image files of every depth, orientation and shape."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image

import lamina as lm
from lamina import DataError
from lamina.data import images
from lamina.data.pictures import ImageSchema

RAMP = np.linspace(0, 1, 128).reshape(8, 16)
COLOURS = np.stack([RAMP, RAMP[::-1], RAMP[:, ::-1]], axis=-1)

# For each value of the orientation tag, what makes the stored array upright.
UPRIGHT = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: np.rot90(a, -1),
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: np.rot90,
}


def pixels(path, schema=None, **options):
    return (schema.read([path]) if schema else images([path], **options)).arrays().x[0]


def tiff(path, values, **options):
    path.parent.mkdir(exist_ok=True)
    options.setdefault("photometric", "rgb" if values.ndim == 3 else "minisblack")
    tifffile.imwrite(path, values, **options)
    return path


@pytest.mark.parametrize("image", [RAMP, COLOURS], ids=["grey", "rgb"])
@pytest.mark.parametrize("options", [{}, {"compression": "lzw", "byteorder": ">"}], ids=str)
@pytest.mark.parametrize(
    ("dtype", "black", "white"),
    [
        ("f2", 0, 1),
        ("f4", 0, 1),
        ("f4", 0, 255),
        ("f4", -1, 1),
        ("f4", 0, 1e-6),
        ("f8", 280, 300),
        ("u2", 0, 1023),
        ("u2", 0, 4095),
        ("u2", 0, 65535),
        ("i1", -128, 127),
        ("i2", -1000, 3000),
        ("i4", 0, 2**31 - 1),
        ("u4", 0, 2**32 - 1),
    ],
)
def test_every_number_type_spans_black_to_white(tmp_path, image, options, dtype, black, white):
    path = tiff(tmp_path / "a.tif", (black + image * (white - black)).astype(dtype), **options)
    assert_allclose(pixels(path), np.atleast_3d(image) * 255, atol=1 if dtype == "i1" else 0.25)


def test_other_layouts_of_deep_images(tmp_path):
    deep, path = np.rint(COLOURS * 4095).astype("u2"), tmp_path / "a.tif"
    expected = deep / 4095 * 255
    assert_allclose(pixels(tiff(path, deep, bitspersample=12)), expected, atol=1e-4)
    planes = tiff(path, np.moveaxis(deep, -1, 0), planarconfig="separate")
    assert_allclose(pixels(planes), expected, atol=1e-4)
    assert_allclose(pixels(planes, mode="grey")[..., 0], expected @ (0.299, 0.587, 0.114), 1e-5)
    inverted = tiff(path, deep[..., 0], photometric="miniswhite")
    assert_allclose(pixels(inverted, mode="rgb"), 255 - expected[..., [0, 0, 0]], atol=1e-4)
    alpha = np.where(RAMP < 0.5, 0, 65535).astype("u2")[..., None]
    (png := tmp_path / "a.png").write_bytes(imagecodecs.png_encode(np.dstack([deep, alpha])))
    assert_allclose(pixels(png), np.where(alpha, expected, 255), atol=1e-4)
    Image.fromarray(deep[..., 0]).save(pgm := tmp_path / "a.pgm")
    assert_allclose(pixels(pgm), expected[..., :1], atol=1e-4)
    with pytest.raises(DataError, match=r"a\.tif .* 5 channels"):
        pixels(tiff(path, np.zeros((4, 4, 5), "f"), photometric=1, planarconfig="contig"))


@pytest.mark.parametrize("hole", [np.nan, -np.inf, -9999])
def test_pixels_without_data_are_black(tmp_path, hole):
    values = np.where(RAMP[3, 3] == RAMP, hole, RAMP).astype("f")
    path = tiff(tmp_path / "a.tif", values, extratags=[(42113, "s", 0, "-9999")])
    assert_allclose(pixels(path)[..., 0], np.where(RAMP[3, 3] == RAMP, 0, RAMP * 255), atol=1e-4)


def test_a_folder_has_one_scale_which_the_schema_keeps(tmp_path):
    for index in range(130):
        tiff(tmp_path / f"dark/{index:03}.tif", np.full((2, 2), 200, "u2"))
    tiff(tmp_path / "dark/001.tif", np.full((2, 2), 4095, "u2"))
    examples = images(tmp_path)
    assert_allclose(examples.arrays().x[:2, 0, 0, 0], [200 / 4095 * 255, 255], 1e-6)
    assert_allclose(pixels(tmp_path / "dark/000.tif", examples.schema), 200 / 4095 * 255, 1e-6)
    brighter = tiff(tmp_path / "new.tif", np.full((2, 2), 8190, "u2"))
    assert_allclose(pixels(brighter, examples.schema), 510)
    assert ImageSchema(2, 2).read(tmp_path / "dark").schema.levels == {}
    brighter.unlink()
    assert ImageSchema(2, 2).read(tmp_path).schema.levels == {"uint16": (0, 4095)}


@pytest.mark.parametrize("levels", [None, {"uint16": (0, 4095)}])
def test_a_saved_model_keeps_its_levels(tmp_path, levels):
    net = lm.Sequential([lm.GlobalAvgPool()], lm.Image(2, 2, 1))
    net.schema = ImageSchema(2, 2, "grey", levels=levels)
    net.save(tmp_path / "net.lamina")
    path = tiff(tmp_path / "a.tif", np.full((2, 2), 819, "u2"))
    assert lm.load(tmp_path / "net.lamina").predict([path]).item() == (51 if levels else 3)


def test_one_colour_image_among_grey_ones_keeps_its_colour(tmp_path):
    for index in range(130):
        Image.new("RGB" if index == 1 else "L", (2, 2), "red").save(tmp_path / f"{index:03}.png")
    assert images(tmp_path).arrays().x[1, 0, 0].tolist() == [255, 0, 0]


@pytest.mark.parametrize("orientation", UPRIGHT)
@pytest.mark.parametrize("name", ["a.tif", "a.png"])
@pytest.mark.parametrize("kind", ["grey", "rgb", "deep"])
def test_an_image_is_turned_upright(tmp_path, orientation, name, kind):
    stored, exif = np.rint(255 * (COLOURS if kind == "rgb" else RAMP)), Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    values = (stored * 257).astype("u2") if kind == "deep" else stored.astype("u1")
    Image.fromarray(values).save(tmp_path / name, exif=exif)
    assert_array_equal(pixels(tmp_path / name), np.atleast_3d(UPRIGHT[orientation](stored)))


@pytest.mark.parametrize("turn", [np.asarray, np.transpose])
def test_only_the_middle_of_a_thin_image_is_enlarged(tmp_path, turn):
    """Whole, it would be enlarged to a terabyte."""
    strip = np.zeros((1, 1_000_001), np.uint8)
    strip[:, 499_995:500_006] = 200
    Image.fromarray(turn(strip)).save(tmp_path / "a.png")
    assert (pixels(tmp_path / "a.png", size=1024) == 200).all()


@pytest.mark.parametrize(
    ("options", "size", "corner"),
    [
        ({}, (17, 11), (4, 1)),
        ({"interpolation": "nearest"}, (17, 11), (4, 1)),
        ({"crop_mode": "squash"}, (11, 11), (1, 1)),
        ({"crop_mode": "border"}, (11, 7), (1, -1)),
    ],
)
def test_a_crop_is_cut_at_whole_pixels_after_resizing(tmp_path, rng, options, size, corner):
    image = Image.fromarray(rng.integers(0, 256, (30, 47, 3), np.uint8))
    image.save(tmp_path / "a.png")
    resized = image.resize(size, Image.Resampling[options.get("interpolation", "bicubic").upper()])
    expected = resized.crop((*corner, corner[0] + 9, corner[1] + 9))
    assert_array_equal(pixels(tmp_path / "a.png", ImageSchema(9, 9, crop=0.8, **options)), expected)
