import math

import numpy as np
import pytest
from members import members
from scipy import special
from tracing import check_gradient, traced

from lamina import Activation, ConfigError
from lamina.engine import Context
from lamina.nn import activations as nn
from lamina.nn.activations import activate


def rational_tanh(x):
    y = 2 * x / 3
    return math.copysign(1.7159 * (1 - 1 / (1 + abs(y) + y**2 + 1.41645 * y**4)), y)


def tanh_gelu(x, cubic):
    return x / 2 * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + cubic)))


# Each activation with its formula for one number, and its slope at 0.
CASES = [
    (nn.Identity(), lambda x: x, 1),
    (nn.Sigmoid(), special.expit, 0.25),
    (nn.Tanh(), math.tanh, 1),
    (nn.ReLU(), lambda x: max(x, 0), 0),
    (nn.ReLU(2), lambda x: min(max(x, 0), 2), 0),
    (nn.ReLU(2, 0.1, 0.5), lambda x: min(x if x >= 0.5 else 0.1 * (x - 0.5), 2), 0.1),
    (nn.ReLU6(), lambda x: min(max(x, 0), 6), 0),
    (nn.LeakyReLU(), lambda x: max(x, 0.01 * x), 1),
    (nn.LeakyReLU(3), lambda x: min(x, 3 * x), 1),
    (nn.ThresholdedReLU(), lambda x: x if x > 1 else 0, 0),
    (nn.RReLU(), lambda x: max(x, 11 / 48 * x), 1),
    (nn.RReLU(inference="floor"), lambda x: max(x, 11 / 48), 0),
    (nn.ELU(0.7), lambda x: x if x >= 0 else 0.7 * math.expm1(x), 1),
    (nn.SELU(), lambda x: 1.050700987 * x if x > 0 else 1.758099341 * math.expm1(x), 1.758099341),
    (nn.GELU(), lambda x: x * special.expit(1.702 * x), 0.5),
    (nn.GELU("tanh"), lambda x: tanh_gelu(x, 0.044715 * x**3), 0.5),
    (nn.GELU("exact"), lambda x: x * special.ndtr(x), 0.5),
    (nn.GELU("dl4j_tanh"), lambda x: tanh_gelu(x, (0.044715 * x) ** 3), 0.5),
    (nn.Swish(), lambda x: x * special.expit(x), 0.5),
    (nn.Mish(), lambda x: x * math.tanh(-special.log_expit(-x)), 0.6),
    (nn.Softplus(), lambda x: -special.log_expit(-x), 0.5),
    (nn.Softsign(), lambda x: x / (1 + abs(x)), 1),
    (nn.HardSigmoid(), lambda x: min(max(x / 5 + 0.5, 0), 1), 0.2),
    (nn.HardSigmoid(1 / 6), lambda x: min(max(x + 3, 0), 6) / 6, 1 / 6),
    (nn.HardSwish(), lambda x: x * min(max(x + 3, 0), 6) / 6, 0.5),
    (nn.HardTanh(), lambda x: min(max(x, -1), 1), 1),
    (nn.RationalTanh(), rational_tanh, 1.7159 * 2 / 3),
    (nn.RectifiedTanh(), lambda x: max(math.tanh(x), 0), 0),
    (nn.Exponential(), lambda x: math.exp(min(x, 80)), 1),
    (nn.Cube(), lambda x: x**3, 0),
]
ALL = [case[0] for case in CASES] + [nn.Softmax(), nn.PositionSoftmax(), nn.LogSoftmax()]
POINTS = np.array(
    [[-1e6, -1000, -30, -3, -1, -0.2, -1e-3, 0], [1e-3, 0.5, 1, 2.2, 7, 30, 1000, 1e6]]
)


def applying(activation, training=False):
    return lambda x: activate(activation, x, Context(training))


def test_every_activation_has_a_case_and_is_public():
    kinds = members(Activation)
    assert {type(activation) for activation in ALL} == kinds
    assert {kind.__name__ for kind in kinds} <= set(nn.__all__)


