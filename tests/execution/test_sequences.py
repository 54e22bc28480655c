import numpy as np
import pytest
from scipy.special import expit

import lamina as lm
from lamina.execution.compiler import compiler_of

CELLS = {
    "rnn": lm.SimpleRNN(4),
    "gru": lm.GRU(4),
    "lstm": lm.LSTM(4),
    "peepholes": lm.LSTM(4, peepholes=True),
    "softsign": lm.LSTM(4, "softsign", peepholes=True),
}
every_cell = pytest.mark.parametrize("cell", CELLS.values(), ids=CELLS)


@pytest.fixture
def x(rng):
    return rng.normal(size=(3, 6, 2))


def build(*layers, given=None, **options):
    net = lm.Sequential(layers, given or lm.Series(2), seed=0, dtype="float64", **options)
    net.params += np.linspace(0, 0.2, len(net.params))
    return net


def by_hand(layer, p, x):
    h, c, outputs = np.zeros((len(x), 4)), np.zeros((len(x), 4)), []
    for step in x.transpose(1, 0, 2):
        z, carried = step @ p["W"] + p["b"], h @ p["RW"]
        if isinstance(layer, lm.SimpleRNN):
            h = np.tanh(z + carried)
        elif isinstance(layer, lm.GRU):
            reset, update = np.split(expit(z + carried)[:, :8], 2, axis=1)
            h = (1 - update) * np.tanh(z[:, 8:] + reset * (carried[:, 8:] + p["rb"])) + update * h
        else:
            f, peep = layer.activation.forward, p["RW"][:, 16:].T if layer.peepholes else [0] * 3
            candidate, forget, output, input_ = np.split(z + carried[:, :16], 4, axis=1)
            c = expit(forget + peep[0] * c) * c + expit(input_ + peep[2] * c) * f(candidate)
            h = expit(output + peep[1] * c) * f(c)
        outputs.append(h)
    return np.stack(outputs, axis=1)


@every_cell
def test_cells_against_their_equations(cell, x):
    net = build(cell)
    np.testing.assert_allclose(net.predict(x), by_hand(cell, net[0].param_table, x))


def test_an_lstm_starts_with_its_forget_gate_open():
    bias = lm.Sequential([lm.LSTM(2)], lm.Series(1)).param_table["0_b"]
    assert bias.tolist() == [0, 0, 1, 1, 0, 0, 0, 0]


@every_cell
def test_a_masked_step_carries_the_state_or_resets_it(cell, x):
    mask = np.tile([0, 1, 1, 0, 1, 0], (3, 1))
    net = build(cell)
    found = net.predict(x, mask=mask)
    np.testing.assert_allclose(found[:, [1, 2, 4]], net.predict(x[:, [1, 2, 4]]))
    assert not found[:, [0, 3, 5]].any()
    np.testing.assert_allclose(build(lm.LastTimeStep(cell)).predict(x, mask=mask), found[:, 4])
    resetting = build(cell.with_fields(masked_state="reset"))
    np.testing.assert_allclose(resetting.predict(x, mask=mask)[:, 4], net.predict(x[:, 4:5])[:, 0])


def test_bidirectional_reads_both_ways(x):
    net = build(lm.Bidirectional(CELLS["lstm"]))
    ahead, back = ({k[1:]: v for k, v in net[0].param_table.items() if k[0] == way} for way in "fb")
    halves = by_hand(CELLS["lstm"], ahead, x), by_hand(CELLS["lstm"], back, x[:, ::-1])[:, ::-1]
    np.testing.assert_allclose(net.predict(x), np.concatenate(halves, axis=2))
    averaged = build(lm.Bidirectional(CELLS["lstm"], "average"))
    np.testing.assert_allclose(averaged.predict(x), sum(halves) / 2)


def test_time_distributed_dense(rng):
    net = lm.Sequential([lm.TimeDistributed(lm.Dense(50))], lm.Series(100))
    assert all(text in net.summary() for text in ("5,050", "W (100, 50)", "b (50,)"))
    for length in (20, 1, 33):
        x = rng.normal(size=(32, length, 100))
        np.testing.assert_allclose(net.predict(x), x @ net.param_table["0_W"], atol=1e-5)
    np.testing.assert_array_equal(net.predict(lm.Steps(list(x.transpose(1, 0, 2)))), net.predict(x))
    (traced,) = compiler_of(net._network)._traces._entries.values()
    assert [node.op.name for node in traced.program.nodes].count("matmul") == 1


