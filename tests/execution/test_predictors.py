"""A predictor keeps one copy of the weights, and any network keeps a bounded set of plans."""

import gc
import pickle
import tracemalloc

import numpy as np
import pytest

import lamina as lm
from lamina.backends import native
from lamina.backends.base import PlanCache
from lamina.backends.native.backend import NativeBackend
from lamina.execution.compiler import compiler_of
from lamina.execution.rounding import rounding_of

NETWORKS = {
    "dense": (lambda: [lm.Dense(300, "relu"), lm.Dense(301), lm.Output(40)], 500),
    "lstm": (lambda: [lm.LSTM(131), lm.LastTimeStep(lm.LSTM(128))], lm.Series(100, 3)),
    "conv": (
        lambda: [
            lm.Conv2D(96, 3, stride=2),
            lm.Conv2D(256, 1),
            lm.ConvTranspose2D(64, 2, stride=2),
        ],
        lm.Image(5, 5, 64),
    ),
    "winograd": (lambda: [lm.Conv2D(64, 3), lm.BatchNorm(), lm.Conv2D(64, 3)], lm.Image(8, 8, 64)),
    "folded": (lambda: [lm.Dense(400), lm.BatchNorm(), lm.Output(40)], 400),
}


def network(kind, rng, **options):
    layers, given = NETWORKS[kind]
    net = lm.Sequential(layers(), input=given, seed=1, **options)
    net.params += rng.uniform(0, 0.01, len(net.params))
    return net


def examples(net, rows, rng):
    (given,) = net.inputs.values()
    return rng.normal(size=(rows, *given.shape.outside)).astype(np.float32)


def array_bytes():
    """What NumPy's arrays hold, of those made since tracing began."""
    arrays = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
    return sum(one.size for one in tracemalloc.take_snapshot().filter_traces([arrays]).traces)


@pytest.fixture
def tracing():
    tracemalloc.start()
    yield
    tracemalloc.stop()


@pytest.mark.parametrize("kind", NETWORKS)
def test_more_shapes_add_no_copy_of_the_weights(kind, rng, tracing):
    net = network(kind, rng, updater=lm.Sgd(0.1))
    reference = net.with_options(backend="numpy")
    predictor = net.predictor()
    for rows in (1, 20):  # Convolutions may take another layout for each.
        predictor(examples(net, rows, rng))
    before = array_bytes()
    for rows in range(2, 8):
        x = examples(net, rows, rng)
        np.testing.assert_allclose(predictor(x), reference.predict(x), atol=2e-4)
    del x
    assert array_bytes() - before < net.params.nbytes / 4


@pytest.mark.parametrize("kind", ["dense", "lstm", "conv"])
def test_the_packed_weights_take_the_place_of_the_snapshot(kind, rng, tracing):
    net = network(kind, rng, updater=lm.Sgd(0.1))
    x, before = examples(net, 3, rng), array_bytes()
    predictor = net.predictor()
    predictor(x)
    if kind == "lstm":
        predictor(x, mask=np.ones((3, 3)))
    unwritten = net.gradients.nbytes
    assert 1 <= (array_bytes() - before - unwritten) / net.params.nbytes < 1.2


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", NETWORKS)
def test_a_used_predictor_is_pickled_with_its_exact_weights(kind, dtype, rng):
    net = network(kind, rng, dtype=dtype)
    x, predictor = examples(net, 3, rng), net.predictor()
    y = predictor(x)
    net.params[:] = 0
    stored = pickle.dumps(predictor)
    np.testing.assert_array_equal(pickle.loads(stored)(x), y)
    assert len(stored) < 1.1 * net.params.nbytes


def test_a_used_predictor_follows_a_change_of_instruction_set(rng):
    net, first = network("lstm", rng), native.get_instruction_set()
    x, predictor = examples(net, 3, rng), net.predictor()
    try:
        for name in native.instruction_sets():
            native.set_instruction_set(name)
            np.testing.assert_allclose(predictor(x), net.predict(x), atol=1e-5)
    finally:
        native.set_instruction_set(first)


def test_a_predictor_names_bad_data(rng):
    net = network("dense", rng)
    x, predictor = examples(net, 3, rng), net.predictor()
    predictor(x)
    x[2, 7] = np.nan
    with pytest.raises(lm.DataError, match=r"NaN at \[2, 7\]"):
        predictor(x)


def test_a_cache_is_bounded_by_bytes_and_survives_a_cycle_that_is_too_long():
    cache, misses = PlanCache(capacity=6400), 0
    for key in list(range(65)) * 20:
        if cache.get(key) is None:
            cache.put(key, "plan", 100)
            cache.alias(f"short {key}", key)
            misses += 1
    assert cache.nbytes == 6400 and misses < 65 * 3
    assert all(cache.get(key) == cache.get(f"short {key}") for key in range(65))


class Centred(lm.Layer):
    """It ignores the mask."""

    def forward(self, p, x, context):
        return x - x.mean(axis=1, keepdims=True)


