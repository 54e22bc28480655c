"""Whole steps, and `fit`, which starts a step before the last one has ended."""

import signal
import subprocess
import sys

import jax
import numpy as np
import pytest

import lamina as lm
from lamina.backends.jax_backend.plan import JaxPlan, PendingRun

quick = pytest.mark.usefixtures("quick_compiler")

X = np.random.default_rng(0).normal(size=(44, 3))
Y = (X[:, 0] > 0).astype(int)


def build(backend="jax", **options):
    options = {"seed": 0, "dtype": "float64", "updater": lm.Adam(0.01), **options}
    return lm.Sequential([lm.Dense(4, "tanh"), lm.Output(2)], 3, backend=backend, **options)


def assert_same_state(found, expected, tolerance=1e-10):
    assert found.iteration == expected.iteration
    np.testing.assert_allclose(found.params, expected.params, 0, tolerance)
    states = (net._network.progress.state for net in (found, expected))
    np.testing.assert_allclose(*states, 0, tolerance)


@pytest.mark.parametrize(
    ("where", "dtype", "tolerance"),
    [("one_device", "float32", 2e-5), ("every_device", "float64", 1e-10)],
)
def test_fit_agrees_with_numpy_through_every_stage(request, where, dtype, tolerance):
    """With the compiler's defaults. Three devices share a batch evenly, but not the last one."""
    request.getfixturevalue(where)
    layers = [
        lm.Dense(5, bias=False, l2=0.01, constraints=lm.MaxNorm(0.8)),
        lm.BatchNorm(activation="relu"),
        lm.Dropout(0.3),
        lm.Frozen(lm.Dense(4, "tanh")),
        lm.Output(2, updater=lm.Nesterovs(0.05), gradient_normalization=lm.ClipL2(0.1)),
    ]
    options = {"seed": 0, "dtype": dtype, "updater": lm.Adam(lm.ExponentialSchedule(0.05, 0.9))}
    nets = [lm.Sequential(layers, 3, backend=name, **options) for name in ("jax", "numpy")]
    losses = [net.fit(X, Y, epochs=2, batch_size=12)["loss"] for net in nets]
    np.testing.assert_allclose(*losses, tolerance)
    assert_same_state(*nets, tolerance)


@quick
def test_truncation_and_accumulation_agree_with_numpy():
    series, layers = X.reshape(4, 11, 3)[:, :10], [lm.LSTM(2), lm.Output(3, loss="mse")]
    options = {"seed": 0, "dtype": "float64", "truncate": 5}
    nets = [lm.Sequential(layers, lm.Series(3), backend=b, **options) for b in ("jax", "numpy")]
    for net in nets:
        net.fit(series, series)
    assert_same_state(*nets)
    nets = [build(), build("numpy")]
    for net in nets:
        net.fit(X, Y, batch_size=11, accumulate=3)
    assert_same_state(*nets)


@quick
@pytest.mark.parametrize("extra", [0, 1])
def test_devices_share_the_batch(several_devices, monkeypatch, extra):
    programs, jit, rows = [], jax.jit, 3 * jax.local_device_count() + extra

    def recording(function, **options):
        def call(*arguments):
            compiled = jit(function, **options).lower(*arguments).compile()
            programs.append(compiled.as_text())
            return compiled(*arguments)

        return call

    monkeypatch.setattr(jax, "jit", recording)
    build().step(X[:rows], Y[:rows])
    assert "all-reduce" in programs[0]
    assert f"f64[{3 + extra},4]" in programs[0]
    assert f"f64[{rows},4]" not in programs[0]


@quick
def test_a_batch_may_have_fewer_rows_than_there_are_devices(several_devices):
    nets = [build(), build("numpy")]
    for net in nets:
        net.step(X[:1], Y[:1])
    assert_same_state(*nets)