@pytest.mark.parametrize(
    ("activation", "formula", "slope"), CASES, ids=map(repr, ALL[: len(CASES)])
)
def test_values_and_the_slope_at_zero(activation, formula, slope):
    expected = np.vectorize(formula, otypes=[float])(POINTS)
    function = applying(activation)
    np.testing.assert_allclose(function(POINTS), expected, rtol=1e-9, atol=1e-14)
    np.testing.assert_allclose(traced(function, POINTS), expected, rtol=1e-9, atol=1e-14)
    single = traced(function, POINTS, dtype=np.float32)
    np.testing.assert_allclose(single, expected, rtol=1e-5, atol=1e-7)
    assert traced(function, [[0.0]], gradient=[[1.0]])[0].item() == pytest.approx(slope)


@pytest.mark.parametrize("activation", ALL, ids=repr)
def test_gradients_are_right_and_stay_finite(activation, rng):
    check_gradient(applying(activation), 2 * rng.normal(size=(2, 4)))
    ones = np.ones(POINTS.shape)
    assert np.isfinite(traced(applying(activation), POINTS, dtype=np.float32, gradient=ones)).all()


@pytest.mark.parametrize("activation", ALL, ids=repr)
def test_nan_is_not_hidden(activation):
    assert np.isnan(traced(applying(activation), [[np.nan]])).all()


def test_softmax_is_over_the_features_of_each_step(rng):
    x = 1000 + rng.normal(size=(2, 3, 4))
    np.testing.assert_allclose(traced(applying("softmax"), x), special.softmax(x, axis=-1))
    np.testing.assert_allclose(traced(applying("position_softmax"), x), special.softmax(x, axis=1))


@pytest.mark.parametrize(("form", "bound"), [("sigmoid", 0.021), ("tanh", 0.0005)])
def test_gelu_is_as_close_to_the_exact_function_as_documented(form, bound):
    x = np.linspace(-6, 6, 1201)
    assert np.abs(nn.GELU(form).forward(x) - x * special.ndtr(x)).max() < bound


def test_rrelu_draws_a_slope_per_element_in_training(rng):
    function = applying(nn.RReLU(0.1, 0.3), training=True)
    slopes = -traced(function, -np.ones((50, 40)))
    np.testing.assert_allclose(np.quantile(slopes, [0, 0.5, 1]), [0.1, 0.2, 0.3], atol=0.01)
    check_gradient(function, rng.normal(size=(2, 4)))


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.raises(ConfigError, match="Did you mean 'leaky_relu'"):
        Activation.of("leaky_relo")


@pytest.mark.parametrize("function", [np.tanh, lambda x, scale=2: x * np.tanh(scale * x)])
def test_a_function_is_an_activation(function, rng):
    x = rng.normal(size=(2, 3))
    np.testing.assert_allclose(traced(applying(function), x), function(x))
    check_gradient(applying(function), x)


def test_a_subclass_may_take_the_context():
    class DoubledInTraining(Activation):
        def forward(self, x, pass_):
            return x * (2 if pass_.training else 1)

    assert traced(applying(DoubledInTraining()), [[3.0]]) == 3
    assert traced(applying(DoubledInTraining(), training=True), [[3.0]]) == 6


def test_untraceable_code_trains_with_its_own_backward(rng):
    class Erf(Activation):
        def forward(self, x):
            return 1 - special.erfc(x)

        def backward(self, x, epsilon):
            return epsilon * 2 / math.sqrt(math.pi) * np.exp(-x * x)

    x = rng.normal(size=(2, 3))
    np.testing.assert_allclose(traced(applying(Erf()), x), special.erf(x))
    check_gradient(applying(Erf()), x)


def test_a_subclass_with_no_forward_is_told_so():
    class Empty(Activation):
        pass

    with pytest.raises(ConfigError, match="Empty needs a method forward"):
        traced(applying(Empty()), [[1.0]])
