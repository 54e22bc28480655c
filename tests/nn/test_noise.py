import numpy as np
import pytest
from members import members
from scipy import stats
from tracing import check_gradient, traced

from lamina import ConfigError, MapSchedule, Noise
from lamina import noise as nn
from lamina.engine import Context, ops

KINDS = sorted(members(Noise), key=repr)
ONES = np.ones((200, 100))


def training(noise, **context):
    return lambda x: Noise.of(noise).forward(x, Context(training=True, **context))


@pytest.mark.parametrize("kind", KINDS)
def test_it_does_nothing_at_inference_or_at_no_strength(kind):
    assert kind(0.3).forward(ONES, Context()) is ONES
    np.testing.assert_array_equal(traced(training(kind(0)), ONES), ONES)


@pytest.mark.parametrize("kind", KINDS)
def test_the_gradient_uses_the_same_draws(kind, rng):
    check_gradient(training(kind(0.3)), rng.normal(size=(2, 2, 3)))


@pytest.mark.parametrize("kind", KINDS)
def test_a_schedule_is_read_while_the_program_runs(kind):
    later = training(
        kind(MapSchedule({0: 0.1, 5: 0.3})), scheduled=lambda s: ops.scalar(s.value(5, 0))
    )
    np.testing.assert_allclose(traced(later, ONES), traced(training(kind(0.3)), ONES), atol=1e-12)


def test_a_number_is_the_share_dropped():
    values, counts = np.unique(traced(training(0.2), ONES), return_counts=True)
    np.testing.assert_allclose(values, [0, 1.25])
    assert counts[0] / ONES.size == pytest.approx(0.2, abs=0.01)


def test_spatial_dropout_drops_whole_channels_of_each_example():
    y = traced(training(nn.Spatial(0.2)), np.ones((100, 2, 3, 50)))
    assert (y == y[:, :1, :1]).all()
    assert y.std(axis=0).all() and y.std(axis=-1).all()
    assert [np.mean(y == 0), y.max()] == pytest.approx([0.2, 1.25], abs=0.02)


@pytest.mark.parametrize(("noise", "std"), [(nn.Gaussian(0.2), 1.5), (nn.Additive(0.2), 0.2)])
def test_gaussian_noise(noise, std):
    assert (
        stats.kstest(traced(training(noise), 3 * ONES).ravel(), stats.norm(3, std).cdf).pvalue
        > 0.001
    )


def test_alpha_dropout_keeps_mean_and_variance(rng):
    y = traced(training(nn.Alpha(0.3)), rng.normal(size=ONES.shape))
    share_dropped = np.unique(y, return_counts=True)[1].max() / y.size
    assert [y.mean(), y.var(), share_dropped] == pytest.approx([0, 1, 0.3], abs=0.02)


@pytest.mark.parametrize("rate", [1, -0.1, 20, float("nan")])
def test_a_rate_that_is_no_share_is_refused(rate):
    with pytest.raises(ConfigError, match="at least 0 and below 1"):
        Noise.of(rate)
