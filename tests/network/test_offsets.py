"""Data far from zero gives what the same data near zero gives."""

import numpy as np
import pytest

import lamina as lm

FAR = 1.7e9
X = np.random.default_rng(0).uniform(0, 60, size=(80, 2))
Y = 20 * np.sin(X[:, :1] / 20)


def trained(offset, x=X, y=Y, input=2, normalizer=None, **options):
    layers = [lm.Dense(4, "tanh"), lm.Output(y.ndim - 1, loss="mse")]
    normalizer = normalizer or lm.Standardize(labels=True)
    net = lm.Sequential(layers, input, normalizer=normalizer, seed=0, **options)
    net.fit(x + offset, y + offset, epochs=2, validation=0.2)
    return net


def close(a, b):
    np.testing.assert_allclose(a, b, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("backend", ["native", "numpy"])
@pytest.mark.parametrize("normalizer", [lm.Standardize(labels=True), lm.MinMax(labels=True)])
def test_every_call_keeps_the_precision(backend, normalizer):
    far, near = (trained(at, normalizer=normalizer, backend=backend) for at in (FAR, 0))
    close(far.params, near.params)
    for call in (far.predict, far.predict, far.predictor(), lambda x: far.predict(x.tolist())):
        close(call(X[:9] + FAR) - FAR, near.predict(X[:9]))
    close(far.activations(X + FAR)["1"] - FAR, near.predict(X))
    close(far.predict(X / 60, normalize=False), near.predict(X / 60, normalize=False))
    close(far.input_gradient(X + FAR, Y + FAR), near.input_gradient(X, Y))
    for _ in range(3):
        close(far.step(X + FAR, Y + FAR), near.step(X, Y))
    true = np.sqrt(np.mean((near.predict(X) - Y) ** 2))
    close(far.evaluate(X + FAR, Y + FAR).rmse, true)
    close(far.evaluate([lm.Batch(X + FAR, Y + FAR)]).rmse, true)


def test_integers_and_float32_keep_what_they_hold():
    x = np.floor(X)
    far, near = trained(2**23, x), trained(0, x)
    for dtype in (np.int64, np.int32, np.float32, np.float32):
        close(far.predict((x + 2**23).astype(dtype)) - 2**23, near.predict(x))


def test_ordinary_data_still_gives_float32():
    assert trained(100).predict(X).dtype == np.float32


def test_metrics_use_the_labels_as_given_without_a_normalizer():
    net = lm.Sequential([lm.Output(1, loss="mse")], input=2)
    net.params = [0, 0, FAR]
    close(net.evaluate(X, Y + FAR).rmse, np.sqrt(np.mean(Y**2)))


@pytest.mark.parametrize("first", [False, True])
def test_masked_ragged_and_streamed_series(first):
    x, y = X.reshape(16, 5, 2), np.hstack([Y, -Y]).reshape(16, 5, 2)
    mask = np.arange(5) < np.array([3, 5] * 8)[:, None]
    present = mask[:, None] if first else mask[..., None]
    x, y = (x.swapaxes(1, 2), y.swapaxes(1, 2)) if first else (x, y)
    far, near = (trained(at, x, y, lm.Series(2, channels_first=first)) for at in (FAR, 0))
    expected = near.predict(x, mask=mask)
    close(far.predict((x + FAR) * present, mask=mask) - FAR * present, expected)
    close(far.evaluate(x + FAR, y + FAR, mask=mask).mae, near.evaluate(x, y, mask=mask).mae)
    ragged = [x[0, :, :3] if first else x[0, :3], x[1]]
    close(far.predict([one + FAR for one in ragged]) - FAR * present[:2], expected[:2])
    close(far.stream()(x + FAR) - FAR, near.predict(x))


def test_a_table_and_a_saved_model(tmp_path):
    rows = "".join(f"{a},{b},{c}\n" for a, b, c in np.hstack([X, Y]) + FAR)
    (tmp_path / "t.csv").write_text("a,b,y\n" + rows)
    net = lm.Sequential([lm.Output(1, loss="mse")], 2, normalizer=lm.Standardize(labels=True))
    net.fit(lm.data.table(tmp_path / "t.csv", "y"))
    close(net.normalizer.std, X.std(axis=0))
    net.save(tmp_path / "m.lamina")
    z = (X - X.mean(axis=0)) / X.std(axis=0) @ net.params[:2] + net.params[2]
    predicted = lm.load(tmp_path / "m.lamina").predict(tmp_path / "t.csv")
    close(predicted[:, 0] - FAR, z * Y.std() + Y.mean())


def test_a_nested_network_keeps_the_precision():
    inner = trained(FAR)
    outer = lm.Sequential([lm.Sequential([inner], 2)], 2).freeze()
    close(outer.predict(X + FAR) - FAR, inner.predict(X + FAR) - FAR)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_onnx_takes_and_gives_float64_only_where_float32_would_not_do(tmp_path, dtype):
    runtime = pytest.importorskip("onnxruntime")
    for offset, given in ((FAR, np.float64), (5e4, np.float32)):
        net = trained(offset, dtype=dtype)
        net.export(tmp_path / "m.onnx")
        x = (X + offset).astype(given)
        (y,) = runtime.InferenceSession(tmp_path / "m.onnx").run(None, {"input": x})
        assert y.dtype == given
        error = 1e-3 if given is np.float64 else 2e-2
        np.testing.assert_allclose(y, net.predict(x), atol=error, rtol=0)


def test_a_constant_feature_is_scaled_to_exactly_zero():
    x = np.full((333, 1), 1.7e18 + 768)
    assert lm.Standardize().fitted(x).mean == (x[0, 0],)
