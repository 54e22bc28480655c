"""Raw data given straight to a network."""

import shutil
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from scipy import sparse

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


def test_images_are_read_to_fit_the_input(tmp_path):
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


def small_network(width=4):
    return lm.Sequential([lm.Output(3)], input=width, seed=0, normalizer=lm.Standardize())


@pytest.mark.parametrize("form", ["csr_matrix", "csc_array", "coo_matrix"])
def test_a_sparse_matrix_gives_what_the_dense_one_does(rng, form):
    x, y = rng.normal(size=(40, 4)) * (rng.random((40, 4)) < 0.4), np.arange(40) % 3
    found = []
    for given in (x, getattr(sparse, form)(x)):
        net = small_network()
        history = net.fit(given, y, validation=(given, y))
        scores = net.step(given, y), net.evaluate(given, y).loss, history.val_loss[0]
        found.append([*scores, *net.predict(given).ravel()])
    np.testing.assert_allclose(*found, rtol=1e-5)


def test_a_sparse_matrix_is_never_dense_as_a_whole():
    x = sparse.eye_array(4000, format="csr")
    net, y = lm.Sequential([lm.Output(3)], input=4000), np.arange(4000) % 3
    tracemalloc.start()
    try:
        net.fit(x, y, validation=0.1), net.predict(x), net.evaluate(x, y)
        assert tracemalloc.get_traced_memory()[1] < 4000 * 4000 * 4 / 2
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("container", [tuple, list])
def test_validation_data_may_have_weights(rng, container):
    x, y, weights = rng.normal(size=(20, 4)), np.arange(20) % 3, rng.random(20)
    net = small_network()
    history = net.fit(x, y, validation=container([x, y, weights]))
    losses = -np.log(net.predict(x)[np.arange(20), y])
    assert history.val_loss[0] == pytest.approx(np.mean(weights * losses), rel=1e-5)


def test_the_history_names_the_class_of_a_binary_metric(rng):
    x, y = rng.normal(size=(20, 4)), ["bad"] * 3 + ["good"] * 17
    net = lm.Sequential([lm.Output(1, "sigmoid", loss="binary_cross_entropy")], input=4)
    assert "val_f1 of bad" in str(net.fit(x, y, validation=(x, y)))


X, Y = np.zeros((6, 4)), np.arange(6) % 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (((X, Y),), r"seems to be the pair \(x, y\)"),
        (([[1, 2, 3, 4], [1, 2, 3]], [0, 1]), r"x\[1\] has length 3, but x\[0\] has length 4"),
        ((X, list("abcdab")), r"name 4 classes \(a, b, c, d\), but the network has 3"),
        ((X, "label"), "only a table has named columns"),
        ((zip(X, Y, strict=True),), "yields single examples"),
        (([[1, 2, 3, "n/a"]], [0]), r"such as 'n/a' at \[0, 3\]"),
        (([[[1, 2], [3]]], [0]), r"x\[0\]\[1\] has length 1, but x\[0\]\[0\] has length 2"),
        ((X.astype("datetime64[s]"), Y), "Count them in a unit"),
        ((np.zeros(6, [("a", "f4")]), Y), "records with the fields a"),
    ],
)
def test_errors_name_the_cause(arguments, cause):
    with pytest.raises(lm.LaminaError, match=cause):
        small_network().fit(*arguments)


def test_text_labels_are_never_numbered_anew_in_each_batch():
    net = lm.Sequential([lm.Output(3)], input=4)
    with pytest.raises(lm.DataError, match="cannot be matched"):
        net.step(X[:2], ["b", "c"])
    net.fit(X[:2], ["b", "c"])
    assert net.evaluate(X[:2], ["b", "c"]).classes == ("b", "c", "output 2")


def test_a_list_of_pairs_is_a_stream_of_batches():
    net = small_network()
    net.fit([(X, Y), (X, Y), (X, Y)])
    assert net.iteration == 3
