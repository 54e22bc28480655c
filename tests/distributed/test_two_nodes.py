"""Training and predicting on a real cluster, against one process. Ray is slow to start, so these
tests share the cluster, and its two workers."""

import copy
import os
import signal
import tempfile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sockets import addresses_of

import lamina as lm
from lamina.distributed.exchange import GradientExchange

ray = pytest.importorskip("ray")
psutil = pytest.importorskip("psutil")
pytestmark = [
    pytest.mark.posix,
    pytest.mark.xdist_group("ray"),
    pytest.mark.filterwarnings(r"ignore::DeprecationWarning:ray\.data"),  # About its own defaults.
    pytest.mark.filterwarnings(r"ignore:os\.fork\(\) was called"),  # JAX's, when Ray starts a node.
]

NODE = {
    "num_cpus": 1,
    "object_store_memory": 80 << 20,
    "include_dashboard": False,
    "include_log_monitor": False,
    "resources": {"TPU": 0},
}
WIDE = 520  # Two such layers make a vector that is exchanged in shards.
RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(45, 5)), RNG.integers(3, size=45)
SERIES = [RNG.normal(size=(length, 2)) for length in RNG.integers(2, 9, size=21)]
STEP_LABELS = [(series[:, 0] > 0).astype(int) for series in SERIES]


@pytest.fixture(scope="module")
def nodes():
    from ray.cluster_utils import Cluster

    from lamina.distributed.connection import confined, connect

    # A short path, since Ray keeps sockets there.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder, confined():
        os.environ["RAY_TMPDIR"] = folder  # `confined` puts the environment back.
        nodes = Cluster(enable_token_auth=False)
        try:
            nodes.add_node(**NODE, no_monitor=True)
            nodes.add_node(**NODE)
            os.environ["RAY_ADDRESS"] = nodes.address
            connect()
            yield nodes
        finally:
            ray.shutdown()
            nodes.shutdown()


@pytest.fixture(scope="module")
def cluster(nodes):
    with lm.Ray(workers=2) as cluster:
        yield cluster


def averaging(cluster, every):
    """The same workers, in the other mode."""
    other = copy.copy(cluster)
    other.average_every = every
    return other


def in_workers(cluster, function):
    return ray.get([one.__ray_call__.remote(function) for one in cluster._pools[0].workers()])


def network(*middle, width=8, **options):
    layers = [lm.Dense(width, activation="tanh"), *middle, lm.Output(3, loss="cross_entropy")]
    return lm.Sequential(layers, input=5, **{"seed": 1, "dtype": "float64", **options})


def recurrent(**options):
    layers = [lm.LSTM(4), lm.Dropout(0.2), lm.Output(2, loss="cross_entropy")]
    return lm.Sequential(layers, input=lm.Series(2), seed=1, dtype="float64", **options)


def dataset(edges=(10, 11, 30), **columns):
    """Uneven blocks, put together without Ray's tasks, for which the workers leave no CPU."""
    from ray.data.block import BlockAccessor

    spans = zip((0, *edges), (*edges, None), strict=True)
    tables = [{name: one[low:high] for name, one in columns.items()} for low, high in spans]
    return ray.data.from_blocks([BlockAccessor.batch_to_block(table) for table in tables])


def assert_trains_alike(net, cluster, *data, listeners=list, tolerance=1e-12, **options):
    alone = copy.deepcopy(net)
    expected = alone.fit(*data, epochs=2, listeners=listeners(), **options)
    history = net.fit(*data, epochs=2, listeners=listeners(), cluster=cluster, **options)
    assert_allclose(net.params, alone.params, atol=tolerance, rtol=0)
    assert (net.iteration, net.epoch) == (alone.iteration, alone.epoch)
    assert list(history) == list(expected)
    for name in expected:
        assert_allclose(history[name], expected[name], atol=tolerance)


class At(lm.Listener):
    def __init__(self, iteration, action):
        self.iteration, self.action = iteration, action

    def on_step(self, net, logs):
        return self.action(net) if logs["iteration"] == self.iteration else None


