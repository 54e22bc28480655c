"""Users' own activations, losses and layers."""

import numpy as np
import pytest
import scipy.special
from tracing import finite_differences

import lamina as lm
from lamina.execution.compiler import compiler_of
from lamina.execution.feed import feed_of
from lamina.execution.tasks import Predict


class BinaryStep(lm.Activation):
    def forward(self, x):
        return np.ones(x.shape) * (x > 0)

    def backward(self, x, epsilon):
        return np.zeros(x.shape)


class Erf(lm.Activation):
    def forward(self, x):
        return 1 - scipy.special.erfc(x)

    def backward(self, x, epsilon):
        return epsilon * 2 / np.sqrt(np.pi) * np.exp(-x * x)


class Scale(lm.Layer):
    shift: float = 0.0

    def parameters(self, shape):
        return {"g": lm.Param(shape[-1:], init="ones")}

    def forward(self, p, x, context):
        return x * p["g"] + self.shift


def ops_of(net, x):
    feed = feed_of(net._network.blueprint, lm.Batch(x))
    return {
        node.op.name
        for node in compiler_of(net._network).call(Predict(), feed).traced.program.nodes
    }


def assert_gradients_are_right(net, x, y):
    net.compute_gradients(x, y)
    expected = finite_differences(lambda: net.loss(x, y, training=True), net.params)
    np.testing.assert_allclose(net.gradients, expected, rtol=1e-5, atol=1e-8)


@pytest.fixture
def x(rng):
    return rng.normal(size=(4, 8))


STEP_OPTIONS = {
    "seed": 123,
    "updater": lm.Adam(),
    "gradient_normalization": lm.RenormalizeL2(per="layer"),
    "init": "xavier_uniform",
}


def test_binary_step(x, tmp_path):
    chain = lm.Sequential([lm.Dense(8, "sigmoid"), lm.Dense(8, BinaryStep())], 8, **STEP_OPTIONS)
    nodes = {
        "0": (lm.Dense(8, "sigmoid"), "x"),
        "1": (lm.Dense(8), "0"),
        "step": (lm.ActivationLayer(BinaryStep()), "1"),
    }
    for net in (chain, lm.Graph({"x": 8}, nodes, ["step"], **STEP_OPTIONS)):
        p = net.param_table
        expected = scipy.special.expit(x @ p["0_W"] + p["0_b"]) @ p["1_W"] + p["1_b"] > 0
        assert set(np.unique(expected)) == {False, True}
        np.testing.assert_array_equal(net.predict(x), expected)
        assert "host_call" not in ops_of(net, x)

        net, y = net.append(lm.Output(3)), np.array([0, 0, 0, 0])
        below = net.params[:144].copy()
        losses = [net.step(x, y) for _ in range(30)]
        assert losses[-1] < losses[0]
        assert not net.gradients[:144].any() and net.gradients[144:].any()
        np.testing.assert_array_equal(net.params[:144], below)
        net.save(tmp_path / "step.lamina")
        loaded = lm.load(tmp_path / "step.lamina", custom={"BinaryStep": BinaryStep})
        np.testing.assert_array_equal(loaded.predict(x), net.predict(x))


def changes_its_input(x):
    x *= 2
    x[x < 0] = 0
    return x


def clears_by_joined_booleans(x):
    x[np.concatenate([x[:, 4:] > 0, (x < 0)[:, [3, 2, 1, 0]]], axis=1)] = 0
    return x


KEPT = {}


def keeps_its_result(x):
    KEPT["last"] = x + 1
    return KEPT["last"]


def reuses_a_buffer(x):
    return np.add(x, 1, out=KEPT.setdefault(int(x.shape[0]), np.empty(x.shape)))


RETURNS = {
    "a new array": lambda x: x * np.tanh(x),
    "its input": lambda x: x,
    "its input, changed": changes_its_input,
    "a view": lambda x: x[:, ::-1],
    "a broadcast": lambda x: np.broadcast_to(x.sum(axis=1, keepdims=True), x.shape),
    "a scalar": lambda x: 2.5,
    "a constant": lambda x: np.full(x.shape, 3),
    "booleans": lambda x: x > 0,
    "its input, less what joined booleans pick": clears_by_joined_booleans,
    "integers": lambda x: (3 * x).astype(np.int8),
    "an array that it keeps": keeps_its_result,
    "a buffer that it reuses": reuses_a_buffer,
}


