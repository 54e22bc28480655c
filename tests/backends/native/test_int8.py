"""`predictor(precision="int8")`. On whole numbers that need no rounding, it must be exact."""

import gc
import pickle
import tracemalloc

import numpy as np
import pytest

import lamina as lm
from lamina.backends import native
from lamina.backends.quantization import quantize


@pytest.fixture(params=native.instruction_sets())
def every_set(request):
    native.set_instruction_set(request.param)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def pixels(count):
    """An input whose numbers share a unit, so that even the first layer is rounded."""
    return lm.Image(1, 1, count, accepts_flat=True)


def dense(weights):
    inputs, units = weights.shape
    net = lm.Sequential([lm.Dense(units, "identity", bias=False, init="zeros")], pixels(inputs))
    net[0].param_table["W"][...] = weights
    return net


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def assert_rounded(net, x, most=0.04, mask=None):
    """Near the float32 result, and too far from it to have been computed in float32."""
    predictor = net.predictor("int8")
    assert 1e-3 < error(predictor(x, mask), net.predict(x, mask=mask)) < most
    return predictor


def whole_weights(rng, inputs, units):
    """Every input and every unit has a weight of 127, so all scales and gains are 1."""
    weights, places = rng.integers(-127, 128, (inputs, units)), np.arange(max(inputs, units))
    weights[places % inputs, places % units] = 127
    return weights


@pytest.mark.usefixtures("every_set")
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("inputs", "units"), [(48, 64), (100, 77), (450, 331)])
def test_sums_are_exact(rng, inputs, units, threads):
    native.set_threads(threads)
    weights = whole_weights(rng, inputs, units)
    predictor = dense(weights).predictor("int8")
    for rows in (1, 2, 3, 4, 5, 6, 7, 200):
        x = rng.integers(-63, 64, (rows, inputs))
        x[:, 0] = 63
        np.testing.assert_array_equal(predictor(np.float32(x)), x @ weights)


@pytest.mark.usefixtures("every_set")
@pytest.mark.parametrize("rows", [1, 2, 13])
def test_outliers_are_neither_clipped_nor_do_they_coarsen_their_row(rng, rows):
    weights, x = whole_weights(rng, 4096, 70), rng.integers(-3, 4, (rows, 4096))
    for row in x:
        row[rng.choice(4096, 9, replace=False)] = -8000, 8000, -7999, 64, -64, -65, 191, 192, -193
    np.testing.assert_array_equal(dense(weights).predictor("int8")(np.float32(x)), x @ weights)


@pytest.mark.usefixtures("every_set")
def test_no_sum_saturates():
    """The largest weights meet rows of the largest digits, -64 and 63, in every place."""
    weights = np.tile([127, -127], (4096, 32))
    x = np.zeros((4, 4096), np.int64)
    x[0], x[1] = 63, -63
    x[2, :640], x[2, -1] = -64, 8000
    x[3, [0, 16, 32, 48]] = -8000  # They share a word.
    found = dense(weights).predictor("int8")(np.float32(x))
    np.testing.assert_allclose(found, x @ weights, 1e-7)


@pytest.mark.parametrize("inputs", [2**18, 2**18 + 2**13])
def test_the_deepest_sums_do_not_overflow(inputs):
    """The second would need 33 bits, and is left to float32."""
    weights = np.broadcast_to(np.tile(np.float32([1, -1]), 32), (inputs, 64))
    found = dense(weights).predictor("int8")(np.ones((1, inputs), np.float32))
    np.testing.assert_allclose(found, inputs * weights[:1], 1e-6)


@pytest.mark.usefixtures("every_set")
def test_a_row_does_not_depend_on_its_neighbours(rng):
    predictor = dense(rng.normal(size=(100, 90))).predictor("int8")
    x = np.float32(rng.standard_t(2, (40, 100)) * 10.0 ** rng.integers(-20, 20, (40, 1)))
    x[7] = 0
    together = predictor(x)
    assert not together[7].any()
    native.set_threads(1)
    np.testing.assert_array_equal(together, [predictor(row[None])[0] for row in x])