def test_the_workers_are_on_two_nodes_that_use_loopback_alone(nodes, cluster):
    places = in_workers(cluster, lambda _: ray.get_runtime_context().get_node_id())
    assert set(places) == {node.node_id for node in nodes.list_all_nodes()}
    assert len(set(places)) == 2
    assert addresses_of(psutil.Process()) - {"::1"} == {"127.0.0.1"}


# Synchronous training


def test_a_sparse_table_is_lazy_over_the_whole_batch(cluster):
    layers = [lm.Embedding(60, 3, sparse=True), lm.GlobalAvgPool(), lm.Output(3)]
    net = lm.Sequential(layers, lm.Tokens(), seed=1, dtype="float64")
    tokens = np.random.default_rng(0).integers(60, size=(len(Y), 2))
    assert_trains_alike(net, cluster, tokens, Y, batch_size=7)


@pytest.mark.parametrize("batch_size", [7, 11])  # The last has 3 rows; or 1, and a worker has none.
def test_it_equals_one_process_with_dropout_and_uneven_batches(cluster, batch_size):
    net = network(lm.Dropout(0.4), lm.Dense(WIDE, weight_noise=lm.DropConnect(0.2)), width=WIDE)
    assert GradientExchange(net._network).shard_count(2) == 2
    assert_trains_alike(net, cluster, X, Y, batch_size=batch_size)


def test_a_new_layer_and_a_schedule_that_has_ended_train_as_in_one_process(cluster):
    net = network(updater=lm.Adam(lm.CosineSchedule(0.05, 4)))
    net.fit(X, Y, epochs=2)
    net = net.replace(-1, lm.Output(3, init="he"))
    before = net.params.copy()
    assert_trains_alike(net, cluster, X, Y, batch_size=16)
    assert (net.params != before).all()


def test_a_worker_with_one_row_does_not_move_batch_norms_statistics(cluster):
    net = network(lm.BatchNorm(decay=0))
    with pytest.raises(lm.DataError, match="one value per channel"):
        net.fit(X, Y, batch_size=2, cluster=cluster)
    seen = net.activations(X[:2])["0"]
    net.fit(X[:3], Y[:3], batch_size=3, shuffle=False, cluster=cluster)
    assert_allclose(net[1].param_table["var"], (2 * seen.var(axis=0) + 1) / 3)


def test_float32_equals_one_process_within_rounding_over_several_chunks(cluster):
    assert_trains_alike(network(dtype="float32"), cluster, X, Y, batch_size=2, tolerance=1e-6)


def test_the_options_of_fit_and_of_the_update_hold(cluster):
    net = network(
        lm.Dropout(0.3),
        normalizer=lm.Standardize(),
        l2=0.01,
        gradient_normalization=lm.ClipL2(0.1),
        constraints=[lm.MaxNorm(0.8)],
        updater=lm.Nesterovs(lm.ExponentialSchedule(0.1, 0.9)),
    )
    weights = {"class_weight": "balanced", "sample_weight": np.linspace(0, 2, len(X))}
    labels = np.array(["a", "b", "c"])[Y]
    assert_trains_alike(
        net, cluster, X, labels, batch_size=5, accumulate=3, validation=0.2, **weights
    )


def test_series_of_unequal_length_equal_one_process(cluster):
    assert_trains_alike(recurrent(), cluster, SERIES, STEP_LABELS, batch_size=5)


def test_a_stream_may_reuse_its_arrays(cluster):
    class Reader:
        def __iter__(self):
            x, y = X[:9].copy(), Y[:9].copy()
            for start in range(0, 45, 9):
                x[:], y[:] = X[start : start + 9], Y[start : start + 9]
                yield lm.Batch(x, y)

    alone, net = network(), network()
    alone.fit(X, Y, batch_size=9, shuffle=False, accumulate=2)
    net.fit(Reader(), accumulate=2, cluster=cluster)
    assert_allclose(net.params, alone.params, atol=1e-12)
    assert_allclose(net.predict(Reader(), cluster=cluster), alone.predict(X), atol=1e-12)


