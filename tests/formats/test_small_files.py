"""Native files without the updater's state, and with rounded weights."""

import tracemalloc

import numpy as np
import pytest

import lamina as lm

PRECISIONS = ("bfloat16", "int8")
# Unlike unscaled features, pixels let even the first layer be rounded.
PIXELS = lm.Image(1, 1, 64, accepts_flat=True)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.lamina"


def reloaded(net, path, **options):
    net.save(path, **options)
    return lm.load(path)


def trained(rng, **options):
    layers = [lm.Conv2D(64, 3), lm.BatchNorm(), lm.Dense(96, "relu"), lm.Output(3)]
    net = lm.Sequential(layers, lm.Image(6, 6, 8), seed=0, **options)
    x, y = rng.normal(size=(16, 6, 6, 8)), rng.integers(3, size=16)
    net.fit(x, y, epochs=5)
    return net, x, y


@pytest.mark.parametrize(
    ("options", "bytes_each"),
    [
        ({}, 12),
        ({"updater": False}, 4),
        ({"precision": "bfloat16"}, 2),
        ({"precision": "int8"}, 1),
        ({"precision": "int8", "updater": True}, 9),
    ],
)
def test_the_size_follows_the_options(rng, path, options, bytes_each):
    net, x, y = trained(rng)
    loaded = reloaded(net, path, **options)
    assert bytes_each <= path.stat().st_size / len(net.params) < bytes_each + 0.15
    np.testing.assert_allclose(loaded.predict(x), net.predict(x), atol=0.02)
    assert (loaded.iteration, loaded.epoch) == (5, 5)
    before = loaded.loss(x, y, training=True)
    loaded.fit(x, y, epochs=5)
    assert loaded.loss(x, y, training=True) < before


def test_a_dropped_updater_starts_afresh_and_stays_dropped(rng, path):
    net, x, y = trained(rng, updater=lm.Adam(0.001))
    loaded = reloaded(net, path, updater=False)
    np.testing.assert_array_equal(loaded.params, net.params)
    size = path.stat().st_size
    loaded.save(path)
    assert path.stat().st_size == size
    loaded.step(x, y)
    # Adam's first step moves every weight by the learning rate.
    assert np.abs(loaded[2].params - net[2].params).max() == pytest.approx(0.001, rel=1e-3)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_only_large_weights_are_rounded(rng, path, precision, dtype):
    net, _, _ = trained(rng, dtype=dtype)
    loaded = reloaded(net, path, precision=precision)
    assert loaded.params.dtype == dtype
    changed = [k for k, w in net.param_table.items() if (w != loaded.param_table[k]).any()]
    assert changed == ["0_W", "2_W"]
    again = reloaded(loaded, path, precision=precision)
    np.testing.assert_allclose(again.params, loaded.params, rtol=3e-7)


def test_bfloat16_rounds_to_the_nearest_and_ties_to_even(path):
    net = lm.Sequential([lm.Dense(16)], PIXELS)
    net.params[:4] = 1 + np.array([0.49, 0.5, 0.51, 1.5]) / 128
    assert ((reloaded(net, path, precision="bfloat16").params[:4] - 1) * 128).tolist() == [
        0,
        0,
        1,
        2,
    ]


@pytest.mark.parametrize(
    ("layer", "given", "axis"),
    [
        (lm.Dense(48), PIXELS, 1),
        (lm.Conv2D(24, 3), lm.Image(4, 4, 8), 0),
        (lm.Embedding(64, 32), lm.Tokens(), 0),
        (lm.Embedding(64, 32, row_major=True), lm.Tokens(), 0),
    ],
)
def test_each_channel_has_its_own_scale(rng, path, layer, given, axis):
    net = lm.Sequential([layer], given, seed=0)
    weights = np.moveaxis(net.param_table["0_W"], axis, -1)
    weights *= 10 ** rng.uniform(-4, 4, weights.shape[-1])
    found = np.moveaxis(reloaded(net, path, precision="int8").param_table["0_W"], axis, -1)
    errors, sizes = (abs(w).reshape(-1, w.shape[-1]).max(0) for w in (found - weights, weights))
    assert (errors > 0).all() and (errors <= sizes / 253.9).all()


def test_a_feature_in_large_units_keeps_its_weights(rng, path):
    net, x = lm.Sequential([lm.Dense(64)], PIXELS, seed=0), rng.normal(size=(8, 64))
    net.param_table["0_W"][3] /= 1e5
    x[:, 3] *= 1e6
    found = reloaded(net, path, precision="int8").predict(x)
    assert 0 < abs(found - net.predict(x)).max() < 0.02 * abs(found).max()


def test_the_smallest_weights_keep_16_bits(path):
    net = lm.Sequential([lm.Dense(32), lm.Dense(64), lm.Dense(1500)], PIXELS, seed=0)
    halves, found = (reloaded(net, path, precision=precision) for precision in PRECISIONS)
    assert [(a.params == b.params).all() for a, b in zip(halves, found, strict=True)] == [1, 0, 0]


def test_a_weight_with_far_outliers_stays_exact(path):
    net = lm.Sequential([lm.Dense(64)], PIXELS, seed=0)
    net.param_table["0_W"] += 100 * np.eye(64)
    np.testing.assert_array_equal(reloaded(net, path, precision="int8").params, net.params)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_weights_that_are_not_finite_stay_so(path, precision):
    net = lm.Sequential([lm.Dense(16)], PIXELS)
    net.params[:2] = np.nan, np.inf
    with pytest.warns(UserWarning, match="2 of its"):
        np.testing.assert_array_equal(reloaded(net, path, precision=precision).params, net.params)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_no_damage_goes_unnoticed(path, precision):
    lm.Sequential([lm.Dense(16)], PIXELS).save(path, precision=precision)
    content = path.read_bytes()
    for at in range(0, len(content), 41):
        path.write_bytes(content[:at] + bytes([content[at] ^ 4]) + content[at + 1 :])
        with pytest.raises(lm.FormatError):
            lm.load(path)


def test_a_run_resumes_from_a_small_file(rng, path):
    net, x, y = trained(rng)
    loaded = reloaded(net, path, precision="int8")
    net.fit(x, y, epochs=5, resume=path)
    np.testing.assert_array_equal(net.params, loaded.params)


def test_another_precision_is_refused(path):
    with pytest.raises(lm.ConfigError, match="int8"):
        lm.Sequential([lm.Dense(2)], 2).save(path, precision="int4")


def test_saving_copies_no_weights(path):
    net = lm.Sequential([lm.Dense(1000)], 1000, init=0)
    tracemalloc.start()
    try:
        net.save(path)
        assert tracemalloc.get_traced_memory()[1] < net.params.nbytes / 10
    finally:
        tracemalloc.stop()
