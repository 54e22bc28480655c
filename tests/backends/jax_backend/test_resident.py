"""Parameters stay on the device, and still behave as the host's arrays."""

import itertools
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file

import lamina as lm
from lamina.backends.jax_backend.devices import Devices
from lamina.backends.resident import Resident

pytestmark = pytest.mark.usefixtures("quick_compiler")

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


def test_vectors_lie_together_and_frozen_weights_are_left_alone():
    layers = [lm.Frozen(lm.Dense(2)), lm.Dense(4), lm.BatchNorm(), lm.Output(3, loss="mse")]
    net, oracle = build(layers=layers), build("numpy", layers)
    before = net._network.kept_params.pieces()
    for one in (net, oracle):
        one.step(X, X)
        # The guard on the data keeps the old gradients, and the one on the loss all the rest.
        with pytest.raises(lm.DivergedError):
            one.step(X, X * 1e200)
        one.compute_gradients(X, -X)
        with pytest.raises(lm.DataError):
            one.step(X, X * np.nan)
        one.apply_gradients()
    assert [piece.size for piece in before] == [6, 2, 8, 4 + 4 + 4, 4 + 4, 12, 3]
    assert [piece.is_deleted() for piece in before] == [False] * 2 + [True] * 5
    np.testing.assert_allclose(net.params, oracle.params, 0, 1e-9)


def test_gradients_are_added_up_and_applied_on_the_device(monkeypatch):
    def story(net):
        net.fit(X, X, batch_size=1, accumulate=3)
        net.compute_gradients(X, X)
        net.apply_gradients()

    net, oracle = build(), build("numpy")
    story(net)
    with monkeypatch.context() as patch:
        patch.delattr(Devices, "copies")
        patch.delattr(Resident, "_take_back")
        story(net)
    story(oracle), story(oracle)
    np.testing.assert_allclose(net.params, oracle.params, 0, 1e-12)


def test_a_predictor_sends_its_snapshot_once(monkeypatch):
    net = build()
    predictor, expected = net.predictor(), build("numpy").predict(X)
    predictor(X)
    net.params[:] = 0
    monkeypatch.delattr(Devices, "copies")
    np.testing.assert_allclose(predictor(X), expected, 0, 1e-12)
    assert len(predictor._network.kept_params._pieces) == 4


def test_ctrl_c_anywhere_in_a_step_leaves_the_old_state_or_the_new():
    """A step consumes the arrays that it is given, so its results must not be dropped."""
    net, oracle = build(), build("numpy")
    net.step(X, X)
    for moment in itertools.count():
        oracle.params, calls = net.params, itertools.count()
        oracle._network.progress.copy_from(net._network.progress)

        def interrupt(frame, event, _, moment=moment, calls=calls):
            ours = frame.f_globals["__name__"].startswith("lamina.backends")
            if ours and event == "call" and next(calls) == moment:
                raise KeyboardInterrupt

        sys.setprofile(interrupt)
        try:
            net.step(X, X)
            break
        except KeyboardInterrupt:
            if not np.array_equal(net.params, oracle.params):
                oracle.step(X, X)
        finally:
            sys.setprofile(None)
        np.testing.assert_allclose(net.params, oracle.params, 0, 1e-12)
        states = (one._network.progress.state for one in (net, oracle))
        np.testing.assert_allclose(*states, 0, 1e-12)
    assert moment > 10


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


def test_a_file_is_the_same_on_every_backend(tmp_path):
    def contents(name):
        with safe_open(tmp_path / name, "numpy") as file:
            return file.metadata(), load_file(tmp_path / name)

    net = build()
    net.step(X, X)
    net.save(tmp_path / "jax")
    for backend in ("native", "numpy"):
        lm.load(tmp_path / "jax", backend=backend).save(tmp_path / backend)
        lm.load(tmp_path / backend, backend="jax").save(tmp_path / "again")
        np.testing.assert_equal([contents(backend), contents("again")], [contents("jax")] * 2)


def test_threads_predict_while_another_trains():
    net = build()
    with ThreadPoolExecutor(3) as pool:
        predictions = [pool.submit(net.predict, X) for _ in range(100)]
        losses = [net.step(X, X) for _ in range(100)]
    assert all(np.isfinite(one.result()).all() for one in predictions)
    oracle = build("numpy")
    np.testing.assert_allclose(losses, [oracle.step(X, X) for _ in range(100)])
