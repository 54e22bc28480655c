"""Pillow images and files' bytes give what the files give."""

import io

import numpy as np
import pytest
from PIL import Image

import lamina as lm
from lamina.data.pictures import ImageSchema, MaskSchema
from lamina.data.readers import pixels


def predictor_of(schema=ImageSchema):
    net = lm.Sequential([lm.Flatten()], lm.Image(6, 6, 3))
    net.schema = schema(6, 6)
    return net.predictor()


def encoded(image, kind):
    image.save(file := io.BytesIO(), kind)
    return file.getvalue()


@pytest.mark.parametrize("schema", [ImageSchema, MaskSchema])
@pytest.mark.parametrize(
    ("suffix", "channels", "dtype"),
    [
        ("jpg", (3,), np.uint8),
        ("png", (4,), np.uint8),
        ("png", (), np.uint16),
        ("tif", (), np.uint16),
        ("tif", (), np.float32),
        ("webp", (3,), np.uint8),
    ],
)
def test_every_form_gives_the_files_pixels(rng, tmp_path, schema, suffix, channels, dtype):
    values = rng.uniform(0, 255 if dtype is np.uint8 else 4000, (9, 14, *channels)).astype(dtype)
    exif, path, predictor = Image.Exif(), tmp_path / f"a.{suffix}", predictor_of(schema)
    exif[pixels.ORIENTATION] = 6 if suffix == "jpg" else 1
    Image.fromarray(values).save(path, exif=exif)
    expected, content = predictor([path]), path.read_bytes()
    assert expected.std() > 5
    image = Image.open(io.BytesIO(content))
    for given in (content, image, [content], [path, image, bytearray(content), str(path)]):
        assert (predictor(given) == expected).all()
    assert image.size == (14, 9)


def test_bytes_are_never_a_path(tmp_path):
    Image.new("RGB", (6, 6)).save(path := tmp_path / "a.png")
    with pytest.raises(lm.DataError, match=r"x\[1\] cannot be read as an image"):
        predictor_of()([path.read_bytes(), bytes(path)])


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "BMP", "TIFF", "WEBP"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_bytes_that_are_cut_short_are_refused(rng, kind):
    content = encoded(Image.fromarray(rng.integers(255, size=(20, 20, 3), dtype=np.uint8)), kind)
    for length in (0, 4, 9, 30, len(content) // 2):
        with pytest.raises(lm.DataError, match=r"x\[0\] cannot be read"):
            predictor_of()(content[:length])


def test_bytes_are_limited_in_format_and_size(monkeypatch):
    with pytest.raises(lm.DataError, match="none of JPEG"):
        predictor_of()(encoded(Image.new("RGB", (6, 6)), "EPS"))
    monkeypatch.setattr(pixels, "MOST_PIXELS", 99)
    with pytest.raises(pixels.TooManyPixelsError, match="more than 99 pixels"):
        predictor_of()(encoded(Image.new("RGB", (10, 10)), "PNG"))