def test_a_row_that_overflows_inside_the_network_gives_nan_and_spares_the_others(rng):
    layers = [lm.ActivationLayer(lambda x: np.exp(x)), lm.Dense(64, "identity")]
    x = np.float32(rng.normal(size=(3, 64)))
    x[1, 5] = 1000
    y = lm.Sequential(layers, pixels(64)).predictor("int8")(x)
    assert np.isnan(y[1]).all() and np.isfinite(y[::2]).all()


def test_features_keep_their_weight_whatever_their_units(rng):
    units = 10.0 ** rng.integers(-4, 5, 128)
    net = dense(rng.normal(size=(128, 64)) / units[:, None])
    assert_rounded(net, rng.normal(size=(20, 128)) * units)


@pytest.mark.parametrize("shape", [(8, 256), (256, 10), (65, 64)])
def test_small_layers_stay_in_float32(rng, shape):
    net, x = dense(rng.normal(size=shape)), rng.normal(size=(5, shape[0]))
    np.testing.assert_array_equal(net.predictor("int8")(x), net.predictor()(x))


@pytest.mark.parametrize("diagonal", [300, np.inf])
def test_weights_that_would_be_rounded_away_stay_in_float32(rng, diagonal):
    weights, x = rng.normal(size=(128, 128)), rng.normal(size=(5, 128))
    np.fill_diagonal(weights, diagonal)
    net = dense(weights)
    np.testing.assert_array_equal(net.predictor("int8")(x), net.predictor()(x))


def test_rounding_twice_changes_nothing(rng):
    matrix = np.float32(rng.normal(size=(300, 200)) * 10.0 ** rng.integers(-3, 3, 200))
    matrix[5], matrix[:, 7] = 0, 0
    once = quantize(matrix)
    assert error(once.restored(), matrix) < 0.01
    for first, second in zip(once, quantize(once.restored()), strict=True):
        np.testing.assert_array_equal(first, second)


@pytest.mark.usefixtures("every_set")
@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lm.Conv2D(70, 3, padding="same"), (5, 7, 20)),
        (lm.Conv2D(64, (3, 2), stride=2, padding="same", kernel_first=True), (20, 31, 32)),
        (lm.Conv2D(64, 1), (6, 5, 60)),
        (lm.Conv2D(64, 1, stride=2), (6, 5, 64)),
        (lm.Conv1D(64, 3, dilation=2, padding="causal"), (11, 17)),
        (lm.Conv3D(64, 2, padding="same"), (3, 4, 5, 16)),
    ],
)
def test_convolutions_with_a_folded_batch_norm(rng, layer, shape):
    native.set_threads(3)
    given = (
        lm.Series(shape[-1]) if len(shape) == 2 else [lm.Image, lm.Volume][len(shape) - 3](*shape)
    )
    layers = [lm.LayerNorm(), layer, lm.BatchNorm(), lm.ActivationLayer("relu")]
    net = lm.Sequential(layers, input=given, seed=0)
    for key in ("gamma", "beta"):
        net[2].param_table[key][...] = rng.normal(size=layer.filters)
    x = rng.normal(size=(3, *shape))
    predictor = assert_rounded(net, x)
    np.testing.assert_array_equal(predictor(x)[1:2], predictor(x[1:2]))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(predictor))(x), predictor(x))


def language_model():
    layers = [
        lm.Embedding(8200, 128, bias=False, name="tokens"),
        lm.TransformerBlock(heads=4, causal=True, gated=True, rotary=True),
        lm.Shared("tokens", transpose=True),
    ]
    return lm.Sequential(layers, input=lm.Tokens(), seed=0)


@pytest.mark.usefixtures("every_set")
def test_a_transformer_with_padding_and_a_tied_table(rng):
    native.set_threads(2)
    x, mask = rng.integers(8200, size=(3, 12)), np.arange(12) < [[12], [3], [7]]
    predictor = assert_rounded(language_model(), x, mask=mask)
    padded = predictor(x, mask)
    # Attention sums in another order, which may tip an integer over.
    assert error(predictor(x[2:, :7]), padded[2:, :7]) < 0.005
    stream = predictor.stream()
    assert error(np.stack([stream(x[:1, at]) for at in range(12)], axis=1), padded[:1]) < 0.005


