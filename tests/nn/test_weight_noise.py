import numpy as np
import pytest
from members import members
from tracing import traced

from lamina import (
    AdditiveWeightNoise,
    ConfigError,
    DropConnect,
    MultiplicativeWeightNoise,
    WeightNoise,
    initializers,
)
from lamina.engine import Context

W = np.full((1, 200, 100), 2.0)
# Each noise with the mean and standard deviation that it gives to a weight of 2.
CASES = [
    (DropConnect(0.2), 2, 1),
    (DropConnect(0.2, rescale=False), 1.6, 0.8),
    (WeightNoise.of(0.5), 2, 0.5),
    (AdditiveWeightNoise(initializers.RandomUniform(0, 3)), 3.5, 0.75**0.5),
    (AdditiveWeightNoise(initializers.TruncatedNormal()), 2, 0.8796),
    (AdditiveWeightNoise(initializers.Constant(3)), 5, 0),
    (MultiplicativeWeightNoise(initializers.RandomNormal(1, 0.1)), 2, 0.2),
    (MultiplicativeWeightNoise(initializers.Binomial(4, 0.5)), 4, 2),
]


def applied(noise, training, bias=False):
    return traced(lambda w: noise.forward(w[0], Context(training), bias), W)


def test_every_noise_has_a_case():
    assert {type(case[0]) for case in CASES} == members(WeightNoise)


@pytest.mark.parametrize(("noise", "mean", "std"), CASES, ids=[repr(case[0]) for case in CASES])
def test_it_acts_in_training_only(noise, mean, std):
    w = applied(noise, training=True)
    assert [w.mean(), w.std()] == pytest.approx([mean, std], rel=0.02)
    assert (applied(noise.with_fields(biases=True), training=False, bias=True) == 2).all()


def test_dl4js_variant_leaves_noise_on_biases_at_inference():
    noise = DropConnect(biases=True, biases_at_inference=True)
    assert (applied(noise, training=False, bias=True) == 0).any()
    assert (applied(noise, training=False) == 2).all()


@pytest.mark.parametrize("distribution", ["xavier", 0.1])
def test_what_is_no_distribution_is_refused(distribution):
    with pytest.raises(ConfigError, match="cannot serve as noise"):
        AdditiveWeightNoise(distribution)
