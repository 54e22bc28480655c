"""Embedding tables, whose gradient in a step is the rows that were used."""

import pickle

import numpy as np
import pytest

import lamina as lm

ROWS, WIDTH = 9001, 9  # Too large for its gradient to be dense.
UPDATERS = [
    *(lm.Sgd(0.1), lm.Nesterovs(), lm.AdaGrad(), lm.RmsProp(), lm.AdaDelta(), lm.Adam(0.01)),
    *(lm.AdamW(0.01), lm.AMSGrad(), lm.AdaMax(), lm.Nadam(), lm.AdaBelief(), lm.NoOp()),
]


def network(table=None, **options):
    layers = [lm.Embedding(ROWS, WIDTH, **table or {}), lm.GlobalAvgPool(), lm.Output(3)]
    return lm.Sequential(layers, lm.Tokens(), **{"seed": 1, "dtype": "float64"} | options)


def batches(count=3):
    """Of changing sizes, with repeats, the table's first and last rows, and masked nonsense."""
    random = np.random.default_rng(0)
    for i in range(count):
        x = random.choice([0, 1, 2, 700, 4096, 8191, 8192, ROWS - 1], (3 + i % 2, 4))
        mask = random.random(x.shape) < 0.8
        yield np.where(mask, x, -5), random.integers(3, size=len(x)), mask


def state_of(net):
    return net._network.progress.state.copy()


def assert_same(net, other):
    for read in (lambda one: one.params, state_of, lambda one: one.gradients):
        np.testing.assert_allclose(read(net), read(other), 1e-9, 1e-12)


def assert_trains_as_on_numpy(make):
    net, reference = make(backend="native"), make(backend="numpy")
    for x, y, mask in batches():
        assert net.step(x, y, mask=mask) == pytest.approx(reference.step(x, y, mask=mask))
    assert_same(net, reference)


def kernels(net, x, y):
    return {name for row in net.profile(x, y).rows for name in row.kernels}


@pytest.mark.parametrize("table", [{}, {"sparse": True}], ids=["exact", "sparse"])
@pytest.mark.parametrize("updater", UPDATERS, ids=lambda updater: type(updater).__name__)
def test_rows_give_the_dense_update(updater, table):
    assert_trains_as_on_numpy(lambda **backend: network(table, updater=updater, **backend))


@pytest.mark.parametrize("table", [{}, {"row_major": True}, {"sparse": True}], ids=str)
@pytest.mark.parametrize(
    "options",
    [
        {"updater": lm.Sgd(0.1), "l1": 0.01, "l2": 0.02},
        {"updater": lm.Sgd(0.1), "weight_decay": 0.1},
        {"gradient_normalization": lm.ClipL2(0.01, per="network")},
        {"updater": lm.Sgd(0.1), "gradient_normalization": lm.ClipValue(0.01)},
        {"constraints": lm.MaxNorm(0.5)},
        {"updater": lm.Adam(epsilon=1e-30)},  # Its guard checks the new values themselves.
    ],
    ids=["penalties", "decay", "norm", "clip", "constraint", "guarded"],
)
def test_options_apply_as_to_a_dense_gradient(options, table):
    assert_trains_as_on_numpy(lambda **backend: network(table, **options, **backend))


@pytest.mark.parametrize(
    ("table", "updater", "kernel"),
    [
        ({}, "adam", "scattered_chain"),
        ({"row_major": True}, "adamw", "scattered_chain"),
        ({}, "sgd", "set_rows"),
        ({"sparse": True}, "adam", "set_rows"),
    ],
)
def test_no_table_is_made_in_a_step(table, updater, kernel):
    net = network(table, updater=updater)
    assert kernel in kernels(net, np.ones((2, 3), int), np.ones(2, int))
    assert net.memory(2, length=3).total_bytes < ROWS * WIDTH * 8 / 2


def test_sparse_adam_is_lazy():
    net = network({"sparse": True}, updater=lm.Adam(0.01))
    w, m, v = net.param_table["0_W"].copy(), np.zeros((ROWS, WIDTH)), np.zeros((ROWS, WIDTH))
    for t, (x, y, mask) in enumerate(batches(5), 1):
        net.step(x, y, mask=mask)
        used = np.unique(x[mask])
        g = net.gradient_table["0_W"][used]
        m[used], v[used] = 0.9 * m[used] + 0.1 * g, 0.999 * v[used] + 0.001 * g * g
        w[used] -= 0.01 * (1 - 0.999**t) ** 0.5 / (1 - 0.9**t) * m[used] / (v[used] ** 0.5 + 1e-8)
    np.testing.assert_allclose(net.param_table["0_W"], w, 1e-10)
    assert net.param_table["0_W"].flags.c_contiguous