def test_a_pickled_predictor_gives_the_same_answers(rng):
    x, predictor = rng.integers(8200, size=(2, 5)), language_model().predictor("int8")
    unused, expected = pickle.dumps(predictor), predictor(x)
    for pickled in (unused, pickle.dumps(predictor)):
        np.testing.assert_array_equal(pickle.loads(pickled)(x), expected)


def test_the_float_weights_are_not_kept():
    def held():
        gc.collect()
        arrays = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
        return sum(one.size for one in tracemalloc.take_snapshot().filter_traces([arrays]).traces)

    net = language_model()
    tracemalloc.start()
    try:
        predictor = net.predictor("int8")
        unused = held()
        predictor.generate([1, 2, 3], 2)
        predictor([[1, 2, 3]])
        assert unused - held() > 0.72 * net.params.nbytes
    finally:
        tracemalloc.stop()


def test_an_onnx_model(rng, tmp_path):
    pytest.importorskip("onnx")
    lm.Sequential([lm.Dense(128, "gelu"), lm.Dense(64)], input=64, seed=0).save(tmp_path / "m.onnx")
    assert_rounded(lm.load(tmp_path / "m.onnx"), rng.normal(size=(9, 64)))


@pytest.mark.parametrize(
    ("options", "precision", "message"),
    [
        ({}, "int4", "must be .* not 'int4'"),
        ({"dtype": "float64"}, "int8", "needs a float32 network"),
        ({"backend": "numpy"}, "int8", "needs the native backend"),
    ],
)
def test_a_precision_that_cannot_be_had_is_refused(options, precision, message):
    with pytest.raises(lm.ConfigError, match=message):
        lm.Sequential([lm.Dense(4)], input=4, **options).predictor(precision)


@pytest.mark.parametrize(("own", "asked"), [(None, "bfloat16"), ("bfloat16", "float32")])
def test_a_predictors_precision_replaces_the_networks(rng, own, asked):
    def build(precision):
        return lm.Sequential([lm.Dense(64)], input=64, seed=0, precision=precision)

    x, other = rng.normal(size=(9, 64)), None if own else asked
    np.testing.assert_array_equal(build(own).predictor(asked)(x), build(other).predictor()(x))


def test_huge_inputs_that_all_logits_share_do_not_decide_between_them(rng, tmp_path):
    """As in GPT-2's last states and its table of tokens."""
    weights, x = rng.normal(0, 0.14, (768, 500)), rng.normal(0, 0.4, (8, 768))
    weights[:3] = rng.normal([[-0.21], [-0.26], [-0.32]], 0.002, (3, 500))
    weights[:, 5], x[:, :3] = 0, [200, 90, 70]
    net = dense(weights)
    net.save(tmp_path / "small.lamina", precision="int8")
    small = lm.load(tmp_path / "small.lamina")
    for run in net.predictor("int8"), small.predict, small.predictor("int8"):
        found = run(x)
        assert not found[:, 5].any()
        # With each channel's least scale, the logits are off by 0.25.
        assert np.delete(found - x @ weights, 5, axis=1).std(axis=1).mean() < 0.125


@pytest.mark.parametrize("suffix", ["lamina", "onnx"])
@pytest.mark.parametrize("first", [lm.Dense(64), lm.Conv1D(64, 1), lm.LSTM(64)])
def test_a_year_among_unscaled_features_does_not_drown_the_others(rng, tmp_path, first, suffix):
    given = lm.Vector(64) if isinstance(first, lm.Dense) else lm.Series(64)
    net = lm.Sequential([lm.ActivationLayer("identity"), first], given, seed=0)
    x = rng.normal(size=(8, 64) if isinstance(first, lm.Dense) else (8, 3, 64))
    x[..., 0] += 2010
    weights = net[1].param_table["W"]
    year = weights[:, 0] if isinstance(first, lm.Conv1D) else weights[0]
    net[1].param_table["b"][...] = -2010 * year.ravel()
    net.save(tmp_path / f"net.{suffix}")
    loaded = lm.load(tmp_path / f"net.{suffix}")
    loaded.save(tmp_path / "small.lamina", precision="int8")
    for run in loaded.predictor("int8"), lm.load(tmp_path / "small.lamina").predict:
        assert error(run(x), net.predict(x)) < 0.02