SERIES = {
    "attention": lambda: [lm.MultiHeadAttention(2), lm.LayerNorm(), lm.Output(3)],
    "block": lambda: [lm.PositionEmbedding(20), lm.TransformerBlock(2), lm.GlobalMaxPool()],
    "pooled": lambda: [lm.Bidirectional(lm.GRU(4)), lm.GlobalAvgPool(), lm.Output(3)],
    "reset": lambda: [lm.LastTimeStep(lm.LSTM(4, masked_state="reset"))],
    "strided": lambda: [lm.Conv1D(4, 3, stride=2, padding="same")],
    "own": lambda: [Centred()],
}


def crowded(kind):
    """A network whose cache is as full as thousands of shapes would leave it."""
    net = lm.Sequential(SERIES[kind](), input=lm.Series(4), seed=1)
    compiler_of(net._network).calls.capacity = 2
    net.predict(np.ones((1, 3, 4)))
    compiler_of(net._network).calls.FEWEST = 10**6
    return net


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("kind", SERIES)
def test_rounded_sizes_give_the_same_outputs(kind, masked, rng):
    net = crowded(kind)
    reference = net.with_options(backend="numpy")
    for rows, length in (1, 9), (9, 17), (11, 19), (10, 20):
        x = rng.normal(size=(rows, length, 4))
        mask = np.arange(length) < rng.integers(3, length + 1, (rows, 1)) if masked else None
        y = net.predict(x, mask=mask)
        np.testing.assert_allclose(y, reference.predict(x, mask=mask), atol=1e-5)
        for _ in range(10):
            np.testing.assert_array_equal(net.predict(x, mask=mask), y)


def test_many_shapes_share_few_plans(monkeypatch):
    net, planned = crowded("attention"), []
    plan = NativeBackend.plan
    monkeypatch.setattr(NativeBackend, "plan", lambda *a: planned.append(a) or plan(*a))
    for rows in range(17, 21):
        for length in range(33, 41):
            net.predict(np.ones((rows, length, 4)))
    assert len(planned) == 2  # For (20, 40), with a mask and without.
    x = np.ones((17, 33, 4))
    x[16, 32, 0] = np.inf
    with pytest.raises(
        lm.DataError, match=r"inf at \[16, 32, 0\], where it needs a finite number\."
    ):
        net.predict(x)


@pytest.mark.parametrize("kind", NETWORKS)
def test_a_dropped_predictor_is_freed_without_the_collector(kind, rng, tracing):
    net = network(kind, rng)
    x, before = examples(net, 3, rng), array_bytes()
    gc.disable()
    try:
        net.predictor()(x)
        assert array_bytes() - before < net.params.nbytes / 10
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "layer",
    [lm.Merge(axis=1), lm.Bidirectional(lm.LSTM(3, masked_state="ignore"))],
    ids=["joined along time", "blind to masks"],
)
def test_layers_that_would_show_added_steps_get_none(layer, rng):
    sources = ["x", "x"] if isinstance(layer, lm.Merge) else ["x"]
    net = lm.Graph({"x": lm.Series(4)}, {"y": (layer, *sources)}, "y", seed=1)
    net.params = rng.normal(size=net.params.shape)  # Without biases, zeros would leave no trace.
    compiler_of(net._network).calls.capacity = 2
    net.predict(np.ones((1, 3, 4)))
    rounding_of(net._network)._spare_steps = np.inf
    x = rng.normal(size=(2, 9, 4))
    np.testing.assert_allclose(
        net.predict(x), net.with_options(backend="numpy").predict(x), atol=1e-5
    )


def test_repeated_masked_calls_follow_each_mask(rng):
    layers = [lm.MaxPool1D(2), lm.LastTimeStep(lm.GRU(3))]
    net, x = lm.Sequential(layers, lm.Series(2), seed=0), rng.normal(size=(2, 7, 2))
    for start, stop, dtype in (0, 7, "f"), (0, 4, "f"), (0, 6, bool), (3, 7, int), (0, 2, int):
        mask = np.ones((2, 7), dtype)
        mask[1, :start] = mask[1, stop:] = 0
        alone = net.predict(x[1:, start:stop].tolist())
        np.testing.assert_allclose(net.predict(x, mask=mask)[1:], alone, atol=1e-6)
    x[0, 1, 1] = np.nan
    with pytest.raises(lm.DataError, match=r"NaN at \[0, 1, 1\]"):
        net.predict(x, mask=mask)


def test_repeated_calls_with_named_inputs_read_and_check_the_new_arrays():
    layers = {"sum": (lm.Add(), "a", "b"), "y": (lm.Dense(1, init=1, bias=False), "sum")}
    predictor = lm.Graph({"a": 2, "b": 2}, layers, ["y"]).predictor()
    for seed in range(3):
        a, b = np.random.default_rng(seed).normal(size=(2, 2, 4)).astype(np.float32)
        found = predictor({"b": b.T, "a": a.T})
        np.testing.assert_allclose(found[:, 0], (a + b).sum(axis=0), atol=1e-6)
    with pytest.raises(lm.DataError, match="finite"):
        predictor({"a": a.T, "b": b.T * np.nan})
