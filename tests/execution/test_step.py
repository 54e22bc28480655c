"""The flat vectors, and the arithmetic of a step against NumPy written out here."""

import numpy as np
import pytest
from scipy.special import log_softmax, softmax
from tracing import finite_differences

import lamina as lm


@pytest.fixture
def data(rng):
    return rng.normal(size=(6, 4)), rng.integers(3, size=6)


def small(*extra, **options):
    layers = [lm.Dense(5, "tanh"), *extra, lm.Output(3)]
    net = lm.Sequential(layers, 4, **{"seed": 0, "dtype": "float64", **options})
    net.params += 0.1
    return net


def test_the_flat_vector_has_dl4js_layout():
    layers = [lm.Conv2D(2, 2), lm.BatchNorm(name="norm"), lm.Output(3)]
    net = lm.Sequential(layers, lm.Image(3, 3, 1))
    net.params = np.arange(len(net.params))
    p = net.param_table
    assert list(p) == [
        "0_b",
        "0_W",
        *(f"norm_{k}" for k in ("gamma", "beta", "mean", "var")),
        "2_W",
        "2_b",
    ]
    assert p["0_W"].tolist() == np.arange(2, 10).reshape(2, 1, 2, 2).tolist()
    assert p["2_W"].tolist() == np.arange(18, 42).reshape(8, 3, order="F").tolist()
    assert net["norm"].params.tolist() == list(range(10, 18))
    p["2_b"] = 0
    net[-1].gradient_table["b"][1] = 5
    assert net.params[-3:].tolist() == [0, 0, 0] and net.gradients[-2] == 5
    with pytest.raises(lm.ShapeError, match=r"45 values, but this has 44"):
        net.params = np.zeros(44)


def test_a_seed_repeats_a_run_and_none_does_not(data):
    runs = [small(lm.Dropout(0.5), seed=seed) for seed in (1, 1, 2, None, None)]
    for net in runs:
        net.fit(*data, epochs=2, batch_size=4)
    assert len({net.params.tobytes() for net in runs}) == 4


def test_loss_predictions_and_input_gradient(data):
    (x, y), net = data, small()
    p = net.param_table
    hidden = np.tanh(x @ p["0_W"] + p["0_b"])
    z = hidden @ p["1_W"] + p["1_b"]
    np.testing.assert_allclose(net.activations(x)["0"], hidden)
    np.testing.assert_allclose(net.predict(x), softmax(z, axis=1))
    for labels in (y, y[:, None], np.eye(3)[y], y.tolist(), y.astype(np.float32)):
        assert net.loss(x, labels) == pytest.approx(-log_softmax(z, axis=1)[range(6), y].mean())
    expected = finite_differences(lambda: net.loss(x, y), x)
    np.testing.assert_allclose(net.input_gradient(x, y), expected, atol=1e-8)


def test_penalties_and_decay_act_on_weights_in_dl4js_order(data):
    options = {"l1": 0.01, "l2": 0.02, "weight_decay": 0.3, "updater": lm.Sgd(0.1)}
    net = small(gradient_normalization=lm.ClipValue(0.05), **options)
    w, is_weight = net.params.copy(), np.r_[np.ones(20), np.zeros(5), np.ones(15), np.zeros(3)]
    assert net.penalty() == pytest.approx(((0.01 * abs(w) + 0.16 * w * w) * is_weight).sum())
    assert net.penalty() == pytest.approx(net[0].penalty() + net[1].penalty())
    loss = net.compute_gradients(*data)
    g = net.gradients.clip(-0.05, 0.05) + is_weight * (0.01 * np.sign(w) + 0.02 * w)
    assert net.step(*data) == loss
    np.testing.assert_allclose(net.params, w - 0.1 * g - 0.1 * 0.3 * w * is_weight)


