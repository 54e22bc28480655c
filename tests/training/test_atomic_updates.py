"""An update is applied in full and counted, or not at all."""

import os
import signal
import threading
import warnings

import numpy as np
import pytest
from training.watchers import small, table

import lamina as lm

X, Y = table(32)
backends = pytest.mark.parametrize("backend", ["native", "numpy"])


class Root(lm.Updater):
    def update(self, g, w, state, t, rates):
        return np.sqrt(g), ()


class Logarithm(lm.Constraint):
    def apply(self, w, axes):
        return np.log(-np.abs(w))


def unit(**options):
    return lm.Sequential([lm.Output(1, loss="mse", init="ones")], 1, **options)


@backends
@pytest.mark.parametrize("accumulate", [1, 2])
@pytest.mark.parametrize(
    ("options", "x"),
    [
        ({"updater": lm.Sgd(1e30)}, 1e5),
        ({"updater": lm.Nesterovs(1e30)}, 1e5),
        ({"updater": lm.Sgd(1e20), "weight_decay": 1e20}, 0),
        ({"updater": lm.Adam(), "l2": 1e30}, 0),
        ({"updater": lm.Adam(epsilon=1e-60)}, 0),
        ({"updater": Root()}, 1),
        ({"constraints": [Logarithm()]}, 1),
    ],
    ids=repr,
)
def test_an_update_that_is_not_finite_changes_nothing(options, x, accumulate, backend):
    net = unit(backend=backend, **options)
    with pytest.raises(lm.DivergedError, match="the update of 'W' in"):
        net.fit(np.full((2, 1), x), np.full((2, 1), 1e9), batch_size=1, accumulate=accumulate)
    assert (net.params.tolist(), net.iteration) == ([1, 0], 0)


@backends
@pytest.mark.parametrize(("rate", "label"), [(1e6, 2.0), (1e-18, 1e18)])
def test_a_large_update_that_is_finite_is_made(rate, label, backend):
    net = unit(updater=lm.Sgd(rate), backend=backend)
    net.step(np.ones((1, 1)), np.full((1, 1), label))
    step = 2 * rate * (label - 1)
    np.testing.assert_allclose(net.params, [1 + step, step], rtol=1e-6)
    assert net.iteration == 1


@backends
def test_the_weights_after_an_interrupt_are_those_of_the_counted_updates(backend):
    net, twin = (small(lm.Dense(256), backend=backend).freeze(0) for _ in range(2))
    x, y = table(2048)
    net.step(x, y)

    def train():
        threading.Timer(0.004, signal.raise_signal, [signal.SIGINT]).start()
        while True:
            net.step(x, y)

    for _ in range(8):
        with pytest.raises(KeyboardInterrupt):
            train()
    for _ in range(net.iteration):
        twin.step(x, y)
    np.testing.assert_array_equal(net.params, twin.params)


@pytest.mark.parametrize("accumulate", [1, 3])
def test_a_loader_may_reuse_its_buffers(accumulate):
    def loader():
        x, y = np.empty((8, 4), "float32"), np.empty(8, "float32")
        for start in range(0, 32, 8):
            x[:], y[:] = X[start : start + 8], Y[start : start + 8]
            yield lm.Batch(x, y)

    net, expected = small(), small()
    net.fit(loader(), accumulate=accumulate)
    expected.fit(X, Y, batch_size=8, shuffle=False, accumulate=accumulate)
    np.testing.assert_array_equal(net.params, expected.params)


@pytest.mark.posix
def test_a_fork_waits_for_another_threads_step_and_the_child_trains_on():
    class Slow(lm.Activation):
        traceable = False

        def forward(self, x):
            if threading.current_thread() is thread:
                inside.set()
                threading.Event().wait(0.05)
            return x

        def backward(self, x, epsilon):
            return epsilon

    inside, thread = threading.Event(), threading.Thread(target=lambda: net.step(X, Y))
    net = small(lm.ActivationLayer(Slow()))
    net.step(X, Y)
    thread.start()
    inside.wait()
    with warnings.catch_warnings(action="ignore"):  # Python and JAX warn of forks beside threads.
        child = os.fork()
    if not child:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(20)
            net.step(X, Y)
        finally:
            os._exit(net.iteration)
    thread.join()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3
