"""Frozen layers, editing, and shared weights."""

import logging

import numpy as np
import pytest
from members import members

import lamina as lm
from lamina.execution.updates.trainer import trainer_of


@pytest.fixture
def data(rng):
    return rng.normal(size=(8, 4)), rng.integers(3, size=8)


def chain(**options):
    layers = [lm.Dense(5, "tanh"), lm.Dense(6, "tanh", name="middle"), lm.BatchNorm(), lm.Output(3)]
    return lm.Sequential(layers, 4, **{"seed": 0, "dtype": "float64", **options})


def test_the_gradient_passes_through_and_its_own_is_zero(data):
    plain, frozen = chain(l2=0.1), chain(l2=0.1).freeze("middle", -1)
    frozen.gradients[:] = 7
    assert frozen.compute_gradients(*data) == plain.compute_gradients(*data)
    np.testing.assert_array_equal(frozen[0].gradients, plain[0].gradients)
    assert not frozen[1].gradients.any() and not frozen[3].gradients.any()
    assert frozen[1].penalty() == 0 and frozen.penalty() == plain[0].penalty()
    assert frozen["middle"].layer.inner == plain[1].layer
    assert list(frozen.param_table) == list(plain.param_table)


@pytest.mark.parametrize(
    "updater", sorted(members(lm.Updater), key=str), ids=lambda cls: cls.__name__
)
def test_nothing_moves_frozen_parameters(updater, data):
    options = {"l1": 0.01, "l2": 0.01, "weight_decay": 0.01, "constraints": lm.MaxNorm(0.5)}
    net = chain(updater=updater(), **options)
    net.fit(*data, batch_size=4)
    net = net.freeze(1, 2)
    net[1].params += 1
    before = net.params.copy()
    net.fit(*data, batch_size=4)
    net.compute_gradients(*data)
    net.gradients[:] = 1
    net.apply_gradients()
    assert net.params[25:85].tobytes() == before[25:85].tobytes()
    assert (net.params[:25] != before[:25]).any()


def test_it_runs_in_test_mode(data):
    noisy = lm.Dense(5, input_dropout=0.5, weight_noise=lm.DropConnect(0.5))
    layers = [lm.Frozen(noisy), lm.Frozen(lm.Frozen([lm.Dropout(0.5), lm.BatchNorm()]))]
    net = lm.Sequential(layers, 4)
    np.testing.assert_array_equal(net.predict(data[0], training=True), net.predict(data[0]))
    thawed = net.unfreeze()
    assert (thawed.predict(data[0], training=True) != thawed.predict(data[0])).any()


def test_messages_come_once_per_layer(data, caplog):
    caplog.set_level(logging.INFO, "lamina")
    net = chain().freeze(0, "middle")
    before = net.params.copy()
    for _ in range(3):
        assert net["middle"].step(*data) == net.loss(*data)
    np.testing.assert_array_equal(net.params, before)
    assert caplog.messages == [
        "layer 1 'middle' (Frozen(Dense)) is frozen: training it changes nothing."
    ]
    caplog.clear()
    net.fit(*data, epochs=2, batch_size=3)
    assert [message.split(" (")[0] for message in caplog.messages] == [
        "layer 0",
        "layer 1 'middle'",
    ]


def test_a_layer_trains_alone(data):
    net, twin = chain(updater=lm.Sgd(0.1)), chain(updater=lm.Sgd(0.1))
    expected = net.params.copy()
    assert net[1].step(*data) == twin.step(*data)
    expected[25:61] = twin[1].params
    np.testing.assert_allclose(net.params, expected)


def test_backprop_false_starves_earlier_layers_and_says_so_once(data):
    net = chain().freeze("middle", backprop=False)
    with pytest.warns(UserWarning, match=r"no gradient reaches layer 0 \(Dense\)") as said:
        net.fit(*data, epochs=2, batch_size=3)
    assert len(said) == 1
    assert not net[0].gradients.any() and net[3].gradients.any()
    chain().freeze(0, 1, backprop=False).step(*data)