@pytest.mark.parametrize("table", [{}, {"sparse": True}], ids=["exact", "sparse"])
def test_a_step_is_its_two_halves(table):
    net, halves = network(table), network(table)
    for x, y, mask in batches():
        net.step(x, y, mask=mask)
        halves.compute_gradients(x, y, mask=mask)
        halves.apply_gradients()
    for one in (net, halves):
        one.apply_gradients()  # The same gradients again, which nobody has read.
    assert_same(net, halves)


def test_a_view_of_the_gradients_follows_the_steps():
    net, reference = network(), network(backend="numpy")
    held = net.gradient_table["0_W"][:800]
    for x, y, _ in batches(4):
        for one in (net, reference):
            one.step(abs(x), y)
        np.testing.assert_allclose(held, reference.gradient_table["0_W"][:800], 1e-9)
    assert held.any()


@pytest.mark.parametrize("table", [{}, {"sparse": True}], ids=["exact", "sparse"])
def test_a_step_that_fails_changes_nothing(table):
    net, x, y = network(table), np.array([[1, 2], [3, 1]]), np.array([0, 1])
    net.step(x, y)
    net.step(x, y)
    before = net.params.copy(), state_of(net), net.gradients.copy()
    with pytest.raises(lm.DataError, match="whole numbers"):
        net.step(x + ROWS - 2, y)
    np.testing.assert_array_equal(net.gradients, before[2])
    row = net.param_table["0_W"][3].copy()
    net.param_table["0_W"][3] = np.inf
    with pytest.raises(lm.DivergedError):
        net.step(x, y)
    net.param_table["0_W"][3] = row
    np.testing.assert_array_equal(net.params, before[0])
    np.testing.assert_array_equal(state_of(net), before[1])


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("use", ["twice", "tied", "frozen", "distributed"])
def test_other_uses_of_a_table(use, sparse):
    table = lm.Embedding(ROWS, WIDTH, sparse=sparse)
    first = {"frozen": lm.Frozen(table), "distributed": lm.TimeDistributed(table)}.get(use, table)
    layers = {"table": (first, "x"), "steps": (lm.ActivationLayer("tanh"), "table")}
    if use == "twice":
        layers["again"] = (lm.Shared("table"), "x")
        layers["steps"] = (lm.Multiply(), "table", "again")
    layers["mean"] = (lm.GlobalAvgPool(), "steps")
    if use == "tied":
        layers["scores"] = (lm.Shared("table", transpose=True), "mean")
        layers["out"] = (lm.LossLayer("cross_entropy", "softmax"), "scores")
    else:
        layers["out"] = (lm.Output(3), "mean")
    assert_trains_as_on_numpy(
        lambda **backend: lm.Graph(
            {"x": lm.Tokens()}, layers, "out", seed=1, dtype="float64", **backend
        )
    )


def test_accumulated_batches_are_one_lazy_update():
    x, y = np.arange(32).reshape(8, 4) % 13, np.arange(8) % 3
    whole, parts = network({"sparse": True}), network({"sparse": True})
    for rows in (np.s_[:], np.s_[:4]):
        whole.step(x[rows] // 2, y[rows])
        parts.fit(x[rows] // 2, y[rows], batch_size=len(y[rows]) // 2, accumulate=2, shuffle=False)
    assert_same(whole, parts)


def test_a_sparse_table_is_saved_and_pickled(tmp_path):
    net, (first, second) = network({"sparse": True}), batches(2)
    net.step(first[0], first[1], mask=first[2])
    net.save(tmp_path / "net.lamina")
    copies = [lm.load(tmp_path / "net.lamina"), pickle.loads(pickle.dumps(net))]
    np.testing.assert_array_equal(copies[1].gradients, net.gradients)
    for one in (net, *copies):
        one.step(second[0], second[1], mask=second[2])
    for copy in copies:
        assert_same(copy, net)


@pytest.mark.parametrize("step", [lm.Tokens(3), lm.Tokens(), 3], ids=repr)
def test_a_series_of_sentences(step):
    table, x = lm.Embedding(ROWS, WIDTH), np.arange(24).reshape(2, 4, 3) * 300
    net = lm.Sequential([lm.TimeDistributed(table)], lm.Series(step))
    np.testing.assert_array_equal(net.predict(x), net.param_table["0_W"][x])

    layers = [lm.TimeDistributed([table, lm.LastTimeStep(lm.GRU(2))]), lm.GlobalAvgPool()]
    nets = [
        lm.Sequential([*layers, lm.Output(2)], lm.Series(step), seed=1, dtype="float64", backend=b)
        for b in ("native", "numpy")
    ]
    mask, x[1, 2:] = np.array([[1, 1, 1, 1], [1, 1, 0, 0]]), -1
    for net in nets:
        net.step(x, np.array([0, 1]), mask=mask)
    assert_same(*nets)
    assert np.count_nonzero(nets[0].gradient_table["0_0_W"].any(axis=1)) == 18
