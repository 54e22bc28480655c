"""Raw data given straight to a network."""

import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import lamina as lm


@pytest.mark.parametrize("read_first", [False, True])
def test_a_new_output_layer_learns_new_classes_from_the_old_columns(read_first):
    old = pd.DataFrame({"a": [0.5, 1.5], "b": [2.5, 4.5], "kind": ["p", "q"]})
    net = lm.Sequential([lm.Dense(2), lm.Output(2)], 2)
    net.fit(old, "kind")
    net = net.replace(1, lm.Output(3))
    new = pd.DataFrame({"kind": ["z", "x", "y"], "b": [1.5, 2, 3], "a": [4.5, 5, 6]})
    expected = net.loss(new[["a", "b"]].to_numpy(), [2, 0, 1])
    history = net.fit(lm.data.table(new, "kind")) if read_first else net.fit(new, "kind")
    assert history.loss == [pytest.approx(expected)]
    assert (net.schema.features, net.schema.classes) == (("a", "b"), ("x", "y", "z"))


def test_pictures_are_read_to_fit_the_input(tmp_path):
    for name, shade in (("dark", 10), ("light", 200)):
        (tmp_path / name).mkdir()
        Image.new("RGB", (9, 7), (shade,) * 3).save(tmp_path / name / "1.png")
    net = lm.Sequential([lm.Output(2)], lm.Image(2, 3, 1), normalizer=lm.ImageScaler())
    net.fit(tmp_path)
    assert_allclose(net.predict(tmp_path)[1:], net.predict(np.full((1, 2, 3, 1), 200)), rtol=1e-5)


def test_series_in_frames_are_matched_by_column(tmp_path):
    for name in ("run", "walk"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "1.csv").write_text("x,z\n1.5,2\n")
    net = lm.Sequential([lm.LastTimeStep(lm.LSTM(2)), lm.Output(2)], lm.Series(2))
    net.fit(tmp_path)
    series = [np.array([[1.0, 2], [3, 4]]), np.array([[5.0, 6]])]
    frames = [pd.DataFrame(one, columns=["x", "z"])[["z", "x"]] for one in series]
    assert_allclose(net.predict(frames), net.predict(series), rtol=1e-5)

    shutil.copytree(tmp_path / "walk", tmp_path / "hop")
    net = net.replace(1, lm.Output(3))
    net.fit(tmp_path)
    assert net.schema.classes == ("hop", "run", "walk")
