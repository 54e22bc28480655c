"""Tokens and classes stay exact where float32 would round them."""

import copy

import numpy as np
import onnxruntime
import pytest

import lamina as lm

LARGE = 2**24 + 1


@pytest.fixture(scope="module")
def table():
    """A table of one column, which is 0 but for the row `LARGE`."""
    layers = [lm.Embedding(LARGE + 2, 1, init="zeros"), lm.LossLayer("mse")]
    net = lm.Sequential(layers, lm.Tokens(), updater=lm.Sgd(0.1))
    net.params[LARGE] = 5
    return net


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint32, np.uint64, np.float64])
def test_a_token_that_float32_would_round(table, dtype):
    tokens = np.array([[LARGE - 1, LARGE, LARGE + 1]], dtype)
    for _ in range(2):
        assert table.predict(tokens).ravel().tolist() == [0, 5, 0]
    assert table.predict(tokens, mask=[[1, 1, 0]]).ravel().tolist() == [0, 5, 0]
    assert table.predict([tokens[0], tokens[0, 1:]])[:, :2, 0].tolist() == [[0, 5], [5, 0]]


def test_a_large_token_trains_its_own_row(table):
    net = copy.deepcopy(table)
    net.fit(np.array([[LARGE]]), np.zeros((1, 1, 1)), epochs=2, progress=False)
    assert np.flatnonzero(net.params).tolist() == [LARGE]
    assert net.params[LARGE] == pytest.approx(5 * 0.8**2)


def test_bad_tokens_are_refused_after_good_ones_of_their_type(table):
    table.predict(np.array([[LARGE, 1.0]]))
    for tokens in ([[LARGE, 1.5]], [[2**32 + 1, 1]], [[-1, 1]], np.float32([[LARGE, 1]])):
        with pytest.raises(lm.DataError, match="whole numbers from 0 to 16777218"):
            table.predict(np.array(tokens))


def test_exported_tokens_may_be_integers(table, tmp_path):
    table.export(tmp_path / "net.onnx", integers=True)
    session = onnxruntime.InferenceSession(tmp_path / "net.onnx")
    (y,) = session.run(None, {"input": np.array([[LARGE - 1, LARGE]], np.int64)})
    assert y.ravel().tolist() == [0, 5]


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_a_class_that_float32_would_round(dtype):
    logits = np.zeros((1, LARGE + 1), np.float32)
    logits[0, LARGE] = 40
    net = lm.Sequential([lm.LossLayer("cross_entropy", "softmax")], LARGE + 1)
    assert net.loss(logits, np.array([LARGE], dtype)) == pytest.approx(0, abs=1e-6)
    assert net.loss(logits, np.array([LARGE - 1], dtype)) == pytest.approx(40)
    with pytest.raises(lm.DataError, match="a class from 0 to 16777217"):
        net.loss(logits, np.array([LARGE + 1], dtype))


class Hashed(lm.Layer):
    def forward(self, p, x, context):
        return x.astype(np.int64) * 31 % 1000 + x * 0


@pytest.mark.parametrize("backend", ["native", "numpy", "jax"])
def test_a_layer_gets_integers_back_exactly(backend):
    x = np.array([[2**40 + 1, 3], [-7, LARGE]])
    net = lm.Sequential([Hashed()], 2, backend=backend)
    assert net.predict(x).tolist() == (x * 31 % 1000).tolist()
