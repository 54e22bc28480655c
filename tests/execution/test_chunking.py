"""Data is predicted and scored in chunks, which changes only the memory that it takes."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lamina as lm
from lamina.backends.native.backend import NativeBackend
from lamina.execution.chunking import feeds
from lamina.execution.tasks import Predict


def held_by(function):
    """The workspaces' bytes on a new thread, plus the peak of the arrays."""

    def work():
        function()
        return sum(lm.memory.reserved_bytes().values())

    tracemalloc.start()
    try:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(work).result() + tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def uneven(rng, lengths=(5, 900, 30, 3, 31, 70, 8)):
    return [rng.normal(size=(length, 2)).astype(np.float32) for length in lengths]


def test_uneven_series_come_back_in_order_and_padded_to_the_longest(rng):
    net = lm.Sequential([lm.Bidirectional(lm.GRU(3)), lm.Output(2)], input=lm.Series(2), seed=1)
    series = uneven(rng)
    y = net.predict(series)
    assert y.shape == (7, 900, 2)
    for row, one in zip(y, series, strict=True):
        np.testing.assert_allclose(row[: len(one)], net.predict(one[None])[0], atol=1e-6)
        assert not row[len(one) :].any()


def test_uneven_series_are_scored_as_one_batch_would_be(rng):
    net = lm.Sequential([lm.LastTimeStep(lm.GRU(3)), lm.Output(2)], input=lm.Series(2), seed=1)
    series, labels = uneven(rng), np.array([0, 1, 1, 0, 1, 0, 0])
    y = np.concatenate([net.predict(one[None]) for one in series])
    loss = -np.log(y[np.arange(7), labels]).mean()
    assert net.loss(series, labels) == pytest.approx(loss, rel=1e-5)
    assert net.evaluate(series, labels).accuracy == pytest.approx((y.argmax(1) == labels).mean())
    series[4][6, 1] = np.nan
    with pytest.raises(lm.DataError, match=r"NaN at \[4, 6, 1\]"):
        net.predict(series)


def test_series_shorter_than_a_window_are_still_padded_to_fit_it(rng):
    net = lm.Sequential([lm.Conv1D(3, 12), lm.GlobalMaxPool()], input=lm.Series(2), seed=1)
    series = uneven(rng)
    x, mask = lm.data.pad_series(series)
    np.testing.assert_allclose(net.predict(series), net.predict(x, mask=mask), atol=1e-6)


@pytest.mark.parametrize("call", ["predict", "predictor", "activations", "loss", "evaluate"])
def test_one_long_series_does_not_pad_the_others(call, rng):
    net = lm.Sequential([lm.LastTimeStep(lm.GRU(4)), lm.Output(2)], input=lm.Series(2))
    series = uneven(rng, [3] * 1000 + [4000])
    labels = [np.arange(1001) % 2] if call in ("loss", "evaluate") else []
    function = net.predictor() if call == "predictor" else getattr(net, call)
    padded_bytes = 1001 * 4000 * 2 * 4
    assert held_by(lambda: function(series, *labels)) < padded_bytes / 8


@pytest.mark.parametrize("call", ["predict", "loss", "evaluate"])
def test_large_images_go_a_few_at_a_time(call):
    layers = [lm.Conv2D(64, 1), lm.GlobalMaxPool(), lm.Output(2)]
    net = lm.Sequential(layers, input=lm.Image(256, 256, 1))
    x, labels = np.ones((6, 256, 256, 1), np.float32), [] if call == "predict" else [np.ones(6)]
    assert held_by(lambda: getattr(net, call)(x, *labels)) < 2 * net.memory(1).total_bytes


def test_a_large_array_of_bytes_is_converted_a_part_at_a_time():
    net = lm.Sequential([lm.Dense(1, init="ones")], input=1024)
    x, found = np.zeros((32768, 1024), np.uint8), []
    x[:, 0] = np.arange(len(x)) % 251
    assert held_by(lambda: found.append(net.predict(x))) < 3 * x.nbytes
    np.testing.assert_array_equal(found[0][:, 0], x[:, 0])


@pytest.mark.parametrize(
    ("function", "is_cut"),
    [
        (lambda x: (np.ones((4, 4)) @ np.tanh(x.T)).T, True),
        (lambda x: (x.T[1:] - x.T.sum(axis=0)).T, True),
        (lambda x: x.T.reshape(-1, 4), False),
        (lambda x: x.reshape(4, -1).T, False),
        (lambda x: x.T[:, ::-1].T, False),
        (lambda x: (x.T - x.T.mean(axis=1, keepdims=True)).T, False),
        (lambda x: np.cumsum(x.T, axis=1).T, False),
        (lambda x: np.cumsum(x, axis=0), False),
        (lambda x: x @ x.T @ x, False),
    ],
)
def test_a_batch_is_cut_only_if_its_examples_stay_apart(function, is_cut, rng, monkeypatch):
    class Own(lm.Layer):
        def forward(self, p, x, context):
            return function(x)

    net, x = lm.Sequential([Own()], input=4, dtype="float64"), rng.normal(size=(6, 4))
    monkeypatch.setattr(NativeBackend, "chunk_elements", 0)
    np.testing.assert_allclose(net.predict(x), function(x))
    assert len(list(feeds(net._network, Predict(), lm.Batch(x)))) == (6 if is_cut else 1)


def test_a_loss_of_the_whole_batch_is_not_cut_up(rng):
    layers = [lm.Dense(1 << 17, init="zeros", bias=False), lm.Output(1, "sigmoid", "f_measure")]
    net, y = lm.Sequential(layers, input=1), (np.arange(128) < 10).astype(float)
    small = lm.Sequential([lm.Output(1, "sigmoid", "f_measure", init="zeros")], input=1)
    assert net.loss(np.ones((128, 1)), y) == pytest.approx(small.loss(np.ones((128, 1)), y))
