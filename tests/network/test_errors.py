"""Mistakes get an error that names the cause, and change nothing."""

import numpy as np
import pytest

import lamina as lm

X, Y = np.ones((6, 4)), np.array([0, 1, 2, 0, 1, 2])


def changed(array, index, value):
    array = array.astype(float)
    array[index] = value
    return array


@pytest.mark.parametrize("call", ["step", "fit", "loss", "evaluate", "compute_gradients"])
@pytest.mark.parametrize(
    ("x", "y", "error", "message"),
    [
        (X[:, :3], Y, lm.ShapeError, r"\(6, 3\), but layer 0 'first' \(Dense\) takes \(batch, 4\)"),
        (X, Y[:5], lm.LaminaError, "5"),
        (
            X,
            np.ones((6, 2)),
            lm.ShapeError,
            r"layer 1 \(Output\) needs labels of shape \(batch, 3\)",
        ),
        (X, changed(Y, 5, 3), lm.DataError, r"y has 3 at \[5\].* from 0 to 2, for layer 1"),
        (X, changed(Y, 4, -1), lm.DataError, r"y has -1 at \[4\]"),
        (X, changed(Y, 1, 0.5), lm.DataError, r"y has 0.5 at \[1\]"),
        (X, changed(np.eye(3)[Y], (5, 0), np.nan), lm.DataError, r"y has NaN at \[5, 0\]"),
        (changed(X, (5, 2), np.nan), Y, lm.DataError, r"x has NaN at \[5, 2\]"),
        (changed(X, (0, 1), -np.inf), Y, lm.DataError, r"x has -inf at \[0, 1\]"),
        (X.astype(str), Y, lm.DataError, "text"),
        (X, None, lm.DataError, "labels y are missing"),
        (X[:0], Y[:0], lm.DataError, "empty|no examples"),
    ],
)
def test_bad_data(call, x, y, error, message):
    net = lm.Sequential([lm.Dense(5, "relu", name="first"), lm.Output(3)], 4)
    net.step(X, Y)
    net.step(X, Y.astype(float))
    params, state = net.params.copy(), net._network.progress.state.copy()
    with pytest.raises(error, match=message):
        getattr(net, call)(x, y, **({"batch_size": 2} if call == "fit" else {}))
    np.testing.assert_array_equal(net.params, params)
    np.testing.assert_array_equal(net._network.progress.state, state)
    assert net.iteration == 2


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: lm.Dense(3, activaton="relu"), "no option 'activaton'. Did you mean 'activation'"),
        (lambda: lm.Dense(3, "rleu"), "no activation 'rleu'. Did you mean 'relu'"),
        (lambda: lm.Dense(0, init="xaiver"), "Did you mean 'xavier'.*units cannot be 0"),
        (lambda: lm.Output(3, loss="cross_entrpy"), "Did you mean 'cross_entropy'"),
        (lambda: lm.Sequential([lm.Dense(3)], 4, updatr="adam"), "Did you mean 'updater'"),
        (lambda: lm.Sequential([lm.Dense(3)], 4, backend="nativ"), "'native'"),
        (lambda: lm.Sequential([lm.Dense(3)], 4, dtype="int8"), "'float32' or 'float64'"),
        (
            lambda: lm.Sequential([lm.Dense(3)], 4, workspace={"cach": False}),
            "Did you mean 'cache'",
        ),
        (lambda: lm.Sequential([lm.Dense(3), 7], 4), "layer 1: Expected a layer, got 7"),
        (lambda: lm.Sequential([lm.Dense(3, name="a")] * 2, 4), "Two layers are called 'a'"),
        (
            lambda: lm.Sequential([lm.Flatten(l2=0.1)], 4),
            r"layer 0 \(Flatten\): it has no parameters",
        ),
        (lambda: lm.Sequential([lm.Output(1, loss="cross_entropy")], 4), "always 1"),
        (lambda: lm.Sequential([lm.Shared("b")], 4), "no layer before it is called 'b'"),
        (lambda: lm.Sequential([lm.Dense(3, name="hidden")], 4)["hiden"], "Did you mean 'hidden'"),
        (lambda: lm.Sequential([lm.Dense(3)], 4).step(X, Y), "has no loss"),
        (
            lambda: lm.Sequential([lm.Output(3)], 4).fit(X, Y, batch_size=0),
            "batch_size cannot be 0",
        ),
        (
            lambda: lm.Graph({"x": 4}, {"a": (lm.Dense(3), "y")}, ["a"]),
            "node 'a': there is no source",
        ),
        (lambda: lm.Graph({"x": 4}, {"a": (lm.Dense(3), "a")}, ["a"]), "cycle"),
        (lambda: lm.Graph({"x": 4}, {"a": (lm.Add(), ["x", "x"])}, "a"), "one by one"),
        (lambda: lm.Graph({"x": 4}, {"a": (lm.Dense(3), "x")}, None), "outputs cannot be None"),
        (lambda: lm.Graph({1: 4}, {"a": (lm.Dense(3), 1)}, "a"), "input 1: its name must be text"),
        (lambda: lm.Sequential(None, 4), "Expected a layer, got None"),
        (lambda: lm.Graph({"x": 4}, {"a": (lm.Dense(3), "x", "x")}, ["a"]), "lm.Merge"),
        (lambda: lm.Graph({"x": 4}, {"out": (lm.Dense(3), "x")}, ["outt"]), "Did you mean 'out'"),
    ],
)
def test_bad_declarations(declare, message):
    with pytest.raises(lm.ConfigError, match=message):
        declare()


