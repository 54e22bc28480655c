"""The workspaces that plans run in, seen through a network."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

import lamina as lm
from lamina.memory import allocation_count, reserved_bytes

X = np.random.default_rng(0).normal(size=(256, 8)).astype(np.float32)
Y = np.arange(256) % 3


def network(activation="tanh"):
    return lm.Sequential([lm.Dense(32, activation=activation), lm.Output(3)], input=8, seed=1)


def test_a_thousand_steps_allocate_nothing():
    def work():
        net, before = network(), allocation_count()
        net.step(X, Y)
        warm = allocation_count()
        for _ in range(1000):
            net.step(X, Y)
        assert allocation_count() == warm > before

    with ThreadPoolExecutor(1) as pool:  # A new thread has no workspaces yet.
        pool.submit(work).result()


def test_a_thread_has_its_own_workspaces_and_they_serve_all_its_plans():
    def work():
        sizes = [reserved_bytes()]
        for rows in 16, 256, 16:
            network().step(X[:rows], Y[:rows])
            sizes.append(reserved_bytes())
        return [sum(each.values()) for each in sizes]

    network().step(X, Y)
    with ThreadPoolExecutor(1) as pool:
        fresh, small, large, small_again = pool.submit(work).result()
    assert 0 == fresh < small < large == small_again


def test_untraced_code_runs_in_the_working_workspace_and_may_run_a_network():
    inner, kept = network(), []

    class Untraced(lm.Activation):
        traceable = False

        def forward(self, x):
            kept.append(np.tanh(x))
            inner.predict(X)
            return kept[-1]

    net = network(Untraced())
    for rows in X[:100], X[100:200], X[:100]:
        np.testing.assert_allclose(net.predict(rows), inner.predict(rows), rtol=1e-4)
    assert [lm.workspace_of(each) for each in kept] == ["working"] * 3
    np.testing.assert_array_equal(kept[0], kept[2])
    assert not np.array_equal(kept[0], kept[1])


def test_a_network_made_inside_a_scope_outlives_it(space):
    with space:
        net = network()
        first = net.predict(X)
    with space:
        np.full(100_000, np.nan)
    np.testing.assert_array_equal(net.predict(X), first)
    np.testing.assert_array_equal(network().predict(X), first)
