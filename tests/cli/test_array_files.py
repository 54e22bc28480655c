"""The labels of a NumPy file are their values."""

import numpy as np
import pytest

import lamina as lm


@pytest.mark.parametrize("numbers", [(-1, 1), (1, 2), (0, 255)])
def test_numbered_classes_get_an_output_each(numbers, lamina):
    x = np.repeat([[-1.0], [1.0]], 20, axis=0)
    np.savez("points.npz", x=x, y=np.repeat(numbers, 20))
    assert lamina("train points.npz -o m.lamina --epochs 10 --validation points.npz").status == 0
    rows = lamina("predict m.lamina points.npz").rows
    assert list(rows[0]) == ["prediction", *(f"p_{number}" for number in numbers)]
    assert [int(row["prediction"]) for row in rows] == np.repeat(numbers, 20).tolist()
    assert lamina("evaluate m.lamina points.npz --json").json["accuracy"] == 1


@pytest.mark.parametrize("shape", [(6, 2), (4, 4, 1)], ids=["series", "images"])
def test_a_plain_model_of_series_or_images_converts_to_dl4j(lamina, rng, shape):
    y = np.arange(40) % 2
    x = (100 + 10 * rng.normal(size=(*shape, 40)) + 50 * y).transpose(-1, *range(len(shape)))
    np.savez("data.npz", x=x, y=y)
    assert lamina("train data.npz --plain --epochs 20 --json").json["accuracy"] == 1
    assert lamina("convert model.lamina model.zip").status == 0
    expected = lm.load("model.lamina").predict(x)
    np.testing.assert_allclose(lm.load("model.zip").predict(x), expected, atol=1e-4)