def test_frozen_work_is_not_in_the_plan(data):
    def products(net):
        trainer = trainer_of(net._network)
        call, _ = trainer.call(trainer.feed(lm.Batch(*data)))
        backward = [node for node in call.traced.program.nodes if node.scope.phase == "backward"]
        written = {w.offset for w in trainer.update.program.writes if w.buffer == "params"}
        layers = [int(node.scope.layer.split()[1]) for node in backward if node.op.name == "matmul"]
        return sorted(layers), min(int(n.scope.layer.split()[1]) for n in backward), min(written)

    assert products(chain()) == ([0, 1, 1, 3, 3], 0, 0)
    assert products(chain().freeze(1)) == ([0, 1, 3, 3], 0, 0)
    assert products(chain().freeze(range(3))) == ([3], 3, 85)


def test_frozen_then_unfrozen_goes_on_as_if_nothing_happened(data):
    net = chain()
    net.fit(*data)
    thawed = net.freeze().unfreeze()
    assert [view.layer for view in thawed] == [view.layer for view in net]
    net.fit(*data)
    thawed.fit(*data)
    np.testing.assert_array_equal(thawed.params, net.params)


def test_a_new_width_reinitialises_only_it_and_its_readers(data):
    net = chain()
    net.fit(*data, epochs=2)
    wider = net.replace(0, lm.Dense(7))
    same = [k for k, v in wider.param_table.items() if np.array_equal(v, net.param_table[k])]
    assert set(net.param_table) - set(same) == {"0_W", "0_b", "middle_W"}
    assert not np.shares_memory(wider.params, net.params)
    assert net.replace("middle", lm.Dense(2))["middle"].layer.units == 2
    with pytest.warns(UserWarning, match="yet it is frozen"):
        net.freeze(1).replace(0, lm.Dense(7))


def test_editing_a_graph(rng):
    nodes = {
        "left": (lm.Dense(3), "a"),
        "right": (lm.Dense(2), "b"),
        "both": (lm.Merge(), "left", "right"),
        "out": (lm.Output(2), "both"),
    }
    net = lm.Graph({"a": 4, "b": 2}, nodes, "out")
    x = {"a": rng.normal(size=(3, 4)), "b": rng.normal(size=(3, 2))}
    np.testing.assert_array_equal(net.cut("right").predict(x["b"]), net.activations(x)["right"])
    grown = (
        net.replace("left", lm.Dense(5)).cut("both").append(lm.Dense(4), lm.Output(9, name="new"))
    )
    assert grown.outputs == ["new"] and grown.predict(x).shape == (3, 9)
    np.testing.assert_array_equal(grown["right"].params, net["right"].params)


def test_with_options_overrides_the_layers_own(data):
    own = lm.TimeDistributed(lm.Dense(2, updater=lm.Adam(5), l2=1.0))
    net = lm.Sequential([own, lm.Output(2)], lm.Series(4)).with_options(
        updater=lm.Sgd(0.5), l2=0, dtype="float64"
    )
    before = net.params.copy()
    net.step(data[0][None], data[1][None] % 2)
    np.testing.assert_allclose(net.params, before - 0.5 * net.gradients)


def test_one_layer_object_twice_has_two_sets_of_weights_and_shared_has_one(data):
    dense = lm.Dense(4, "tanh")
    twice = lm.Sequential([dense, dense], 4)
    assert (twice[0].params != twice[1].params).any()
    tied = lm.Sequential([lm.Dense(4, "tanh"), lm.Shared("0"), lm.Shared("0", transpose=True)], 4)
    w = tied.param_table["0_W"]
    assert len(tied.params) == 20
    expected = np.tanh(np.tanh(np.tanh(data[0] @ w) @ w) @ w.T)
    np.testing.assert_allclose(tied.predict(data[0]), expected, atol=1e-6)


def test_a_network_as_a_layer_is_copied_in(data):
    base = chain(l2=0.5)
    base.fit(*data)
    outer = lm.Sequential([base.cut(2), lm.Frozen(lm.Output(3))], 4, dtype="float64")
    np.testing.assert_array_equal(outer.activations(data[0])["0"], base.activations(data[0])["2"])
    assert outer.penalty() == pytest.approx(base[0].penalty() + base[1].penalty())
    before = base.params.copy()
    outer.fit(*data)
    np.testing.assert_array_equal(base.params, before)
    assert (outer[0].param_table["middle_W"] != base.param_table["middle_W"]).all()