@pytest.mark.parametrize(
    ("layers", "given", "message"),
    [
        ([lm.Dense(3), lm.LSTM(2)], 4, r"layer 1 \(LSTM\): it needs a series"),
        ([lm.Dense(3)], lm.Image(None, 4, 1), "free size"),
        ([lm.Dense(3)], lm.Tokens(), "lm.Embedding"),
        ([lm.Reshape((3, -1))], 4, r"layer 0 \(Reshape\).*cannot be reshaped"),
        ([lm.Conv2D(2, 5)], lm.Image(4, 4, 1), "does not fit"),
    ],
)
def test_layers_that_do_not_fit_their_input(layers, given, message):
    with pytest.raises(lm.ShapeError, match=message):
        lm.Sequential(layers, given)


def test_a_series_that_is_too_short_names_the_layer():
    net = lm.Sequential([lm.Conv1D(2, 5)], lm.Series(1))
    with pytest.raises(lm.ShapeError, match=r"layer 0 \(Conv1D\).*too small"):
        net.predict(np.ones((2, 3, 1)))


@pytest.mark.parametrize("backend", ["native", "numpy"])
@pytest.mark.parametrize(
    ("activation", "fault"),
    [
        (lambda x: np.exp(x * x + 200), r"the output of layer 1 \(Dense\)"),
        (lambda x: x * 0 + 1e30, r"the loss of layer 3 \(Output\)"),
        (lambda x: np.sqrt(abs(x - x)), r"gradient of '\w' in layer 1 \(Dense\)"),
    ],
)
def test_divergence_names_the_layer_and_commits_nothing(activation, fault, backend):
    layers = [lm.BatchNorm(), lm.Dense(3, activation), lm.Dense(3), lm.Output(1, loss="mse")]
    net = lm.Sequential(layers, 4, backend=backend, seed=0)
    before = net.params.copy()
    with pytest.raises(lm.DivergedError, match=fault):
        net.step(np.arange(24.0).reshape(6, 4), np.ones(6))
    net.compute_gradients(np.arange(24.0).reshape(6, 4), np.ones(6))
    with pytest.raises(lm.DivergedError):
        net.apply_gradients()
    np.testing.assert_array_equal(net.params, before)
    assert net.iteration == 0 and not net._network.progress.state.any()


@pytest.mark.parametrize(
    ("layer", "given", "message"),
    [
        (lm.Dense(2**31), 3, r"layer 0.*units cannot be"),
        (lm.Dense(2**30), 2**30, "fits in no memory"),
        (lm.MaxPool3D(1, stride=2**20), lm.Volume(2, 2, 2, 1), "span over"),
        (lm.Conv2D(2), lm.Image(5, 5, None), r"free size in \(5, 5, None\)"),
    ],
)
def test_sizes_that_cannot_be_built(layer, given, message):
    with pytest.raises(lm.LaminaError, match=message):
        lm.Sequential([layer], given)


def test_a_stand_in_for_a_free_size_reaches_no_shape():
    """`Unstack` needs the batch's size, so these shapes are inferred with numbers."""
    layers, given = [lm.Unstack(0, 2), lm.Upsampling2D(3)], lm.Image(None, None, 2)
    assert "Upsampling2D  (batch, any, any, 2)" in str(lm.Sequential(layers, given).summary())
    with pytest.raises(lm.ShapeError, match=r"layer 2.*free size"):
        lm.Sequential([*layers, lm.Dense(4)], given)


def test_one_label_per_series_needs_the_steps_pooled():
    layers = [lm.Embedding(10, 8), lm.TransformerBlock(2)]
    with pytest.raises(lm.ShapeError, match=r"put lm\.GlobalAvgPool\(\) before the output"):
        lm.Sequential([*layers, lm.Output(3)], lm.Tokens()).step([[1, 2]], [0])
    pooled = lm.Sequential([*layers, lm.GlobalAvgPool(), lm.Output(3, init="zeros")], lm.Tokens())
    assert pooled.step([[1, 2]], [0]) == pytest.approx(np.log(3))