def test_a_step_is_one_program_of_xlas_own_operations(monkeypatch):
    programs, jit = [], jax.jit

    def lowering(function, **options):
        def call(*arguments):
            programs.append(jit(function, **options).lower(*arguments).as_text())
            raise NotImplementedError

        return call

    monkeypatch.setattr(jax, "jit", lowering)
    layers = [lm.Conv2D(2, 2), lm.BatchNorm(), lm.MaxPool2D(2), lm.Reshape((4, 2)), lm.LSTM(2)]
    layers += [lm.GRU(2), lm.Flatten(), lm.Output(2)]
    with pytest.raises(NotImplementedError):
        lm.Sequential(layers, lm.Image(5, 5, 1), backend="jax").step(np.ones((2, 5, 5, 1)), Y[:2])
    counts = {"convolution": 2, "reduce_window": 1, "select_and_scatter": 1, "while": 4}
    assert {op: programs[0].count(f"stablehlo.{op}") for op in counts} == counts
    assert "callback" not in programs[0]


class Watcher(lm.Listener):
    def on_step(self, net, logs):
        assert net.iteration == logs["iteration"]


@quick
@pytest.mark.parametrize(
    ("listeners", "order"),
    [
        ([], "sssfsfff"),
        ([lm.EarlyStopping("loss"), lm.Checkpoint("run.lamina")], "sssfsfff"),
        ([lm.Checkpoint("run.lamina", every=2)], "ssffssff"),
        ([Watcher()], "sf" * 4),
    ],
)
def test_fit_runs_ahead_unless_a_listener_may_look(monkeypatch, tmp_path, listeners, order):
    monkeypatch.chdir(tmp_path)
    events = []

    def note(owner, name, letter):
        method = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a: events.append(letter) or method(*a))

    net = build()
    note(JaxPlan, "_start", "s")
    note(PendingRun, "finish", "f")
    net.fit(X, Y, batch_size=11, listeners=listeners, progress=True)
    assert "".join(events).endswith(order)


def batches(third):
    """Six batches in arrays that are reused. `third` stands for the third."""
    x, y = np.empty((7, 3)), np.empty(7, int)
    for start in range(0, 42, 7):
        x[:], y[:] = X[start : start + 7], Y[start : start + 7]
        yield third(x, y) if start == 14 else lm.Batch(x, y)


@quick
@pytest.mark.parametrize(
    ("third", "error", "message"),
    [
        (lambda x, y: lm.Batch(x * [1, np.nan, 1], y), lm.DataError, r"batch 3 .* NaN at \[0, 1\]"),
        (lambda x, y: lm.Batch(x, y + 2), lm.DataError, "batch 3 .* a class from 0 to 1"),
        (lambda x, y: lm.Batch(x, y, weight=np.full(7, 1e300)), lm.DivergedError, "iteration 2"),
        (lambda x, y: lm.Batch(x[:, :2], y), lm.ShapeError, r"\(7, 2\)"),
    ],
    ids=["nan", "class", "divergence", "shape"],
)
def test_nothing_is_committed_from_a_bad_batch_on(third, error, message):
    nets = [build(), build("numpy")]
    for net in nets:
        with pytest.raises(error, match=message):
            net.fit(batches(third))
    assert nets[0].iteration == 2
    assert_same_state(*nets)
    for net in nets:
        net.step(X[:7], Y[:7])
    assert_same_state(*nets)


@quick
def test_a_new_layer_and_a_schedule_that_has_ended_agree_with_numpy():
    base = build("numpy", updater=lm.Adam(lm.CosineSchedule(0.05, 4)))
    base.fit(X, Y, epochs=2)
    edited = base.replace(-1, lm.Output(2, init="he"))
    nets = [edited.with_options(backend=backend) for backend in ("jax", "numpy")]
    for net in nets:
        net.fit(X, Y, batch_size=11)
    assert_same_state(*nets)
    assert (nets[0].params != edited.params).all()


@quick
def test_an_update_that_overflows_changes_nothing():
    net = build(updater=lm.Sgd(1e37), dtype="float32", reduction="sum")
    before = net.params.copy()
    with pytest.raises(lm.DivergedError, match="the update of"):
        net.fit(np.tile(X, (99, 1)), np.tile(Y, 99), batch_size=2178)
    assert net.iteration == 0 and (net.params == before).all()