def test_a_network_lives_in_part_of_anothers_parameters(data):
    critic = [lm.Dense(5, "tanh"), lm.Output(3)]
    gan = lm.Sequential([lm.Dense(4), *map(lm.Frozen, critic)], 4)
    start, kept = len(gan[0].params), gan.params.copy()
    judge = lm.Sequential(critic, 4, params=gan.params[start:])
    np.testing.assert_array_equal(gan.params, kept)
    judge.step(*data)
    assert (gan.params[start:] != kept[start:]).any()
    np.testing.assert_array_equal(
        gan.predict(data[0]), judge.predict(gan.activations(data[0])["0"])
    )
    with pytest.raises(lm.ConfigError, match="contiguous"):
        lm.Sequential(critic, 4, params=np.zeros(86, np.float32)[::2])


def test_a_shared_batch_norm_moves_to_the_mean_of_its_uses(rng):
    nodes = {
        "left": (lm.BatchNorm(0), "a"),
        "right": (lm.Shared("left"), "b"),
        "out": (lm.LossLayer("mse"), "right"),
    }
    net = lm.Graph({"a": 2, "b": 2}, nodes, "out", dtype="float64")
    a, b = rng.normal(0, 0.1, size=(2, 8, 2))
    net.step({"a": a, "b": b}, a)
    np.testing.assert_allclose(net.param_table["left_var"], (a.var(0) + b.var(0)) / 2)


def test_a_frozen_use_of_shared_weights_has_none_of_their_noise(data):
    noisy = lm.Dense(3, weight_noise=lm.DropConnect(0.5))
    nodes = {"a": (noisy, "x"), "b": (lm.Frozen(lm.Shared("a")), "x")}
    net = lm.Graph({"x": 4}, nodes, ["a", "b"], dtype="float64", seed=0)
    found, clean = net.predict(data[0], training=True), data[0] @ net.param_table["a_W"]
    np.testing.assert_allclose(found["b"], clean)
    assert not np.allclose(found["a"], clean)


def test_cut_keeps_the_layer_whose_weights_are_shared(data):
    nodes = {"a": (lm.Dense(3), "x"), "b": (lm.Shared("a"), "x"), "c": (lm.Add(), "a", "b")}
    net = lm.Graph({"x": 4}, nodes, "c", dtype="float64")
    np.testing.assert_allclose(net.cut("b").predict(data[0]), data[0] @ net.param_table["a_W"])


@pytest.mark.parametrize("by_name", [False, True])
def test_edits_leave_each_input_and_output_its_own_scaling(by_name, rng):
    def scaled(**means):
        members = {name: lm.Standardize(mean=(m,), std=(m,)) for name, m in means.items()}
        return members if by_name else list(members.values())

    nodes = {"p": (lm.Output(1, loss="mse"), "a"), "q": (lm.Output(1, loss="mse"), "b")}
    normalizer = lm.MultiNormalizer(scaled(a=2, b=3), scaled(p=5, q=7))
    net = lm.Graph({"a": 1, "b": 1}, nodes, ["p", "q"], normalizer=normalizer, dtype="float64")
    x = {"a": rng.normal(size=(3, 1)), "b": rng.normal(size=(3, 1))}
    expected = (x["b"] - 3) / 3 * net.param_table["q_W"] * 7 + 7
    np.testing.assert_allclose(net.cut("q").predict(x["b"]), expected)
    wider = net.replace("p", lm.Output(2, loss="mse"))
    found = wider.predict(x)
    np.testing.assert_allclose(found["q"], expected)
    np.testing.assert_allclose(found["p"], (x["a"] - 2) / 2 @ wider.param_table["p_W"])


def test_layers_are_chosen_by_slices_of_names_and_not_by_booleans():
    frozen = chain().freeze(slice("middle", None))
    assert [isinstance(view.layer, lm.Frozen) for view in frozen] == [False, True, True, True]
    with pytest.raises(lm.ConfigError, match="not by False"):
        chain().freeze(1, False)


def test_a_table_writes_into_the_parameters_or_refuses():
    net = chain()
    net.param_table.update({"0_W": np.full((4, 5), 2), "0_b": 3})
    assert net[0].params.tolist() == [2] * 20 + [3] * 5
    for wrong in (np.ones((5, 4)), np.ones(5)):
        with pytest.raises(lm.ShapeError, match=r"'0_W' has shape \(4, 5\)"):
            net.param_table["0_W"] = wrong
    with pytest.raises(lm.DataError, match="real numbers"):
        net.params = net.params * 1j