def test_convolution_over_video_frames(rng):
    layers, frame = [lm.Conv2D(2, 2, activation="relu"), lm.Dense(3)], lm.Image(3, 4, 1)
    video = build(lm.TimeDistributed(layers), given=lm.Series(frame))
    single = lm.Sequential(layers, frame, params=video.params)
    x = rng.normal(size=(2, 5, 3, 4, 1))
    np.testing.assert_allclose(video.predict(x), [single.predict(clip) for clip in x])


@pytest.mark.parametrize("layer", [lm.BatchNorm(0), lm.TimeDistributed(lm.BatchNorm(0))])
def test_masked_steps_leave_batch_statistics_alone(layer, x, rng):
    net, mask = build(layer, lm.Output(2)), rng.uniform(size=(3, 6)) > 0.4
    net.step(np.where(mask[..., None], x, np.nan), np.where(mask, 1, -100), mask=mask)
    np.testing.assert_allclose(net.param_table["0_mean"], x[mask].mean(0))
    np.testing.assert_allclose(net.param_table["0_var"], x[mask].var(0))


def test_the_loss_sums_over_the_steps_that_have_labels(x, rng):
    net, y = build(lm.GRU(3), lm.Output(2)), rng.integers(2, size=(3, 6))
    counted = rng.uniform(size=(3, 6)) > 0.5
    losses = -np.log(np.take_along_axis(net.predict(x), y[..., None], 2))[..., 0]
    assert net.loss(x, y) == pytest.approx(losses.sum() / 3)
    assert net.loss(x, np.where(counted, y, np.nan), label_mask=counted) == pytest.approx(
        losses[counted].sum() / 3
    )
    assert net.evaluate(x, y, label_mask=counted).count == counted.sum()


def test_series_of_unequal_length_are_padded_and_masked(rng):
    net = build(lm.Bidirectional(lm.GRU(3)), lm.GlobalAvgPool(), lm.Output(2))
    series, y = [rng.normal(size=(n, 2)) for n in (3, 11, 1)], [0, 1, 1]
    np.testing.assert_allclose(net.predict(series), [net.predict(one[None])[0] for one in series])
    alone = np.mean([net.loss(one[None], [label]) for one, label in zip(series, y, strict=True)])
    assert net.fit(series, y)["loss"] == pytest.approx([alone])


@every_cell
@pytest.mark.parametrize("first", [False, True])
def test_a_stream_gives_what_the_whole_series_does(cell, first, x):
    net = build(cell, lm.Frozen(lm.GRU(2)), given=lm.Series(2, 6, channels_first=first))

    def arranged(series):
        return series.transpose(0, 2, 1) if first else series

    expected, stream = arranged(net.predict(arranged(x))), net.stream()
    np.testing.assert_allclose(arranged(stream(arranged(x[:, :4]))), expected[:, :4])
    np.testing.assert_allclose(stream.state["1"][0], expected[:, 3])
    kept = stream.state
    stream(x[:, 0])
    stream.state = kept
    np.testing.assert_allclose(stream(x[:, 4]), expected[:, 4])
    stream.reset(rows=[1])
    found = stream(np.stack([x[0, 5], x[1, 0], x[2, 5]]))
    np.testing.assert_allclose(found, [expected[0, 5], expected[1, 0], expected[2, 5]])
    with pytest.raises(lm.ShapeError, match="reset"):
        stream(x[:1, 0])
    stream.reset()
    np.testing.assert_allclose(stream(x[:1, 0]), expected[:1, 0])


def test_what_reads_backwards_cannot_be_streamed(x):
    with pytest.raises(lm.ConfigError, match=r"layer 0 .* cannot be streamed"):
        build(lm.Bidirectional(lm.GRU(2))).stream()(x)


def test_a_decoder_goes_on_from_its_encoders_state(x):
    nodes = {"encoder": (lm.LSTM(4), "a"), "decoder": (lm.Shared("encoder"), "b", "encoder.state")}
    net = lm.Graph({"a": lm.Series(2), "b": lm.Series(2)}, nodes, "decoder", dtype="float64")
    expected = by_hand(lm.LSTM(4), net["encoder"].param_table, x)[:, 4:]
    np.testing.assert_allclose(net.predict({"a": x[:, :4], "b": x[:, 4:]}), expected)
    stream = net.stream()
    steps = [stream({"a": x[:, :4], "b": x[:, t : t + 1]}) for t in (4, 5)]
    np.testing.assert_allclose(np.concatenate(steps, axis=1), expected)