def test_frozen_layers_stay_as_they_are(cluster):
    net = network(lm.Dense(4), lm.Dense(4)).freeze(1)
    frozen = net[1].params.copy()
    assert_trains_alike(net, cluster, X, Y, batch_size=16)
    assert_array_equal(net[1].params, frozen)


def test_batch_norm_sees_a_workers_rows_as_it_does_under_accumulation(cluster):
    shared, accumulated, whole = (network(lm.BatchNorm()) for _ in range(3))
    shared.fit(X[:40], Y[:40], epochs=2, batch_size=10, cluster=cluster)
    accumulated.fit(X[:40], Y[:40], epochs=2, batch_size=5, accumulate=2)
    whole.fit(X[:40], Y[:40], epochs=2, batch_size=10)
    assert_allclose(shared.params, accumulated.params, atol=1e-9)
    assert not np.allclose(shared.params, whole.params, atol=1e-4)


def test_what_listeners_do_reaches_the_workers(cluster):
    def listeners():
        return [
            At(2, lambda net: net[0].params.fill(0.1)),
            At(4, lambda net: net.set_learning_rate(0.1)),
            At(5, lambda _: network(width=2).evaluate(X, Y, cluster=cluster)),
            At(8, lambda net: lm.STOP),
        ]

    assert_trains_alike(network(), cluster, X, Y, batch_size=8, listeners=listeners)


def test_after_ctrl_c_the_checkpoint_resumes_with_or_without_workers(cluster, tmp_path):
    unbroken, path = network(lm.Dropout(0.3)), tmp_path / "run.lamina"
    run = {"x": X, "y": Y, "epochs": 2, "batch_size": 8}
    unbroken.fit(**run)
    listeners = [lm.Checkpoint(path), At(8, lambda _: signal.raise_signal(signal.SIGINT))]
    with pytest.raises(KeyboardInterrupt):
        network(lm.Dropout(0.3)).fit(**run, listeners=listeners, cluster=cluster)
    assert lm.load(path).iteration == 8
    for where in (cluster, None):
        resumed = network(lm.Dropout(0.3))
        resumed.fit(**run, resume=path, cluster=where)
        assert_allclose(resumed.params, unbroken.params, atol=1e-12)
    with pytest.raises(lm.ConfigError, match="average_every was None, not 2"):
        resumed.fit(**run, resume=path, cluster=averaging(cluster, 2))


# Parameter averaging


def test_parameters_and_updater_state_are_averaged_by_rows(cluster):
    """Against momentum worked out here, on batches of 5 rows that are shared as 3 and 2."""
    net = network(updater=lm.Nesterovs(0.1, 0.9))
    probe, w, v = network(), net.params.copy(), 0
    history = net.fit(X[:25], Y[:25], batch_size=5, shuffle=False, cluster=averaging(cluster, 3))
    loss = 0
    for starts in ((0, 5, 10), (15, 20)):
        ends = []
        for low, high in ((0, 3), (3, 5)):
            probe.params, own = w, v
            for start in starts:
                rows = slice(start + low, start + high)
                loss += probe.compute_gradients(X[rows], Y[rows]) * (high - low) / 25
                own = 0.9 * own - 0.1 * probe.gradients
                probe.params += 0.9 * own - 0.1 * probe.gradients
            ends.append(np.array([probe.params, own]) * (high - low) / 5)
        w, v = sum(ends)
    assert_allclose(net.params, w, atol=1e-12)
    assert (net.iteration, history["loss"]) == (5, [pytest.approx(loss)])


def test_listeners_are_told_of_each_exchange(cluster):
    seen = []

    class Note(lm.Listener):
        def on_start(self, net, logs):
            seen.append(logs["steps"])

        def on_step(self, net, logs):
            seen.append((logs["step"], logs["iteration"]))

    network().fit(X, Y, batch_size=9, listeners=[Note()], cluster=averaging(cluster, 2))
    assert seen == [3, (1, 2), (2, 4), (3, 5)]