@pytest.mark.parametrize("backend", ["native", "numpy"])
@pytest.mark.parametrize("on_host", [False, True])
@pytest.mark.parametrize("function", RETURNS.values(), ids=RETURNS)
def test_an_activation_may_return_anything(function, on_host, backend, x):
    class Own(lm.Activation):
        traceable = not on_host

        def forward(self, x):
            return function(x)

    nodes = {
        "plain": (lm.Dense(8), "x"),
        "inside": (lm.Dense(8, Own()), "x"),
        "alone": (lm.ActivationLayer(Own()), "plain"),
        "again": (lm.ActivationLayer(Own()), "x"),
        "beside": (lm.Add(), "plain", "x"),
    }
    net = lm.Graph({"x": 8}, nodes, list(nodes)[1:], dtype="float64", backend=backend)
    given, p = x.copy(), net.param_table
    found = net.predict(given)
    net.predict(-given)
    np.testing.assert_array_equal(given, x)
    np.testing.assert_allclose(found["beside"], x @ p["plain_W"] + x)
    for name, source in {
        "inside": x @ p["inside_W"],
        "alone": x @ p["plain_W"],
        "again": x,
    }.items():
        np.testing.assert_allclose(found[name], np.broadcast_to(function(source.copy()), x.shape))


def test_an_untraceable_activation_predicts_and_says_what_training_needs(x):
    net = lm.Sequential([lm.Dense(3, scipy.special.erfc), lm.Output(2)], 8)
    expected = scipy.special.erfc(x @ net.param_table["0_W"])
    np.testing.assert_allclose(net.activations(x)["0"], expected, atol=1e-6)
    with pytest.raises(lm.ConfigError, match=r"layer 0 \(Dense\).*erfc cannot be traced.*backward"):
        net.step(x, [0, 1, 0, 1])
    assert net.freeze(0).step(x, [0, 1, 0, 1]) > 0


def test_an_untraceable_activation_trains_with_a_backward(x):
    net = lm.Sequential([lm.Dense(3, Erf()), lm.Output(2)], 8, dtype="float64")
    assert_gradients_are_right(net, x, [0, 1, 0, 1])


class Cubed(lm.Activation):
    def forward(self, x):
        return x**3 / 9

    def backward(self, x, epsilon):
        return epsilon * x * x / 3


@pytest.mark.parametrize("activation", ["softplus", "mish", Cubed(), Erf()], ids=str)
def test_a_stated_gradient_is_right_inside_a_loop(activation, x):
    layers = [lm.GRU(2, activation), lm.Output(2)]
    net = lm.Sequential(layers, lm.Series(2), dtype="float64", seed=0)
    assert_gradients_are_right(net, x.reshape(4, 4, 2), np.eye(4))


def test_untraced_code_sees_only_real_data_in_the_working_workspace(x):
    seen = []

    class Spy(lm.Activation):
        traceable = False

        def forward(self, x):
            seen.append((np.array(x).tolist(), lm.workspace_of(x * 2)))
            return x

    lm.Sequential([lm.ActivationLayer(Spy())], 8, dtype="float64").predict(x)
    ((values, where),) = seen
    assert values == x.tolist()
    assert getattr(where, "name", where) == "working"


def test_an_error_in_untraced_code_reaches_the_caller_and_changes_nothing(x):
    def fails(x):
        raise KeyError("mine")

    net = lm.Sequential([lm.ActivationLayer(fails), lm.Output(2)], 8)
    before = net.params.copy()
    with pytest.raises(KeyError, match="mine"):
        net.step(x, [0, 1, 0, 1])
    np.testing.assert_array_equal(net.params, before)


def test_impure_code_is_pointed_to_the_context():
    with pytest.raises(lm.ConfigError, match=r"layer 0 .*context\.random"):
        lm.Sequential([lm.Dense(3, lambda x: x + np.random.rand(*x.shape))], 8)


def test_context_random_draws_anew_at_each_step():
    def noisy(x, context):
        return x + context.random.normal(x.shape) if context.training else x

    net, x = lm.Sequential([lm.ActivationLayer(noisy), lm.Output(2)], 50), np.zeros((400, 50))
    first = net.activations(x, training=True)["0"]
    assert (first.mean(), first.std()) == pytest.approx((0, 1), abs=0.03)
    net.step(x, np.zeros(400))
    second = net.activations(x, training=True)["0"]
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.03
    assert not net.activations(x)["0"].any()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * np.arange(len(x))[:, None],
        lambda x: x / len(x),
        lambda x: x / np.sqrt(x.shape[0]),
        lambda x: x if x.shape[0] == 1 else -x,
        lambda x: x if x.shape[0] > 100 else -x,
        lambda x: x if len(x) == 1 else -x,
        lambda x: x / max(int(x.shape[0]), 50),
        lambda x: sum(x[i] for i in range(x.shape[0])) + x,
        lambda x: x - x.mean(axis=0),
    ],
)
def test_code_that_depends_on_the_batch_is_right_at_every_size(function, rng):
    net = lm.Sequential([lm.ActivationLayer(function)], 3, dtype="float64")
    for rows in (1, 2, 7, 11, 130):
        x = rng.normal(size=(rows, 3))
        np.testing.assert_allclose(net.predict(x), function(x), atol=1e-12)