def test_adamw_over_several_steps_with_a_schedule(data):
    net = small(updater=lm.AdamW({0: 0.1, 2: 0.01}, weight_decay=0.2))
    w, m, v = net.params.copy(), 0, 0
    is_weight = np.r_[np.ones(20), np.zeros(5), np.ones(15), np.zeros(3)]
    for t, rate in enumerate([0.1, 0.1, 0.01, 0.01], 1):
        net.step(*data)
        m, v = 0.9 * m + 0.1 * net.gradients, 0.999 * v + 0.001 * net.gradients**2
        alpha = rate * np.sqrt(1 - 0.999**t) / (1 - 0.9**t)
        w = w - alpha * m / (np.sqrt(v) + 1e-8) - rate * 0.2 * w * is_weight
        np.testing.assert_allclose(net.params, w, rtol=0, atol=1e-13)


@pytest.mark.parametrize(
    ("per", "cuts"), [("network", []), ("layer", [25]), ("parameter", [20, 25, 40])]
)
def test_gradient_normalisation_groups(per, cuts, data):
    net = small(updater=lm.Sgd(1), gradient_normalization=lm.RenormalizeL2(per=per))
    before = net.params.copy()
    net.step(*data)
    expected = np.concatenate([g / np.linalg.norm(g) for g in np.split(net.gradients, cuts)])
    np.testing.assert_allclose(before - net.params, expected)


def test_a_layers_options_override_the_networks_and_constraints_hold(data):
    own = lm.Dense(5, updater=lm.Sgd(2), bias_updater=lm.Sgd(3), l2=0, bias_l2=0.5)
    last = lm.Output(3, constraints=[lm.UnitNorm(), lm.NonNegative(on="biases")])
    net = lm.Sequential([own, last], 4, updater=lm.Sgd(1), l2=9.0, bias_init=0.5, dtype="float64")
    p = {key: value.copy() for key, value in net.param_table.items()}
    net.step(*data)
    g, new = net.gradient_table, net.param_table
    np.testing.assert_allclose(new["0_W"], p["0_W"] - 2 * g["0_W"])
    np.testing.assert_allclose(new["0_b"], 0.5 - 3 * (g["0_b"] + 0.25))
    free = p["1_W"] - g["1_W"] - 9 * p["1_W"]
    np.testing.assert_allclose(new["1_W"], free / np.linalg.norm(free, axis=0))
    np.testing.assert_allclose(new["1_b"], np.maximum(0.5 - g["1_b"], 0))


def test_a_step_is_gradients_then_commit_and_statistics_wait_for_it(data):
    whole, halves = (small(lm.BatchNorm(0.8), lm.Dropout(0.3)) for _ in range(2))
    for _ in range(3):
        before, seen = halves.params.copy(), halves.activations(data[0])["0"]
        old = {key: halves[1].param_table[key].copy() for key in ("mean", "var")}
        assert halves.compute_gradients(*data) == whole.step(*data)
        np.testing.assert_array_equal(halves.params, before)
        halves.apply_gradients()
        np.testing.assert_array_equal(halves.params, whole.params)
        for key, batch in {"mean": seen.mean(0), "var": seen.var(0)}.items():
            np.testing.assert_allclose(whole[1].param_table[key], 0.8 * old[key] + 0.2 * batch)
    statistics = halves[1].params[10:].copy()
    halves.apply_gradients()
    np.testing.assert_array_equal(halves[1].params[10:], statistics)


def test_backprop_needs_no_output_layer_and_does_not_average(rng):
    net = lm.Sequential([lm.Dense(2)], 3, dtype="float64")
    x, epsilon = rng.normal(size=(5, 3)), rng.normal(size=(5, 2))
    np.testing.assert_allclose(net.backprop(x, epsilon), epsilon @ net.param_table["0_W"].T)
    np.testing.assert_allclose(net.gradient_table["0_W"], x.T @ epsilon)
    np.testing.assert_allclose(net.gradient_table["0_b"], epsilon.sum(0))


def test_set_learning_rate_keeps_the_state(data):
    net, scheduled = small(updater=lm.Adam(0.1)), small(updater=lm.Adam({0: 0.1, 2: 0.003}))
    for step in range(4):
        if step == 2:
            net.set_learning_rate(0.003)
        assert net.step(*data) == scheduled.step(*data)
    net.set_learning_rate(0, 0)
    before = net.params.copy()
    net.step(*data)
    scheduled.step(*data)
    np.testing.assert_array_equal(net[0].params, before[:25])
    np.testing.assert_array_equal(net[1].params, scheduled[1].params)