def test_averaging_each_step_of_plain_descent_equals_one_process(cluster):
    net = network(lm.Dropout(0.3), lm.Dense(WIDE), width=WIDE, updater=lm.Sgd(0.01))
    assert_trains_alike(net, averaging(cluster, 1), X, Y, batch_size=11)


def test_truncation_needs_averaging(cluster):
    alone, net = recurrent(truncate=3), recurrent(truncate=3)
    with pytest.raises(lm.ConfigError, match="average_every=1"):
        net.fit(SERIES, STEP_LABELS, cluster=cluster)
    before = net.loss(SERIES, STEP_LABELS)
    alone.fit(SERIES, STEP_LABELS, epochs=2, batch_size=8)
    net.fit(SERIES, STEP_LABELS, epochs=2, batch_size=8, cluster=averaging(cluster, 2))
    assert net.iteration == alone.iteration > 6
    assert net.loss(SERIES, STEP_LABELS) < before


# Predicting and evaluating


def test_prediction_and_evaluation_are_shared_and_equal_one_process(cluster, rng):
    x, y = rng.normal(size=(300, 5)), rng.integers(3, size=300)
    net = network(lm.BatchNorm())
    assert_allclose(net.predict(x, cluster=cluster), net.predict(x), atol=1e-14)
    for size in (None, 7):
        found, expected = net.evaluate(x, y, size, cluster=cluster), net.evaluate(x, y)
        assert (str(found), found.loss) == (str(expected), pytest.approx(expected.loss))

    # Each process traces the function for itself, and so has its own number in the program.
    signed = lm.Sequential([lm.ActivationLayer(lambda x: x * 0 + os.getpid())], input=5)
    pids = in_workers(cluster, lambda _: os.getpid())
    assert_array_equal(signed.predict(x, cluster=cluster)[:, 0], np.repeat(pids, 150))


def test_masked_series_are_predicted_and_evaluated_alike(cluster):
    net = recurrent()
    assert_allclose(net.predict(SERIES, cluster=cluster), net.predict(SERIES), atol=1e-14)
    expected = net.evaluate(SERIES, STEP_LABELS)
    ragged = {"x": np.array(SERIES, object), "y": np.array(STEP_LABELS, object)}
    assert str(net.evaluate(dataset(edges=(1, 9), **ragged), cluster=cluster)) == str(expected)


# Ray Datasets


def test_a_ray_dataset_trains_on_batches_made_from_each_shard(cluster):
    """45 rows in batches of 7: the workers give 4 and 3 rows to each, then 2 and 1."""
    weight = np.linspace(0, 2, len(X))
    first, second = np.arange(26), np.arange(26, 45)
    order = [np.r_[first[4 * t :][:4], second[3 * t :][:3]] for t in range(7)]
    alone, net = (network(lm.Dropout(0.3), normalizer=lm.Standardize()) for _ in range(2))
    batches = [lm.Batch(X[rows], Y[rows], weight=weight[rows]) for rows in order]
    options = {"epochs": 2, "batch_size": 7, "shuffle": False, "class_weight": [1, 2, 3]}
    expected = alone.fit(batches, validation=(X, Y), **options)

    held = []
    shards = lambda worker: [one.shard.stores.x for one in worker._replicas.values()]  # noqa: E731
    history = net.fit(
        dataset(x=X, y=Y, weight=weight),
        validation=dataset(x=X, y=Y),
        listeners=[At(1, lambda _: held.extend(in_workers(cluster, shards)))],
        cluster=cluster,
        **options,
    )
    assert_allclose(net.params, alone.params, atol=1e-12)
    assert_allclose(history["val_loss"], expected["val_loss"])
    assert_array_equal(held[0], [X[first]])
    assert_array_equal(held[1], [X[second]])


def test_a_ray_dataset_is_shuffled_anew_and_whole_in_each_epoch(cluster):
    net, firsts = network(updater=lm.Sgd(0)), []
    listeners = [At(i, lambda net: firsts.append(net.gradients.copy())) for i in (1, 6)]
    history = net.fit(
        dataset(x=X, y=Y), epochs=2, batch_size=9, listeners=listeners, cluster=cluster
    )
    assert_allclose(history["loss"], [net.loss(X, Y)] * 2)
    assert not np.allclose(*firsts)