def test_a_wrong_result_shape_names_the_layer():
    with pytest.raises(
        lm.ShapeError, match=r"layer 1 'odd' \(Dense\): activation .* returned shape"
    ):
        lm.Sequential([lm.Dense(4), lm.Dense(4, lambda x: x[:, :2], name="odd")], 3)


def test_a_layer_is_traced_trained_and_saved_with_its_fields(x, tmp_path):
    net = lm.Sequential([Scale(0.5, l2=0.1), lm.Output(2)], 8, dtype="float64")
    assert "host_call" not in ops_of(net, x)
    assert net.penalty() == pytest.approx(0.1 * 8 / 2)
    assert_gradients_are_right(net, x, [0, 1, 0, 1])
    net.save(tmp_path / "net.lamina")
    with pytest.raises(lm.FormatError, match=r"custom=\{'Scale': \.\.\.\}"):
        lm.load(tmp_path / "net.lamina")
    assert lm.load(tmp_path / "net.lamina", {"Scale": Scale})[0].layer == Scale(0.5, l2=0.1)


def test_a_layer_with_its_own_constructor_is_saved_by_its_arguments(x, tmp_path):
    class Times(lm.Layer):
        def __init__(self, factor):
            self.factor = factor

        def forward(self, p, x, context):
            return x * self.factor

    lm.Sequential([Times(3)], 8).freeze().unfreeze().save(tmp_path / "net.lamina")
    loaded = lm.load(tmp_path / "net.lamina", {"Times": Times})
    np.testing.assert_allclose(loaded.predict(x), 3 * x, rtol=1e-6)


def test_an_untraced_layer_with_two_inputs_trains_by_its_backward(rng):
    class Mix(lm.Layer):
        traceable = False

        def parameters(self, shapes):
            return {"W": lm.Param((shapes[0][0], 2))}

        def output_shape(self, shape):
            return (2,)

        def forward(self, p, x, context):
            return (x[0] * x[1]) @ p["W"]

        def backward(self, p, x, epsilon):
            inner = epsilon @ p["W"].T
            return {"W": (x[0] * x[1]).T @ epsilon}, (inner * x[1], inner * x[0])

    nodes = {
        "a": (lm.Dense(3), "x"),
        "b": (lm.Dense(3), "x"),
        "mix": (Mix(), "a", "b"),
        "out": (lm.LossLayer("mse"), "mix"),
    }
    net = lm.Graph({"x": 2}, nodes, "out", dtype="float64")
    assert_gradients_are_right(net, rng.normal(size=(5, 2)), rng.normal(size=(5, 2)))


class LogCosh(lm.Loss):
    traceable = False

    def forward(self, y, output):
        return np.log(np.cosh(output - y)).sum(axis=-1)

    def backward(self, y, output):
        return np.tanh(output - y)


@pytest.mark.parametrize("loss", [LogCosh(), lambda y, out: np.log(np.cosh(out - y)).sum(axis=-1)])
def test_a_loss_of_users_own(loss, x, rng):
    net, y = lm.Sequential([lm.Output(2, loss=loss)], 8, dtype="float64"), rng.normal(size=(4, 2))
    assert net.loss(x, y) == pytest.approx(np.log(np.cosh(net.predict(x) - y)).sum() / 4)
    assert_gradients_are_right(net, x, y)


def test_a_lambda_cannot_be_saved_but_a_named_function_can(x, tmp_path):
    path = tmp_path / "net.lamina"
    with pytest.raises(lm.FormatError, match=r"layer 0 \(Dense\): a lambda .* def"):
        lm.Sequential([lm.Dense(2, lambda x: x)], 8).save(path)
    assert list(tmp_path.iterdir()) == []
    net = lm.Sequential([lm.Dense(2, changes_its_input)], 8)
    net.save(path)
    loaded = lm.load(path, {"changes_its_input": changes_its_input})
    np.testing.assert_array_equal(loaded.predict(x), net.predict(x))


class Leak(lm.Activation):
    def __init__(self, percent=1):
        self.slope = percent / 100

    def forward(self, x):
        return np.maximum(x, self.slope * x)


class Weigh(lm.Layer):
    def __init__(self, halves):
        self.halves = halves / 2

    def parameters(self, shape):
        return {"g": lm.Param(shape, init="ones")}

    def forward(self, p, x, context):
        return x * p["g"] * self.halves