def test_truncation_updates_per_piece_from_the_carried_state(x, rng):
    y = rng.integers(2, size=(3, 6))
    net = build(lm.SimpleRNN(4), lm.Output(2), truncate=4, updater=lm.Sgd(0.1))
    nodes = {"0": (lm.SimpleRNN(4), "x", "h"), "1": (lm.Output(2), "0")}
    inputs = {"x": lm.Series(2), "h": 4}
    manual = lm.Graph(inputs, nodes, "1", params=net.params.copy(), updater=lm.Sgd(0.1))
    early = {"x": x[:, :4], "h": np.zeros((3, 4))}
    late = {"x": x[:, 4:], "h": manual.activations(early)["0"][:, -1]}
    expected = manual.step(early, y[:, :4]) + manual.step(late, y[:, 4:])
    assert net.step(x, y) == pytest.approx(expected)
    np.testing.assert_allclose(net.params, manual.params)
    assert net.iteration == 2
    x[0, 5, 0] = np.nan
    with pytest.raises(lm.DataError, match=r"\[0, 5, 0\]"):
        net.step(x, y)
    assert net.iteration == 2


def test_one_step_of_bare_numbers_is_a_vector_to_the_next_layer():
    nodes = {"last": (lm.LastStep(), "tokens"), "sum": (lm.Add(), "last", "pairs")}
    net = lm.Graph({"tokens": lm.Tokens(), "pairs": lm.Series(1)}, nodes, "sum")
    found = net.predict({"tokens": np.array([[1, 2], [3, 4]]), "pairs": np.ones((2, 3, 1))})
    np.testing.assert_array_equal(found[..., 0], [[3] * 3, [5] * 3])


def test_a_series_of_fixed_length_is_truncated_as_a_free_one_is(x, rng):
    y, layers = rng.integers(2, size=(3, 6)), (lm.LSTM(4), lm.Output(2))
    free, fixed = (build(*layers, given=lm.Series(2, n), truncate=4) for n in (None, 6))
    assert fixed.step(x, y) == free.step(x, y)
    assert fixed.fit(x, y)["loss"] == free.fit(x, y)["loss"]
    np.testing.assert_array_equal(fixed.params, free.params)
    with pytest.raises(lm.ShapeError, match=r"takes \(batch, 6, 2\)"):
        fixed.step(x[:, :4], y[:, :4])


def test_a_constraint_on_a_key_reaches_both_directions(x):
    cell = lm.SimpleRNN(4, constraints=lm.UnitNorm(on=("RW",)))
    net = build(lm.Bidirectional(cell), lm.Output(2))
    net.step(x, np.zeros((3, 6)))
    norms = {key: np.linalg.norm(w, axis=0) for key, w in net[0].param_table.items()}
    assert [key for key, norm in norms.items() if np.allclose(norm, 1)] == ["fRW", "bRW"]


@pytest.mark.parametrize("layer", [lm.Dense, lm.SimpleRNN, lm.LSTM])
def test_an_activation_that_is_nan_at_zero_does_not_meet_the_padding(layer, x):
    def unit(z):
        return z / np.linalg.norm(z, axis=-1, keepdims=True)

    net = lm.Sequential([layer(3, unit), lm.Output(2)], lm.Series(2), dtype="float64", seed=0)
    net.compute_gradients(x[:, 2:5], np.ones((3, 3)))
    expected = net.gradients.copy()
    net.compute_gradients(x, np.ones((3, 6)), mask=np.tile([0, 0, 1, 1, 1, 0], (3, 1)))
    np.testing.assert_allclose(net.gradients, expected, equal_nan=False, atol=1e-12)


def test_epsilon_comes_in_the_forms_that_x_does(x):
    net = build(lm.GRU(2))
    steps = lm.Steps(list(x.transpose(1, 0, 2)))
    np.testing.assert_array_equal(net.backprop(steps, steps), net.backprop(x, x))
    uneven = [x[0], x[1, :2]]
    expected = net.backprop(x[1:2, :2], x[1:2, :2])[0]
    np.testing.assert_allclose(net.backprop(uneven, uneven)[1, :2], expected)


def test_a_stream_takes_uneven_chunks_and_masks_by_name(x):
    net = build(lm.GRU(3))
    stream, expected = net.stream(), net.predict(x)
    stream([x[0, :3], x[1, :1], x[2, :2]])
    step = np.stack([x[0, 3], x[1, 1], np.full(2, np.nan)])
    found = stream({"input": step}, mask={"input": [1, 1, 0]})
    np.testing.assert_allclose(found, [expected[0, 3], expected[1, 1], np.zeros(3)])
    np.testing.assert_allclose(stream(lm.Batch(x[:, 2]))[2], expected[2, 2])
    with pytest.raises(lm.DataError, match="holds 3 series"):
        stream.reset(rows=[3])
    stream.state = {"gru": stream.state["0"]}
    with pytest.raises(lm.ConfigError, match="'gru', which is not a recurrent layer"):
        stream(x)