def test_a_run_on_a_ray_dataset_resumes_in_mid_epoch_on_the_same_shards(cluster, tmp_path):
    unbroken, net, path = network(), network(), tmp_path / "run.lamina"
    run = {"x": dataset(x=X, y=Y), "epochs": 2, "batch_size": 8, "cluster": cluster}
    unbroken.fit(**run)
    network().fit(**run, listeners=[lm.Checkpoint(path), At(9, lambda _: lm.STOP)])
    net.fit(**run, resume=path)
    assert_array_equal(net.params, unbroken.params)
    with pytest.raises(lm.ConfigError, match="shards was 2, not 3"):
        net.fit(**run | {"cluster": lm.Ray(3)}, resume=path)


def test_a_lazy_dataset_with_several_inputs_is_predicted_in_order(cluster):
    nodes = {"both": (lm.Merge(), "a", "b"), "out": (lm.Output(3, loss="cross_entropy"), "both")}
    net = lm.Graph({"a": 2, "b": 3}, nodes, ["out"], seed=1)
    expected = net.predict({"a": X[:, :2], "b": X[:, 2:]})
    in_workers(cluster, lambda _: None)  # They hold every CPU, and must make way for the map.
    lazy = dataset(x=X).map_batches(lambda rows: {"x_a": rows["x"][:, :2], "x_b": rows["x"][:, 2:]})
    assert_allclose(net.predict(lazy, cluster=cluster), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"image": X, "y": Y}, {}, r"needs a column 'x'.*\['image', 'y'\]"),
        ({"x": X}, {"y": Y}, "carries its own y"),
        ({"x": X}, {}, "labels y are missing"),
        ({"x": X, "y": Y.astype(str)}, {}, "cannot have text labels"),
        ({"x": X, "y": Y + 9 * (np.arange(45) == 40)}, {}, r"from row 23 .* at \[17\]"),
        ({"x": X, "y": Y}, {"cluster": None}, r"add cluster=lm\.Ray"),
    ],
)
def test_a_faulty_ray_dataset_is_refused(cluster, columns, options, message):
    net = network()
    with pytest.raises(lm.DataError, match=message):
        net.fit(dataset(**columns), **{"cluster": cluster, **options})
    assert net.iteration == 0


def test_numbered_classes_and_large_offsets_reach_the_workers(cluster):
    far, net = X + 1.7e9, network(dtype="float32", normalizer=lm.Standardize().fitted(X + 1.7e9))
    near = network(dtype="float32", normalizer=lm.Standardize().fitted(X))
    net.schema = lm.data.Schema.of_labels(["1", "2", "3"])
    net.fit(dataset(x=far, y=Y + 1), batch_size=45, cluster=cluster)
    net.fit(far, Y + 1, batch_size=45, cluster=cluster)
    near.fit(X, Y, 2, batch_size=45)
    assert_allclose(net.predict(far, cluster=cluster), near.predict(X), atol=1e-5)
    found = net.evaluate(dataset(x=far, y=Y + 1), cluster=cluster)
    assert found.loss == pytest.approx(near.loss(X, Y), abs=1e-5)


# Failures


@pytest.mark.parametrize("every", [None, 2])
def test_a_killed_worker_is_replaced_and_the_result_is_the_same(cluster, every, caplog):
    """In one mode with arrays, and in the other with a shard that has to be read again."""
    data = dataset(x=X, y=Y) if every else lm.Batch(X, Y)
    run = {"epochs": 2, "batch_size": 8, "cluster": averaging(cluster, every)}
    unbroken, net = network(lm.Dropout(0.3)), network(lm.Dropout(0.3))
    expected = unbroken.fit(data, **run)
    pids = in_workers(cluster, lambda _: os.getpid())
    history = net.fit(data, listeners=[At(8, lambda _: os.kill(pids[1], signal.SIGKILL))], **run)
    assert_array_equal(net.params, unbroken.params)
    assert history == expected
    assert "A worker was lost at iteration 8" in caplog.text
    assert [pid in pids for pid in in_workers(cluster, lambda _: os.getpid())] == [True, False]


