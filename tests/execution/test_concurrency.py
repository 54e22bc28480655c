"""Networks among threads and processes."""

import copy
import importlib.util
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest

import lamina as lm

X = np.random.default_rng(0).normal(size=(96, 12, 12, 3)).astype(np.float32)
Y = np.arange(96) % 4


def network():
    """Large enough for its kernels to use threads."""
    layers = [lm.Conv2D(24, 3), lm.BatchNorm(), lm.Dropout(0.1), lm.Dense(64), lm.Output(4)]
    return lm.Sequential(layers, lm.Image(12, 12, 3), seed=1)


def trained(net, steps=2):
    for _ in range(steps):
        net.step(X, Y)
    return net


@pytest.fixture(autouse=True)
def two_threads():
    lm.set_threads(2)
    yield
    lm.set_threads(None)


def in_worker(net):
    lm.set_threads(2)
    return trained(net)


@pytest.mark.parametrize("kind", ["predictor", "predict"])
def test_eight_threads_get_the_serial_answers(kind):
    def fresh():
        net = trained(network())
        return net.predictor() if kind == "predictor" else net.predict

    batches = [X[start : start + 1 + start % 19] for start in range(64)] * 3
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(fresh(), batches))
    for one, expected in zip(found, map(fresh(), batches), strict=True):
        np.testing.assert_array_equal(one, expected)


@pytest.mark.parametrize("train", [trained, lambda net: net.fit(X, Y, 2, 96, shuffle=False)])
def test_threads_that_train_one_network_take_turns(train):
    net = network()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(train, [net] * 4))
    assert net.iteration == 8
    np.testing.assert_array_equal(net.params, trained(network(), 8).params)


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_goes_on_alike_and_apart(clone):
    net = trained(network())
    before, twin = net.params.copy(), trained(clone(net))
    np.testing.assert_array_equal(net.params, before)
    np.testing.assert_array_equal(twin.params, trained(net).params)
    assert np.shares_memory(twin.param_table["0_W"], twin.params)
    np.testing.assert_array_equal(clone(net.predictor())(X), net.predictor()(X))


@pytest.mark.skipif(sys.platform != "linux", reason="fork is safe only on Linux")
def test_a_forked_child_trains_after_its_parent_has():
    """In a process of its own, since other tests leave threads that do not survive a fork."""
    program = f"""
import multiprocessing, runpy, numpy as np, lamina as lm
test = runpy.run_path({__file__!r})
lm.set_threads(2)
net = test["trained"](test["network"]())
def child(_):
    return test["trained"](net).params
with multiprocessing.get_context("fork").Pool(1) as pool:
    (found,) = pool.map_async(child, [0]).get(60)
np.testing.assert_array_equal(found, child(0))
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_joblib_sends_networks_both_ways():
    net = trained(network())
    with joblib.parallel_config("loky", max_nbytes=100, idle_worker_timeout=1):
        returned = joblib.Parallel(2)(joblib.delayed(in_worker)(net) for _ in range(2))
    for one in returned:
        np.testing.assert_array_equal(one.params, trained(network(), 4).params)


@pytest.mark.parametrize("first", [True, False], ids=["before", "after"])
@pytest.mark.parametrize("neighbour", ["sklearn", "torch"])
def test_beside_a_library_with_its_own_threads(neighbour, first):
    if not importlib.util.find_spec(neighbour):
        pytest.skip(f"{neighbour} is not installed")
    use = {
        "sklearn": "import sklearn.cluster as c; c.KMeans(2).fit(np.arange(4000.0).reshape(-1, 2))",
        "torch": "import torch; assert (torch.ones(300, 300) @ torch.ones(300, 300)).min() == 300",
    }[neighbour]
    program = f"""
import numpy as np
{use if first else ""}
import lamina as lm
net = lm.Sequential([lm.Dense(300, init="ones")], 300)
for _ in range(2):
    assert (net.predict(np.ones((300, 300))) == 300).all()
    {use}
assert np.float32(1e-40) * np.float32(0.5) > 0
"""
    subprocess.run([sys.executable, "-c", program], check=True)
