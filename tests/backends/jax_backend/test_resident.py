"""Parameters stay on the device, and still behave as the host's arrays."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lamina as lm
from lamina.backends.jax_backend.devices import Devices

X = np.random.default_rng(0).normal(size=(5, 3))
LAYERS = [lm.Dense(3, "tanh"), lm.Output(3, loss="mse")]


def build(backend="jax", layers=LAYERS, **options):
    return lm.Sequential(layers, 3, seed=0, dtype="float64", backend=backend, **options)


def assert_acts_as_on_numpy(story):
    np.testing.assert_allclose(story("jax"), story("numpy"), 0, 1e-12)


def test_steps_and_predictions_send_nothing_back_or_again(monkeypatch):
    sent, copies = [], Devices.copies
    monkeypatch.setattr(Devices, "copies", lambda *a: sent.append(a) or copies(*a))
    net = build()
    net.step(X, X), net.predict(X)
    kept = net._network.kept_params
    host, pieces = kept.host.copy(), kept.pieces()
    sent.clear()
    net.step(X, X), net.predict(X), net.step(X, X), repr(net)
    assert not sent
    np.testing.assert_array_equal(kept.host, host)
    assert [piece.size for piece in pieces] == [9, 3, 9, 3]
    assert all(piece.is_deleted() for piece in pieces), "they were not donated"

    net.params.sum()
    net.predict(X), net.predict(X)
    assert len(sent) == 1


def test_writes_are_seen_until_the_next_training_call():
    def story(backend):
        net = build(backend)
        net.step(X, X)
        weights, seen = net.param_table["0_W"], [net.predict(X)]
        weights *= 2
        seen.append(net.predict(X))
        weights[0] = 0
        net.step(X, X)
        net.params[-1] = 7
        return [*seen, net.predict(X)]

    assert_acts_as_on_numpy(story)


def test_gradients_can_be_changed_before_they_are_applied():
    def story(backend):
        net = build(backend, updater="sgd")
        net.compute_gradients(X, X)
        net.gradient_table["1_b"] += 5
        net.apply_gradients()
        net.step(X, X)
        return [net.params, net.gradients]

    assert_acts_as_on_numpy(story)


@pytest.mark.parametrize("other", ["jax", "numpy"])
def test_networks_share_a_vector(other):
    def story(backend):
        whole = build(backend)
        whole.step(X, X)
        top = build(other if backend == "jax" else backend, LAYERS[1:], params=whole.params[12:])
        for _ in range(2):
            whole.step(X, X), top.step(X, -X)
        return [whole.predict(X), top.predict(X)]

    assert_acts_as_on_numpy(story)


def test_a_stream_reads_the_live_parameters():
    def story(backend):
        layers, x = [lm.SimpleRNN(2), lm.Output(3, loss="mse")], X[None]
        net = lm.Sequential(layers, lm.Series(3, 5), seed=0, dtype="float64", backend=backend)
        stream = net.stream()
        net.step(x, x)
        return stream(x[:, :2])

    assert_acts_as_on_numpy(story)


def test_files_and_copies_hold_the_latest_state(tmp_path):
    def story(backend):
        net = build(backend)
        net.step(X, X)
        net.save(tmp_path / backend)
        copies = [lm.load(tmp_path / backend), pickle.loads(pickle.dumps(net)), net.unfreeze()]
        for copy in copies:
            copy.step(X, X)
        return [net.predictor()(X), *(copy.predict(X) for copy in copies)]

    assert_acts_as_on_numpy(story)


def test_threads_predict_while_another_trains():
    net = build()
    with ThreadPoolExecutor(3) as pool:
        predictions = [pool.submit(net.predict, X) for _ in range(100)]
        losses = [net.step(X, X) for _ in range(100)]
    assert all(np.isfinite(one.result()).all() for one in predictions)
    oracle = build("numpy")
    np.testing.assert_allclose(losses, [oracle.step(X, X) for _ in range(100)])