def test_a_node_that_goes_in_mid_epoch_is_replaced(nodes, cluster):
    def swap(net):
        nodes.remove_node(*nodes.worker_nodes)
        nodes.add_node(**NODE)

    unbroken, net = (network(lm.Dense(WIDE), width=WIDE) for _ in range(2))
    unbroken.fit(X, Y, batch_size=8)
    net.fit(X, Y, batch_size=8, listeners=[At(3, swap)], cluster=cluster)
    assert_allclose(net.params, unbroken.params, atol=1e-12)


def in_workers_only(action):
    """An activation that does this on real data, in any process but this one."""
    here = os.getpid()

    class Troubled(lm.Activation):
        traceable = False

        def forward(self, x):
            return x if os.getpid() == here else action()

        def backward(self, x, epsilon):
            return epsilon

    return lm.ActivationLayer(Troubled())


def test_work_that_keeps_killing_workers_ends_the_run(cluster, monkeypatch):
    monkeypatch.setattr("lamina.distributed.job.ATTEMPTS", 2)
    with pytest.raises(lm.LaminaError, match="Workers died 2 times") as raised:
        network(in_workers_only(lambda: os._exit(1))).predict(X, cluster=cluster)
    assert isinstance(raised.value.__cause__, ray.exceptions.RayActorError)


def test_an_error_in_a_worker_arrives_as_itself_with_its_traceback(cluster):
    def consult_the_oracle():
        raise ZeroDivisionError("no oracle on this node")

    net = network(in_workers_only(consult_the_oracle))
    with pytest.raises(ZeroDivisionError, match="no oracle on this node") as raised:
        net.fit(X, Y, cluster=cluster)
    assert "in consult_the_oracle" in str(raised.value.__cause__)
    assert net.iteration == 0


def test_bad_data_is_placed_as_in_one_process(cluster):
    x = np.tile(X, (4, 1))
    x[170, 2] = np.nan
    with pytest.raises(lm.DataError, match=r"x has NaN at \[170, 2\]"):
        network().predict(x, cluster=cluster)
    batches = [lm.Batch(x[:10], Y[:10]), lm.Batch(x[162:172], Y[:10])]
    with pytest.raises(lm.DataError, match=r"In batch 2 of epoch 1: x has NaN at \[8, 2\]"):
        network().fit(batches, cluster=cluster)
    with pytest.raises(lm.ShapeError, match="x has 10 examples"):
        network().fit([lm.Batch(X[:10], Y[:12])], cluster=cluster)


@pytest.mark.parametrize("every", [None, 2])
def test_a_step_that_diverges_changes_nothing(cluster, every):
    net = lm.Sequential([lm.Output(1, loss="mse")], input=5, seed=1)
    before = net.params.copy()
    with pytest.raises(lm.DivergedError, match="iteration 0"):
        net.fit(X * 1e30, X[:, :1], cluster=averaging(cluster, every))
    assert_array_equal(net.params, before)


def test_what_cannot_work_is_refused(cluster):
    with pytest.raises(lm.ConfigError, match="batch_size=1 is too small for 2"):
        network().fit(X, Y, batch_size=1, cluster=cluster)
    with pytest.raises(lm.ConfigError, match="accumulate must be 1"):
        network().fit(X, Y, accumulate=2, cluster=averaging(cluster, 2))
    with pytest.raises(lm.ConfigError, match=r"like lm\.Ray\(workers=4\), not 4"):
        network().predict(X, cluster=4)
    with pytest.raises(lm.ConfigError, match="workers"):
        lm.Ray(0)
    with pytest.raises(UserWarning, match="CPUs for 0 workers with threads=2"):
        network().predict(X, cluster=lm.Ray(1, threads=2))
