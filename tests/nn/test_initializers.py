import numpy as np
import pytest
from members import members
from scipy import stats

from lamina import ConfigError, Initializer
from lamina.nn import initializers as nn

SHAPE, FAN_IN, FAN_OUT = (200, 100), 40, 10


def within(limit):
    return stats.uniform(-limit, 2 * limit)


CONTINUOUS = [
    ("xavier", stats.norm(0, (2 / 50) ** 0.5)),
    ("xavier_uniform", within((6 / 50) ** 0.5)),
    ("sigmoid_uniform", within(4 * (6 / 50) ** 0.5)),
    ("xavier_legacy", stats.norm(0, 300**-0.5)),
    ("relu", stats.norm(0, (2 / 40) ** 0.5)),
    ("he_uniform", within((6 / 40) ** 0.5)),
    ("normal", stats.norm(0, 40**-0.5)),
    ("lecun_uniform", within((3 / 40) ** 0.5)),
    ("uniform", within(40**-0.5)),
    ("variance_scaling", stats.truncnorm(-2, 2, scale=40**-0.5)),
    (nn.VarianceScaling(2, "fan_out"), stats.truncnorm(-2, 2, scale=0.2**0.5)),
    (nn.VarianceScaling(2, "fan_avg", "uniform"), within((6 / 25) ** 0.5)),
    (nn.RandomNormal(1, 2), stats.norm(1, 2)),
    (nn.TruncatedNormal(1, 2), stats.truncnorm(-2, 2, 1, 2)),
    (nn.LogNormal(1, 0.5), stats.lognorm(0.5, scale=np.e)),
    (nn.RandomUniform(2, 5), stats.uniform(2, 3)),
]
CONSTANT = [("zeros", 0), ("ones", 1), (-0.5, -0.5)]


def sample(initializer, shape=SHAPE):
    w = Initializer.of(initializer).sample(shape, FAN_IN, FAN_OUT, np.random.default_rng(0))
    assert w.shape == shape
    return w


def test_every_initializer_has_a_case_and_is_public():
    covered = {type(Initializer.of(given)) for given, _ in CONTINUOUS + CONSTANT}
    kinds = members(Initializer)
    assert covered | {nn.Binomial, nn.Orthogonal, nn.Identity} == kinds
    assert {kind.__name__ for kind in kinds} <= set(nn.__all__)


@pytest.mark.parametrize(("given", "law"), CONTINUOUS, ids=[str(given) for given, _ in CONTINUOUS])
def test_values_follow_the_distribution_and_the_seed(given, law):
    w = sample(given).ravel()
    assert stats.kstest(w, law.cdf).pvalue > 0.001
    assert law.support()[0] <= w.min() < w.max() <= law.support()[1]
    np.testing.assert_array_equal(sample(given).ravel(), w)


@pytest.mark.parametrize(("given", "value"), CONSTANT)
def test_constants(given, value):
    assert (sample(given) == value).all()


def test_binomial():
    shares = np.bincount(sample(nn.Binomial(3, 0.2)).astype(int).ravel()) / np.prod(SHAPE)
    np.testing.assert_allclose(shares, stats.binom(3, 0.2).pmf(range(4)), atol=0.01)


@pytest.mark.parametrize("shape", [(5, 3), (3, 5), (4, 2, 3, 3), (4,)])
def test_orthogonal_weights_stretch_every_direction_by_the_gain(shape):
    matrix = sample(nn.Orthogonal(2), shape).reshape(shape[0], -1)
    np.testing.assert_allclose(np.linalg.svd(matrix, compute_uv=False), 2)


def test_identity_copies_the_input():
    np.testing.assert_array_equal(sample(nn.Identity(2), (3, 3)), 2 * np.eye(3))
    kernel = sample("identity", (2, 2, 3, 5))
    assert np.argwhere(kernel).tolist() == [[0, 0, 1, 2], [1, 1, 1, 2]]


@pytest.mark.parametrize("shape", [(2, 3), (3,), (2, 2, 4)])
def test_identity_refuses_shapes_that_cannot_copy(shape):
    with pytest.raises(ConfigError, match="as many outputs as inputs"):
        sample("identity", shape)