def test_a_constructors_arguments_survive_edits_and_files(x, tmp_path):
    net = lm.Sequential([lm.ActivationLayer(Leak(30)), lm.Flatten(name="last")], 8)
    net = net.replace("last", Weigh(6))
    net.set_learning_rate(0.5, "last")
    net.save(tmp_path / "net.lamina")
    loaded = lm.load(tmp_path / "net.lamina", {"Leak": Leak, "Weigh": Weigh})
    np.testing.assert_allclose(loaded.predict(x), 3 * np.maximum(x, 0.3 * x), rtol=1e-6)
    assert loaded["last"].layer.updater == lm.Adam(0.5)


def test_a_subclass_of_a_layer_calls_its_forward_or_is_refused(x):
    class OfSquares(lm.Dense):
        def forward(self, p, x, context):
            return super().forward(p, x * x, context)

    class Ignored(lm.Output):
        forward = OfSquares.forward

    net = lm.Sequential([OfSquares(2)], 8, dtype="float64")
    np.testing.assert_allclose(net.predict(x), x * x @ net.param_table["0_W"])
    with pytest.raises(lm.ConfigError, match="never calls forward"):
        lm.Sequential([Ignored(2)], 8)


def test_an_untraced_layer_that_changes_the_shape_must_say_so(x):
    class Total(lm.Layer):
        def forward(self, p, x, context):
            return scipy.special.logsumexp(x, axis=1, keepdims=True)

    with pytest.raises(lm.ShapeError, match="output_shape"):
        lm.Sequential([Total()], 8).predict(x)


@pytest.mark.parametrize("returned", [lambda e: e, lambda e: ({"G": e.sum(axis=0)}, e)])
def test_a_layers_backward_must_fit_its_parameters(returned, x):
    class Wrong(Scale):
        def backward(self, p, x, epsilon):
            return returned(epsilon)

    with pytest.raises(lm.ConfigError, match="backward of Wrong must return"):
        lm.Sequential([Wrong(), lm.Output(2)], 8).step(x, [0, 1, 0, 1])


def test_a_loss_gets_each_step_as_a_row(rng):
    output = lm.Output(2, loss=lambda y, out: ((y - out) ** 2).sum(axis=1))
    net = lm.Sequential([output], lm.Series(2), dtype="float64")
    x, y = rng.normal(size=(2, 3, 2, 2))
    mask = np.array([[1, 0], [1, 1], [0, 1]])
    expected = ((y - net.predict(x)) ** 2)[mask > 0].sum() / 3
    assert net.loss(x, y, label_mask=mask) == pytest.approx(expected)


def test_a_parameter_may_be_a_scalar_or_start_from_a_list(x):
    class Tilt(lm.Layer):
        def parameters(self, shape):
            return {"s": lm.Param((), 3.0), "b": lm.Param(shape, list(range(8)))}

        def forward(self, p, x, context):
            return x * p["s"] + p["b"]

    net = lm.Sequential([Tilt(constraints=lm.UnitNorm()), lm.LossLayer("mse")], 8)
    np.testing.assert_allclose(net.predict(x), 3 * x + np.arange(8), atol=1e-5)
    net.step(x, x)
    assert net.param_table["0_s"] == pytest.approx(1)


class Jitter(lm.Noise):
    def perturb(self, x, context):
        return x + np.random.rand(*x.shape)


class WeightJitter(lm.WeightNoise):
    perturb = Jitter.perturb


class Langevin(lm.Updater):
    def update(self, g, w, state, t, rates):
        return g + np.random.rand(*g.shape), ()


class Sorted(lm.Constraint):
    def apply(self, w, axes):
        return np.sort(w)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_dropout": Jitter()}, "different each time"),
        ({"weight_noise": WeightJitter()}, "different each time"),
        ({"updater": Langevin()}, "different each time"),
        ({"constraints": Sorted()}, r"Sorted\.apply cannot be traced \(it calls sort"),
    ],
)
def test_other_parts_of_users_own_must_be_pure_and_traceable(options, message, x):
    with pytest.raises(lm.ConfigError, match=message):
        lm.Sequential([lm.Output(2, **options)], 8).step(x, [0, 1, 0, 1])


def test_users_own_noise_draws_as_ours_does(x):
    class Own(lm.Noise):
        def perturb(self, x, context):
            x += context.random.normal(x.shape)
            return x

    own, ours = (
        lm.Sequential([lm.Dense(2, input_dropout=noise)], 8, seed=0).predict(x, training=True)
        for noise in (Own(), lm.noise.Additive(1))
    )
    np.testing.assert_allclose(own, ours, rtol=1e-6)
