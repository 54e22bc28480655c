import numpy as np
import pytest

import lamina as lm
from lamina.memory import allocation_count


def deep(depth, **options):
    return lm.Sequential([*[lm.Dense(64, "relu")] * depth, lm.Output(2)], 64, seed=0, **options)


@pytest.mark.parametrize(
    "options", [{"cache": "none"}, {"workspace": False}, {"workspace": {"cache": False}}], ids=str
)
def test_memory_options_change_no_number(options, rng):
    def trained(**options):
        block = [lm.Dense(6, "tanh", input_dropout=0.2), lm.BatchNorm(), lm.Dropout(0.3)]
        layers = [*block, lm.LSTM(5), lm.GRU(4), *block, lm.Output(2)]
        net = lm.Sequential(layers, lm.Series(3), seed=0, **options)
        net.fit(x, y, batch_size=4)
        return net.params

    x, y = rng.normal(size=(8, 5, 3)), rng.integers(2, size=(8, 5))
    np.testing.assert_array_equal(trained(**options), trained())


def test_recomputing_halves_the_memory_of_a_deep_chain():
    assert deep(32, cache="none").memory(4096).total_bytes <= deep(32).memory(4096).total_bytes / 2


def test_inference_memory_does_not_grow_with_depth():
    shallow = deep(4).memory(256, training=False)
    assert shallow.total_bytes == deep(40).memory(256, training=False).total_bytes
    assert deep(40, workspace=False).memory(256, training=False)["activations"] >= 40 * 256 * 64 * 4
    assert shallow["cache"] == shallow["gradients"] == 0
    assert shallow["external"] == 256 * (64 + 2) * 4


def test_gradients_and_activations_borrow_from_the_cache_without_growing_it():
    def stage(width):
        block = [lm.Conv2D(width, 3, padding="same"), lm.BatchNorm(), lm.ActivationLayer("relu")]
        return [*block, *block, lm.MaxPool2D()]

    def planned(**options):
        layers = [*stage(16), *stage(32), *stage(64), lm.Output(2)]
        return lm.Sequential(layers, lm.Image(32, 32, 3), **options).memory(8)

    largest = 8 * 32 * 32 * 16 * 4
    shared, no_loans = planned(), planned(workspace={"cache": False})
    apart = planned(workspace={"activations": False, "gradients": False})
    for kind in "activations", "gradients":
        assert shared[kind] < largest <= no_loans[kind] < apart[kind]
    assert shared["cache"] == apart["cache"]


def test_a_free_size_must_be_given():
    net = lm.Sequential([lm.LSTM(8), lm.Output(2)], lm.Series(3))
    assert net.memory(4, length=100)["cache"] > 5 * net.memory(4, length=10)["cache"]
    with pytest.raises(lm.ConfigError, match="length"):
        net.memory(4)


def test_no_native_allocation_after_warm_up(rng):
    layers = [lm.Conv2D(2, 3), lm.BatchNorm(), lm.Dropout(0.1), lm.Output(2)]
    net, x, y = lm.Sequential(layers, lm.Image(5, 5, 1)), rng.normal(size=(4, 5, 5, 1)), np.zeros(4)
    for _ in range(3):
        net.step(x, y)
    before = allocation_count()
    for _ in range(1000):
        net.step(x, y)
    assert allocation_count() == before


def test_noise_writes_to_no_input_and_no_other_branch(rng):
    nodes = {
        "hidden": (lm.Dense(4), "x"),
        "noisy": (lm.Dropout(0.5), "hidden"),
        "first": (lm.Dense(4, input_dropout=0.5), "x"),
        "clean": (lm.Add(), "hidden", "x"),
    }
    net, x = lm.Graph({"x": 4}, nodes, list(nodes)[1:]), rng.normal(size=(9, 4)).astype("float32")
    x.flags.writeable = False
    noisy, clean = net.predict(x, training=True), net.predict(x)
    np.testing.assert_allclose(noisy["clean"], clean["clean"], atol=1e-6)
    assert (noisy["noisy"] == 0).any()
