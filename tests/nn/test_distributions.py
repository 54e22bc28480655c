import numpy as np
import pytest
from members import members
from scipy import special, stats
from tracing import check_gradient, traced

from lamina import (
    Bernoulli,
    Composite,
    ConfigError,
    Distribution,
    Exponential,
    Gaussian,
    LossDistribution,
)
from lamina.engine import Context
from lamina.nn.losses import MixtureDensity

X = np.array([[0.0, 1], [1, 1], [1, 0]])
# Each distribution with its width for two features, and SciPy's, given the preactivation.
CASES = [
    (Bernoulli(), 2, lambda z: stats.bernoulli(special.expit(z))),
    (Bernoulli("hard_sigmoid"), 2, lambda z: stats.bernoulli(0.5 + z / 5)),
    (Gaussian(), 4, lambda z: stats.norm(z[:, :2], np.exp(z[:, 2:] / 2))),
    (Gaussian("tanh"), 4, lambda z: stats.norm(np.tanh(z[:, :2]), np.exp(np.tanh(z[:, 2:]) / 2))),
    (Exponential(), 2, lambda z: stats.expon(scale=np.exp(-z))),
    (
        Composite([(1, "gaussian"), (1, Gaussian())]),
        4,
        lambda z: stats.norm(z[:, ::2], np.exp(z[:, 1::2] / 2)),
    ),
]
each_case = pytest.mark.parametrize(
    ("ours", "width", "law"), CASES, ids=[repr(c[0]) for c in CASES]
)


def scoring(distribution):
    return lambda z, x: distribution.log_probability(x, z, Context())


def test_every_distribution_has_a_case():
    assert {type(case[0]) for case in CASES} | {LossDistribution} == members(Distribution)


@each_case
def test_probability_and_mean(ours, width, law, rng):
    assert ours.width(2) == width and ours.is_probabilistic
    z = rng.uniform(-2, 2, (3, width))
    expected = law(z).logpmf(X) if isinstance(ours, Bernoulli) else law(z).logpdf(X)
    np.testing.assert_allclose(traced(scoring(ours), z, X), expected.sum(axis=1))
    np.testing.assert_allclose(traced(lambda z: ours.mean(z, Context()), z), law(z).mean())
    check_gradient(scoring(ours), z, X, wrt=[0])


@each_case
def test_samples(ours, width, law, rng):
    z = rng.uniform(-1, 1, (1, width))
    samples = traced(lambda z: ours.sample(z, Context()), z.repeat(20000, axis=0))
    standardised = (samples - law(z).mean()) / law(z).std()
    np.testing.assert_allclose(standardised.mean(axis=0), 0, atol=0.03)
    np.testing.assert_allclose(standardised.std(axis=0), 1, atol=0.03)


def test_the_edges_are_right_in_float32():
    assert traced(scoring(Bernoulli()), [[30]], [[0]], dtype=np.float32) == -30
    narrow = traced(scoring(Gaussian()), [[0.5, np.log(0.01**2)]], [[0.5]], dtype=np.float32)
    assert narrow.item() == pytest.approx(3.6862, abs=1e-4)


def test_a_loss_gives_a_score_and_no_probability(rng):
    z, ours = rng.normal(size=X.shape), LossDistribution("mse", "tanh")
    np.testing.assert_allclose(scoring(ours)(z, X), -((np.tanh(z) - X) ** 2).mean(axis=1))
    np.testing.assert_allclose(LossDistribution("bce").sample(z, Context()), special.expit(z))
    assert not ours.is_probabilistic
    assert not Composite([(1, "bernoulli"), (2, ours)]).is_probabilistic


@pytest.mark.parametrize(
    ("ours", "message"),
    [
        (Composite([(2, "bernoulli"), (3, "gaussian")]), "cover 5 features, but the data has 6"),
        (LossDistribution(MixtureDensity(2)), "one output per feature"),
    ],
)
def test_a_width_that_does_not_fit_is_refused(ours, message):
    with pytest.raises(ConfigError, match=message):
        ours.width(6)
