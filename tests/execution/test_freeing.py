"""A dropped network is freed at once, without the garbage collector."""

import contextlib
import gc
import weakref

import numpy as np
import pytest

import lamina as lm

X, Y = np.ones((8, 3, 2), np.float32), np.arange(8) % 2


class Failing(lm.Listener):
    def on_epoch(self, *_):
        raise RuntimeError


def caught(error, function, *arguments, **options):
    with contextlib.suppress(error):
        function(*arguments, **options)
        raise AssertionError


def diverged(net):
    net.params[:] = np.nan
    caught(lm.DivergedError, net.fit, X, Y)


USES = {
    "step": lambda net: [net.step(X, Y) for _ in range(2)],
    "fit": lambda net: net.fit(X, Y, epochs=2, batch_size=2, accumulate=2, validation=0.25),
    "listeners": lambda net: net.fit(
        X,
        Y,
        validation=(X, Y),
        listeners=[lm.EarlyStopping(), lm.Checkpoint("checkpoint.lamina")],
        progress=True,
    ),
    "predict": lambda net: (net.predict(X), net.predict(X), net.evaluate(X, Y), net.loss(X, Y)),
    "view": lambda net: net[0].step(X, Y),
    "stream": lambda net: net.cut(0).stream()(X),
    "inspection": lambda net: (net.memory(2, 3), net.summary(), net.activations(X)),
    "bad data": lambda net: caught(lm.DataError, net.predict, X * np.nan),
    "bad labels": lambda net: caught(lm.DataError, net.fit, X, Y + 5),
    "bad shape": lambda net: caught(lm.ShapeError, net.step, X[0], Y),
    "failing listener": lambda net: caught(RuntimeError, net.fit, X, Y, listeners=[Failing()]),
    "diverged": diverged,
}


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


def network():
    return lm.Sequential([lm.LSTM(32), lm.GlobalAvgPool(), lm.Output(2)], input=lm.Series(2))


@pytest.mark.parametrize("use", USES)
def test_a_dropped_network_frees_its_vectors(use, no_collector, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net = network()
    vectors = [weakref.ref(vector.base) for vector in (net.params, net.gradients)]
    USES[use](net)
    del net
    assert [vector() is None for vector in vectors] == [True, True]


def test_a_stream_and_a_view_hold_their_network_until_they_are_dropped(no_collector):
    net = network().cut(0)
    params, stream, view = weakref.ref(net.params.base), net.stream(), net[0]
    del net
    assert stream(X).shape == (8, 3, 32) and view.params.any()
    del stream, view
    assert params() is None