def test_several_inputs_and_outputs_travel_as_dicts(rng):
    nodes = {
        "kind": (lm.Output(3), "both"),
        "both": (lm.Merge(), "a", "rnn"),
        "rnn": (lm.LastTimeStep(lm.LSTM(2)), "b"),
        "size": (lm.Output(1, loss="mse", loss_weight=0.25), "both"),
    }
    net = lm.Graph({"a": 4, "b": lm.Series(3)}, nodes, ["kind", "size"], dtype="float64")
    assert [view.name for view in net] == ["rnn", "both", "kind", "size"]
    x = {"b": rng.normal(size=(5, 7, 3)), "a": rng.normal(size=(5, 4))}
    y = {"kind": np.arange(5) % 3, "size": rng.normal(size=5)}
    found = net.predict(x)
    squared = np.mean((found["size"][:, 0] - y["size"]) ** 2)
    assert net.loss(x, y) == pytest.approx(
        0.25 * squared - np.log(found["kind"][range(5), y["kind"]]).mean()
    )
    assert net.evaluate(x, y)["size"].mse == pytest.approx(squared)
    assert "val_kind_accuracy" in net.fit(x, y, validation=(x, y))


def test_channels_first_gives_the_same_numbers_in_the_other_order(rng):
    def build(first):
        image = lm.Image(4, 3, 2, channels_first=first)
        return lm.Sequential([lm.Conv2D(3, 2), lm.Dense(2)], image, seed=0, dtype="float64")

    last, first, x = build(False), build(True), rng.normal(size=(2, 4, 3, 2))
    maps = first.activations(x.transpose(0, 3, 1, 2))
    np.testing.assert_allclose(maps["0"], last.activations(x)["0"].transpose(0, 3, 1, 2))
    np.testing.assert_allclose(maps["1"], maps["0"].reshape(2, -1) @ first.param_table["1_W"])


def test_a_normalizer_scales_inputs_and_labels_and_outputs_come_back(rng):
    x, y = rng.normal(50, 9, size=(40, 2)), rng.normal(-300, 20, size=(40, 1))
    layers = [lm.Output(1, loss="mse")]
    net = lm.Sequential(layers, 2, normalizer=lm.Standardize(labels=True), dtype="float64")
    net.fit(x, y)
    inner = net.predict((x - x.mean(0)) / x.std(0), normalize=False)
    np.testing.assert_allclose(net.predict(x), inner * y.std() + y.mean())
    assert net.loss(x, y) == pytest.approx(np.mean((inner - (y - y.mean()) / y.std()) ** 2))
    assert net.evaluate(x, y).mse == pytest.approx(np.mean((net.predict(x) - y) ** 2))
    np.testing.assert_allclose(lm.Sequential([net], 2, dtype="float64").predict(x), net.predict(x))


def test_a_large_batch_is_predicted_in_chunks_with_the_same_result(rng):
    net = lm.Sequential([lm.Dense(20000, "relu"), lm.Output(2)], 2)
    x, y = rng.normal(size=(300, 2)), rng.integers(2, size=300)
    expected = np.concatenate([net.predict(part) for part in np.split(x, 6)])
    np.testing.assert_allclose(net.predict(x), expected, atol=1e-5)
    assert net.evaluate(x, y).loss == pytest.approx(net.loss(x, y), 1e-5)
    x[250, 1] = np.nan
    with pytest.raises(lm.DataError, match=r"\[250, 1\]"):
        net.predict(x)


def test_predict_reads_live_parameters_and_a_predictor_a_snapshot(data):
    net = small(lm.BatchNorm())
    before, predictor = net.predict(data[0]), net.predictor()
    net.params[:20] *= 2
    assert not np.allclose(net.predict(data[0]), before)
    np.testing.assert_allclose(predictor(data[0]), before)