@quick
def test_an_interrupted_run_resumes_exactly(tmp_path):
    class Interrupter(lm.Listener):
        may_lag = True

        def on_step(self, net, logs):
            if logs["iteration"] == 2:
                signal.raise_signal(signal.SIGINT)

    net, unbroken, path = build(), build("numpy"), tmp_path / "run.lamina"
    with pytest.raises(KeyboardInterrupt):
        net.fit(X, Y, batch_size=4, listeners=[Interrupter(), lm.Checkpoint(path)])
    assert 2 <= net.iteration < 11
    resumed = build()
    losses = resumed.fit(X, Y, batch_size=4, resume=path)["loss"]
    np.testing.assert_allclose(losses, unbroken.fit(X, Y, batch_size=4)["loss"])
    assert_same_state(resumed, unbroken)


@quick
def test_a_checkpoint_holds_its_own_step_although_later_ones_were_read(tmp_path):
    def failing(batches):
        yield from batches[:7]
        raise OSError("the disk is gone")

    data, path = [lm.Batch(X[i : i + 4], Y[i : i + 4]) for i in range(0, 44, 4)], tmp_path / "run"
    net, unbroken = build(), build("numpy")
    with pytest.raises(OSError, match="gone"):
        net.fit(failing(data), listeners=[lm.Checkpoint(path, every=5)])
    assert (lm.load(path).iteration, net.iteration) == (5, 7)
    np.testing.assert_allclose(
        net.fit(iter(data), resume=path)["loss"], unbroken.fit(iter(data))["loss"]
    )
    assert_same_state(net, unbroken)


@quick
def test_bfloat16_rounds_the_operands_of_products_alone():
    layers = [lm.Conv2D(2, 2), lm.Reshape((4, 2)), lm.LSTM(2), lm.Flatten(), lm.Output(2)]
    x, nets = X.reshape(-1)[:126].reshape(7, 3, 3, 2), []
    for options in ({"backend": "numpy"}, {"backend": "jax", "precision": "bfloat16"}):
        nets.append(lm.Sequential(layers, lm.Image(3, 3, 2), seed=0, **options))
        nets[-1].compute_gradients(x, Y[:7])
    exact, rounded = (net.gradients for net in nets)
    assert 1e-4 < np.linalg.norm(rounded - exact) / np.linalg.norm(exact) < 3e-2

    dense = lm.Sequential([lm.Dense(1)], 1, backend="jax", precision="bfloat16")
    dense.params = [1 + 2**-10, 2**-20]
    assert dense.predict(np.ones((1, 1))) == 1 + 2**-20


class Untraced(lm.Activation):
    traceable = False

    def forward(self, x):
        if x.max() > 1e3:
            raise OverflowError("too large")
        return np.tanh(x)

    def backward(self, x, epsilon):
        return epsilon / np.cosh(x) ** 2


@quick
def test_host_calls_keep_float64_and_their_errors(devices):
    options = {"input": 3, "seed": 0, "dtype": "float64"}
    net = lm.Sequential([lm.Dense(4, Untraced()), lm.Output(2)], backend="jax", **options)
    traced = lm.Sequential([lm.Dense(4, "tanh"), lm.Output(2)], backend="numpy", **options)
    for one in (net, traced):
        one.fit(X, Y, batch_size=11)
    with pytest.raises(OverflowError, match="too large"):
        net.step(X[:11] * 1e6, Y[:11])
    assert_same_state(net, traced)


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    with pytest.raises(ImportError, match=r"pip install .*\[jax\]"):
        build()


def test_jax_is_imported_on_use_and_keeps_its_configuration():
    program = """if True:
        import os, sys, lamina as lm
        lm.Sequential([lm.Dense(1)], 1)
        assert "jax" not in sys.modules
        import jax
        jax.devices()
        before = dict(jax.config.values), dict(os.environ)
        lm.Sequential([lm.Dense(1)], 1, backend="jax", dtype="float64").predict([[1.0]])
        assert (jax.config.values, os.environ) == before
        assert jax.numpy.asarray(1.0).dtype == "float32"
    """
    subprocess.run([sys.executable, "-c", program], check=True)


@quick
def test_a_sparse_table_is_updated_lazily():
    layers = [lm.Embedding(50, 3, sparse=True), lm.GlobalAvgPool(), lm.Output(2)]
    tokens = np.random.default_rng(0).integers(50, size=(44, 2))
    nets = [
        lm.Sequential(layers, lm.Tokens(), backend=name, seed=0, dtype="float64")
        for name in ("jax", "native")
    ]
    for net in nets:
        net.fit(tokens, Y, batch_size=11)
    assert_same_state(*nets)
